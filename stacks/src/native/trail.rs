//! The words of the stack that decided a walk. If they are the same again, so are its frames.
//!
//! Comparing them needs no unwind table, and no read waits for the one before.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use super::{NativeFrame, Registers, Unwinder};
use crate::hidden::Role;
use crate::raw::RawFrame;

const MAX_WORDS: usize = 1024;
/// An entry has an address, and above it the word's place, counted in words from the stack pointer.
const ADDRESS_BITS: u32 = 48;
/// No program swaps one of these for another library while it runs.
const LASTING: [&str; 6] = ["libtorch", "libc10", "libcublas", "libcudnn", "libc.so", "libstdc++.so"];

pub struct Trail {
    sp: usize,
    /// `None` unless the walk used that register as it was at the start.
    fp: Option<usize>,
    entries: Box<[u64]>,
    /// An address in each library that might be swapped, innermost first, with its region's version.
    libraries: Box<[(usize, u64)]>,
    /// Its places are on one thread's stack.
    thread: PhantomData<*const ()>,
}

impl Trail {
    /// With the same libraries, a walk from here would then find its frames. `from` is of the function that it began in.
    #[inline]
    pub fn has_the_words_at(&self, from: Registers) -> bool {
        let is_same = |&entry: &u64| {
            // SAFETY: the place was in this thread's stack above this very stack pointer.
            let word = unsafe { (from.sp as *const usize).add((entry >> ADDRESS_BITS) as usize).read_volatile() };
            word as u64 == entry & ((1 << ADDRESS_BITS) - 1)
        };
        self.sp == from.sp && self.fp.is_none_or(|fp| fp == from.fp) && self.entries.iter().all(is_same)
    }
}

impl Unwinder {
    /// `None` for a stack that is very deep, or that does not end where its tables say.
    #[cold]
    pub fn trail(&self, from: Registers) -> Option<Trail> {
        let mut frames = self.frames(from)?;
        let mut places = Vec::new();
        let mut libraries = Vec::new();
        let mut first_fp = None;
        // Most functions keep anything in that register, so it counts only once a frame is found by it.
        let mut fp_place = None;
        let mut at = from;
        loop {
            let frame = frames.next()?;
            let rule = frames.rule_of(at.pc)?;
            let version = frames.region.version();
            if !self.lasts(frame) && libraries.iter().all(|&(_, known)| known != version) {
                libraries.push((at.pc, version));
            }
            if rule.is_last() {
                break;
            }
            let caller = frames.next.filter(|_| places.len() < MAX_WORDS)?;
            if rule.needs_fp() {
                match fp_place {
                    Some(place) => places.push(place),
                    None => first_fp = Some(from.fp),
                }
            }
            let read = rule.places(at, caller.sp);
            places.extend(read.caller_sp);
            places.push(read.return_address);
            fp_place = read.fp.or(fp_place);
            at = caller;
        }
        let entry = |place: usize| {
            let index = u16::try_from((place - from.sp) / size_of::<usize>()).ok()?;
            let address = frames.stack.read(place)? as u64;
            (address >> ADDRESS_BITS == 0).then_some(u64::from(index) << ADDRESS_BITS | address)
        };
        let entries = places.into_iter().map(entry).collect::<Option<_>>()?;
        Some(Trail { sp: from.sp, fp: first_fp, entries, libraries: libraries.into(), thread: PhantomData })
    }

    /// Ask only if the trail has its words: the thread is then inside each library whose inner ones are the same.
    #[inline]
    pub fn has_the_libraries_of(&self, trail: &Trail) -> bool {
        trail.libraries.iter().all(|&(pc, version)| self.loader.region(pc).is_some_and(|now| now.version() == version))
    }

    fn lasts(&self, frame: NativeFrame) -> bool {
        let RawFrame::Native { module, .. } = RawFrame::from_word(frame.word) else { return false };
        let name = self.module(module).and_then(|module| module.path.file_name()?.to_str());
        frame.role != Role::Program || name.is_some_and(|name| LASTING.iter().any(|start| name.starts_with(start)))
    }
}
