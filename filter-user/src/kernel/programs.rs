//! Loads each program when it is first needed, and runs it on a frame of the caller's.

use anyhow::{Context, Error, Result, anyhow};
use aya::programs::{
    Program, ProgramError, ProgramFd, SchedClassifier, TestRun, TestRunOptions, Xdp,
};
use filter_common::{generation::Probe, verdict::Outcome};

use super::Filter;
use crate::host::Framing;

pub const PROBE: &str = "floodwall_probe";

/// What the filter did with a frame.
#[derive(Debug, PartialEq, Eq)]
pub enum Fate {
    Passed,
    Dropped,
    /// It went back to its sender as this.
    Returned(Vec<u8>),
    /// The host got this in its place.
    Replaced(Vec<u8>),
}

pub fn ingress_name(framing: Framing) -> &'static str {
    match framing {
        Framing::Ethernet => "floodwall",
        Framing::Ip => "floodwall_ip",
    }
}

pub fn inside_name(framing: Framing) -> &'static str {
    match framing {
        Framing::Ethernet => "floodwall_inside",
        Framing::Ip => "floodwall_ip_inside",
    }
}

pub fn egress_name(framing: Framing) -> &'static str {
    match framing {
        Framing::Ethernet => "floodwall_tx",
        Framing::Ip => "floodwall_ip_tx",
    }
}

impl Filter {
    /// Has the kernel verify both programs for a kind of link.
    pub fn load(&mut self, framing: Framing) -> Result<()> {
        self.xdp(ingress_name(framing))?;
        self.classifier(egress_name(framing))?;
        Ok(())
    }

    /// The same for the program of an inside interface, which attaching otherwise does.
    pub fn load_inside(&mut self, framing: Framing) -> Result<()> {
        self.xdp(inside_name(framing)).map(drop)
    }

    /// Runs a frame through the [loaded](Self::load) filter. It is counted and charged like any
    /// other.
    pub fn judge(&self, framing: Framing, frame: &[u8]) -> Result<Fate> {
        let program: &Xdp = self.program(ingress_name(framing))?.try_into()?;
        let mut out = vec![0; frame.len()];
        let result = program.test_run(TestRunOptions {
            data_in: Some(frame),
            data_out: Some(&mut out),
            ..TestRunOptions::default()
        })?;
        out.truncate(result.data_size_out as usize);
        Ok(match result.return_value as u16 {
            Outcome::PASS if out == frame => Fate::Passed,
            Outcome::PASS => Fate::Replaced(out),
            Outcome::SEND_BACK => Fate::Returned(out),
            _ => Fate::Dropped,
        })
    }

    /// Like [`Self::judge`], and quicker, because the frame is not copied back.
    pub fn passes(&self, framing: Framing, frame: &[u8]) -> Result<bool> {
        let program: &Xdp = self.program(ingress_name(framing))?.try_into()?;
        let options = TestRunOptions { data_in: Some(frame), ..TestRunOptions::default() };
        let result = program.test_run(options)?;
        // A refused hello goes on without its data.
        Ok(result.return_value == u32::from(Outcome::PASS)
            && result.data_size_out as usize == frame.len())
    }

    /// Shows the [loaded](Self::load) egress program an Ethernet frame as if the host had sent it.
    pub fn note_sent(&self, frame: &[u8]) -> Result<()> {
        let program: &SchedClassifier = self.program(egress_name(Framing::Ethernet))?.try_into()?;
        program.test_run(TestRunOptions { data_in: Some(frame), ..TestRunOptions::default() })?;
        Ok(())
    }

    /// The [loaded](Self::load) filter, for a benchmark to call.
    pub fn ingress_fd(&self, framing: Framing) -> Result<&ProgramFd> {
        Ok(self.program(ingress_name(framing))?.fd()?)
    }

    /// The [loaded](Self::load) egress program, for a benchmark to call.
    pub fn egress_fd(&self, framing: Framing) -> Result<&ProgramFd> {
        Ok(self.program(egress_name(framing))?.fd()?)
    }

    pub(super) fn probe(&self) -> Result<Probe> {
        let program: &Xdp = self.program(PROBE)?.try_into()?;
        let mut frame = [0; size_of::<Probe>()];
        program.test_run(TestRunOptions {
            data_in: Some(&frame.clone()),
            data_out: Some(&mut frame),
            ..TestRunOptions::default()
        })?;
        Ok(bytemuck::pod_read_unaligned(&frame))
    }

    pub(super) fn xdp(&mut self, name: &str) -> Result<&mut Xdp> {
        let program: &mut Xdp =
            self.ebpf.program_mut(name).with_context(|| missing(name))?.try_into()?;
        if program.fd().is_err() {
            program.load().map_err(|error| refused(name, &error))?;
        }
        Ok(program)
    }

    pub(super) fn classifier(&mut self, name: &str) -> Result<&mut SchedClassifier> {
        let program: &mut SchedClassifier =
            self.ebpf.program_mut(name).with_context(|| missing(name))?.try_into()?;
        if program.fd().is_err() {
            program.load().map_err(|error| refused(name, &error))?;
        }
        Ok(program)
    }

    fn program(&self, name: &str) -> Result<&Program> {
        self.ebpf.program(name).with_context(|| missing(name))
    }
}

fn missing(name: &str) -> String {
    format!("the kernel object has no program {name}")
}

/// The verifier's log runs to thousands of lines, and the cause is near its end.
fn refused(name: &str, error: &ProgramError) -> Error {
    const LAST_LINES: usize = 30;
    let text = error.to_string();
    let lines: Vec<_> = text.lines().collect();
    let cause = lines[lines.len().saturating_sub(LAST_LINES)..].join("\n");
    anyhow!("the kernel refused the program {name}: {cause}")
}
