//! `--cupti-finalize`. Nothing else rids a program of CUPTI's hooks, which outlast a window that opened in mid-run.
//!
//! While the program runs, NVIDIA allows it only as one of the program's calls returns. It waits for the devices, so
//! we choose `cuCtxSynchronize`: after a wait for one stream, another's kernel might be waiting for this very thread.

use std::sync::Once;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::sys::{Cupti, Handle};

pub struct Detach {
    subscriber: usize,
    is_wanted: AtomicBool,
    once: Once,
}

impl Detach {
    pub fn new(subscriber: Handle) -> Self {
        Self { subscriber: subscriber as usize, is_wanted: AtomicBool::new(false), once: Once::new() }
    }

    /// Call when every record has been decoded. From then on nothing else may call CUPTI.
    pub fn request(&self) {
        self.is_wanted.store(true, Release);
    }

    pub fn is_wanted(&self) -> bool {
        self.is_wanted.load(Acquire)
    }

    /// Only the first call does anything, and the others wait for it.
    ///
    /// # Safety
    /// Every record has been decoded, and nothing calls CUPTI afterwards.
    pub unsafe fn perform(&self, cupti: &Cupti) {
        // SAFETY: by the caller's promise.
        self.once.call_once(|| unsafe {
            (cupti.unsubscribe)(self.subscriber as Handle);
            (cupti.finalize)();
        });
    }
}
