//! The call sites seen so far. Names are copied when a site is first seen.

use super::code::{Code, Function};
use crate::cache::{Cache, mix};
use crate::interner::Interner;
use crate::memory::Memory;
use crate::raw::RawFrame;

const MAX_FUNCTIONS: usize = 65_536;
const CACHED_SITES: usize = 65_536;

pub struct CallSites {
    /// For each instruction of a code object, its raw frame.
    frames: Cache<1>,
    pub functions: Interner<Function>,
}

impl CallSites {
    pub fn new() -> Self {
        Self { frames: Cache::new(CACHED_SITES), functions: Interner::new(MAX_FUNCTIONS) }
    }

    /// A packed [`RawFrame`]. `was_alive` is asked after names have been read, which are kept only if it says so.
    #[inline(always)]
    pub fn raw_frame(&self, code: &Code<impl Memory>, instruction: usize, was_alive: impl Fn() -> bool) -> Option<u64> {
        let key = mix(code.identity() ^ instruction as u64);
        let [word] = self.frames.try_get_or(key, || self.read(code, instruction, &was_alive))?;
        Some(word)
    }

    #[cold]
    fn read(&self, code: &Code<impl Memory>, instruction: usize, was_alive: &dyn Fn() -> bool) -> Option<[u64; 1]> {
        let function = code.function();
        let line = code.line(instruction).unwrap_or(0);
        if !was_alive() {
            return None;
        }
        let bytes = size_of::<Function>() + function.name.capacity() + function.file.capacity();
        Some([RawFrame::Python { function: self.functions.intern(function, bytes), line }.word()])
    }
}
