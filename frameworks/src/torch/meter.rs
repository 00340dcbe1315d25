//! The lowest, the highest and the last of the allocator's readings in an interval of about 2 ms.
//!
//! There are several readings for each kernel, and the processor's counter would be most of their cost. So the usual one
//! touches a single cache line, and is timed as just after the one before. It takes no lock either: the allocator holds
//! its own for the device.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

/// A reading is one word: the bytes, and below them the cycles since its interval began. That leaves room for 4 TiB.
const CYCLE_BITS: u32 = 22;
const INTERVAL_CYCLES: u64 = 1 << CYCLE_BITS;
/// In a row. Only readings that come quickly get so far.
const MAX_UNTIMED: u64 = 31;

#[repr(align(64))]
pub struct Meter {
    began: AtomicU64,
    reserved: AtomicU64,
    lowest: AtomicU64,
    highest: AtomicU64,
    last: AtomicU64,
    /// How many readings may follow the last timed one, and the cycles that the last of those would get.
    untimed: AtomicU64,
    untimed_until: AtomicU64,
    /// The function that is told of each reading next. It is here to spare another cache line.
    pub next: AtomicUsize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    pub cycles: u64,
    pub allocated: u64,
}

/// What a meter held.
#[derive(Clone, Copy)]
pub struct Interval {
    pub began: u64,
    pub reserved: u64,
    /// The last is last.
    words: [u64; 3],
}

impl Meter {
    pub const fn new() -> Self {
        Self {
            began: AtomicU64::new(0),
            // No reading has that much, so the first begins an interval.
            reserved: AtomicU64::new(u64::MAX),
            lowest: AtomicU64::new(0),
            highest: AtomicU64::new(0),
            last: AtomicU64::new(0),
            untimed: AtomicU64::new(0),
            untimed_until: AtomicU64::new(0),
            next: AtomicUsize::new(0),
        }
    }

    /// False if the reading is for [`Self::note`].
    #[inline(always)]
    pub fn note_untimed(&self, allocated: u64, reserved: u64) -> bool {
        let elapsed = self.last.load(Relaxed) % INTERVAL_CYCLES + 1;
        if elapsed > self.untimed_until.load(Relaxed) || reserved != self.reserved.load(Relaxed) {
            std::hint::cold_path();
            return false;
        }
        self.keep(elapsed, allocated);
        true
    }

    /// False if the reading must begin an interval. One that reserves anew does, since a program that leaks may run far
    /// ahead of its GPU, with many steps in 2 ms.
    #[inline(always)]
    pub fn note(&self, cycles: u64, allocated: u64, reserved: u64) -> bool {
        let elapsed = cycles.wrapping_sub(self.began.load(Relaxed));
        let before = self.last.load(Relaxed) % INTERVAL_CYCLES;
        let is_reserved = reserved == self.reserved.load(Relaxed);
        let comes_quickly = is_reserved && elapsed.wrapping_sub(before) < INTERVAL_CYCLES;
        let untimed = if comes_quickly { MAX_UNTIMED.min(2 * self.untimed.load(Relaxed) + 1) } else { 0 };
        self.untimed.store(untimed, Relaxed);
        if !is_reserved || !(before + 1..INTERVAL_CYCLES - MAX_UNTIMED).contains(&elapsed) {
            return false;
        }
        self.untimed_until.store(elapsed + untimed, Relaxed);
        self.keep(elapsed, allocated);
        true
    }

    /// For any thread. Without it, the readings after a long pause could be timed as before that.
    pub fn time_next(&self) {
        self.untimed_until.store(0, Relaxed);
    }

    #[inline(always)]
    fn keep(&self, elapsed: u64, allocated: u64) {
        let word = allocated << CYCLE_BITS | elapsed;
        self.lowest.store(self.lowest.load(Relaxed).min(word), Relaxed);
        self.highest.store(self.highest.load(Relaxed).max(word), Relaxed);
        self.last.store(word, Release);
    }

    /// Not while another thread is in [`Self::read`].
    pub fn begin(&self, cycles: u64, allocated: u64, reserved: u64) {
        self.began.store(cycles, Relaxed);
        self.reserved.store(reserved, Relaxed);
        self.untimed_until.store(self.untimed.load(Relaxed), Relaxed);
        for word in [&self.lowest, &self.highest, &self.last] {
            word.store(allocated << CYCLE_BITS, Relaxed);
        }
    }

    pub fn read(&self) -> Interval {
        let last = self.last.load(Acquire);
        let words = [self.lowest.load(Relaxed), self.highest.load(Relaxed), last];
        Interval { began: self.began.load(Relaxed), reserved: self.reserved.load(Relaxed), words }
    }
}

impl Interval {
    /// In order, up to the last. An extreme that was noted while the meter was read comes with the next read.
    pub fn readings(&self) -> Vec<Reading> {
        let all = self.words.map(|word| Reading {
            cycles: self.began.wrapping_add(word % INTERVAL_CYCLES),
            allocated: word >> CYCLE_BITS,
        });
        let mut readings = Vec::from_iter(all.into_iter().filter(|reading| reading.cycles <= all[2].cycles));
        readings.sort_by_key(|reading| reading.cycles);
        readings.dedup();
        readings
    }
}

/// The processor's counter.
#[inline(always)]
pub fn cycles() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has the instruction, and it touches no memory.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    unreachable!("no other processor has a layout")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interval_keeps_its_extremes_and_its_last_reading() {
        let meter = Meter::new();
        assert!(!meter.note(1000, 50, 4096));
        meter.begin(1000, 50, 4096);
        for (cycles, allocated) in [(1010, 60), (1020, 1 << 40), (1030, 70), (1040, 20), (1050, 40), (1060, 30)] {
            assert!(meter.note(cycles, allocated, 4096));
        }
        for (cycles, reserved) in [(1000 + INTERVAL_CYCLES, 4096), (999, 4096), (1070, 8192)] {
            assert!(!meter.note(cycles, 0, reserved));
        }
        let expected =
            [(1020, 1 << 40), (1040, 20), (1060, 30)].map(|(cycles, allocated)| Reading { cycles, allocated });
        assert_eq!(meter.read().readings(), expected);
    }

    /// Gives it readings so many cycles apart, of which one is the highest. Returns how many were timed.
    fn feed(meter: &Meter, now: &mut u64, count: u64, apart: u64) -> u64 {
        let mut timed = 0;
        for index in 0..count {
            *now += apart;
            let allocated = if index == count - 2 { 900 } else { 500 };
            if !meter.note_untimed(allocated, 4096) {
                timed += 1;
                if !meter.note(*now, allocated, 4096) {
                    meter.begin(*now, allocated, 4096);
                }
            }
        }
        timed
    }

    #[test]
    fn only_readings_that_come_quickly_go_untimed() {
        let (meter, mut now) = (Meter::new(), 0);
        assert_eq!(feed(&meter, &mut now, 20, 2 * INTERVAL_CYCLES), 20);
        assert!((100..110).contains(&feed(&meter, &mut now, 3200, 20_000)));
        let readings = meter.read().readings();
        let [.., highest, last] = readings[..] else { panic!("{readings:?}") };
        assert_eq!([highest.allocated, last.allocated], [900, 500]);
        assert!((now - 33 * 20_000..now).contains(&highest.cycles));
        assert!(!meter.note_untimed(500, 8192));
        meter.time_next();
        assert_eq!(feed(&meter, &mut now, 20, 2 * INTERVAL_CYCLES), 20);
    }
}
