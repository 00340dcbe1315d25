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

    /// A packed [`RawFrame`]. `None` if the code was freed while it was read.
    #[inline(always)]
    pub fn raw_frame(&self, code: &Code<impl Memory>, instruction: usize) -> Option<u64> {
        let identity = code.identity();
        let key = mix(identity ^ instruction as u64);
        let [word] = self.frames.try_get_or(key, || self.read(code, identity, instruction))?;
        Some(word)
    }

    #[cold]
    fn read<M: Memory>(&self, code: &Code<M>, identity: u64, instruction: usize) -> Option<[u64; 1]> {
        let function = code.function();
        let line = code.line(instruction).unwrap_or(0);
        // What took the place of a freed name may be anything, and must never be kept.
        if M::RACES {
            code.memory.forget();
            if code.function() != function || code.identity() != identity {
                return None;
            }
        }
        let bytes = size_of::<Function>() + function.name.capacity() + function.file.capacity();
        Some([RawFrame::Python { function: self.functions.intern(function, bytes), line }.word()])
    }
}
