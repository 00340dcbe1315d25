//! Reads and names other threads' stacks, in bounded memory.

use std::sync::Arc;

use foldhash::HashMap;
use gputrace_core::{Error, Frame, Stack};

use crate::catalog::demangle_frame;
use crate::frame::{FrameKind, MAX_FRAMES, ResolvedFrame};
use crate::hidden::Role;
use crate::memory::Checked;
use crate::native::{NativeFrame, Registers, Unwinder};
use crate::python::{OtherThreads, PythonFrame, PythonReader};
use crate::raw::{RawFrame, RawStack};
use crate::resolve::Resolver;
use crate::walk::Walker;

/// Stacks and frames only save work, so they are simply forgotten at this many.
const MAX_REMEMBERED: usize = 2048;

pub struct StackReader {
    walker: Arc<Walker>,
    resolver: Resolver,
    stacks: HashMap<Box<[u8]>, Option<Arc<Stack>>>,
    frames: HashMap<ResolvedFrame, Arc<Frame>>,
}

impl StackReader {
    pub fn new() -> Self {
        let walker = Arc::new(Walker::new(Some(Unwinder::new()), Some(PythonReader::new())));
        let mut resolver = Resolver::new(walker.clone());
        resolver.look_for_python();
        Self { walker, resolver, stacks: HashMap::default(), frames: HashMap::default() }
    }

    pub fn python<'a>(&'a self, memory: &'a Checked) -> Option<OtherThreads<'a>> {
        self.walker.python()?.other_threads(memory)?.ok()
    }

    pub fn has_python(&self) -> bool {
        self.walker.python().is_some_and(|python| !python.is_absent() && !python.is_unreadable())
    }

    pub fn native_frames(&self, from: Registers, stack: &[u8]) -> Vec<NativeFrame> {
        self.walker.native().map(|native| native.frames_in_copy(from, stack)).unwrap_or_default()
    }

    /// Both come innermost first. `None` if no frame is left to show.
    pub fn stack(&mut self, python: &[PythonFrame], native: &[NativeFrame]) -> Option<Arc<Stack>> {
        let raw = merge(python, native);
        if let Some(known) = self.stacks.get(raw.bytes()) {
            return known.clone();
        }
        if self.stacks.len().max(self.frames.len()) >= MAX_REMEMBERED {
            self.stacks.clear();
            self.frames.clear();
        }
        let mut frames = Vec::new();
        for frame in self.resolver.resolve(raw.bytes()) {
            frames.push(self.frames.entry(frame).or_insert_with_key(|frame| demangle_frame(frame).frame).clone());
        }
        let stack = if frames.is_empty() { None } else { Some(Arc::new(Stack { frames, ..Stack::default() })) };
        self.stacks.insert(raw.bytes().into(), stack.clone());
        stack
    }

    /// A program that makes code for days fills the table of functions. No id outlives a sample, so it can go.
    pub fn is_nearly_full(&self) -> bool {
        self.walker.python().is_some_and(PythonReader::is_nearly_full)
    }

    pub fn problems(&self, memory: &Checked) -> Vec<Error> {
        let mut problems = self.walker.problems();
        if let Some(Err(error)) = self.walker.python().and_then(|python| python.other_threads(memory)) {
            problems.push(error);
        }
        problems
    }
}

/// Python's frames stand in place of the interpreter's.
fn merge(python: &[PythonFrame], native: &[NativeFrame]) -> RawStack {
    let mut raw = RawStack::EMPTY;
    let is_shown = |frame: &&NativeFrame| match frame.role {
        Role::Program => true,
        Role::Interpreter => python.is_empty(),
        Role::Hidden => false,
    };
    let mut python_frames = python.iter().take(MAX_FRAMES).peekable();
    for frame in native.iter().filter(is_shown).take(MAX_FRAMES) {
        while let Some(inner) = python_frames.next_if(|inner| inner.stack_address < frame.stack_end) {
            raw.push(inner.word);
        }
        raw.push(frame.word);
    }
    for frame in python_frames {
        raw.push(frame.word);
    }
    if python.len() > MAX_FRAMES {
        raw.push(RawFrame::LeftOut(FrameKind::Python).word());
    }
    raw
}
