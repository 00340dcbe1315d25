use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

/// The operating system's id of a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[repr(transparent)]
pub struct ThreadId(pub u32);

impl ThreadId {
    #[inline]
    pub fn current() -> Self {
        Self(gputrace_process::guest::gettid())
    }
}

/// Ties a host call to the GPU work that it caused. Unique within a process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CorrelationId(pub u64);

impl CorrelationId {
    #[inline]
    pub fn space(self) -> CorrelationSpace {
        CorrelationSpace((self.0 >> CorrelationSpace::ID_BITS) as u16)
    }

    /// A vendor gives the number zero to work that it ties to no call.
    #[inline]
    pub fn is_none(self) -> bool {
        self == self.space().id(0)
    }
}

/// One backend's share of the correlation ids. Ids rise with time within a space, and say nothing across two.
///
/// The first space leaves the vendor's own numbers as they are. All ids stay below 2^53, which JavaScript reads exactly.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CorrelationSpace(pub u16);

impl CorrelationSpace {
    const ID_BITS: u32 = 48;
    /// For the tracers that users write. The built-in backends count from zero.
    pub const PLUGINS: Self = Self(16);

    #[inline]
    pub fn id(self, number: u64) -> CorrelationId {
        CorrelationId(u64::from(self.0) << Self::ID_BITS | number)
    }
}

/// A stream of a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[repr(C)]
pub struct Queue {
    pub device: u32,
    pub stream: u32,
}

/// Ties the end of a range to its start, and names the thread that started it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RangeId(pub u64);

impl RangeId {
    pub fn new(thread: ThreadId, serial: u32) -> Self {
        Self(u64::from(thread.0) << 32 | u64::from(serial))
    }

    pub fn thread(self) -> ThreadId {
        ThreadId((self.0 >> 32) as u32)
    }
}

/// Names one recording of one process. It is random, because pids repeat across hosts, containers and `exec`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ProcessKey(pub u64);

impl ProcessKey {
    pub fn random() -> Self {
        // Forked children inherit the hasher's seed, so the pid and the time go in too.
        Self(RandomState::new().hash_one((std::process::id(), std::time::SystemTime::now())))
    }
}

/// An id made from other ids. It is well mixed, and the same in every build.
pub fn digest(words: impl IntoIterator<Item = u64>) -> u64 {
    words.into_iter().chain([0]).fold(0, |state, word| {
        let product = u128::from(state ^ word ^ 0x243f_6a88_85a3_08d3) * 0x9e37_79b9_7f4a_7c15;
        (product >> 64) as u64 ^ product as u64
    })
}

/// Widens 32-bit ids that wrap. Any thread may ask, in any order, about ids within 2^30 of the newest.
#[derive(Debug, Default)]
pub struct IdWidener {
    /// A recent id. It moves rarely, so that threads only read its cache line.
    reference: AtomicU64,
    space: CorrelationSpace,
}

impl IdWidener {
    const STRIDE: u64 = 1 << 28;

    pub fn new(space: CorrelationSpace) -> Self {
        Self { reference: AtomicU64::new(0), space }
    }

    #[inline]
    pub fn widen(&self, id: u32) -> CorrelationId {
        let reference = self.reference.load(Relaxed);
        let distance = id.wrapping_sub(reference as u32) as i32;
        let wide = reference.checked_add_signed(distance.into()).unwrap_or(id.into());
        if wide >= reference + Self::STRIDE {
            std::hint::cold_path();
            self.reference.fetch_max(wide, Relaxed);
        }
        self.space.id(wide)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_keep_rising_through_wraps_and_late_ones_keep_their_value() {
        let widener = IdWidener::default();
        for id in (u64::from(u32::MAX) - 5..5 << 32).step_by(99_999_989) {
            assert_eq!(widener.widen(id as u32).0, id);
            assert_eq!(widener.widen((id - 1_000_000) as u32).0, id - 1_000_000);
        }
    }
}
