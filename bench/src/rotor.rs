//! Times a program on packets whose address keeps changing.

use std::{net::IpAddr, thread, time::Duration};

use anyhow::{Context, Result, ensure};
use aya::{
    Ebpf,
    maps::{Array, ProgramArray},
    programs::{Program, ProgramFd, TestRun, TestRunOptions},
};
use floodwall::kernel::Filter;
use rig::Packet;

/// Once round the largest table of addresses. Half as many go first, to warm the caches.
pub const PACKETS: u32 = 1 << 20;

#[derive(Clone, Copy)]
pub enum Kind {
    Xdp,
    /// XDP that may rewrite the frame, which is therefore put back each time.
    RestoringXdp,
    /// XDP without multi-buffer support.
    PlainXdp,
    Egress,
}

pub struct Contender {
    pub kind: Kind,
    pub program: ProgramFd,
    /// Keeps the program's stages loaded, where nothing else does.
    pub filter: Option<Box<Filter>>,
}

impl Contender {
    pub fn new(kind: Kind, program: ProgramFd) -> Self {
        Self { kind, program, filter: None }
    }

    /// Has the frame restored before each run, since a challenge overwrites its SYN.
    #[must_use]
    pub fn restoring(self) -> Self {
        Self { kind: Kind::RestoringXdp, ..self }
    }
}

/// The benchmark's own object, with all its programs loaded.
pub struct Rotor(pub Ebpf);

impl Rotor {
    pub fn load(object: &[u8]) -> Result<Self> {
        let mut ebpf = Ebpf::load(object)?;
        for (_, program) in ebpf.programs_mut() {
            match program {
                Program::Xdp(program) => program.load()?,
                Program::SchedClassifier(program) => program.load()?,
                _ => {}
            }
        }
        Ok(Self(ebpf))
    }

    pub fn contender(&self, name: &str, kind: Kind) -> Result<Contender> {
        Ok(Contender::new(
            kind,
            self.0.program(name).context("no such program")?.fd()?.try_clone()?,
        ))
    }

    /// The count must be a power of two.
    pub fn set_addresses(&mut self, addresses: &[IpAddr]) -> Result<()> {
        let mut table = Array::<_, [u8; 8]>::try_from(self.map("ADDRESSES")?)?;
        for (index, address) in (0..).zip(addresses) {
            let bits = match address {
                IpAddr::V4(address) => u64::from(address.to_bits()) << 32,
                IpAddr::V6(address) => (address.to_bits() >> 64) as u64,
            };
            table.set(index, bits.to_be_bytes(), 0)?;
        }
        Ok(Array::<_, [u32; 2]>::try_from(self.map("POSITION")?)?.set(
            0,
            [0, addresses.len() as u32 - 1],
            0,
        )?)
    }

    /// Nanoseconds per packet, the rotor's own included.
    pub fn time(&mut self, contender: &Contender, frame: &[u8]) -> Result<f64> {
        self.time_over(PACKETS, contender, frame)
    }

    /// The same over another number of packets.
    pub fn time_over(&mut self, packets: u32, contender: &Contender, frame: &[u8]) -> Result<f64> {
        self.send(packets / 2, contender, frame)?;
        self.send(packets, contender, frame)
    }

    /// Makes a session of each address's flow: an exchange in several different seconds, and some
    /// age. Returns how many datagrams came in.
    pub fn make_sessions(
        &mut self,
        [ingress, egress]: [&Contender; 2],
        sources: &[IpAddr],
        datagram: &Packet,
    ) -> Result<u64> {
        const EXCHANGES: u64 = 4;
        self.set_addresses(sources)?;
        for _ in 0..EXCHANGES {
            self.send(sources.len() as u32, ingress, &datagram.frame())?;
            self.send(sources.len() as u32, egress, &datagram.clone().reversed().frame())?;
            thread::sleep(Duration::from_millis(1100));
        }
        Ok(EXCHANGES * sources.len() as u64)
    }

    /// Like [`Self::time_over`], with no warming of the caches.
    pub fn send(&mut self, packets: u32, contender: &Contender, frame: &[u8]) -> Result<f64> {
        let (rotor, next) = match contender.kind {
            Kind::Xdp => ("rotor", "NEXT"),
            Kind::RestoringXdp => {
                let mut original = [0; 128];
                original[0] = frame.len().try_into()?;
                original[1..=frame.len()].copy_from_slice(frame);
                Array::<_, [u8; 128]>::try_from(self.map("ORIGINAL")?)?.set(0, original, 0)?;
                ("rotor_restoring", "NEXT")
            }
            Kind::PlainXdp => ("rotor_plain", "NEXT_PLAIN"),
            Kind::Egress => ("rotor_tx", "NEXT_TX"),
        };
        ProgramArray::try_from(self.map(next)?)?.set(0, &contender.program, 0)?;
        let options =
            TestRunOptions { data_in: Some(frame), repeat: packets, ..TestRunOptions::default() };
        let result = match self.0.program(rotor) {
            Some(Program::Xdp(rotor)) => rotor.test_run(options)?,
            Some(Program::SchedClassifier(rotor)) => rotor.test_run(options)?,
            _ => anyhow::bail!("no such program"),
        };
        ensure!(result.return_value != 0, "the rotor did not reach the program under test");
        Ok(result.duration.as_nanos() as f64)
    }

    pub fn map(&mut self, name: &str) -> Result<&mut aya::maps::Map> {
        self.0.map_mut(name).with_context(|| format!("no map {name}"))
    }
}
