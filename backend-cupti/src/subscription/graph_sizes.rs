//! How many operations each executable graph runs, so that its launches can be reconciled like any other.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicUsize};

use gputrace_core::ExpectedOps;

use super::slots::first_slot;

const SLOTS: usize = 1 << 15;
const PROBES: usize = 16;
const OPEN_ENDED: u32 = 1 << 31;

/// For a graph that we could not count.
pub const UNKNOWN: ExpectedOps = ExpectedOps::AtLeast(0);

#[derive(Default)]
struct Slot {
    /// An executable graph's handle, or zero.
    exec: AtomicUsize,
    size: AtomicU32,
}

/// A fixed table that launches read with no lock. A graph that finds no room is merely [`UNKNOWN`].
pub struct GraphSizes(Box<[Slot]>);

impl Default for GraphSizes {
    fn default() -> Self {
        Self((0..SLOTS).map(|_| Slot::default()).collect())
    }
}

impl GraphSizes {
    pub fn get(&self, exec: usize) -> ExpectedOps {
        match self.find(exec).map(|slot| slot.size.load(Acquire)) {
            Some(size) if size & OPEN_ENDED == 0 => ExpectedOps::Exactly(size),
            Some(size) => ExpectedOps::AtLeast(size & !OPEN_ENDED),
            None => UNKNOWN,
        }
    }

    /// The program cannot launch a graph while it is still making or changing it, so no reader races with this.
    pub fn set(&self, exec: usize, size: ExpectedOps) {
        if let Some(slot) = self.find(exec).or_else(|| self.claim(exec)) {
            let packed = match size {
                ExpectedOps::Exactly(count) => count & !OPEN_ENDED,
                other => other.count() | OPEN_ENDED,
            };
            slot.size.store(packed, Release);
        }
    }

    pub fn remove(&self, exec: usize) {
        if let Some(slot) = self.find(exec) {
            slot.exec.store(0, Relaxed);
        }
    }

    fn find(&self, exec: usize) -> Option<&Slot> {
        self.probes(exec).find(|slot| exec != 0 && slot.exec.load(Relaxed) == exec)
    }

    fn claim(&self, exec: usize) -> Option<&Slot> {
        self.probes(exec).find(|slot| slot.exec.compare_exchange(0, exec, Relaxed, Relaxed).is_ok())
    }

    fn probes(&self, exec: usize) -> impl Iterator<Item = &Slot> {
        let first = first_slot(exec as u64, SLOTS);
        (first..first + PROBES).map(|index| &self.0[index % SLOTS])
    }
}
