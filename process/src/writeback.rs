//! The kernel's writing of a file's pages to its disk.
#![allow(unsafe_code)]

use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;

/// Does not wait for the disk. A failure only leaves the writing for later.
pub fn start(file: &File, bytes: Range<u64>) {
    if !bytes.is_empty() {
        let (from, len) = (bytes.start as i64, (bytes.end - bytes.start) as i64);
        // SAFETY: it takes a live descriptor and numbers.
        unsafe { libc::sync_file_range(file.as_raw_fd(), from, len, libc::SYNC_FILE_RANGE_WRITE) };
    }
}
