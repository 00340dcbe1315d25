//! Kernels' names by their handles, so that a launch need not read a name of hundreds of bytes that has long left
//! the processor's cache. No thread ever waits here: whatever finds no slot is read at each launch.

use std::ffi::c_char;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use gputrace_core::Collector;
use gputrace_process::cache::prepare_to_read;
use gputrace_process::guest::c_bytes;

use super::slots::first_slot;

const SLOTS: usize = 4096;
const PROBES: usize = 4;

/// A function's handle, and the address of its name.
type Key = (u64, usize);

#[derive(Default)]
#[repr(align(64))]
struct Slot {
    is_claimed: AtomicBool,
    /// The name is `None` if the collector had no room for it.
    kernel: OnceLock<(Key, Option<&'static [u8]>)>,
    /// When the key was last seen to mean this name.
    epoch: AtomicU32,
}

pub struct KernelNames {
    slots: Box<[Slot]>,
    epoch: AtomicU32,
}

impl Default for KernelNames {
    fn default() -> Self {
        Self { slots: (0..SLOTS).map(|_| Slot::default()).collect(), epoch: AtomicU32::new(1) }
    }
}

impl KernelNames {
    /// Call before code is unloaded, after which its handles and addresses may come to mean other kernels.
    pub fn invalidate(&self) {
        self.epoch.fetch_add(1, Relaxed);
    }

    #[inline(always)]
    pub fn prefetch(&self, function: u64) {
        prepare_to_read(self.slots.as_ptr().wrapping_add(first_slot(function, SLOTS)));
    }

    /// # Safety
    /// `symbol` is null, or the terminated name of `function`, which outlives `'a`.
    #[inline(always)]
    pub unsafe fn get<'a>(&self, function: u64, symbol: *const c_char, collector: &'static dyn Collector) -> &'a [u8] {
        let key = (function, symbol.addr());
        let epoch = self.epoch.load(Relaxed);
        let first = first_slot(function, SLOTS);
        let slot = &self.slots[first];
        match slot.kernel.get() {
            Some(&(known, Some(name))) if known == key && slot.epoch.load(Relaxed) == epoch => name,
            // SAFETY: by the caller's promise.
            _ => self.search(first, key, epoch, unsafe { c_bytes(symbol) }, collector),
        }
    }

    #[cold]
    #[inline(never)]
    fn search<'a>(
        &self,
        first: usize,
        key: Key,
        epoch: u32,
        name: &'a [u8],
        collector: &'static dyn Collector,
    ) -> &'a [u8] {
        for index in first..first + PROBES {
            let slot = &self.slots[index % SLOTS];
            if !slot.is_claimed.load(Relaxed) && !slot.is_claimed.swap(true, Relaxed) {
                let _ = slot.kernel.set((key, collector.intern(name)));
            }
            match slot.kernel.get() {
                Some(&(known, None)) if known == key => break,
                Some(&(known, Some(kept))) if known == key && kept == name => {
                    if slot.epoch.load(Relaxed) != epoch {
                        slot.epoch.store(epoch, Relaxed);
                    }
                    return kept;
                }
                _ => {}
            }
        }
        name
    }
}
