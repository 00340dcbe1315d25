//! Tells the agent of an exit before any handler runs. A window may be loading CUPTI just then, whose handlers would
//! come before any of ours.

use core::ffi::c_int;
use core::mem::transmute;
use core::sync::atomic::{AtomicUsize, Ordering::Acquire};

use crate::{RTLD_NEXT, c_library_dlsym, dlerror, dlvsym};

type AtThreadExit = extern "C" fn(destructor: extern "C" fn(usize), argument: usize, within_owner: usize) -> c_int;

/// Zero until the agent is loaded.
pub static AGENT_HOOK: AtomicUsize = AtomicUsize::new(0);

#[used]
#[unsafe(link_section = ".init_array")]
static AT_START: extern "C" fn() = watch_main_thread;

#[unsafe(no_mangle)]
extern "C" fn exit(status: c_int) -> ! {
    tell_agent(0);
    // SAFETY: the name is a string, and the C library at least has the function.
    let next = unsafe { transmute::<usize, extern "C" fn(c_int) -> !>(c_library_dlsym()(RTLD_NEXT, c"exit".as_ptr())) };
    next(status)
}

/// A return from `main` does not come through [`exit`], but it first runs that thread's destructors.
extern "C" fn watch_main_thread() {
    // SAFETY: the names are strings, and the function has this signature.
    unsafe {
        let found = dlvsym(RTLD_NEXT, c"__cxa_thread_atexit_impl".as_ptr(), c"GLIBC_2.18".as_ptr());
        match transmute::<usize, Option<AtThreadExit>>(found) {
            Some(register) => _ = register(tell_agent, 0, AGENT_HOOK.as_ptr() as usize),
            None => _ = dlerror(),
        }
    }
}

extern "C" fn tell_agent(_: usize) {
    // SAFETY: the agent's function has this signature, and stays loaded.
    if let Some(hook) = unsafe { transmute::<usize, Option<extern "C" fn()>>(AGENT_HOOK.load(Acquire)) } {
        hook();
    }
}
