//! What the main interpreter's other threads do, read without the GIL while they go on changing it.

use gputrace_core::Error;

use super::chain::{Chain, Link, MAX_RACING_LINKS};
use super::frames::PythonFrame;
use super::interpreter::Interpreter;
use super::layout::{Layout, THREAD_ATTACHED, THREAD_INTERPRETER, THREAD_NEXT, THREAD_SUSPENDED, TOLD_THREADS};
use super::sites::CallSites;
use crate::frame::MAX_FRAMES;
use crate::memory::{Checked, Memory};

const MAX_THREADS: usize = 4096;
const ATTEMPTS: usize = 3;

pub struct OtherThreads<'a> {
    interpreter: &'a Interpreter,
    layout: &'a Layout,
    sites: &'a CallSites,
    memory: &'a Checked,
    /// The address of the main interpreter's state.
    main: usize,
}

impl<'a> OtherThreads<'a> {
    /// `None` before the interpreter has started and after it has ended, and an error if it is not laid out as we know.
    pub fn new(interpreter: &'a Interpreter, sites: &'a CallSites, memory: &'a Checked) -> Option<Result<Self, Error>> {
        let threads = Self { interpreter, layout: interpreter.layout(), sites, memory, main: interpreter.main()? };
        if threads.has_known_layout() {
            return Some(Ok(threads));
        }
        // It may have ended just now.
        interpreter.main()?;
        let problem = "this build of Python keeps its threads elsewhere, so samples of the host have no Python frames";
        Some(Err(Error::new(problem, "Use a standard build of CPython, or a newer gputrace.")))
    }

    fn has_known_layout(&self) -> bool {
        let layout = self.layout;
        if layout.minor <= 12 {
            return self.memory.word(self.main, layout.gc_first_generation) == self.main + layout.gc_generations;
        }
        let told = |offset| self.memory.word(self.interpreter.runtime(), offset);
        told(TOLD_THREADS) == layout.interpreter_threads
            && told(layout.told_gc).wrapping_add(told(layout.told_collecting)) == layout.interpreter_collecting
    }

    /// The state of that thread, or with no `pthread` of the oldest. `last` is what this returned before.
    pub fn state_of(&self, pthread: Option<usize>, last: Option<usize>) -> Option<usize> {
        let is_wanted = |&state: &usize| {
            self.memory.word(state, THREAD_INTERPRETER) == self.main
                && pthread.is_none_or(|pthread| self.memory.word(state, self.layout.thread_pthread) == pthread)
        };
        // A state that has been freed still looks like its thread's, but runs no code.
        let runs_code = |&state: &usize| self.chain(state).take(MAX_RACING_LINKS).any(|link| link.code != 0);
        if let Some(last) = last.filter(is_wanted).filter(runs_code) {
            return Some(last);
        }
        let follow = |object, offset| Some(self.memory.word(object, offset)).filter(|&state| state != 0);
        let newest = follow(self.main, self.layout.interpreter_threads);
        // Until it has started, a new thread's state names the thread that made it.
        std::iter::successors(newest, |&state| follow(state, THREAD_NEXT)).take(MAX_THREADS).filter(is_wanted).last()
    }

    /// Innermost first, and whether the thread stood still while they were read.
    ///
    /// The chain is read before and after its code objects, and only the frames that are in both readings count. A
    /// frame owns its code, so those were alive in between.
    pub fn frames(&self, state: usize) -> (Vec<PythonFrame>, bool) {
        for _ in 0..ATTEMPTS {
            let before = self.links(state);
            let mut frames = Vec::new();
            for (index, &link) in before.iter().enumerate() {
                if frames.len() <= 2 * MAX_FRAMES
                    && let Some(frame) = self.frame(link)
                {
                    frames.push((index, frame));
                }
            }
            let after = self.links(state);
            let is_same = |(a, b): &(&Link, &Link)| a.frame == b.frame && a.code == b.code;
            let lasting = before.iter().rev().zip(after.iter().rev()).take_while(is_same).count();
            // Another code object may have taken the address of one that was freed.
            frames
                .retain(|&(index, frame)| index >= before.len() - lasting && self.frame(before[index]) == Some(frame));
            if !frames.is_empty() || before == after {
                return (frames.into_iter().map(|(_, frame)| frame).collect(), before == after);
            }
        }
        (Vec::new(), false)
    }

    pub fn is_collecting(&self) -> bool {
        self.memory.int(self.main, self.layout.interpreter_collecting) == 1
    }

    /// Whether the thread may touch Python's objects now.
    pub fn is_attached(&self, state: usize) -> bool {
        if self.layout.is_free_threaded {
            return self.memory.int(state, self.layout.thread_status) == THREAD_ATTACHED;
        }
        self.gil_holder() == Some(state)
    }

    /// Without the GIL, a collection stops every other thread.
    pub fn is_suspended(&self, state: usize) -> bool {
        self.layout.is_free_threaded && self.memory.int(state, self.layout.thread_status) == THREAD_SUSPENDED
    }

    pub fn gil_holder(&self) -> Option<usize> {
        let is_locked = self.memory.int(self.gil(), self.layout.gil_locked) == 1;
        if is_locked { Some(self.memory.word(self.gil(), self.layout.gil_holder)) } else { None }
    }

    /// Whether that lock is a part of the GIL.
    pub fn is_gil(&self, futex: usize) -> bool {
        futex.wrapping_sub(self.gil()) < self.layout.gil_bytes
    }

    fn gil(&self) -> usize {
        if self.layout.minor <= 11 {
            return self.interpreter.runtime() + self.layout.gil;
        }
        self.memory.word(self.main, self.layout.gil)
    }

    fn chain(&self, state: usize) -> Chain<'a, Checked> {
        Chain::new(self.layout, self.memory, state)
    }

    fn links(&self, state: usize) -> Vec<Link> {
        self.memory.forget();
        self.chain(state).take(MAX_RACING_LINKS).collect()
    }

    fn frame(&self, link: Link) -> Option<PythonFrame> {
        let (code, instruction) = link.call_site(self.interpreter, self.memory)?;
        let word = self.sites.raw_frame(&code, instruction)?;
        Some(PythonFrame { word, stack_address: link.stack_address })
    }
}
