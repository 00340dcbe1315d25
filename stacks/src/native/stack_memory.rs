//! The only memory that unwinding reads: the live part of the calling thread's stack, or a copy of another's.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::marker::PhantomData;

/// With no limit set, the main thread's stack is said to reach down to the heap, which may then grow into it.
const MAX_STACK_BYTES: usize = 1 << 30;

thread_local! {
    // It has no destructor, so it still works in exit handlers.
    static BOUNDS: Cell<Option<(usize, usize)>> = const { Cell::new(None) };
}

#[derive(Clone, Copy)]
pub struct StackMemory<'a> {
    first_word: usize,
    last_word: usize,
    /// From a word's address on the stack to where it is read.
    shift: usize,
    copy: PhantomData<&'a [u8]>,
}

impl<'a> StackMemory<'a> {
    /// `copy` is of the stack from `sp` up.
    pub fn copied(sp: usize, copy: &'a [u8]) -> Option<Self> {
        let last_word = sp.checked_add(copy.len().checked_sub(size_of::<usize>())?)?;
        Some(Self { first_word: sp, last_word, shift: (copy.as_ptr() as usize).wrapping_sub(sp), copy: PhantomData })
    }

    /// None on a stack whose end is unknown, such as a coroutine's or a signal's.
    #[inline]
    pub fn above(sp: usize) -> Option<Self> {
        let (start, end) = BOUNDS.get().unwrap_or_else(look_up_bounds);
        if !(start..end).contains(&sp) {
            return None;
        }
        Some(Self { first_word: sp, last_word: end - size_of::<usize>(), shift: 0, copy: PhantomData })
    }

    #[inline]
    pub fn read(self, address: usize) -> Option<usize> {
        if !(self.first_word..=self.last_word).contains(&address) || !address.is_multiple_of(size_of::<usize>()) {
            return None;
        }
        // SAFETY: a thread's stack is mapped from its stack pointer to its end, and a copy holds every word.
        Some(usize::from_ne_bytes(unsafe { (address.wrapping_add(self.shift) as *const [u8; 8]).read() }))
    }
}

#[cold]
fn look_up_bounds() -> (usize, usize) {
    let mut start = std::ptr::null_mut();
    let mut bytes = 0;
    // SAFETY: the attributes are read and destroyed only if they were filled in.
    unsafe {
        let mut attributes = std::mem::zeroed();
        if libc::pthread_getattr_np(libc::pthread_self(), &mut attributes) == 0 {
            libc::pthread_attr_getstack(&attributes, &mut start, &mut bytes);
            libc::pthread_attr_destroy(&mut attributes);
        }
    }
    let end = start as usize + bytes;
    let bounds = (end - bytes.min(MAX_STACK_BYTES), end);
    BOUNDS.set(Some(bounds));
    bounds
}
