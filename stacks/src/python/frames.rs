//! Walks the calling thread's Python frames. Only that thread changes them, and it is here.
#![allow(unsafe_code)]

use super::chain::Chain;
use super::interpreter::Interpreter;
use super::layout::REFERENCE_TAGS;
use super::sites::CallSites;
use crate::cache::mix;
use crate::frame::MAX_FRAMES;
use crate::memory::{Direct, Memory};

/// All that a stack can show, with a dummy frame for each, and some to spare.
const MAX_DIGESTED_LINKS: usize = 3 * MAX_FRAMES;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct PythonFrame {
    /// A packed raw frame.
    pub word: u64,
    /// An address in the native frame of the interpreter's call that runs this one.
    pub stack_address: usize,
}

/// Innermost first.
pub struct PythonFrames<'a> {
    sites: &'a CallSites,
    interpreter: &'a Interpreter,
    memory: &'a Direct,
    chain: Chain<'a, Direct>,
}

impl<'a> PythonFrames<'a> {
    #[inline]
    pub fn new(sites: &'a CallSites, interpreter: &'a Interpreter) -> Option<Self> {
        let thread = interpreter.thread_state()?;
        // SAFETY: the state is this thread's. Every frame linked from it is live while the interpreter is, and owns its
        // code. Each link is checked for null, and each code object for its type.
        let memory = unsafe { Direct::new() };
        Some(Self { sites, interpreter, memory, chain: Chain::new(interpreter.layout(), memory, thread) })
    }

    /// The innermost frame's address, and its instruction.
    #[inline]
    pub fn position(&self) -> Option<(usize, usize)> {
        self.chain.peek().map(|link| (link.frame, link.instruction))
    }

    /// Equal only for the same frames. It looks none of them up.
    #[inline]
    pub fn digest(mut self) -> u64 {
        let mut digest = 0;
        for _ in 0..MAX_DIGESTED_LINKS {
            if !self.interpreter.is_alive() {
                break;
            }
            let Some(link) = self.chain.next_unplaced() else { break };
            let identity = link.code(self.interpreter, self.memory).map_or(1, |code| code.identity());
            digest = mix(digest ^ identity ^ link.instruction as u64);
        }
        digest
    }

    /// The `self` of the next frame in which PyTorch calls a module. That function has no closure, so it is in no cell.
    #[inline]
    pub fn next_module(&mut self) -> Option<usize> {
        while self.interpreter.is_alive() {
            let link = self.chain.next_unplaced()?;
            if let Some(code) = link.code(self.interpreter, self.memory)
                && code.is("_wrapped_call_impl", "torch/nn/modules/module.py")
                && link.call_site(self.interpreter, self.memory).is_some()
                && let module @ 1.. = self.memory.word(link.frame, code.layout.frame_locals) & !REFERENCE_TAGS
            {
                return Some(module);
            }
        }
        None
    }
}

impl Iterator for PythonFrames<'_> {
    type Item = PythonFrame;

    #[inline(always)]
    fn next(&mut self) -> Option<PythonFrame> {
        while self.interpreter.is_alive() {
            let link = self.chain.next()?;
            if let Some((code, instruction)) = link.call_site(self.interpreter, self.memory) {
                let word = self.sites.raw_frame(&code, instruction)?;
                return Some(PythonFrame { word, stack_address: link.stack_address });
            }
        }
        None
    }
}
