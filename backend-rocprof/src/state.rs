//! Whether the backend records, and how much.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};

use gputrace_core::Level;
use gputrace_process::guest;

pub struct TracingState {
    level: AtomicU8,
    stopping: AtomicBool,
    stopped: AtomicBool,
    fork_generation: u32,
}

impl TracingState {
    pub fn started(level: Level) -> Self {
        Self {
            level: AtomicU8::new(level as u8),
            stopping: AtomicBool::new(false),
            stopped: AtomicBool::new(false),
            fork_generation: guest::generation(),
        }
    }

    #[inline]
    pub fn is_forked_child(&self) -> bool {
        self.fork_generation != guest::generation()
    }

    /// Whether new work is followed. False for good after a stop or a panic, and in a forked child.
    #[inline]
    pub fn is_recording(&self) -> bool {
        !self.stopping.load(Relaxed) && !self.is_forked_child() && !guest::panicked()
    }

    /// Whether earlier work is still reported, which it is until the stop is complete.
    #[inline]
    pub fn is_delivering(&self) -> bool {
        !self.has_stopped() && !self.is_forked_child()
    }

    #[inline]
    pub fn has_stopped(&self) -> bool {
        self.stopped.load(Relaxed)
    }

    #[inline]
    pub fn reaches(&self, level: Level) -> bool {
        self.level.load(Relaxed) >= level as u8 && self.is_recording()
    }

    pub fn set_level(&self, level: Level) {
        self.level.store(level as u8, Relaxed);
    }

    /// Returns false if a stop had already begun.
    pub fn begin_stop(&self) -> bool {
        !self.stopping.swap(true, Relaxed)
    }

    pub fn complete_stop(&self) {
        self.stopped.store(true, Relaxed);
    }
}
