//! Carries samples from the sampler to the writer. No thread of the program comes here.

use std::sync::Mutex;

use gputrace_core::{Slice, Timestamp};
use gputrace_process::guest::lock;

/// No samples are taken while this many wait for the writer.
const MAX_WAITING: usize = 1 << 14;

#[derive(Default)]
pub struct SampleLog(Mutex<Contents>);

#[derive(Default)]
struct Contents {
    ended: Vec<Slice>,
    /// What the threads that are still away have shown so far.
    running: Vec<Slice>,
    began: Timestamp,
    is_closed: bool,
}

impl SampleLog {
    pub fn take_ended(&self) -> Vec<Slice> {
        let contents = &mut *lock(&self.0);
        contents.ended.retain(|slice| slice.start >= contents.began);
        std::mem::take(&mut contents.ended)
    }

    /// A thread may have been away since an earlier recording, whose samples this one must not get.
    pub fn begin_recording(&self, at: Timestamp) {
        lock(&self.0).began = at;
    }

    /// At the end of a recording, for its last round.
    pub fn end_running(&self) {
        let contents = &mut *lock(&self.0);
        contents.ended.append(&mut contents.running);
    }

    /// The sampler ends when it next wakes.
    pub fn close(&self) {
        lock(&self.0).is_closed = true;
        self.end_running();
    }

    pub(super) fn add(&self, ended: &mut Vec<Slice>, running: Vec<Slice>) {
        let mut contents = lock(&self.0);
        if !contents.is_closed {
            contents.ended.append(ended);
            contents.running = running;
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        lock(&self.0).is_closed
    }

    pub(super) fn is_full(&self) -> bool {
        lock(&self.0).ended.len() >= MAX_WAITING
    }
}
