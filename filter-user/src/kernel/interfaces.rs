//! Tells the kernel programs of the interfaces that they are on.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use aya::maps::HashMap;
use filter_common::generation::{Row, interface_key};

use super::{Filter, memory::Plain};
use crate::{host, tables::InterfaceRows};

impl Filter {
    pub(crate) fn filtered(&mut self) -> Result<BTreeSet<u32>> {
        let map = HashMap::<_, u32, u8>::try_from(self.map_mut("FILTERED")?)?;
        Ok(map.keys().collect::<Result<_, _>>()?)
    }

    /// Names the interfaces whose packets are strangers', also when they are forwarded.
    pub fn set_filtered(&mut self, interfaces: &BTreeSet<u32>) -> Result<()> {
        let known = self.filtered()?;
        let mut map = HashMap::<_, u32, u8>::try_from(self.map_mut("FILTERED")?)?;
        known.difference(interfaces).try_for_each(|index| map.remove(index))?;
        Ok(interfaces.difference(&known).try_for_each(|index| map.insert(index, 1, 0))?)
    }

    /// Gives the name by which rules know each interface that has the filter, or is about to.
    pub(crate) fn name_interfaces(&mut self, names: BTreeMap<u32, String>) -> Result<()> {
        if self.interface_names.as_ref() == Some(&names) {
            return Ok(());
        }
        self.interface_names = Some(names);
        let rows = self.interface_rows.take();
        let written = self.write_interface_rows(rows.as_ref());
        self.interface_rows = rows;
        written.inspect_err(|_| self.interface_names = None)
    }

    /// For the generation with this parity.
    pub(super) fn write_interface_rows(
        &mut self,
        rows: Option<&(InterfaceRows, u32)>,
    ) -> Result<()> {
        let Some((rows, parity)) = rows else { return Ok(()) };
        let names = match (&self.interface_names, &self.pins) {
            (Some(names), _) => names.clone(),
            // An earlier agent's programs go on to this generation.
            (None, Some(pins)) => {
                let linked = pins.linked_interfaces()?.into_iter().collect();
                host::with_bond_members(&host::interfaces()?, &linked)
            }
            (None, None) => BTreeMap::new(),
        };
        let key = |index| interface_key(index, (*parity).into());
        let mut map = HashMap::<_, u64, Plain<Row>>::try_from(self.map_mut("INTERFACES")?)?;
        let known: Vec<u64> = map.keys().collect::<Result<_, _>>()?;
        let is_gone = |it: &&u64| {
            let index = (**it >> 1) as u32;
            **it == key(index) && !names.contains_key(&index)
        };
        known.iter().filter(is_gone).try_for_each(|it| map.remove(it))?;
        Ok(names
            .iter()
            .try_for_each(|(&index, name)| map.insert(key(index), Plain(rows.row(name)), 0))?)
    }
}
