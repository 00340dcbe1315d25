//! Kernels' names by their handles, so that a launch need not read a name of hundreds of bytes that has long left
//! the processor's cache. No thread ever waits here: whatever finds no slot is read at each launch.

use std::ffi::c_char;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use gputrace_core::spool::{KnownCall, KnownWork};
use gputrace_core::{CallLog, Sinks};
use gputrace_process::cache::prepare_to_read;
use gputrace_process::guest::c_bytes;

use super::slots::first_slot;

const SLOTS: usize = 4096;
const PROBES: usize = 4;

/// A function's handle, the address of its name, and that of the name of the call that launches it.
type Key = (u64, usize, usize);

#[derive(Clone, Copy)]
pub struct Names<'a> {
    pub kernel: &'a [u8],
    /// `None` if such a launch cannot take the short way into the spool.
    pub known: Option<KnownCall>,
}

#[derive(Default)]
#[repr(align(64))]
struct Slot {
    is_claimed: AtomicBool,
    /// `None` if the collector had no room for the name.
    kernel: OnceLock<(Key, Option<Names<'static>>)>,
    /// When the key was last seen to mean this name.
    epoch: AtomicU32,
}

const _: () = assert!(size_of::<Slot>() == 64);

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
    pub unsafe fn get<'a>(
        &self,
        function: u64,
        symbol: *const c_char,
        call: &'static [u8],
        sinks: &'static Sinks,
    ) -> Names<'a> {
        let key = (function, symbol.addr(), call.as_ptr().addr());
        let epoch = self.epoch.load(Relaxed);
        let slot = &self.slots[first_slot(function, SLOTS)];
        match slot.kernel.get() {
            Some(&(found, Some(names))) if found == key && slot.epoch.load(Relaxed) == epoch => names,
            // SAFETY: by the caller's promise.
            _ => self.search(&{ key }, epoch, unsafe { c_bytes(symbol) }, call, sinks),
        }
    }

    #[cold]
    #[inline(never)]
    fn search<'a>(&self, &key: &Key, epoch: u32, name: &'a [u8], call: &[u8], sinks: &'static Sinks) -> Names<'a> {
        let first = first_slot(key.0, SLOTS);
        for index in first..first + PROBES {
            let slot = &self.slots[index % SLOTS];
            if !slot.is_claimed.load(Relaxed) && !slot.is_claimed.swap(true, Relaxed) {
                let names = sinks.collector.intern(name).map(|kernel| {
                    let known = |log: &CallLog| log.producer.known_call(KnownWork::TimedKernel, call, kernel);
                    Names { kernel, known: sinks.plain_log.as_ref().and_then(known) }
                });
                let _ = slot.kernel.set((key, names));
            }
            match slot.kernel.get() {
                Some(&(found, None)) if found == key => break,
                Some(&(found, Some(names))) if found == key && names.kernel == name => {
                    if slot.epoch.load(Relaxed) != epoch {
                        slot.epoch.store(epoch, Relaxed);
                    }
                    return names;
                }
                _ => {}
            }
        }
        Names { kernel: name, known: None }
    }
}
