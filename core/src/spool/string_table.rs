//! Texts that stand once in the spool, for records in any chunk to point to. Nothing is ever removed.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Room for the kernels of a large model. Further texts go into the chunks, as any other does.
pub const TABLE_BYTES: usize = 512 << 10;
pub const LONGEST_TEXT_BYTES: usize = TABLE_BYTES / 32;

/// All zeros is an empty one.
#[repr(C, align(128))]
pub struct Storage {
    bytes: [u8; TABLE_BYTES],
    used: AtomicU64,
}

#[derive(Clone, Copy)]
pub struct StringTable<'a>(*mut Storage, PhantomData<&'a Storage>);

impl<'a> StringTable<'a> {
    /// # Safety
    /// `storage` lives for `'a`, and is reached only through these.
    #[inline]
    pub unsafe fn new(storage: *mut Storage) -> Self {
        Self(storage, PhantomData)
    }

    pub fn add(self, text: &[u8]) -> Option<&'a [u8]> {
        let len = text.len();
        let grown = |used: u64| {
            used.checked_add(len as u64).filter(|&end| len <= LONGEST_TEXT_BYTES && end <= TABLE_BYTES as u64)
        };
        // SAFETY: the reference covers an atomic alone, which gives these bytes to this call and to no other.
        unsafe {
            let offset = (*self.0).used.try_update(Relaxed, Relaxed, grown).ok()? as usize;
            self.0.cast::<u8>().add(offset).copy_from_nonoverlapping(text.as_ptr(), len);
            self.get(offset, len)
        }
    }

    /// Where `text` stands, if it came from [`Self::add`]. It reads neither the text nor the table.
    #[inline(always)]
    pub fn offset_of(self, text: &[u8]) -> Option<usize> {
        let offset = text.as_ptr().addr().wrapping_sub(self.0.addr());
        (offset < TABLE_BYTES).then_some(offset)
    }

    #[inline]
    pub fn get(self, offset: usize, len: usize) -> Option<&'a [u8]> {
        // SAFETY: the reference covers an atomic alone.
        let used = unsafe { (*self.0).used.load(Relaxed) }.min(TABLE_BYTES as u64) as usize;
        // SAFETY: the bytes lie in the table, and a record points only to those that were written before it.
        (len <= LONGEST_TEXT_BYTES && offset.checked_add(len)? <= used)
            .then(|| unsafe { std::slice::from_raw_parts(self.0.cast::<u8>().add(offset), len) })
    }
}
