//! Reading CUPTI's count of dropped records resets it, so whoever reads it keeps it for the other side.

use std::ptr::null_mut;
use std::sync::{Mutex, MutexGuard};

use gputrace_process::guest::lock;

use super::kinds::Party;
use crate::sys::{Cupti, query};

/// Locked while CUPTI is asked, or the profiler could find neither CUPTI's count nor ours.
#[derive(Default)]
pub struct Drops(Mutex<Counts>);

#[derive(Default)]
struct Counts {
    for_tracer: usize,
    for_profiler: usize,
    /// From a profiler's start until its first flush after it has stopped.
    concern_profiler: bool,
}

impl Drops {
    pub fn take(&self, cupti: &Cupti, party: Party) -> usize {
        let mut counts = self.collect(cupti);
        std::mem::take(match party {
            Party::Tracer => &mut counts.for_tracer,
            Party::Profiler => &mut counts.for_profiler,
        })
    }

    /// Says whether the drops from now on concern the profiler.
    pub fn set_profiling(&self, cupti: &Cupti, is_profiling: bool) {
        self.collect(cupti).concern_profiler = is_profiling;
    }

    fn collect(&self, cupti: &Cupti) -> MutexGuard<'_, Counts> {
        let mut counts = lock(&self.0);
        // SAFETY: the pointer is writable.
        let new = query(|count| unsafe { (cupti.dropped_records)(null_mut(), 0, count) }).unwrap_or(0);
        counts.for_tracer += new;
        if counts.concern_profiler {
            counts.for_profiler += new;
        }
        counts
    }
}
