//! The processor's caches, which a program's own code empties of ours between two launches.
#![allow(unsafe_code)]

/// Has the processor begin to fetch a line that is about to be written.
#[inline(always)]
pub fn prepare_to_write<T>(_place: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a hint, which never faults whatever the address.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) _place, options(nostack, readonly, preserves_flags));
    }
}

/// The same for one that is only read, and that other cores may keep too.
#[inline(always)]
pub fn prepare_to_read<T>(_place: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: as above.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_place.cast());
    }
}
