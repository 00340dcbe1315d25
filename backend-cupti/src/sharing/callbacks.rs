//! One subscription for both sides. CUPTI calls the tracer, which asks here once a profiler has subscribed.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8};

use super::kinds::Party;
use super::originals::original;
use crate::sys::{self, Callback, CallbackData, Cupti, Handle, Status};

/// Well above the highest domain and callback id of any release.
const DOMAINS: u32 = 8;
const IDS: u32 = 2048;

/// A profiler has subscribed at some time.
#[unsafe(link_section = ".data.hot")]
static IS_ROUTED: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The latest calls whose entries the profiler saw on this thread, and whose exits it has not.
    static ENTERED: Cell<[u64; 8]> = const { Cell::new([0; 8]) };
}

/// Whether a callback may be for anyone but the tracer. It is all that sharing costs a launch until then.
#[inline(always)]
pub fn is_routed() -> bool {
    IS_ROUTED.load(Relaxed)
}

struct Subscription {
    callback: Callback,
    user: Handle,
}

pub struct Callbacks {
    cupti: &'static Cupti,
    /// CUPTI's. The profiler gets it too, so it is valid for functions that we leave alone.
    handle: AtomicPtr<c_void>,
    /// Leaked, since other threads may be calling it when it ends.
    profiler: AtomicPtr<Subscription>,
    /// A bit for each party that wants it, by domain and id.
    wanted: Box<[AtomicU8]>,
}

impl Callbacks {
    pub fn new(cupti: &'static Cupti) -> Self {
        let wanted = (0..DOMAINS * IDS).map(|_| AtomicU8::new(0)).collect();
        Self { cupti, handle: AtomicPtr::default(), profiler: AtomicPtr::default(), wanted }
    }

    pub fn handle(&self) -> Handle {
        self.handle.load(Acquire)
    }

    pub fn set_handle(&self, handle: Handle) {
        self.handle.store(handle, Release);
    }

    /// As with CUPTI, a second profiler is turned away.
    pub fn subscribe(&self, callback: Callback, user: Handle) -> Status {
        let subscription = Box::into_raw(Box::new(Subscription { callback, user }));
        if self.profiler.compare_exchange(null_mut(), subscription, Release, Relaxed).is_err() {
            // SAFETY: nobody else has seen it.
            drop(unsafe { Box::from_raw(subscription) });
            return sys::ERROR_MULTIPLE_SUBSCRIBERS;
        }
        IS_ROUTED.store(true, SeqCst);
        sys::SUCCESS
    }

    pub fn unsubscribe(&self) {
        self.switch_all(false);
        self.profiler.store(null_mut(), Release);
    }

    /// Another for each subscription, and 0 while there is none.
    pub fn subscription_number(&self) -> usize {
        self.profiler.load(Relaxed) as usize
    }

    pub fn wants(&self, party: Party, domain: u32, id: u32) -> bool {
        self.slot(domain, id).is_some_and(|slot| slot.load(Relaxed) & bit(party) != 0)
    }

    pub fn switch(&self, party: Party, on: bool, domain: u32, id: u32) -> Status {
        let Some(slot) = self.slot(domain, id) else { return sys::ERROR_INVALID_PARAMETER };
        let before = if on { slot.fetch_or(bit(party), SeqCst) } else { slot.fetch_and(!bit(party), SeqCst) };
        // What a profiler switches off stays on in CUPTI: when Proton's were passed on, the tracer's launches ended too.
        // NVTX's callbacks are of our own making.
        if party == Party::Profiler && (!on || before != 0 || domain == sys::DOMAIN_NVTX) {
            return sys::SUCCESS;
        }
        self.tell_cupti(slot, domain, id)
    }

    fn tell_cupti(&self, slot: &AtomicU8, domain: u32, id: u32) -> Status {
        // No lock is held across the call, so whoever is overtaken by the other side repeats it.
        loop {
            let is_wanted = slot.load(SeqCst) != 0;
            // SAFETY: the subscription is ours and live.
            let status = unsafe { (self.cupti.enable_callback)(is_wanted.into(), self.handle(), domain, id) };
            if (slot.load(SeqCst) != 0) == is_wanted {
                return status;
            }
        }
    }

