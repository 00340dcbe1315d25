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

use std::sync::Mutex;
use std::time::{Duration, Instant};

use gputrace_core::{ActivityKind, Config, Error, Notice, PackedArgs, Sinks, StackId};
use gputrace_process::{guest, loaded};
use gputrace_stacks::{Capturer, Catalog};

use allocator::Allocator;
use callbacks::{LIBRARY, RECORDING, Recording};
use holders::LineNames;
use operators::Operators;
pub(crate) use operators::Work;
pub use ranges::{is_already_recorded, note_pop};

/// For another thread that is joining PyTorch. That one may be waiting for the loader's lock, and this one hold it.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// Joins a process's PyTorch to its recording, whichever of the two comes first.
pub struct Follower {
    sinks: Sinks,
    takes_ranges: bool,
    takes_shapes: bool,
    takes_memory: bool,
    capturer: Option<Capturer>,
    /// Locked while a thread looks.
    search: Mutex<Search>,
}

struct Search {
    is_over: bool,
    /// As of the last look.
    load_count: u64,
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
            search: Mutex::new(Search { is_over: !is_wanted, load_count: 0 }),
        }
    }

    /// For any thread that may wait for the dynamic loader. Not at exit, when PyTorch's statics may be gone. It waits
    /// for another that is looking, or the program's next ranges and operators would be missed.
    pub fn look(&self) {
        let deadline = Instant::now() + LONGEST_WAIT;
        while !self.try_look() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// False if another thread is looking.
    fn try_look(&self) -> bool {
        let Ok(mut search) = self.search.try_lock() else { return false };
        if search.is_over {
            return true;
        }
        if let Some(torch) = LIBRARY.get() {
            self.start(torch);
        } else {
            let load_count = loaded::load_count();
            let is_new = std::mem::replace(&mut search.load_count, load_count) != load_count;
            match is_new.then(discovery::find).flatten() {
                Some(Ok(torch)) => self.start(LIBRARY.get_or_init(|| torch)).install(),
                Some(Err(error)) => self.sinks.notify(Notice::warning(error)),
                None => return true,
            }
        }
        search.is_over = true;
        true
    }

    /// As [`Self::look`], for the writer's thread. In a forked child, a thread that is gone may have left the loader's
    /// list locked. So that waits until the child starts a GPU's runtime, which needs the loader itself.
    pub fn look_again(&self) {
        if guest::generation() == 0 || LIBRARY.get().is_some() {
            self.try_look();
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
                has_lacked_room: false.into(),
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
