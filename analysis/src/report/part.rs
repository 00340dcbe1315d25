//! What one process adds to a report. It needs no other process.

use std::panic::resume_unwind;
use std::sync::Mutex;
use std::thread::ScopedJoinHandle;

use gputrace_core::Timestamp;

use super::causes::CauseTotals;
use super::idle::{self, Gap};
use super::operators::Request;
use super::slow_steps::{self, StepsReport};
use super::totals::Sums;
use crate::trace::ProcessTrace;

/// Each needs its whole timeline in memory.
const MAX_AT_ONCE: usize = 16;

pub struct ProcessPart {
    pub whole: Sums,
    pub steady: Sums,
    /// When the GPU began and ended the steady state's work. `None` if there are no steps.
    pub steady_span: Option<(u64, u64)>,
    pub causes: CauseTotals,
    pub longest_gaps: Vec<Gap>,
    pub steps: Option<StepsReport>,
    pub is_another_capture: bool,
}

impl ProcessPart {
    pub fn new(process: &ProcessTrace, began: Timestamp, request: &Request) -> Self {
        let explain = || {
            let mut causes = CauseTotals::default();
            let longest_gaps = idle::explain(process, began.0, &mut causes);
            (causes, longest_gaps, slow_steps::report(process, began.0))
        };
        let add_up = || {
            let whole = Sums::of(process.whole(), request);
            let steady =
                if process.steps.is_some() { Sums::of(process.steady_state(), request) } else { whole.clone() };
            (whole, steady)
        };
        let ((causes, longest_gaps, steps), (whole, steady)) = side_by_side(explain, add_up);
        let ops = if process.steps.is_some() { process.steady_state().ops } else { &[] };
        let steady_span = ops.first().map(|first| first.start).zip(ops.iter().map(|op| op.end).max());
        Self {
            whole,
            steady,
            steady_span,
            causes,
            longest_gaps,
            steps,
            is_another_capture: process.info.is_another_capture,
        }
    }
}

/// On two threads, if another can be had.
fn side_by_side<A: Send, B>(first: impl Fn() -> A + Sync, second: impl FnOnce() -> B) -> (A, B) {
    std::thread::scope(|scope| {
        let other = std::thread::Builder::new().spawn_scoped(scope, &first);
        let own = second();
        match other {
            Ok(other) => (other.join().unwrap_or_else(|panic| resume_unwind(panic)), own),
            Err(_) => (first(), own),
        }
    })
}

/// Prepares a few at a time, each on a thread of its own, and visits them in order.
pub fn for_each_on_all_cores<T: Send, R: Send>(all: Vec<T>, prepare: impl Fn(T) -> R + Sync, mut visit: impl FnMut(R)) {
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get()).min(MAX_AT_ONCE);
    let mut rest = all.into_iter().map(|one| Mutex::new(Some(one))).peekable();
    let take = |one: &Mutex<Option<T>>| one.lock().ok()?.take().map(&prepare);
    while rest.peek().is_some() {
        let some = Vec::from_iter(rest.by_ref().take(cores));
        std::thread::scope(|scope| {
            let spawn = |one| std::thread::Builder::new().spawn_scoped(scope, move || take(one)).ok();
            // The first stays on this thread, whose allocator has the memory that reading has freed.
            let threads = [None].into_iter().chain(some[1..].iter().map(spawn));
            for (one, thread) in some.iter().zip(Vec::from_iter(threads)) {
                let join = |thread: ScopedJoinHandle<'_, _>| thread.join().unwrap_or_else(|panic| resume_unwind(panic));
                if let Some(prepared) = thread.map_or_else(|| take(one), join) {
                    visit(prepared);
                }
            }
        });
    }
}
