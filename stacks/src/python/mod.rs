//! CPython's frames, read straight from its memory.

mod chain;
mod code;
mod frames;
mod interpreter;
mod layout;
mod lines;
mod other_threads;
mod sites;

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::OnceLock;

use gputrace_core::{Error, Result};

use self::code::Function;
pub use self::frames::{PythonFrame, PythonFrames};
use self::interpreter::Interpreter;
pub use self::other_threads::OtherThreads;
use self::sites::CallSites;
use crate::memory::Checked;

/// One sample may bring this many new functions, if their names are long.
const FUNCTIONS_TO_SPARE: usize = 16_384;

pub struct PythonReader {
    /// Capturing only reads it, which never waits.
    interpreter: OnceLock<Result<Interpreter>>,
    sites: CallSites,
}

impl PythonReader {
    pub fn new() -> Self {
        let interpreter = match Interpreter::global() {
            Some(found) => OnceLock::from(found),
            None => OnceLock::new(),
        };
        Self { interpreter, sites: CallSites::new() }
    }

    /// For a program that loads Python late. It may take the loader's lock, so it is not for the program's threads.
    pub fn look_again(&self, tried: &mut HashSet<PathBuf>) {
        if self.interpreter.get().is_none()
            && let Some(found) = Interpreter::newly_loaded(tried)
        {
            let _ = self.interpreter.set(found);
        }
    }

    #[inline]
    pub fn frames(&self) -> Option<PythonFrames<'_>> {
        PythonFrames::new(&self.sites, self.interpreter.get()?.as_ref().ok()?)
    }

    pub fn other_threads<'a>(&'a self, memory: &'a Checked) -> Option<Result<OtherThreads<'a>>> {
        OtherThreads::new(self.interpreter.get()?.as_ref().ok()?, &self.sites, memory)
    }

    pub fn is_nearly_full(&self) -> bool {
        !self.sites.functions.has_room_for(FUNCTIONS_TO_SPARE)
    }

    pub fn function(&self, id: u32) -> Option<&Function> {
        self.sites.functions.get(id)
    }

    pub fn is_absent(&self) -> bool {
        self.interpreter.get().is_none()
    }

    pub fn is_unreadable(&self) -> bool {
        self.interpreter.get().is_some_and(Result::is_err)
    }

    pub fn problem(&self, has_native: bool) -> Option<Error> {
        match self.interpreter.get() {
            None if has_native => None,
            None => Some(Error::new("the program has no CPython, so its stacks are empty", "Ask for native stacks.")),
            Some(Err(error)) => Some(error.clone()),
            Some(Ok(_)) if self.sites.functions.overflowed() => {
                let problem = "the program ran too many Python functions, so later ones have no names in stacks";
                Some(Error::new(problem, "Record a shorter part of the run."))
            }
            Some(Ok(_)) => None,
        }
    }
}
