//! PyTorch's C++ functions and types, by the Itanium ABI.

use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;

use gputrace_process::guest::c_bytes;

use super::layout::{GPU_DEVICE_TYPES, Layout, SCOPE_COUNT};

/// The address of an `at::RecordFunction`: one run of an operator, or one range.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct RecordFunction(usize);

/// It returns a `unique_ptr<ObserverContext>`: it writes that where the first argument points, and returns that argument.
pub type Start = extern "C" fn(&mut MaybeUninit<*mut c_void>, RecordFunction) -> &mut MaybeUninit<*mut c_void>;
pub type End = extern "C" fn(RecordFunction, *mut c_void);

#[repr(C)]
pub struct Callback {
    start: Start,
    end: End,
    probability: f64,
    scopes: [bool; SCOPE_COUNT],
    needs_inputs: bool,
    other_needs: [bool; 5],
}

/// An `at::StepCallbacks`, which points into itself.
#[repr(C)]
struct StepCallbacks {
    pairs: *mut Pair,
    len: u32,
    capacity: u32,
    rest: [u64; 10],
}

#[repr(C)]
pub struct Pair(pub Start, pub End);

#[repr(C)]
pub struct IValue {
    pub payload: usize,
    pub tag: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Device {
    kind: i8,
    pub index: i8,
}

impl Device {
    /// As one test of a bit, and so with one branch.
    #[inline(always)]
    pub fn is_gpu(self) -> bool {
        let [first, second] = GPU_DEVICE_TYPES;
        (1u64 << first | 1 << second).wrapping_shr(self.kind as u32) & 1 != 0
    }
}

pub type Construct = unsafe extern "C-unwind" fn(RecordFunction, u8);
pub type ReportUsage = extern "C-unwind" fn(usize, i64, usize, usize, Device);

pub const CONSTRUCT: &CStr = c"_ZN2at14RecordFunctionC1ENS_11RecordScopeE";
pub const REPORT_USAGE: &CStr = c"_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE";
pub const REPORT_FAILURE: &CStr = c"_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE";
/// A function that returns a string, under the name that it has with the old kind.
pub const WITH_OLD_STRINGS: &CStr = c"_ZN2at11show_configEv";

macro_rules! library {
    ($($visibility:vis $name:ident = $symbol:expr => $type:ty;)+) => {
        pub struct Library {
            pub layout: Layout,
            $($visibility $name: $type,)+
        }

        impl Library {
            /// `None` if it lacks a symbol.
            ///
            /// # Safety
            /// `find` looks in a PyTorch that has this layout, and stays loaded.
            pub unsafe fn new(layout: Layout, find: &dyn Fn(&CStr) -> Option<usize>) -> Option<Self> {
                // SAFETY: a symbol's name spells its parameters.
                unsafe { Some(Self { layout, $($name: std::mem::transmute_copy::<usize, $type>(&find($symbol)?),)+ }) }
            }
        }
    };
}

library! {
    add_callback = c"_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE" => extern "C" fn(Callback) -> u64;
    step_callbacks = c"_ZN2at16getStepCallbacksENS_11RecordScopeE" => unsafe extern "C-unwind" fn(*mut StepCallbacks, u8);
    is_enabled = c"_ZN2at23isRecordFunctionEnabledEv" => extern "C" fn() -> bool;
    pub construct = CONSTRUCT => Construct;
    construct_with = c"_ZN2at14RecordFunctionC1EONS_13StepCallbacksE"
        => unsafe extern "C-unwind" fn(RecordFunction, *mut StepCallbacks);
    name = c"_ZNK2at14RecordFunction4nameEv" => extern "C" fn(RecordFunction) -> *const c_char;
    pub is_async = c"_ZNK2at14RecordFunction7isAsyncEv" => extern "C" fn(RecordFunction) -> bool;
    pub current_thread = c"_ZN2at14RecordFunction15currentThreadIdEv" => extern "C" fn() -> u64;
    pub next_sequence_number = c"_ZN2at15sequence_number4peekEv" => extern "C" fn() -> u64;
    pub is_tensor_list = c"_ZNK3c106IValue12isTensorListEv" => extern "C" fn(&IValue) -> bool;
    pub undefined_tensor = c"_ZN3c1019UndefinedTensorImpl10_singletonE" => usize;
    pub report_usage = REPORT_USAGE => ReportUsage;
    pub report_failure = REPORT_FAILURE => extern "C-unwind" fn(i64, usize, usize, Device);
}

/// # Safety
/// There is a `T` at `offset` in the live object at `address`.
#[inline(always)]
pub unsafe fn field<T: Copy>(address: usize, offset: usize) -> T {
    // SAFETY: by the caller's promise.
    unsafe { ((address + offset) as *const T).read() }
}

/// A [`RecordFunction`] only ever comes from PyTorch, in a callback. What is read from it lasts for that callback.
impl Library {
    /// PyTorch takes a lock for this, and each thread notices before its next operator. One that has begun keeps the
    /// callbacks that it began with.
    pub fn add_callback(&self, scope: u8, Pair(start, end): Pair, needs_inputs: bool) {
        let scopes = std::array::from_fn(|index| index == usize::from(scope));
        (self.add_callback)(Callback { start, end, probability: 1.0, scopes, needs_inputs, other_needs: [false; 5] });
    }

    /// Does what the constructor for a scope does, with one more callback. It comes first, as a global one would.
    /// False if there was no room for it.
    ///
    /// # Safety
    /// `function` is the memory that was given to that constructor.
    #[inline(never)]
    pub unsafe fn construct_observed(&self, function: RecordFunction, scope: u8, pair: Pair) -> bool {
        let mut place = MaybeUninit::<StepCallbacks>::uninit();
        let callbacks = place.as_mut_ptr();
        // SAFETY: the first call fills it in place. The last takes over anything that it owns.
        unsafe {
            (self.step_callbacks)(callbacks, scope);
            let is_enabled = (self.is_enabled)();
            let lacks_room = is_enabled && (*callbacks).len >= (*callbacks).capacity;
            if is_enabled && !lacks_room {
                let first = (*callbacks).pairs;
                first.copy_to(first.add(1), (*callbacks).len as usize);
                first.write(pair);
                (*callbacks).len += 1;
            }
            (self.construct_with)(function, callbacks);
            !lacks_room
        }
    }

    #[inline]
    pub fn name<'a>(&self, function: &'a RecordFunction) -> &'a [u8] {
        // SAFETY: the function or its schema owns the string.
        unsafe { c_bytes((self.name)(*function)) }
    }

    /// Only as it starts.
    #[inline]
    pub fn inputs<'a>(&self, function: &'a RecordFunction) -> &'a [IValue] {
        // SAFETY: the field is a pointer and a count.
        unsafe {
            let [first, len]: [usize; 2] = field(function.0, self.layout.inputs);
            if len == 0 { &[] } else { std::slice::from_raw_parts(first as *const IValue, len) }
        }
    }

    /// Of an autograd node: the thread that made it, and its number there.
    #[inline]
    pub fn node(&self, function: RecordFunction) -> (u64, u64) {
        // SAFETY: the offsets are the layout's.
        unsafe { (field(function.0, self.layout.forward_thread), field(function.0, self.layout.sequence_number)) }
    }
}
