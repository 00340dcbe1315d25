//! Gives equal values one id, without a lock, and keeps them for the resolver.
#![allow(unsafe_code)]

use std::hash::{BuildHasher, Hash};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

use foldhash::quality::FixedState;

use crate::raw::NO_ID;

/// A value counts as at least this much, so the table is at most half full when no bytes are left.
const MIN_BYTES: usize = 256;

pub struct Interner<T> {
    /// Each is null or a box that stays until the table is dropped. An id is an index.
    slots: Box<[AtomicPtr<T>]>,
    bytes_left: AtomicUsize,
    overflowed: AtomicBool,
}

impl<T: Hash + Eq + Send + Sync> Interner<T> {
    pub fn new(max_values: usize) -> Self {
        debug_assert!(2 * max_values <= NO_ID as usize);
        Self {
            // SAFETY: zero is a null pointer.
            slots: unsafe { Box::new_zeroed_slice(2 * max_values).assume_init() },
            bytes_left: AtomicUsize::new(max_values * MIN_BYTES),
            overflowed: AtomicBool::new(false),
        }
    }

    /// [`NO_ID`] if the value is new and its `bytes` do not fit.
    pub fn intern(&self, value: T, bytes: usize) -> u32 {
        let first = FixedState::default().hash_one(&value) as usize % self.slots.len();
        let mut value = Box::new(value);
        let mut reserved = false;
        for id in (first..self.slots.len()).chain(0..first) {
            if self.get(id as u32).is_none() {
                if !reserved && !self.reserve(bytes.max(MIN_BYTES)) {
                    break;
                }
                reserved = true;
                let pointer = Box::into_raw(value);
                if self.slots[id].compare_exchange(null_mut(), pointer, AcqRel, Acquire).is_ok() {
                    return id as u32;
                }
                // SAFETY: another thread took the slot, so the box is still ours alone.
                value = unsafe { Box::from_raw(pointer) };
            }
            if self.get(id as u32) == Some(&value) {
                return id as u32;
            }
        }
        self.overflowed.store(true, Relaxed);
        NO_ID
    }

    pub fn get(&self, id: u32) -> Option<&T> {
        // SAFETY: a slot's box lives as long as the table.
        unsafe { self.slots.get(id as usize)?.load(Acquire).as_ref() }
    }

    pub fn overflowed(&self) -> bool {
        self.overflowed.load(Relaxed)
    }

    pub fn has_room_for(&self, values: usize) -> bool {
        self.bytes_left.load(Relaxed) >= values * MIN_BYTES
    }

    fn reserve(&self, bytes: usize) -> bool {
        self.bytes_left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(bytes)).is_ok()
    }
}

impl<T> Drop for Interner<T> {
    fn drop(&mut self) {
        for slot in &mut self.slots {
            let pointer = *slot.get_mut();
            if !pointer.is_null() {
                // SAFETY: each box is in one slot, and nothing borrows from the table any more.
                drop(unsafe { Box::from_raw(pointer) });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn racing_threads_agree_on_ids() {
        let table = Interner::new(4096);
        let intern_all = || (0..1000).map(|n| table.intern(n, 0)).collect::<Vec<_>>();
        let ids = std::thread::scope(|scope| {
            let threads: [_; 4] = std::array::from_fn(|_| scope.spawn(intern_all));
            threads.map(|thread| thread.join().unwrap())
        });
        assert!(ids.iter().all(|other| *other == ids[0]));
        assert!(ids[0].iter().map(|&id| *table.get(id).unwrap()).eq(0..1000));
    }

    #[test]
    fn a_full_table_keeps_what_it_has() {
        let table = Interner::new(4);
        let ids = [table.intern("small", 1), table.intern("large", 3 * MIN_BYTES)];
        assert!(!table.overflowed());
        assert_eq!(table.intern("late", 1), NO_ID);
        assert!(table.overflowed());
        assert_eq!([table.intern("small", 1), table.intern("large", 1)], ids);
        assert_eq!(table.get(NO_ID), None);
    }
}
