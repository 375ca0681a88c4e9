//! Countries and autonomous systems, as `from` and `not-from` name them.

use std::{fmt, path::PathBuf, str::FromStr};

use serde::Serialize;

use crate::text::quoted;

/// ISO 3166-1, and the further codes that the registries use.
const COUNTRIES: &str = "\
    AD AE AF AG AI AL AM AO AQ AR AS AT AU AW AX AZ BA BB BD BE BF BG BH BI BJ BL BM BN BO BQ BR \
    BS BT BV BW BY BZ CA CC CD CF CG CH CI CK CL CM CN CO CR CU CV CW CX CY CZ DE DJ DK DM DO DZ \
    EC EE EG EH ER ES ET FI FJ FK FM FO FR GA GB GD GE GF GG GH GI GL GM GN GP GQ GR GS GT GU GW \
    GY HK HM HN HR HT HU ID IE IL IM IN IO IQ IR IS IT JE JM JO JP KE KG KH KI KM KN KP KR KW KY \
    KZ LA LB LC LI LK LR LS LT LU LV LY MA MC MD ME MF MG MH MK ML MM MN MO MP MQ MR MS MT MU MV \
    MW MX MY MZ NA NC NE NF NG NI NL NO NP NR NU NZ OM PA PE PF PG PH PK PL PM PN PR PS PT PW PY \
    QA RE RO RS RU RW SA SB SC SD SE SG SH SI SJ SK SL SM SN SO SR SS ST SV SX SY SZ TC TD TF TG \
    TH TJ TK TL TM TN TO TR TT TV TW TZ UA UG UM US UY UZ VA VC VE VG VI VN VU WF WS YE YT ZA ZM \
    ZW AN AP EU XK";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Geo {
    /// Absolute paths.
    pub(crate) files: Vec<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Location {
    /// In capitals.
    Country(&'static str),
    As(u32),
}

impl Location {
    pub(crate) fn country(code: &str) -> Option<Self> {
        COUNTRIES.split(' ').find(|it| it.eq_ignore_ascii_case(code)).map(Self::Country)
    }

    /// Takes "64500" and "AS64500".
    pub(crate) fn autonomous_system(number: &str) -> Option<Self> {
        number.to_lowercase().trim_start_matches("as").parse().ok().map(Self::As)
    }

    pub(crate) fn is_country(self) -> bool {
        matches!(self, Self::Country(_))
    }

    /// Whether the text is meant as one, and so is no address.
    pub(crate) fn is_meant(text: &str) -> bool {
        let text = text.trim().to_lowercase();
        text.starts_with("country") || text.starts_with("as") || Self::country(&text).is_some()
    }
}

impl FromStr for Location {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, value) = text.split_once(':').unwrap_or_default();
        let (kind, value) = (kind.trim().to_lowercase(), value.trim());
        let (location, remedy) = match kind.as_str() {
            "country" if value.eq_ignore_ascii_case("uk") => {
                (None, "the United Kingdom is \"country:GB\"")
            }
            "country" => {
                (Self::country(value), "use a two-letter ISO 3166 code, like \"country:NL\"")
            }
            "as" | "asn" => (Self::autonomous_system(value), "use its number, like \"as:64500\""),
            _ => (None, "write it like \"country:NL\" or \"as:64500\""),
        };
        location.ok_or_else(|| format!("{} is no known country or AS; {remedy}", quoted(text)))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Country(code) => write!(f, "country:{code}"),
            Self::As(number) => write!(f, "as:{number}"),
        }
    }
}
