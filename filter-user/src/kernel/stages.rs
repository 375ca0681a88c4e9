//! Loads each stage when a policy first needs it, and keeps it for as long as a link needs it.

use std::{fs, thread};

use anyhow::Result;
use aya::maps::{MapData, ProgramArray};
use filter_common::generation::Stage;
use rustix::thread::{MembarrierCommand, membarrier};

use super::{Filter, pins};

fn program_name(stage: Stage) -> &'static str {
    match stage {
        Stage::Defend => "floodwall_defend",
        Stage::Protect => "floodwall_protect",
        Stage::Shed => "floodwall_shed",
        Stage::Tls => "floodwall_tls",
        Stage::Respond => "floodwall_respond",
    }
}

impl Filter {
    /// Loads the stages that have their [`Stage::bit`] set, and creates their tables.
    pub(crate) fn load_stages(&mut self, stages: u16) -> Result<()> {
        // The autopilot may come to read hellos at any moment.
        let stages = stages | if stages & Stage::Protect.bit() == 0 { 0 } else { Stage::Tls.bit() };
        let missing = stages & !self.loaded_stages;
        for stage in Stage::ALL.into_iter().filter(|it| missing & it.bit() != 0) {
            self.open_tables_of_stages()?;
            let program = self.xdp(program_name(stage))?.fd()?.try_clone()?;
            ProgramArray::try_from(self.map_mut("STAGES")?)?.set(stage as u32, &program, 0)?;
            self.loaded_stages |= stage.bit();
        }
        Ok(())
    }

    /// Runs `attach`, which puts this filter's program on an interface. The kernel empties an array
    /// of programs that nobody has open or pinned, so each has its pin from before its program is on
    /// the interface until after it has gone.
    pub(super) fn pinning_stages<T>(
        &mut self,
        interface: u32,
        attach: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let Some(dir) = self.pins.as_ref().map(|it| it.stages(interface)) else {
            return attach(self);
        };
        let own = dir.join(self.array("STAGES")?.info()?.id().to_string());
        let is_new = !own.exists();
        if is_new {
            pins::create_dir(&dir)?;
            self.array("STAGES")?.pin(&own)?;
        }
        let attached = attach(self);
        if attached.is_err() {
            is_new.then(|| fs::remove_file(&own)).transpose()?;
            return attached;
        }
        for earlier in pins::entries(&dir)?.into_iter().filter(|pin| *pin != own) {
            let stages = MapData::from_pin(&earlier)?;
            fs::remove_file(earlier)?;
            thread::Builder::new().spawn(move || {
                // This returns once every packet that began in the earlier program has left it.
                let _ = membarrier(MembarrierCommand::Global);
                drop(stages);
            })?;
        }
        attached
    }
}
