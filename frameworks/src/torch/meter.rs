//! The lowest, the highest and the last of the allocator's readings in an interval of about 2 ms.
//!
//! There are several readings for each kernel. So one touches a single cache line, and takes no lock: the allocator
//! holds its own for the device.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// A reading is one word: the bytes, and below them the cycles since its interval began. That leaves room for 4 TiB.
const CYCLE_BITS: u32 = 22;
const INTERVAL_CYCLES: u64 = 1 << CYCLE_BITS;

#[repr(align(64))]
pub struct Meter {
    began: AtomicU64,
    reserved: AtomicU64,
    lowest: AtomicU64,
    highest: AtomicU64,
    last: AtomicU64,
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
        }
    }

    /// False if the reading must begin an interval. One that reserves anew does, since a program that leaks may run far
    /// ahead of its GPU, with many steps in 2 ms.
    #[inline(always)]
    pub fn note(&self, cycles: u64, allocated: u64, reserved: u64) -> bool {
        let elapsed = cycles.wrapping_sub(self.began.load(Relaxed));
        if elapsed >= INTERVAL_CYCLES || reserved != self.reserved.load(Relaxed) {
            return false;
        }
        let word = allocated << CYCLE_BITS | elapsed;
        self.lowest.store(self.lowest.load(Relaxed).min(word), Relaxed);
        self.highest.store(self.highest.load(Relaxed).max(word), Relaxed);
        self.last.store(word, Release);
        true
    }

    /// Not while another thread is in [`Self::read`].
    pub fn begin(&self, cycles: u64, allocated: u64, reserved: u64) {
        self.began.store(cycles, Relaxed);
        self.reserved.store(reserved, Relaxed);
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
}
