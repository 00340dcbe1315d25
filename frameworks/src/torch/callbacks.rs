//! The functions that PyTorch calls, and what they record into.

use std::ffi::{CStr, c_void};
use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use gputrace_core::{Error, Notice, Sinks, pytorch};
use gputrace_process::guest::{self, ProcessLocal};
use gputrace_process::loaded::{self, Maps};

use super::allocator::{self, Allocator, Report};
use super::discovery::{CORE_LIBRARY, MAIN_LIBRARY, PYTHON_LIBRARY};
use super::layout::{SCOPE_BACKWARD, SCOPE_OPERATOR, SCOPE_USER};
use super::meter::{self, Meter};
use super::operators::Operators;
use super::ranges;
use super::sys::{self, Construct, Device, Library, Pair, RecordFunction, ReportUsage};

type Place = MaybeUninit<*mut c_void>;

/// A forked child inherits this and the callbacks. It has no recording until it starts one of its own.
pub static LIBRARY: OnceLock<Library> = OnceLock::new();
pub static RECORDING: ProcessLocal<Recording> = ProcessLocal::empty();
/// The library's constructor, where it costs no further page.
#[unsafe(link_section = ".data.hot")]
static CONSTRUCT: AtomicUsize = AtomicUsize::new(0);

pub struct Recording {
    pub torch: &'static Library,
    pub sinks: Sinks,
    pub takes_ranges: bool,
    pub takes_shapes: bool,
    pub takes_memory: bool,
    pub allocator: Allocator,
    /// `None` without `--stacks` or `--shapes`.
    pub operators: Option<Operators>,
    pub has_lacked_room: AtomicBool,
}

impl Recording {
    /// Call once in a process and its forked children.
    pub fn install(&self) {
        let torch = self.torch;
        CONSTRUCT.store(torch.construct as usize, Relaxed);
        // Any global callback has the autograd engine copy the list of them twice for each node.
        let joins_ranges = self.takes_ranges && redirect_constructor();
        if self.takes_ranges && !joins_ranges {
            torch.add_callback(SCOPE_USER, Pair(start_range, end), false);
        }
        if self.operators.is_some() {
            torch.add_callback(SCOPE_OPERATOR, Pair(start_operator, end), self.takes_shapes);
            torch.add_callback(SCOPE_BACKWARD, Pair(start_node, end), false);
        }
        let mut imports = Vec::new();
        if self.takes_memory {
            for meter in allocator::meters() {
                meter.next.store(torch.report_usage as usize, Relaxed);
            }
            let report = if self.allocator.follows_blocks() { report_block as *const _ } else { report_usage as _ };
            imports.extend([(sys::REPORT_USAGE, report), (sys::REPORT_FAILURE, report_failure as _)]);
            // SAFETY: each has the signature of its symbol, and does that one's job too.
            unsafe { redirect_for_later_libraries(CORE_LIBRARY, &imports) };
        }
        if joins_ranges {
            imports.push((sys::CONSTRUCT, construct::<true, false> as _));
        }
        let with_regions =
            if joins_ranges { construct::<true, true> as *const _ } else { construct::<false, true> as _ };
        let maps = Maps::default();
        loaded::for_each_relocated(&mut |object| {
            // SAFETY: each has the signature of its symbol, and does that one's job too.
            unsafe {
                object.redirect_imports(&imports, &maps);
                // A compiled region counts as an operator, and a callback for those would slow them all. But only this
                // library makes the regions, and it makes few other operators in that way.
                if self.takes_ranges && self.operators.is_none() && object.path().ends_with(PYTHON_LIBRARY) {
                    object.redirect_imports(&[(sys::CONSTRUCT, with_regions)], &maps);
                }
            }
        });
    }

    #[inline]
    fn begin_range(&self, function: RecordFunction, name: &[u8]) -> *mut c_void {
        if self.takes_ranges { ranges::begin(&self.sinks, name, (self.torch.is_async)(function)) } else { null_mut() }
    }

    fn python_stack(&self) -> Option<gputrace_core::StackId> {
        self.operators.as_ref()?.take_python_stack()
    }
}

/// For the library that defines it, and for those that are loaded later. False in a build that binds its own calls
/// when it is linked.
fn redirect_constructor() -> bool {
    let maps = Maps::default();
    let ours = [(sys::CONSTRUCT, construct::<true, false> as *const c_void)];
    let mut is_redirected = false;
    loaded::for_each_relocated(&mut |object| {
        // SAFETY: ours has the constructor's signature, and does its job too.
        is_redirected |=
            object.path().ends_with(MAIN_LIBRARY) && unsafe { object.redirect_own_calls(&ours, &maps) } > 0;
    });
    if is_redirected {
        // SAFETY: as above.
        unsafe { redirect_for_later_libraries(MAIN_LIBRARY, &ours) };
    }
    is_redirected
}

/// # Safety
/// Each replacement has the signature of its symbol in that library, and does its job.
unsafe fn redirect_for_later_libraries(library: &str, replacements: &[(&CStr, *const c_void)]) {
    let maps = Maps::default();
    let ours = |name: &CStr| replacements.iter().find(|(symbol, _)| *symbol == name).map(|&(_, ours)| ours as usize);
    loaded::for_each_relocated(&mut |object| {
        if object.path().ends_with(library) {
            // SAFETY: by the caller's promise.
            unsafe { object.redirect_functions(&ours, &maps) };
        }
    });
}

