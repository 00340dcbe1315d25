//! Puts the profiler's records into buffers of its own, which it lends to us as it would to CUPTI.

use std::ptr::null_mut;

use super::clock::Readings;
use super::sizes::Sizes;
use super::times;
use crate::activity::layout::any;
use crate::sys::{LendBuffer, ReturnBuffer};

/// The last argument of each is a struct that begins with its own size.
pub type LendBufferV2 = unsafe extern "C" fn(*mut *mut u8, *mut usize, *mut usize, *mut [usize; 1]);
pub type ReturnBufferV2 = unsafe extern "C" fn(*mut u8, usize, usize, *mut [usize; 4]);

/// What the profiler has registered.
#[derive(Clone, Copy)]
pub enum BufferCallbacks {
    V1(LendBuffer, ReturnBuffer),
    V2(LendBufferV2, ReturnBufferV2),
}

struct Borrowed {
    from: BufferCallbacks,
    address: usize,
    size: usize,
    used: usize,
    room_for_records: usize,
}

impl Borrowed {
    /// `None` if the profiler refuses.
    fn new(from: BufferCallbacks) -> Option<Self> {
        let (mut start, mut size, mut max_records) = (null_mut(), 0, 0);
        // SAFETY: the profiler's callbacks get what CUPTI would give them.
        unsafe {
            match from {
                BufferCallbacks::V1(lend, _) => lend(&mut start, &mut size, &mut max_records),
                BufferCallbacks::V2(lend, _) => lend(&mut start, &mut size, &mut max_records, &mut [8]),
            }
        }
        let room_for_records = if max_records == 0 { usize::MAX } else { max_records };
        (!start.is_null() && size > 0).then_some(Self {
            from,
            address: start as usize,
            size,
            used: 0,
            room_for_records,
        })
    }

    fn fits(&self, record: &[u8]) -> bool {
        self.room_for_records > 0 && record.len() <= self.size - self.used
    }

    fn add(&mut self, record: &[u8]) -> bool {
        if !self.fits(record) {
            return false;
        }
        // SAFETY: the buffer is ours to fill, and has the room.
        unsafe { ((self.address + self.used) as *mut u8).copy_from_nonoverlapping(record.as_ptr(), record.len()) };
        self.used += record.len();
        self.room_for_records -= 1;
        true
    }

    fn give_back(self) {
        let start = self.address as *mut u8;
        // SAFETY: as in `new`.
        unsafe {
            match self.from {
                BufferCallbacks::V1(_, give_back) => give_back(null_mut(), 0, start, self.size, self.used),
                BufferCallbacks::V2(_, give_back) => give_back(start, self.size, self.used, &mut [32, 0, 0, 0]),
            }
        }
    }
}

/// Each method may call the profiler.
#[derive(Default)]
pub struct Delivery {
    callbacks: Option<BufferCallbacks>,
    borrowed: Option<Borrowed>,
}

impl Delivery {
    pub fn callbacks(&self) -> Option<BufferCallbacks> {
        self.callbacks
    }

    /// A buffer goes back to whoever lent it.
    pub fn register(&mut self, callbacks: Option<BufferCallbacks>) {
        let lender = |callbacks| match callbacks {
            BufferCallbacks::V1(lend, _) => lend as usize,
            BufferCallbacks::V2(lend, _) => lend as usize,
        };
        if self.callbacks.map(lender) != callbacks.map(lender) {
            self.give_back();
        }
        self.callbacks = callbacks;
    }

    /// Kineto does not flush unless one of its buffers is out. So we hold one whenever it may have records.
    pub fn borrow(&mut self) {
        if self.borrowed.is_none() {
            self.borrowed = self.callbacks.and_then(Borrowed::new);
        }
    }

    pub fn give_back(&mut self) {
        if let Some(borrowed) = self.borrowed.take() {
            borrowed.give_back();
        }
    }

    pub fn holds_records(&self) -> bool {
        self.borrowed.as_ref().is_some_and(|borrowed| borrowed.used > 0)
    }

    /// Gives back each buffer that fills. Returns how many records found no room.
    pub fn deliver(&mut self, mut records: &mut [u8], sizes: &Sizes, readings: &Readings) -> usize {
        let mut dropped = 0;
        while let Some(kind) = any::KIND.of(records)
            && let Some(record) = sizes.of(kind).and_then(|size| records.split_off_mut(..size))
        {
            times::change_times(kind, record, |time| readings.convert(time));
            // A profiler that has refused a buffer is not asked again for each record.
            if dropped == 0 {
                if self.borrowed.as_ref().is_some_and(|borrowed| !borrowed.fits(record)) {
                    self.give_back();
                }
                self.borrow();
            }
            if !self.borrowed.as_mut().is_some_and(|borrowed| borrowed.add(record)) {
                dropped += 1;
            }
        }
        dropped
    }
}
