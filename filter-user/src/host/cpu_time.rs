//! The CPU time that some work takes, for pauses that keep it to a share of a core.
//!
//! The wall clock would not do. On a busy host it counts the wait for a CPU too, and a pause of a
//! hundred times that would hold the agent back when it is most needed.

use std::{cell::Cell, panic::resume_unwind, thread, time::Duration};

use nix::time::ClockId;

thread_local! {
    /// By the threads that this one has waited for in [`in_thread`].
    static USED_BY_OTHERS: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

fn used() -> Duration {
    let own = ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Duration::from);
    own.unwrap_or_default() + USED_BY_OTHERS.get()
}

pub fn measure<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let before = used();
    (work(), used().saturating_sub(before))
}

/// Does the work in a thread of its own, and counts its time as the caller's.
pub fn in_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    let joined = thread::scope(|scope| scope.spawn(|| measure(work)).join());
    let (result, took) = joined.unwrap_or_else(|it| resume_unwind(it));
    USED_BY_OTHERS.set(USED_BY_OTHERS.get() + took);
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_counts_in_either_thread_and_waiting_does_not() {
        let (busy, idle) = (Duration::from_millis(5), Duration::from_millis(300));
        let work = || {
            let start = used();
            while used() < start + busy {}
            thread::sleep(idle);
        };
        for ((), took) in [measure(work), measure(|| in_thread(work))] {
            assert!((busy..idle).contains(&took), "{took:?}");
        }
    }
}