#[inline]
fn start(place: &mut Place, function: RecordFunction, body: impl FnOnce(&Recording, &[u8]) -> Option<*mut c_void>) {
    let context =
        guest::entry(None, || RECORDING.get().and_then(|recording| body(recording, recording.torch.name(&function))));
    place.write(context.unwrap_or(null_mut()));
}

extern "C" fn start_range(place: &mut Place, function: RecordFunction) -> &mut Place {
    start(place, function, |recording, name| Some(recording.begin_range(function, name)));
    place
}

extern "C" fn start_operator(place: &mut Place, function: RecordFunction) -> &mut Place {
    start(place, function, |recording, name| {
        if name.starts_with(pytorch::COMPILED_REGION.as_bytes()) {
            return Some(recording.begin_range(function, name));
        }
        recording.operators.as_ref()?.begin(function, name);
        None
    });
    place
}

extern "C" fn start_node(place: &mut Place, function: RecordFunction) -> &mut Place {
    start(place, function, |recording, name| {
        recording.operators.as_ref()?.begin_node(function, name);
        None
    });
    place
}

extern "C" fn end(function: RecordFunction, context: *mut c_void) {
    guest::entry((), || {
        let Some(recording) = RECORDING.get() else { return };
        match &recording.operators {
            Some(operators) if context.is_null() => operators.end(function),
            // SAFETY: PyTorch gives back what the start gave it.
            _ => unsafe { ranges::end(&recording.sinks, context) },
        }
    });
}

/// Stands in for the constructor of a range or an operator, and gives those that are chosen our callback.
#[unsafe(link_section = ".text.hot")]
extern "C-unwind" fn construct<const RANGES: bool, const OPERATORS: bool>(function: RecordFunction, scope: u8) {
    if RANGES && scope == SCOPE_USER || OPERATORS && scope == SCOPE_OPERATOR {
        return construct_observed(function, scope);
    }
    // SAFETY: it was set to PyTorch's constructor before this was installed, and the arguments are that one's.
    unsafe { std::mem::transmute::<usize, Construct>(CONSTRUCT.load(Relaxed))(function, scope) }
}

#[cold]
#[inline(never)]
extern "C-unwind" fn construct_observed(function: RecordFunction, scope: u8) {
    let callbacks = Pair(if scope == SCOPE_USER { start_range } else { start_operator }, end);
    // SAFETY: the arguments are the constructor's.
    if LIBRARY.get().is_some_and(|torch| !unsafe { torch.construct_observed(function, scope, callbacks) }) {
        note_no_room();
    }
}

#[cold]
fn note_no_room() {
    guest::entry((), || {
        if let Some(recording) = RECORDING.get().filter(|recording| !recording.has_lacked_room.swap(true, Relaxed)) {
            let problem = "some of PyTorch's ranges are missing, because four other callbacks observe them";
            recording.sinks.notify(Notice::failure(Error::new(problem, "Run with fewer profilers and observers.")));
        }
    });
}

#[unsafe(link_section = ".text.hot")]
extern "C-unwind" fn report_usage(address: usize, bytes: i64, allocated: usize, reserved: usize, device: Device) {
    let meter = allocator::meter_of(device.index as u32);
    if device.is_gpu() && meter.note_untimed(allocated as u64, reserved as u64) {
        next(meter)(address, bytes, allocated, reserved, device);
    } else {
        report_timed(address, bytes, allocated, reserved, device);
    }
}

#[cold]
#[inline(never)]
#[unsafe(link_section = ".text.hot")]
extern "C-unwind" fn report_timed(address: usize, bytes: i64, allocated: usize, reserved: usize, device: Device) {
    let meter = allocator::meter_of(device.index as u32);
    if device.is_gpu() && !meter.note(meter::cycles(), allocated as u64, reserved as u64) {
        on_gpu(device, address, bytes, [allocated, reserved], |recording, report| {
            recording.allocator.begin_interval(&recording.sinks, report);
        });
    }
    next(meter)(address, bytes, allocated, reserved, device);
}

#[inline(always)]
fn next(meter: &Meter) -> ReportUsage {
    // SAFETY: it was set to PyTorch's function before ours were installed.
    unsafe { std::mem::transmute::<usize, ReportUsage>(meter.next.load(Relaxed)) }
}

extern "C-unwind" fn report_block(address: usize, bytes: i64, allocated: usize, reserved: usize, device: Device) {
    on_gpu(device, address, bytes, [allocated, reserved], |recording, report| {
        let stack = if bytes > 0 { recording.python_stack() } else { None };
        recording.allocator.note(&recording.sinks, report, stack);
    });
    next(allocator::meter_of(device.index as u32))(address, bytes, allocated, reserved, device);
}

extern "C-unwind" fn report_failure(bytes: i64, allocated: usize, reserved: usize, device: Device) {
    on_gpu(device, 0, bytes, [allocated, reserved], |recording, report| {
        recording.allocator.fail(&recording.sinks, report, recording.python_stack());
    });
    if let Some(torch) = LIBRARY.get() {
        (torch.report_failure)(bytes, allocated, reserved, device);
    }
}

#[inline]
fn on_gpu(device: Device, address: usize, bytes: i64, totals: [usize; 2], body: impl FnOnce(&Recording, Report)) {
    let [allocated, reserved] = totals.map(|bytes| bytes as u64);
    guest::entry((), || {
        if let Some(recording) = RECORDING.get().filter(|_| device.is_gpu()) {
            body(recording, Report { device: device.index as u32, address, bytes, allocated, reserved });
        }
    });
}
