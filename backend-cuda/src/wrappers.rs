//! The functions that the program gets in place of the driver's.
//!
//! One name can stand for several functions: the driver's, and those of other tools that stand in front of it too.
//! So each function that is found gets a wrapper of its own.

use std::ffi::{CStr, c_char};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed};

use gputrace_cuda_driver::sys::{SUCCESS, Status};
use gputrace_process::guest;

use crate::call::{Arguments, Call, Function, Wrapped};
use crate::repeat::Request;
use crate::spec::{Action, Form, NEWEST_VERSION, Spec};
use crate::{dispatch, repeat};

const ROW: usize = 16;
const SLOTS: usize = 32 * ROW;
const HOT_SLOTS: usize = 6;
const FLAG_PER_THREAD: u64 = 2;

#[repr(align(64))]
struct Slot(OnceLock<Wrapped>);

/// Slots, and the wrapper that serves each.
struct Table {
    slots: &'static [Slot],
    wrappers: &'static [Function],
    taken: AtomicUsize,
}

static WRAPPED: [Slot; SLOTS] = [const { Slot(OnceLock::new()) }; SLOTS];
static GENERAL: Table = Table { slots: &WRAPPED, wrappers: WRAPPERS.as_flattened(), taken: AtomicUsize::new(0) };
/// By their [`Form`], the first functions that have one get wrappers that try the hot path.
#[unsafe(link_section = ".data.hot")]
static HOT_WRAPPED: [[Slot; HOT_SLOTS]; 4] = [const { [const { Slot(OnceLock::new()) }; HOT_SLOTS] }; 4];
static HOT: [Table; 4] = [hot_table::<0>(), hot_table::<1>(), hot_table::<2>(), hot_table::<3>()];
static LAST_NUMBER: AtomicU32 = AtomicU32::new(0);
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

#[rustfmt::skip]
const fn hot_table<const FORM: usize>() -> Table {
    let wrappers: &[Function; HOT_SLOTS] = &const {
        [hot::<FORM, 0>, hot::<FORM, 1>, hot::<FORM, 2>, hot::<FORM, 3>, hot::<FORM, 4>, hot::<FORM, 5>]
    };
    Table { slots: &HOT_WRAPPED[FORM], wrappers, taken: AtomicUsize::new(0) }
}

#[rustfmt::skip]
#[unsafe(link_section = ".text.hot")]
unsafe extern "C" fn hot<const FORM: usize, const INDEX: usize>(
    a: u64, b: u64, c: u64, d: u64, e: u64, f: u64, g: u64, h: u64, i: u64, j: u64, k: u64,
) -> Status {
    let slot = &HOT_WRAPPED[FORM][INDEX];
    let form = Form::ALL[FORM];
    let arguments = || if form == Form::Kernel { [a, b, c, d, e, f, g, h, i, j, k] } else { [a, b, c, d, 0, 0, 0, 0, 0, 0, 0] };
    // This copy stays in registers, since nothing else sees it.
    let own = arguments();
    // SAFETY: as in `called`.
    let call = unsafe { Call::new(slot.0.get().unwrap_unchecked(), &own) };
    if let Some(request) = Request::of(&call, form) {
        guest::entry((), #[inline(always)] || repeat::launch(&call, request));
    }
    call.status().unwrap_or_else(#[inline(always)] || {
        std::hint::cold_path();
        // SAFETY: as in `wrapper`.
        unsafe { called(slot, &arguments()) }
    })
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
    // SAFETY: by the caller's promise it is a function, and one signature serves for all.
    let function = unsafe { std::mem::transmute::<usize, Function>(address) };
    let hot = spec.form.map(|form| &HOT[form as usize]);
    let tables = || hot.into_iter().chain([&GENERAL]);
    let known = tables().find_map(|table| table.find(spec, address));
    known.or_else(|| tables().find_map(|table| table.add(spec, function))).unwrap_or_else(|| {
        HAS_LEFT_SOME_OUT.store(true, Relaxed);
        address
    })
}

impl Table {
    fn find(&self, spec: Spec, address: usize) -> Option<usize> {
        let is_the_same = |known: &Wrapped| {
            known.function as usize == address
                && known.spec.is_per_thread == spec.is_per_thread
                && known.spec.symbol == spec.symbol
        };
        let mut taken = self.slots.iter().zip(self.wrappers).take(self.taken.load(Relaxed));
        let found =
            taken.find(|&(slot, &wrapper)| slot.0.get().is_some_and(is_the_same) || wrapper as usize == address);
        found.map(|(_, &wrapper)| wrapper as usize)
    }

    fn add(&self, spec: Spec, function: Function) -> Option<usize> {
        let index = self.taken.fetch_add(1, Relaxed);
        let _ = self.slots.get(index)?.0.set(Wrapped::new(function, spec, LAST_NUMBER.fetch_add(1, Relaxed) + 1));
        Some(self.wrappers[index] as usize)
    }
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
