//! The usual design: an LPM trie of blocks, and token buckets in an LRU hash, on the fine clock.
//! It does the least that the workloads need: no rules, no VLANs and no locking.

use aya_ebpf::{
    bindings::xdp_action::{XDP_DROP, XDP_PASS},
    helpers::bpf_ktime_get_ns,
    macros::{map, xdp},
    maps::{LpmTrie, LruHashMap, PerCpuArray, lpm_trie::Key},
    programs::XdpContext,
};
use network_types::{
    eth::{EthHdr, EtherType},
    ip::{Ipv4Hdr, Ipv6Hdr},
};

/// The benchmark's limit, "10/s burst 10", with tokens counted in nanoseconds.
const COST: u64 = 100_000_000;
const BURST: u64 = 10 * COST;

#[map]
static BLOCKED_V4: LpmTrie<[u8; 4], u8> = LpmTrie::with_max_entries(1 << 17, 0);
#[map]
static BLOCKED_V6: LpmTrie<[u32; 4], u8> = LpmTrie::with_max_entries(1 << 17, 0);
/// Tokens, and when they were counted. As many as floodwall's table holds by default.
#[map]
static TOKENS: LruHashMap<u64, [u64; 2]> = LruHashMap::with_max_entries(1 << 18, 0);
#[map]
static COUNTS: PerCpuArray<[u64; 2]> = PerCpuArray::with_max_entries(3, 0);

#[xdp(frags)]
pub fn baseline(ctx: XdpContext) -> u32 {
    let action = if admits(&ctx).unwrap_or(true) { XDP_PASS } else { XDP_DROP };
    if let Some(count) = COUNTS.get_ptr_mut(action) {
        // SAFETY: the value is this CPU's own.
        let [packets, bytes] = unsafe { &mut *count };
        *packets += 1;
        *bytes += (ctx.data_end() - ctx.data()) as u64;
    }
    action
}

#[inline(always)]
fn admits(ctx: &XdpContext) -> Option<bool> {
    let ether_type = u16::from_ne_bytes(*header(ctx, 12)?);
    let (blocked, source) = if ether_type == EtherType::Ipv4 as u16 {
        let source = header::<Ipv4Hdr>(ctx, EthHdr::LEN)?.src_addr;
        (BLOCKED_V4.get(Key::new(32, source)).is_some(), u32::from_ne_bytes(source).into())
    } else if ether_type == EtherType::Ipv6 as u16 {
        let source = &header::<Ipv6Hdr>(ctx, EthHdr::LEN)?.src_addr;
        // A word at a time, because the key's address is not aligned for more.
        let word = |i: usize| u32::from_ne_bytes(source.as_chunks().0[i]);
        let words = [word(0), word(1), word(2), word(3)];
        (
            BLOCKED_V6.get(Key::new(128, words)).is_some(),
            u64::from(words[0]) << 32 | u64::from(words[1]),
        )
    } else {
        return None;
    };
    if blocked {
        return Some(false);
    }

    // SAFETY: the helper takes no arguments.
    let now = unsafe { bpf_ktime_get_ns() };
    let Some(bucket) = TOKENS.get_ptr_mut(source) else {
        return TOKENS.insert(source, [BURST - COST, now], 0).ok().map(|()| true);
    };
    // SAFETY: the pointer is to a live map value, and the benchmark runs on one CPU.
    let [tokens, then] = unsafe { &mut *bucket };
    let available = (*tokens + (now - *then)).min(BURST);
    (*tokens, *then) = (available.checked_sub(COST).unwrap_or(available), now);
    Some(available >= COST)
}

#[inline(always)]
fn header<T>(ctx: &XdpContext, offset: usize) -> Option<&T> {
    let start = ctx.data() + offset;
    if start + size_of::<T>() > ctx.data_end() {
        return None;
    }
    // SAFETY: the bytes lie within the frame, and these headers need no alignment.
    Some(unsafe { &*(start as *const T) })
}
