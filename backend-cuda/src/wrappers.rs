//! The functions that the program gets in place of the driver's.
//!
//! One name can stand for several functions: the driver's, and those of other tools that stand in front of it too.
//! So each function that is found gets a wrapper of its own.

use std::ffi::{CStr, c_char};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use gputrace_cuda_driver::sys::{SUCCESS, Status};
use gputrace_process::guest;

use crate::call::{Arguments, Call, Function, Wrapped};
use crate::dispatch;
use crate::spec::{Action, NEWEST_VERSION, Spec};

const ROW: usize = 16;
const SLOTS: usize = 32 * ROW;
const FLAG_PER_THREAD: u64 = 2;

#[repr(align(64))]
struct Slot(OnceLock<Wrapped>);

static WRAPPED: [Slot; SLOTS] = [const { Slot(OnceLock::new()) }; SLOTS];
static SLOTS_TAKEN: AtomicUsize = AtomicUsize::new(0);
static HAS_LEFT_SOME_OUT: AtomicBool = AtomicBool::new(false);

macro_rules! wrappers {
    ($($row:literal)+) => { [$(wrappers!($row: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)),+] };
    ($row:literal: $($column:literal)+) => { [$(wrapper::<$row, $column> as Function),+] };
}

static WRAPPERS: [[Function; ROW]; SLOTS / ROW] =
    wrappers!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31);

#[rustfmt::skip]
unsafe extern "C" fn wrapper<const R: usize, const C: usize>(
    a: u64, b: u64, c: u64, d: u64, e: u64, f: u64, g: u64, h: u64, i: u64, j: u64, k: u64,
) -> Status {
    // SAFETY: the program called this as it would have the slot's function.
    unsafe { called(&WRAPPED[R * ROW + C], &[a, b, c, d, e, f, g, h, i, j, k]) }
}

#[inline(never)]
unsafe fn called(slot: &'static Slot, arguments: &Arguments) -> Status {
    // SAFETY: a wrapper is handed out only once its slot is filled. The arguments are the program's.
    let call = unsafe { Call::new(slot.0.get().unwrap_unchecked(), arguments) };
    guest::entry((), || if call.spec().action == Action::LookUp { look_up(&call) } else { dispatch::follow(&call) });
    call.run()
}

/// What to give a program that has found `function` under the name `symbol`. `join` starts this process's
/// [`CudaTracer`](crate::CudaTracer), and is called once the driver has started.
///
/// # Safety
/// `function` is the driver's function of that name, or stands in for it.
pub unsafe fn wrap(symbol: &CStr, function: usize, join: fn()) -> usize {
    dispatch::join_with(join);
    // SAFETY: by the caller's promise.
    symbol.to_str().ok().and_then(Spec::of_symbol).map_or(function, |spec| unsafe { wrapper_for(spec, function) })
}

/// Whether the program got a function whose calls we do not see.
pub fn has_left_some_out() -> bool {
    HAS_LEFT_SOME_OUT.load(Relaxed)
}

/// It takes no lock, since a fork may come at any time.
unsafe fn wrapper_for(spec: Spec, address: usize) -> usize {
    let wrappers = WRAPPERS.as_flattened();
    for (slot, &wrapper) in WRAPPED.iter().zip(wrappers).take(SLOTS_TAKEN.load(Relaxed)) {
        let is_the_same = slot.0.get().is_some_and(|known| {
            known.function as usize == address
                && known.spec.is_per_thread == spec.is_per_thread
                && known.spec.symbol == spec.symbol
        });
        if is_the_same || wrapper as usize == address {
            return wrapper as usize;
        }
    }
    let index = SLOTS_TAKEN.fetch_add(1, Relaxed);
    let Some(slot) = WRAPPED.get(index) else {
        HAS_LEFT_SOME_OUT.store(true, Relaxed);
        return address;
    };
    // SAFETY: by the caller's promise it is a function, and one signature serves for all.
    let _ = slot.0.set(Wrapped::new(unsafe { std::mem::transmute::<usize, Function>(address) }, spec));
    wrappers[index] as usize
}

/// `cuGetProcAddress`, through which the runtime and most libraries find all the other functions.
#[cold]
fn look_up(call: &Call<'_>) {
    let [name, place, version, flags, ..] = *call.arguments;
    if call.run() != SUCCESS {
        return;
    }
    let place = place as *mut usize;
    let version = version as u32;
    // SAFETY: the driver has just read the name, and written a function or null to the place.
    unsafe {
        let Ok(name) = CStr::from_ptr(name as *const c_char).to_str() else { return };
        let Some(spec) = Spec::of_name(name, version, flags & FLAG_PER_THREAD != 0).filter(|_| *place != 0) else {
            return;
        };
        if version > NEWEST_VERSION && !is_as_we_know_it(call, *place) {
            HAS_LEFT_SOME_OUT.store(true, Relaxed);
            return;
        }
        *place = wrapper_for(spec, *place);
    }
}

/// A later CUDA may give a function other parameters, which we would misread.
fn is_as_we_know_it(call: &Call<'_>, found: usize) -> bool {
    let mut known = 0usize;
    let mut arguments = *call.arguments;
    arguments[1] = (&raw mut known) as u64;
    arguments[2] = NEWEST_VERSION.into();
    arguments[4] = 0;
    // SAFETY: it is the program's call, with another place and version, and no status asked for.
    unsafe { Call::new(call.wrapped, &arguments) }.run() == SUCCESS && known == found
}