    /// For the profiler.
    pub fn switch_domain(&self, on: bool, domain: u32) -> Status {
        if !(1..DOMAINS).contains(&domain) {
            return sys::ERROR_INVALID_PARAMETER;
        }
        if on {
            for slot in (0..IDS).filter_map(|id| self.slot(domain, id)) {
                slot.fetch_or(bit(Party::Profiler), SeqCst);
            }
            // SAFETY: the subscription is ours and live.
            return unsafe { original!(c"cuptiEnableDomain", 1u32, self.handle(), domain) };
        }
        // A whole domain is too costly to leave on.
        let was_whole = self.wants(Party::Profiler, domain, IDS - 1);
        for id in 0..IDS {
            if let Some(slot) = self.slot(domain, id)
                && slot.fetch_and(!bit(Party::Profiler), SeqCst) == bit(Party::Profiler)
                && was_whole
            {
                self.tell_cupti(slot, domain, id);
            }
        }
        sys::SUCCESS
    }

    /// For the profiler. CUPTI refuses the domains that it lacks.
    pub fn switch_all(&self, on: bool) {
        for domain in 1..DOMAINS {
            self.switch_domain(on, domain);
        }
    }

    /// Passes one callback to each side that wants it. The tracer's view of a call lies within the profiler's.
    ///
    /// # Safety
    /// `data` is what CUPTI passed with `domain` and `id`.
    pub unsafe fn route(&self, domain: u32, id: u32, data: *const c_void, tracer: impl FnOnce()) {
        let is_call = matches!(domain, sys::DOMAIN_DRIVER | sys::DOMAIN_RUNTIME);
        // SAFETY: by the caller's promise.
        let call = if is_call { unsafe { data.cast::<CallbackData>().as_ref() } } else { None };
        let is_for_profiler =
            self.wants(Party::Profiler, domain, id) && call.is_none_or(|call| keep_in_pairs(domain, id, call));
        let profiler_is_first = call.is_some_and(|call| call.site == sys::SITE_ENTER);
        // SAFETY: by the caller's promise. The tracer leaves the call's correlation data to the profiler.
        unsafe {
            if is_for_profiler && profiler_is_first {
                self.call_profiler(domain, id, data);
            }
            if self.wants(Party::Tracer, domain, id) {
                tracer();
            }
            if is_for_profiler && !profiler_is_first {
                self.call_profiler(domain, id, data);
            }
        }
    }

    /// # Safety
    /// `data` is what CUPTI would pass with `domain` and `id`.
    pub unsafe fn call_profiler(&self, domain: u32, id: u32, data: *const c_void) {
        // SAFETY: a subscription is never freed, and its callback gets what CUPTI would give it.
        unsafe {
            if let Some(profiler) = self.profiler.load(Acquire).as_ref() {
                (profiler.callback)(profiler.user, domain, id, data);
            }
        }
    }

    fn slot(&self, domain: u32, id: u32) -> Option<&AtomicU8> {
        if domain < DOMAINS && id < IDS { self.wanted.get((domain * IDS + id) as usize) } else { None }
    }
}

fn bit(party: Party) -> u8 {
    1 << party as u8
}

/// Returns false for the exit from a call that began before the profiler wanted it.
fn keep_in_pairs(domain: u32, id: u32, call: &CallbackData) -> bool {
    let key = u64::from(call.correlation) << 32 | u64::from(domain * IDS + id);
    let mut entered = ENTERED.get();
    if call.site == sys::SITE_ENTER {
        entered.rotate_right(1);
        entered[0] = key;
    } else {
        let Some(index) = entered.iter().position(|&known| known == key) else { return false };
        entered[index] = 0;
        entered[index..].rotate_left(1);
    }
    ENTERED.set(entered);
    true
}
