//! The XDP programs. Every packet starts in the [`fast_path`], which decides on most. The rest go
//! on through tail calls to one or more [`Stage`]s, each with its own stack and verifier budget.

pub(crate) mod defend;
pub mod fast_path;
mod handover;
mod protect;
mod respond;
mod shed;
pub(crate) mod tls;

use filter_common::{
    generation::{Generation, Stage},
    verdict::Reason,
};

#[cfg(not(target_arch = "bpf"))]
pub(crate) use self::handover::Step;
pub use self::handover::{Handover, Match, Next};
use crate::{platform::Xdp, steps::context::Context};

/// One CPU's work on one packet. All bytes 0 make a valid one.
#[derive(Default)]
#[repr(C)]
pub struct Scratch {
    pub handover: Handover,
    defence: defend::State,
    service: protect::State,
    hello: tls::State,
    dns: respond::dns::State,
}

/// Runs a stage on the packet that was handed over to it.
pub fn run(stage: Stage, xdp: Xdp, generation: &Generation, scratch: &mut Scratch) -> Next {
    let Handover { packet, rule, response, .. } = &mut scratch.handover;
    let cx = &Context { xdp, generation, packet, is_in_memory: true };
    let step = match stage {
        Stage::Defend => defend::run(cx, *rule, &mut scratch.defence, response),
        Stage::Protect => {
            protect::run(cx, *rule, (&mut scratch.service, &mut scratch.defence), response)
        }
        Stage::Shed => shed::run(cx, *rule, &mut scratch.defence, response),
        Stage::Tls => tls::run(cx, *rule, &mut scratch.hello, response),
        Stage::Respond => return respond::run(cx, response, &mut scratch.dns),
    };
    step.finish(cx)
}

/// Passes a packet whose next stage is not loaded.
pub fn pass_without_stage(xdp: Xdp, generation: &Generation, handover: &Handover) -> Next {
    Next::count_frame(xdp, generation, Reason::StageMissing.into(), handover.packet.length)
}
