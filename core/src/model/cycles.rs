//! The monotonic clock at under half its cost: each thread carries its last reading forward by the cycle counter.
//!
//! A reading is carried for only a millisecond or two, so neither a slewed clock nor a counter that jumps can
//! make an error that is larger than that, or that lasts.
#![allow(unsafe_code)]

use std::cell::Cell;

/// About 1.5 ms. A reading is dear when it is rare, because its code has left the processor's cache.
const CARRIED_CYCLES: u64 = 1 << 22;
/// A reading that took longer was interrupted, and says nothing exact about the counter.
const SLOWEST_READING_CYCLES: u64 = 1000;
/// The counter's rate is measured over about 0.1 s, and until then over what there is, from about 3 ms on.
const RATE_CYCLES: std::ops::Range<u64> = 1 << 23..1 << 28;

#[derive(Clone, Copy)]
struct Reading {
    cycles: u64,
    ns: u64,
}

#[repr(align(64))]
struct Carrier {
    last: Cell<Reading>,
    /// Zero while `last` may not be carried.
    good_for_cycles: Cell<u64>,
    /// Nanoseconds a cycle, times 2^32. Zero until measured.
    rate: Cell<u64>,
    rate_since: Cell<Option<Reading>>,
    latest_ns: Cell<u64>,
}

impl Carrier {
    const fn new() -> Self {
        Self {
            last: Cell::new(Reading { cycles: 0, ns: 0 }),
            good_for_cycles: Cell::new(0),
            rate: Cell::new(0),
            rate_since: Cell::new(None),
            latest_ns: Cell::new(0),
        }
    }

    #[inline(always)]
    fn now(&self, counter: impl Fn() -> u64, is_invariant: impl Fn() -> bool, clock: impl Fn() -> u64) -> u64 {
        let cycles = counter();
        let last = self.last.get();
        let elapsed = cycles.wrapping_sub(last.cycles);
        let ns = if elapsed < self.good_for_cycles.get() {
            last.ns + ((elapsed * self.rate.get()) >> 32)
        } else {
            self.read(cycles, counter, is_invariant, clock)
        };
        self.latest_ns.set(ns.max(self.latest_ns.get()));
        self.latest_ns.get()
    }

    #[cold]
    fn read(
        &self,
        before: u64,
        counter: impl Fn() -> u64,
        is_invariant: impl Fn() -> bool,
        clock: impl Fn() -> u64,
    ) -> u64 {
        if !is_invariant() {
            return clock();
        }
        self.good_for_cycles.set(0);
        let ns = clock();
        let took = counter().wrapping_sub(before);
        if took > SLOWEST_READING_CYCLES {
            return ns;
        }
        let reading = Reading { cycles: before.wrapping_add(took / 2), ns };
        let since = self.rate_since.get().unwrap_or(reading);
        let cycles = reading.cycles.wrapping_sub(since.cycles);
        if cycles >= RATE_CYCLES.start && (self.rate.get() == 0 || cycles >= RATE_CYCLES.end) {
            let rate = (u128::from(ns.saturating_sub(since.ns)) << 32) / u128::from(cycles);
            // Between 0.5 and 8 GHz, and within a thousandth of the last measurement, or the counter has jumped.
            let steady = self.rate.get() == 0 || rate.abs_diff(self.rate.get().into()) < rate >> 10;
            self.rate.set(if steady && (1 << 29..1 << 33).contains(&rate) { rate as u64 } else { 0 });
            self.rate_since.set(Some(reading));
        } else {
            self.rate_since.set(Some(since));
        }
        self.last.set(reading);
        self.good_for_cycles.set(if self.rate.get() == 0 { 0 } else { CARRIED_CYCLES });
        ns
    }
}

/// What `clock` would return. It never decreases on one thread.
#[inline(always)]
pub fn carried(clock: impl Fn() -> u64) -> u64 {
    #[cfg(target_arch = "x86_64")]
    {
        thread_local!(static CARRIER: Carrier = const { Carrier::new() });
        // SAFETY: it has no destructor, so it lasts as long as this thread. `with` would not be inlined around more.
        let carrier = unsafe { &*CARRIER.with(std::ptr::from_ref) };
        // SAFETY: every x86-64 has the instruction, and it touches no memory.
        carrier.now(|| unsafe { std::arch::x86_64::_rdtsc() }, counter_is_invariant, clock)
    }
    #[cfg(not(target_arch = "x86_64"))]
    clock()
}

/// Whether the counter runs at one rate whatever the core's clock and sleep state.
#[cfg(target_arch = "x86_64")]
fn counter_is_invariant() -> bool {
    use std::arch::x86_64::__cpuid;
    use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

    const POWER_LEAF: u32 = 0x8000_0007;
    // Not a `OnceLock`: a fork in the middle of one would hang the child.
    static ANSWER: AtomicU8 = AtomicU8::new(u8::MAX);
    if ANSWER.load(Relaxed) == u8::MAX {
        let invariant = __cpuid(0x8000_0000).eax >= POWER_LEAF && __cpuid(POWER_LEAF).edx & 1 << 8 != 0;
        ANSWER.store(invariant.into(), Relaxed);
    }
    ANSWER.load(Relaxed) == 1
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads every microsecond for a second. Returns the largest error, and how often the real clock was read.
    fn run(cycles_at: impl Fn(u64) -> u64, reading_ns: impl Fn(u64) -> u64) -> (u64, u64) {
        let carrier = Carrier::new();
        let now = Cell::new(0);
        let readings = Cell::new(0);
        let mut worst = 0;
        let mut previous = 0;
        while now.get() < 1_000_000_000 {
            now.set(now.get() + 1000);
            let clock = || {
                readings.set(readings.get() + 1);
                now.replace(now.get() + reading_ns(readings.get()))
            };
            let began = now.get();
            let read = carrier.now(|| cycles_at(now.get()), || true, clock);
            assert!(read >= previous);
            worst = worst.max(read.abs_diff(began));
            previous = read;
        }
        (worst, readings.get())
    }

    #[test]
    fn it_follows_the_clock_closely_and_seldom_reads_it() {
        let (worst, readings) = run(|ns| ns * 27 / 10, |_| 30);
        assert!(worst <= 20 && readings < 10_000, "{worst} ns, {readings} readings");
    }

    #[test]
    fn an_interrupted_reading_is_not_carried() {
        assert!(run(|ns| ns * 3, |count| if count % 3 == 0 { 50_000 } else { 30 }).0 <= 20);
    }

    #[test]
    fn a_counter_that_jumps_or_changes_rate_does_bounded_harm() {
        let after = |ns: u64| u64::from(ns > 500_000_000);
        assert!(run(|ns| ns * 3 + (after(ns) << 40), |_| 30).0 <= 20);
        assert!(run(|ns| ns * 3 - after(ns) * 1_000_000_000, |_| 30).0 <= 20);
        assert!(run(|ns| ns * 3 + ns.saturating_sub(500_000_000), |_| 30).0 <= 400_000);
    }
}
