//! Takes stacks on the program's threads, and stores each distinct one under an id.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::quality::FixedState;
use gputrace_core::{Error, StackId};

use crate::cache::Cache;
use crate::derived::{Context, Derived, DerivedStacks};
use crate::interner::Interner;
use crate::native::Unwinder;
use crate::python::{PythonFrames, PythonReader};
use crate::raw::RawStack;
use crate::resolve::Resolver;
use crate::walk::Walker;

/// Of up to 32 frames. Deeper ones take more of the same 16 MiB.
const MAX_STACKS: usize = 65_536;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    pub native: bool,
    pub python: bool,
}

#[derive(Clone)]
pub struct Capturer {
    walker: Arc<Walker>,
    stored: Arc<StoredStacks>,
}

struct StoredStacks {
    stacks: Interner<Box<[u8]>>,
    ids_by_hash: Cache<1>,
    derived: DerivedStacks,
}

impl Capturer {
    /// Calls `dlsym`, so the loader's lock must be free or this thread's.
    pub fn new(options: Options) -> Self {
        let python = if options.python { Some(PythonReader::new()) } else { None };
        let needs_native = options.native || python.as_ref().is_some_and(PythonReader::is_unreadable);
        let native = if needs_native { Some(Unwinder::new()) } else { None };
        let stored = StoredStacks {
            stacks: Interner::new(MAX_STACKS),
            ids_by_hash: Cache::new(MAX_STACKS),
            derived: DerivedStacks::new(),
        };
        Self { walker: Arc::new(Walker::new(native, python)), stored: Arc::new(stored) }
    }

    /// The id of the calling thread's stack, which is stored the first time.
    #[inline(always)]
    pub fn take(&self) -> StackId {
        self.capture(|raw| self.stored.id_of(raw))
    }

    /// As [`Self::take`], with what PyTorch says of the call.
    #[cold]
    #[inline(never)]
    pub(crate) fn take_in(&self, context: Context<'_>) -> StackId {
        self.stored.derived.id_of(self.take(), context)
    }

    /// As [`Self::take`], but only Python's frames. `None` if there are none.
    #[cold]
    pub(crate) fn take_python(&self) -> Option<StackId> {
        let mut raw = RawStack::EMPTY;
        self.walker.walk_python(&mut raw);
        if raw.bytes().is_empty() { None } else { Some(self.stored.id_of(raw.bytes())) }
    }

    /// Passes the calling thread's stack to `then`: 8 bytes a frame, and equal bytes for equal stacks. It allocates
    /// and makes system calls only for a thread, or a call site, that it has not seen.
    #[inline(always)]
    pub fn capture<T>(&self, then: impl FnOnce(&[u8]) -> T) -> T {
        let mut raw = RawStack::EMPTY;
        self.walker.walk(&mut raw);
        then(raw.bytes())
    }

    pub fn resolver(&self) -> Resolver {
        Resolver::new(self.walker.clone())
    }

    /// Why stacks have lacked something so far.
    pub fn problems(&self) -> Vec<Error> {
        let mut problems = self.walker.problems();
        if self.stored.stacks.overflowed() || self.stored.derived.overflowed() {
            let problem = "the program had too many distinct stacks, so calls from later ones have none";
            problems.push(Error::new(problem, "Record a shorter part of the run, or only Python's frames."));
        }
        problems
    }

    pub(crate) fn raw(&self, id: StackId) -> Option<&[u8]> {
        self.stored.stacks.get(id.0).map(AsRef::as_ref)
    }

    pub(crate) fn derived(&self, id: StackId) -> Option<&Derived> {
        self.stored.derived.get(id)
    }

    /// Tells it and its clones from every other that is alive.
    #[inline]
    pub(crate) fn identity(&self) -> u64 {
        Arc::as_ptr(&self.stored) as u64
    }

    #[inline]
    pub(crate) fn unwinder(&self) -> Option<&Unwinder> {
        self.walker.native()
    }

    #[inline]
    pub(crate) fn python_frames(&self) -> Option<PythonFrames<'_>> {
        self.walker.python()?.frames()
    }

    /// The addresses of the PyTorch modules that the calling thread is in, innermost first.
    #[inline]
    pub(crate) fn called_modules(&self) -> impl Iterator<Item = usize> {
        let mut frames = self.python_frames();
        std::iter::from_fn(move || frames.as_mut()?.next_module())
    }

    /// Whether only Python's frames were asked for, and no Python has been loaded yet.
    pub(crate) fn awaits_python(&self) -> bool {
        self.walker.native().is_none() && self.walker.python().is_some_and(PythonReader::is_absent)
    }
}

impl StoredStacks {
    #[inline]
    fn id_of(&self, raw: &[u8]) -> StackId {
        let hash = FixedState::default().hash_one(raw);
        let [id] = self.ids_by_hash.get_or(hash, || [self.stacks.intern(raw.into(), raw.len()).into()]);
        StackId(id as u32)
    }
}
