//! The library that `gputrace watch` preloads. Every process of the job loads it, so it is tiny and runs almost
//! nothing at the start. It loads the agent when one of the driver's functions is first asked for, and hands out the
//! agent's wrapper in its place.
//!
//! A program finds those functions by `dlsym`, or by being linked to the driver. It finds the rest through
//! `cuGetProcAddress`, whose wrapper sees to them.
#![no_std]
#![allow(unsafe_code, reason = "it stands in for C functions")]

mod exit;

use core::ffi::{c_char, c_int};
use core::sync::atomic::{AtomicUsize, Ordering::Acquire, Ordering::Release};

type Name = *const c_char;
type Dlsym = unsafe extern "C" fn(library: usize, name: Name) -> usize;

const RTLD_NEXT: usize = usize::MAX;
const RTLD_LAZY: c_int = 1;
const RTLD_NOLOAD: c_int = 4;
const CUDA_ERROR_NOT_FOUND: u32 = 500;

#[link(name = "dl")]
#[link(name = "c")]
unsafe extern "C" {
    fn dlopen(path: Name, flags: c_int) -> usize;
    fn dlvsym(library: usize, name: Name, version: Name) -> Option<Dlsym>;
    fn dlerror() -> Name;
    fn getenv(name: Name) -> Name;
    fn strcmp(a: Name, b: Name) -> c_int;
    safe fn abort() -> !;
}

#[cfg(not(test))]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    abort()
}

/// No driver function that we know has more parameters, and all of them are passed as words.
type Function = extern "C" fn(u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64) -> u32;

struct Export {
    name: &'static str,
    /// Where its calls go, or zero until the first.
    target: AtomicUsize,
    function: Function,
}

macro_rules! export {
    ($($part:literal)+) => {{
        static EXPORT: Export = Export { name: concat!($($part,)+ "\0"), target: AtomicUsize::new(0), function };
        #[unsafe(export_name = concat!($($part),+))]
        extern "C" fn function(
            a: u64, b: u64, c: u64, d: u64, e: u64, f: u64, g: u64, h: u64, i: u64, j: u64, k: u64,
        ) -> u32 {
            EXPORT.target().map_or(CUDA_ERROR_NOT_FOUND, |target| target(a, b, c, d, e, f, g, h, i, j, k))
        }
        &EXPORT
    }};
}

macro_rules! entry_points {
    ($($symbol:literal $since:literal $($suffix:literal)?;)+) => {
        static EXPORTS: &[&Export] = &[$(export!($symbol), $(export!($symbol $suffix),)?)+];
    };
}

include!("../../backend-cuda/src/entry_points.in");

impl Export {
    /// # Safety
    /// `name` is a string.
    unsafe fn named(name: Name) -> Option<&'static Self> {
        // SAFETY: by the caller's promise. A sanitizer looks up `strcmp` through us, so other names must not need it.
        unsafe {
            if name.is_null() || *name as u8 != b'c' || *name.add(1) as u8 != b'u' {
                return None;
            }
            EXPORTS.iter().copied().find(|export| strcmp(export.name(), name) == 0)
        }
    }

    fn name(&self) -> Name {
        self.name.as_ptr().cast()
    }

    #[inline(never)]
    fn target(&self) -> Option<Function> {
        // The driver may not be loaded yet: a library's own stubs of these names, which would load it, are hidden too.
        let target = cached(&self.target, || wrap(self.name(), self.hidden(0)));
        // SAFETY: it is zero, or a function of the driver's or one that stands in for it.
        unsafe { core::mem::transmute(target) }
    }

    /// The function that this export hides: that of a later preloaded library, or the driver's, which may have been
    /// loaded for one library alone. Zero if there is none, and then `dlerror` says so.
    fn hidden(&self, flags: c_int) -> usize {
        // SAFETY: the names are strings, and the driver stays open.
        unsafe {
            let next = c_library_dlsym()(RTLD_NEXT, self.name());
            if next != 0 {
                return next;
            }
            match dlopen(c"libcuda.so.1".as_ptr(), RTLD_LAZY | flags) {
                // Not as a tail call, which would change what is next.
                0 => core::hint::black_box(c_library_dlsym()(RTLD_NEXT, self.name())),
                driver => c_library_dlsym()(driver, self.name()),
            }
        }
    }
}

include!("../../process/src/dlsym_jump.rs");
dlsym_jump!(
    #[unsafe(no_mangle)]
    choose_dlsym
);

unsafe extern "C" fn choose_dlsym(library: usize, name: Name) -> Dlsym {
    // SAFETY: the name is the one that the program gave to `dlsym`.
    if library != RTLD_NEXT && unsafe { Export::named(name) }.is_some() { driver_dlsym } else { next_dlsym() }
}

unsafe extern "C" fn driver_dlsym(library: usize, name: Name) -> usize {
    // SAFETY: the arguments are those that the program gave to `dlsym`.
    let (found, export) = unsafe { (next_dlsym()(library, name), Export::named(name)) };
    match export {
        // A program that asks whether CUDA is there must not take us for it.
        Some(export) if found == export.function as usize => wrap(name, export.hidden(RTLD_NOLOAD)),
        _ => wrap(name, found),
    }
}

/// The agent's wrapper for `function`, or `function` itself if there is no agent.
fn wrap(name: Name, function: usize) -> usize {
    static WRAP: AtomicUsize = AtomicUsize::new(0);
    if function == 0 {
        return 0;
    }
    // SAFETY: the names are strings, and the agent's function has this signature and stays loaded.
    unsafe {
        let wrap = cached(&WRAP, || {
            let path = getenv(c"GPUTRACE_AGENT".as_ptr());
            let agent = if path.is_null() { 0 } else { dlopen(path, RTLD_LAZY) };
            if agent == 0 {
                return 0;
            }
            exit::AGENT_HOOK.store(c_library_dlsym()(agent, c"gputrace_private_before_exit".as_ptr()), Release);
            c_library_dlsym()(agent, c"gputrace_private_wrap".as_ptr())
        });
        let wrap = core::mem::transmute::<usize, Option<extern "C" fn(Name, usize) -> usize>>(wrap);
        let wrapped = wrap.map_or(function, |wrap| wrap(name, function));
        // The program's look-up has succeeded, whatever became of ours.
        dlerror();
        wrapped
    }
}

/// That of a later preloaded library, or else the C library's.
fn next_dlsym() -> Dlsym {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    // SAFETY: the name is a string, and the C library at least has the function.
    unsafe { core::mem::transmute(cached(&NEXT, || c_library_dlsym()(RTLD_NEXT, c"dlsym".as_ptr()))) }
}

fn c_library_dlsym() -> Dlsym {
    static OWN: AtomicUsize = AtomicUsize::new(0);
    // Its first version, which every later C library keeps.
    let version = if cfg!(target_arch = "x86_64") { c"GLIBC_2.2.5" } else { c"GLIBC_2.17" };
    // SAFETY: the names are strings.
    let find = || unsafe { dlvsym(RTLD_NEXT, c"dlsym".as_ptr(), version.as_ptr()) }.unwrap_or_else(|| abort()) as usize;
    // SAFETY: it is that function's address.
    unsafe { core::mem::transmute(cached(&OWN, find)) }
}

/// It takes no lock: threads that race find the same value.
fn cached(cell: &AtomicUsize, find: impl FnOnce() -> usize) -> usize {
    if cell.load(Acquire) == 0 {
        cell.store(find(), Release);
    }
    cell.load(Acquire)
}
