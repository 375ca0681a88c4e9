//! For each way in which a link frames its packets, a fast path for outside interfaces, one for inside
//! ones, and an egress program. And the stages that the fast paths share.

#![expect(unsafe_code, reason = "contexts and maps are raw memory")]
#![expect(clippy::needless_pass_by_value, reason = "aya's macros fix these signatures")]

use aya_ebpf::{
    bindings::xdp_action::XDP_PASS,
    btf_maps::{PerCpuArray, ProgramArray},
    macros::{btf_map, classifier, xdp},
    programs::{TcContext, XdpContext},
};
use filter_common::generation::{Probe, Stage};
use filter_engine::{
    egress,
    parse::Framing,
    platform::{Tables, Tc, Xdp, now_ns},
    stages::{
        self, Next, Scratch,
        fast_path::{self, Side},
    },
};

/// Each agent has its own, so a packet meets the programs of one release only.
#[btf_map]
static STAGES: ProgramArray<{ Stage::ALL.len() }> = ProgramArray::new();

#[btf_map]
static SCRATCH: PerCpuArray<Scratch, 1> = PerCpuArray::new();

#[xdp(frags)]
pub fn floodwall(ctx: XdpContext) -> u32 {
    filter(&ctx, Framing::Ethernet, Side::Outside)
}

#[xdp(frags)]
pub fn floodwall_ip(ctx: XdpContext) -> u32 {
    filter(&ctx, Framing::Ip, Side::Outside)
}

#[xdp(frags)]
pub fn floodwall_inside(ctx: XdpContext) -> u32 {
    filter(&ctx, Framing::Ethernet, Side::Inside)
}

#[xdp(frags)]
pub fn floodwall_ip_inside(ctx: XdpContext) -> u32 {
    filter(&ctx, Framing::Ip, Side::Inside)
}

#[xdp(frags)]
pub fn floodwall_defend(ctx: XdpContext) -> u32 {
    run_stage(&ctx, Stage::Defend)
}

#[xdp(frags)]
pub fn floodwall_protect(ctx: XdpContext) -> u32 {
    run_stage(&ctx, Stage::Protect)
}

#[xdp(frags)]
pub fn floodwall_shed(ctx: XdpContext) -> u32 {
    run_stage(&ctx, Stage::Shed)
}

#[xdp(frags)]
pub fn floodwall_tls(ctx: XdpContext) -> u32 {
    run_stage(&ctx, Stage::Tls)
}

#[xdp(frags)]
pub fn floodwall_respond(ctx: XdpContext) -> u32 {
    run_stage(&ctx, Stage::Respond)
}

#[classifier]
pub fn floodwall_tx(ctx: TcContext) -> i32 {
    track(&ctx, Framing::Ethernet)
}

#[classifier]
pub fn floodwall_ip_tx(ctx: TcContext) -> i32 {
    track(&ctx, Framing::Ip)
}

/// Never attached. The agent runs it to learn what no system call would tell it.
#[xdp]
pub fn floodwall_probe(ctx: XdpContext) -> u32 {
    let generation = Tables::default().generation();
    let probe = Probe {
        now_ns: now_ns(),
        parity: generation.map_or(Probe::UNPUBLISHED, |it| it.parity),
        stages: generation.map_or(0, |it| it.stages.into()),
    };
    Xdp::new(&ctx).store(0, probe);
    XDP_PASS
}

fn filter(ctx: &XdpContext, framing: Framing, side: Side) -> u32 {
    let Some(generation) = Tables::default().generation() else { return XDP_PASS };
    // SAFETY: the fast path asks for this once at most, and is done with it when it returns.
    let scratch = || unsafe { scratch() };
    go_on(ctx, fast_path::run(Xdp::new(ctx), generation, (framing, side), now_ns, scratch))
}

fn run_stage(ctx: &XdpContext, stage: Stage) -> u32 {
    // SAFETY: the program before this one has ended, and `go_on` comes after the last use.
    let Some(scratch) = (unsafe { scratch() }) else { return XDP_PASS };
    let generation = Tables::default().generation_of(scratch.handover.parity);
    let Some(generation) = generation else { return XDP_PASS };
    go_on(ctx, stages::run(stage, Xdp::new(ctx), generation, scratch))
}

fn go_on(ctx: &XdpContext, next: Next) -> u32 {
    let stage = match next {
        Next::Done { xdp_action, .. } => return xdp_action,
        Next::Stage(stage) => stage,
    };
    // With a constant index the kernel makes the call a direct jump.
    for each in Stage::ALL {
        if stage == each {
            // SAFETY: nothing on the stack needs dropping.
            unsafe { STAGES.tail_call(ctx, each as u32) };
            filter_engine::platform::keep(each as u64);
        }
    }
    // SAFETY: the caller is done with it.
    if let Some((scratch, generation)) = unsafe { scratch() }.zip(Tables::default().generation()) {
        stages::pass_without_stage(Xdp::new(ctx), generation, &scratch.handover);
    }
    XDP_PASS
}

/// # Safety
/// No earlier result may still be in use.
unsafe fn scratch<'a>() -> Option<&'a mut Scratch> {
    // SAFETY: the value is this CPU's own, and XDP runs with bottom halves disabled. It starts as
    // zeros, which are valid, and the agent never writes it.
    SCRATCH.get_ptr_mut(0).map(|scratch| unsafe { &mut *scratch })
}

fn track(ctx: &TcContext, framing: Framing) -> i32 {
    /// Hands the packet to the next tc program. `TC_ACT_OK` would skip other tools' programs.
    const TC_NEXT: i32 = -1;
    // SAFETY: the pointer is the context that the kernel passed to this program.
    let arrived_on = unsafe { (*ctx.skb.skb).ingress_ifindex };
    egress::run(Tc::new(ctx), framing, arrived_on, now_ns());
    TC_NEXT
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// The verifier refuses a program that can reach this loop, so no program that loads can panic.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
