//! The C library's allocator.
#![allow(unsafe_code)]

/// glibc keeps what each thread has freed for that thread, even after it has ended.
pub fn release_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches only memory that is free.
    unsafe {
        libc::malloc_trim(0)
    };
}
