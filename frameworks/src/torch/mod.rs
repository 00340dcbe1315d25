//! What PyTorch says of itself: its ranges and its allocator and, on request, its operators, modules and shapes.
//!
//! It has no stable interface for this. So we call its C++ functions and read its structures, but only in the releases
//! whose [`layout`] has been checked.
#![allow(unsafe_code, reason = "C++ calls these functions, and they call C++")]

mod allocator;
mod callbacks;
mod descriptions;
mod discovery;
mod forward;
mod holders;
mod inputs;
mod layout;
mod meter;
mod operators;
mod ranges;
mod sys;

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use gputrace_core::{ActivityKind, Config, Error, Notice, PackedArgs, Sinks, StackId};
use gputrace_process::{guest, loaded};
use gputrace_stacks::{Capturer, Catalog};

use allocator::Allocator;
use callbacks::{LIBRARY, RECORDING, Recording};
use holders::LineNames;
use operators::Operators;
pub(crate) use operators::Work;
pub use ranges::{is_already_recorded, note_pop};

/// Joins a process's PyTorch to its recording, whichever of the two comes first.
pub struct Follower {
    sinks: Sinks,
    takes_ranges: bool,
    takes_shapes: bool,
    takes_memory: bool,
    capturer: Option<Capturer>,
    /// Set while a thread looks, and for good once there is no more need to.
    is_settled: AtomicBool,
    load_count: AtomicU64,
}

impl Follower {
    pub fn new(config: &Config, sinks: &Sinks, capturer: Option<Capturer>) -> Self {
        let takes_ranges = config.calls.ranges();
        let takes_memory = config.kinds.contains(ActivityKind::Memory);
        let is_wanted = takes_ranges || takes_memory || config.shapes || capturer.is_some();
        Self {
            sinks: sinks.clone(),
            takes_ranges,
            takes_shapes: config.shapes,
            takes_memory,
            capturer,
            is_settled: AtomicBool::new(!is_wanted),
            load_count: AtomicU64::new(0),
        }
    }

    /// For any thread that may wait for the dynamic loader. It never waits for another that is looking. Not at exit,
    /// when PyTorch's statics may be gone.
    pub fn look(&self) {
        if self.is_settled.swap(true, Acquire) {
            return;
        }
        if let Some(torch) = LIBRARY.get() {
            self.start(torch);
            return;
        }
        let load_count = loaded::load_count();
        let found = if self.load_count.swap(load_count, Relaxed) == load_count { None } else { discovery::find() };
        match found {
            Some(Ok(torch)) => self.start(LIBRARY.get_or_init(|| torch)).install(),
            Some(Err(error)) => self.sinks.notify(Notice::warning(error)),
            None => self.is_settled.store(false, Release),
        }
    }

    /// As [`Self::look`], for the writer's thread. In a forked child, a thread that is gone may have left the loader's
    /// list locked. So that waits until the child starts a GPU's runtime, which needs the loader itself.
    pub fn look_again(&self) {
        if guest::generation() == 0 || LIBRARY.get().is_some() {
            self.look();
        }
    }

    /// For the writer's thread, before it collects finished work.
    pub fn flush(&self) {
        let Some(recording) = RECORDING.get() else { return };
        recording.allocator.flush(&recording.sinks);
        if recording.operators.as_ref().is_some_and(Operators::has_unnamed_modules) {
            let problem = "the program made too many modules, so later ones count towards those that call them";
            self.sinks.notify(Notice::warning(Error::new(problem, "Record a shorter part of the run.")));
        }
    }

    fn start(&self, torch: &'static sys::Library) -> &'static Recording {
        RECORDING.get_or_set(|| {
            let follows_operators = self.takes_shapes || self.capturer.is_some();
            Recording {
                torch,
                sinks: self.sinks.clone(),
                takes_ranges: self.takes_ranges,
                takes_shapes: self.takes_shapes,
                takes_memory: self.takes_memory,
                allocator: Allocator::new(self.capturer.clone().map(Catalog::new).map(LineNames::new)),
                operators: follows_operators.then(|| Operators::new(torch, self.capturer.clone(), self.takes_shapes)),
            }
        })
    }
}

#[inline]
fn operators() -> Option<&'static Operators> {
    RECORDING.get()?.operators.as_ref()
}

/// The calling thread's stack, with its operator, and in the backward pass with its forward pass.
#[inline(always)]
pub fn take_stack(capturer: &Capturer) -> StackId {
    operators().and_then(|operators| operators.take_stack(capturer)).unwrap_or_else(|| capturer.take())
}

#[inline]
pub(crate) fn describe(work: Work, record: impl FnOnce(PackedArgs<'_>)) {
    if let Some(operators) = operators() {
        operators.describe(work, record);
    }
}
