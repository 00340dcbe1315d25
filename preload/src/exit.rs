//! Tells the agent of an exit before any handler runs. A window may be loading CUPTI just then, whose handlers would
//! come before any of ours.

use core::ffi::c_int;
use core::mem::transmute;
use core::sync::atomic::{AtomicUsize, Ordering::Acquire, Ordering::Relaxed};

use crate::{RTLD_NEXT, c_library_dlsym};

type Main = extern "C" fn(c_int, usize, usize) -> c_int;
type Start = extern "C" fn(Main, c_int, usize, usize, usize, usize, usize) -> c_int;

/// Zero until the agent is loaded.
pub static AGENT_HOOK: AtomicUsize = AtomicUsize::new(0);
static PROGRAMS_MAIN: AtomicUsize = AtomicUsize::new(0);

#[unsafe(no_mangle)]
extern "C" fn exit(status: c_int) -> ! {
    tell_agent();
    // SAFETY: the name is a string, and the C library at least has the function.
    let next = unsafe { transmute::<usize, extern "C" fn(c_int) -> !>(c_library_dlsym()(RTLD_NEXT, c"exit".as_ptr())) };
    next(status)
}

/// A return from `main` does not come through [`exit`]. A destructor for the main thread would see it too, but
/// LeakSanitizer takes its record for a leak once that thread has ended.
#[unsafe(no_mangle)]
extern "C" fn __libc_start_main(main: Main, count: c_int, a: usize, b: usize, c: usize, d: usize, e: usize) -> c_int {
    PROGRAMS_MAIN.store(main as usize, Relaxed);
    // SAFETY: as above.
    let next = unsafe { transmute::<usize, Start>(c_library_dlsym()(RTLD_NEXT, c"__libc_start_main".as_ptr())) };
    next(run_main, count, a, b, c, d, e)
}

extern "C" fn run_main(count: c_int, arguments: usize, environment: usize) -> c_int {
    // SAFETY: it was stored before this function was handed out.
    let status = unsafe { transmute::<usize, Main>(PROGRAMS_MAIN.load(Relaxed)) }(count, arguments, environment);
    tell_agent();
    status
}

fn tell_agent() {
    // SAFETY: the agent's function has this signature, and stays loaded.
    if let Some(hook) = unsafe { transmute::<usize, Option<extern "C" fn()>>(AGENT_HOOK.load(Acquire)) } {
        hook();
    }
}
