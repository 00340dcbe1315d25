//! Merges the calling thread's native frames and its Python frames into a raw stack.

use gputrace_core::Error;

use crate::frame::{FrameKind, MAX_FRAMES};
use crate::hidden::Role;
use crate::native::{Registers, Unwinder};
use crate::python::{PythonFrame, PythonFrames, PythonReader};
use crate::raw::{RawFrame, RawStack};

/// Frames that are not shown still take time.
const MAX_STEPS: usize = 16 * MAX_FRAMES;

pub struct Walker {
    native: Option<Unwinder>,
    python: Option<PythonReader>,
}

impl Walker {
    pub fn new(native: Option<Unwinder>, python: Option<PythonReader>) -> Self {
        Self { native, python }
    }

    pub fn native(&self) -> Option<&Unwinder> {
        self.native.as_ref()
    }

    #[inline]
    pub fn python(&self) -> Option<&PythonReader> {
        self.python.as_ref()
    }

    pub fn problems(&self) -> Vec<Error> {
        let mut problems = Vec::new();
        if let Some(problem) = self.native().and_then(Unwinder::problem) {
            problems.push(problem);
        }
        if let Some(problem) = self.python().and_then(|python| python.problem(self.native.is_some())) {
            problems.push(problem);
        }
        problems
    }

    /// The walk starts in this function's frame, which stays in place throughout.
    #[inline(never)]
    pub fn walk(&self, raw: &mut RawStack) {
        let mut python = PythonCursor::new(self.python().and_then(PythonReader::frames));
        let in_python = python.next.is_some();
        let here = Registers::here();
        if let Some(frames) = self.native().and_then(|native| native.frames(here)) {
            let mut kept = 0;
            for (step, frame) in frames.enumerate() {
                if python.runs_below(frame.stack_end) && !python.push_frames_below(frame.stack_end, raw) {
                    return;
                }
                // The first frame is this function's.
                let shown = step > 0 && (frame.role == Role::Program || frame.role == Role::Interpreter && !in_python);
                if (shown && kept == MAX_FRAMES) || step == MAX_STEPS {
                    raw.push(RawFrame::LeftOut(FrameKind::Native).word());
                    break;
                }
                if shown {
                    raw.push(frame.word);
                    kept += 1;
                }
            }
        }
        python.push_frames_below(usize::MAX, raw);
    }

    pub fn walk_python(&self, raw: &mut RawStack) {
        PythonCursor::new(self.python().and_then(PythonReader::frames)).push_frames_below(usize::MAX, raw);
    }
}

/// The Python frames that are not in the raw stack yet.
struct PythonCursor<'a> {
    frames: Option<PythonFrames<'a>>,
    next: Option<PythonFrame>,
    kept: usize,
}

impl<'a> PythonCursor<'a> {
    #[inline(always)]
    fn new(mut frames: Option<PythonFrames<'a>>) -> Self {
        let next = frames.as_mut().and_then(Iterator::next);
        Self { frames, next, kept: 0 }
    }

    /// Whether the interpreter runs the next frame from below this address on the native stack.
    #[inline(always)]
    fn runs_below(&self, stack_end: usize) -> bool {
        self.next.as_ref().is_some_and(|frame| frame.stack_address < stack_end)
    }

    /// False at the limit.
    #[inline(never)]
    fn push_frames_below(&mut self, stack_end: usize, raw: &mut RawStack) -> bool {
        while self.runs_below(stack_end)
            && let Some(frame) = &self.next
            && let Some(frames) = &mut self.frames
        {
            if self.kept == MAX_FRAMES {
                raw.push(RawFrame::LeftOut(FrameKind::Python).word());
                return false;
            }
            raw.push(frame.word);
            self.kept += 1;
            self.next = frames.next();
        }
        true
    }
}
