//! What code needs to live in someone else's process: it must survive forks, and keep its panics to itself.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::c_char;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The longest name that is read from the program and kept whole.
pub const MAX_TEXT_BYTES: usize = 128 << 10;

// Whatever each launch reads is in this section, so as to share a page.
#[unsafe(link_section = ".data.hot")]
static GENERATION: AtomicU32 = AtomicU32::new(0);
#[unsafe(link_section = ".data.hot")]
static PANICKED: AtomicBool = AtomicBool::new(false);

thread_local! {
    static THREAD: Cell<u32> = const { Cell::new(0) };
}

/// Changes in the child of every fork, once [`watch_forks`] has run.
#[inline]
pub fn generation() -> u32 {
    GENERATION.load(Relaxed)
}

pub fn watch_forks() {
    extern "C" fn in_child() {
        GENERATION.fetch_add(1, Relaxed);
        THREAD.set(0);
    }
    // Not a `Once`: a fork in the middle of one would hang the child.
    static WATCHING: AtomicBool = AtomicBool::new(false);
    if !WATCHING.swap(true, Relaxed) {
        // SAFETY: the handler only touches an atomic and a plain thread-local.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    }
}

/// The operating system's id of the calling thread.
#[inline]
pub fn gettid() -> u32 {
    if THREAD.get() == 0 {
        std::hint::cold_path();
        // SAFETY: gettid takes no arguments and cannot fail. Old C libraries have no wrapper for it.
        THREAD.set(unsafe { libc::syscall(libc::SYS_gettid) } as u32);
    }
    THREAD.get()
}

/// Runs the body of a function that C calls. After a panic, this and every later entry return `fallback`.
#[inline(always)]
pub fn entry<T>(fallback: T, body: impl FnOnce() -> T) -> T {
    if panicked() {
        std::hint::cold_path();
        return fallback;
    }
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|_| {
        PANICKED.store(true, Relaxed);
        fallback
    })
}

#[inline]
pub fn panicked() -> bool {
    PANICKED.load(Relaxed)
}

/// A panic under the lock has already ended the tracing, and what must still work has to take it.
#[inline]
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The bytes of a C string: none for a null pointer, and at most one more than a trace keeps.
///
/// # Safety
/// `string` is null, or points to a terminated string that outlives `'a`.
#[inline]
pub unsafe fn c_bytes<'a>(string: *const c_char) -> &'a [u8] {
    if string.is_null() {
        return &[];
    }
    // SAFETY: by the caller's promise, the bytes before the terminator are readable.
    unsafe { std::slice::from_raw_parts(string.cast(), libc::strnlen(string, MAX_TEXT_BYTES + 1)) }
}

/// A global that a forked child finds empty. It takes no lock, and leaks its values so that readers need none.
pub struct ProcessLocal<T>(AtomicPtr<(u32, T)>);

impl<T: Sync + Send> ProcessLocal<T> {
    pub const fn empty() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()))
    }

    #[inline]
    pub fn get(&self) -> Option<&T> {
        Self::current(self.0.load(Acquire))
    }

    /// If threads race, all of them get the one value that won.
    pub fn get_or_set(&self, make: impl FnOnce() -> T) -> &T {
        watch_forks();
        let mut seen = self.0.load(Acquire);
        if let Some(value) = Self::current(seen) {
            return value;
        }
        let made = Box::into_raw(Box::new((generation(), make())));
        loop {
            seen = self.0.compare_exchange(seen, made, Release, Acquire).map_or_else(|other| other, |_| made);
            if let Some(value) = Self::current(seen) {
                return value;
            }
        }
    }

    #[inline]
    fn current<'a>(pointer: *mut (u32, T)) -> Option<&'a T> {
        // SAFETY: the pointer is null or a leaked box.
        unsafe { pointer.as_ref() }.filter(|(born, _)| *born == generation()).map(|(_, value)| value)
    }
}

/// Starts a thread that takes none of the program's signals.
pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> std::io::Result<std::thread::JoinHandle<()>> {
    // SAFETY: both sets are initialised before they are read, and the caller's mask is put back.
    unsafe {
        let mut all = std::mem::zeroed();
        let mut before = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        // Demangling recurses, and a stack overflow would end the program.
        let thread = std::thread::Builder::new().name(name.into()).stack_size(8 << 20).spawn(body);
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        thread
    }
}
