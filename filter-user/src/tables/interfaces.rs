//! The narrow rules that accept each interface. Devices come and go under one generation, so their
//! rows lie outside it.

use std::iter;

use filter_common::generation::Row;

use super::matcher::row_of;
use crate::policy::{Ingress, InterfaceName, Policy};

pub(crate) struct InterfaceRows {
    /// The `interfaces` of the rule behind each bit.
    by_bit: Vec<Vec<InterfaceName>>,
    inside: Vec<InterfaceName>,
}

impl InterfaceRows {
    /// `None` if no rule has `interfaces`.
    pub fn of(policy: &Policy) -> Option<Self> {
        let bits =
            policy.rules.iter().flat_map(|it| iter::repeat_n(&it.interfaces, it.narrow_bits()));
        policy
            .names_interfaces_in_rules()
            .then(|| Self { by_bit: bits.cloned().collect(), inside: policy.inside.clone() })
    }

    pub fn row(&self, name: &str) -> Row {
        let ingress = Ingress::new(name, &self.inside);
        row_of(self.by_bit.iter().map(|it| ingress.meets(it)))
    }
}
