//! The chain of a thread's frames, as the interpreter links them.

use super::code::Code;
use super::interpreter::Interpreter;
use super::layout::{Layout, OWNED_BY_C_STACK, OWNED_BY_GENERATOR, REFERENCE_TAGS};
use crate::memory::Memory;

/// A chain that changes while it is read may seem to run in a circle.
pub const MAX_RACING_LINKS: usize = 1024;

/// One of the interpreter's frames.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Link {
    pub frame: usize,
    pub code: usize,
    pub instruction: usize,
    /// An address in the native frame of the interpreter's call that runs this one.
    pub stack_address: usize,
}

/// Innermost first.
pub struct Chain<'a, M> {
    layout: &'a Layout,
    memory: &'a M,
    frame: usize,
    /// What the interpreter's native call keeps on the native stack: a C frame up to 3.11, and from 3.12 a dummy
    /// frame, or zero while that is still to be found.
    stack_address: usize,
}

impl<'a, M: Memory> Chain<'a, M> {
    /// `thread` is the address of a thread's state.
    #[inline]
    pub fn new(layout: &'a Layout, memory: &'a M, thread: usize) -> Self {
        let cframe = || memory.word(thread, layout.thread_cframe);
        let frame = match layout.minor {
            11 | 12 => memory.word(cframe(), layout.current_frame),
            _ => memory.word(thread, layout.current_frame),
        };
        let stack_address = if layout.minor <= 11 { cframe() } else { 0 };
        Self { layout, memory, frame, stack_address }
    }

    /// The next link, without its stack address.
    #[inline(always)]
    pub fn peek(&self) -> Option<Link> {
        let Self { layout, memory, frame, .. } = *self;
        if frame == 0 {
            return None;
        }
        let is_dummy = layout.minor >= 12 && memory.byte(frame, layout.frame_owner) >= OWNED_BY_C_STACK;
        let (code, instruction) = match layout.minor {
            _ if is_dummy => (0, 0),
            10 => {
                let index = memory.int(frame, layout.frame_instruction) as i32;
                (memory.word(frame, layout.frame_code), index.max(0) as usize)
            }
            _ => {
                (memory.word(frame, layout.frame_code) & !REFERENCE_TAGS, memory.word(frame, layout.frame_instruction))
            }
        };
        Some(Link { frame, code, instruction, stack_address: 0 })
    }

    /// Quicker than `next`, but no link from now on has its stack address.
    #[inline(always)]
    pub fn next_unplaced(&mut self) -> Option<Link> {
        let link = self.peek()?;
        self.frame = self.memory.word(link.frame, self.layout.frame_previous);
        Some(link)
    }

    /// Moves to the caller of the current frame, which is not null, and returns the stack address of the one it left.
    #[inline]
    fn advance(&mut self) -> usize {
        let Self { layout, memory, frame, .. } = *self;
        self.frame = memory.word(frame, layout.frame_previous);
        let mut address = self.stack_address;
        if layout.minor <= 11 {
            // 3.10 has a native call for each frame; 3.11 runs frames in one until native code comes between.
            let outer = memory.word(address, layout.cframe_previous);
            if outer != 0 && (layout.minor == 10 || memory.word(outer, layout.current_frame) == self.frame) {
                self.stack_address = outer;
            }
            return address;
        }
        if address == 0 {
            address = frame;
            let mut links = 0;
            while memory.byte(address, layout.frame_owner) < OWNED_BY_C_STACK && !(M::RACES && links > MAX_RACING_LINKS)
            {
                match memory.word(address, layout.frame_previous) {
                    0 => break,
                    previous => address = previous,
                }
                links += 1;
            }
        }
        self.stack_address = if address == frame { 0 } else { address };
        address
    }
}

impl<M: Memory> Iterator for Chain<'_, M> {
    type Item = Link;

    #[inline(always)]
    fn next(&mut self) -> Option<Link> {
        let link = self.peek()?;
        Some(Link { stack_address: self.advance(), ..link })
    }
}

impl Link {
    #[inline(always)]
    pub fn code<'a, M: Memory>(self, interpreter: &'a Interpreter, memory: &'a M) -> Option<Code<'a, M>> {
        let layout = interpreter.layout();
        let is_code = self.code != 0 && memory.word(self.code, layout.object_type) == interpreter.code_type();
        is_code.then_some(Code { address: self.code, layout, memory })
    }

    /// Its code, and the number of its instruction. None for a frame that Python's own tracebacks leave out.
    #[inline]
    pub fn call_site<'a, M: Memory>(self, interpreter: &'a Interpreter, memory: &'a M) -> Option<(Code<'a, M>, usize)> {
        let layout = interpreter.layout();
        let code = self.code(interpreter, memory)?;
        if layout.minor == 10 {
            return Some((code, self.instruction));
        }
        let copy = if layout.frame_copy == 0 { 0 } else { memory.int(self.frame, layout.frame_copy) };
        let instruction = self.instruction.checked_sub(code.instructions(copy))? / 2;
        if instruction < code.first_traceable() && memory.byte(self.frame, layout.frame_owner) != OWNED_BY_GENERATOR {
            return None;
        }
        Some((code, instruction))
    }
}
