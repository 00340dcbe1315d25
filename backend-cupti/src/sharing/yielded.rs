//! Gives CUPTI the profiler's own buffers, once it has the records to itself.
//!
//! CUPTI returns every buffer to the latest callback, and another thread's flush may still be returning one of ours.
//! The profiler would free it.

use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use super::delivery::{BufferCallbacks, ReturnBufferV2};
use super::hub::{self, Hub};
use super::originals::original;
use crate::sys::{Handle, ReturnBuffer, Status};

/// The profiler's callback of each version.
static RETURN_BUFFER: AtomicUsize = AtomicUsize::new(0);
static RETURN_BUFFER_V2: AtomicUsize = AtomicUsize::new(0);

/// # Safety
/// `subscriber` is CUPTI's handle.
pub unsafe fn register(callbacks: BufferCallbacks, subscriber: Handle) -> Status {
    // SAFETY: the profiler's own call, with a callback that passes on all that is the profiler's.
    unsafe {
        match callbacks {
            BufferCallbacks::V1(lend, give_back) => {
                RETURN_BUFFER.store(give_back as usize, SeqCst);
                original!(c"cuptiActivityRegisterCallbacks", lend, return_buffer as ReturnBuffer)
            }
            BufferCallbacks::V2(lend, give_back) => {
                RETURN_BUFFER_V2.store(give_back as usize, SeqCst);
                original!(c"cuptiActivityRegisterCallbacks_v2", subscriber, lend, return_buffer_v2 as ReturnBufferV2)
            }
        }
    }
}

fn is_ours(start: *mut u8) -> bool {
    Hub::get().is_some_and(|hub| hub.has_lent(start as usize))
}

unsafe extern "C" fn return_buffer(context: Handle, stream: u32, start: *mut u8, size: usize, used: usize) {
    // SAFETY: the profiler's callback was stored before this was registered. The arguments are CUPTI's.
    unsafe {
        let theirs = std::mem::transmute::<usize, ReturnBuffer>(RETURN_BUFFER.load(SeqCst));
        let owner = if is_ours(start) { hub::take_back } else { theirs };
        owner(context, stream, start, size, used);
    }
}

unsafe extern "C" fn return_buffer_v2(start: *mut u8, size: usize, used: usize, details: *mut [usize; 4]) {
    // SAFETY: as above.
    unsafe {
        if is_ours(start) {
            hub::take_back(null_mut(), 0, start, size, used);
        } else {
            std::mem::transmute::<usize, ReturnBufferV2>(RETURN_BUFFER_V2.load(SeqCst))(start, size, used, details);
        }
    }
}
