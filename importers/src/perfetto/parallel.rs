//! Decodes segments on all cores, and hands the batches over in the file's order.

use std::collections::VecDeque;
use std::io::Read;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, SyncSender};
use std::thread;

use crossbeam_deque::{Injector, Steal};
use gputrace_core::{Batch, Result};

use super::PerfettoReader;
use super::damage::Damage;
use super::decoder::{RawSegment, SegmentDecoder};
use crate::input::other_cores;

/// More would only wait for whoever takes the batches.
const MAX_WORKERS: usize = 4;

type Jobs = Injector<(RawSegment, SyncSender<std::result::Result<Batch, Damage>>)>;

/// Returns whether there may be more to do.
fn decode_one(jobs: &Jobs, decoder: &mut SegmentDecoder) -> bool {
    match jobs.steal() {
        Steal::Success((raw, done)) => {
            // It fails only if the reading has ended early.
            let _ = done.send(decoder.decode(&raw));
            true
        }
        Steal::Retry => true,
        Steal::Empty => false,
    }
}

impl<R: Read> PerfettoReader<R> {
    /// Visits every batch up to the end of the file, or to the damage that it returns.
    pub fn for_each_batch(mut self, visit: &mut dyn FnMut(Batch) -> Result<()>) -> Result<Option<Damage>> {
        let jobs = Jobs::new();
        let stop = AtomicBool::new(false);
        thread::scope(|scope| {
            let work = || {
                let mut decoder = SegmentDecoder::default();
                while !stop.load(Relaxed) {
                    if !decode_one(&jobs, &mut decoder) {
                        thread::park();
                    }
                }
            };
            let mut workers = Workers { stop: &stop, threads: Vec::new() };
            for _ in 0..other_cores().min(MAX_WORKERS) {
                if let Ok(worker) = thread::Builder::new().spawn_scoped(scope, work) {
                    workers.threads.push(worker.thread().clone());
                }
            }
            let mut awaited = VecDeque::new();
            loop {
                while awaited.len() < workers.threads.len() + 3
                    && let Some(raw) = self.next_segment()?
                {
                    let (done, batch) = mpsc::sync_channel(1);
                    jobs.push((raw, done));
                    awaited.push_back(batch);
                    workers.wake();
                }
                let Some(next) = awaited.pop_front() else { return Ok(self.damage) };
                let decoded = loop {
                    if let Ok(decoded) = next.try_recv() {
                        break decoded;
                    }
                    if !decode_one(&jobs, &mut self.decoder) {
                        break next.recv().expect("a worker answers unless it has panicked");
                    }
                };
                match decoded {
                    Ok(batch) => visit(batch)?,
                    Err(damage) => return Ok(Some(damage)),
                }
            }
        })
    }
}

/// Stops the threads however the reading ends.
struct Workers<'a> {
    stop: &'a AtomicBool,
    threads: Vec<thread::Thread>,
}

impl Workers<'_> {
    fn wake(&self) {
        for thread in &self.threads {
            thread.unpark();
        }
    }
}

impl Drop for Workers<'_> {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
        self.wake();
    }
}
