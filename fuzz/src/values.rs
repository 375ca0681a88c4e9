//! The values of a policy and of the command line, without the TOML that would hide them.

use std::{
    fmt::{Debug, Display},
    str::FromStr,
    time::Duration,
};

use floodwall::{
    policy::{Limit, Pattern, Percentage, Period, PortRange, Protocol, Unit},
    range::AddressRange,
};

pub const TICK: Duration = Duration::from_millis(4);

/// Whatever the text can be read as means the same once it is printed.
pub fn parse(text: &str) {
    survives_printing::<AddressRange>(text);
    survives_printing::<Pattern>(text);
    survives_printing::<Percentage>(text);
    survives_printing::<Period>(text);
    survives_printing::<PortRange>(text);
    survives_printing::<Protocol>(text);
    for unit in [Unit::Packets, Unit::Bytes] {
        if let Ok((limit, _)) = Limit::parse(text, unit, TICK) {
            assert_eq!(Limit::parse(&limit.to_string(), unit, TICK), Ok((limit, None)));
        }
    }
    if let Some(range) = AddressRange::from_plain_v4(text) {
        // A space keeps it from the short cut.
        assert_eq!(format!(" {text}").parse(), Ok(range), "the short cut differs");
    }
}

fn survives_printing<T: FromStr<Err = String> + Display + Debug + PartialEq>(text: &str) {
    if let Ok(value) = text.parse::<T>() {
        assert_eq!(value.to_string().parse(), Ok(value));
    }
}
