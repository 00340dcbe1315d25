//! The HIP call that this thread is in, and what it has put in the queues so far.

use std::cell::Cell;

use gputrace_core::{CallClass, CorrelationId, ExpectedOps, Timestamp, Unsampled};

/// What a packet needs to know of the call that wrote it.
#[derive(Clone, Copy)]
pub struct EnqueuingCall {
    pub correlation: CorrelationId,
    pub stream: Option<u32>,
    /// Zero outside a graph launch.
    pub graph: u32,
    /// The call expects its kernels' times.
    pub times_kernels: bool,
    /// HIP will report the call's copies itself, whatever kernels it makes them with.
    pub hip_reports_copies: bool,
}

/// How far an enqueuing call has got.
#[derive(Clone, Copy)]
pub struct CallProgress {
    call: EnqueuingCall,
    class: CallClass,
    times_copies: bool,
    /// The packets that it has reserved, and those of them that have passed us on this thread.
    reserved: u64,
    seen: u64,
    kernels: u32,
    /// When it was entered, if its record says enough of its kernel for that to go untimed.
    may_skip_timing: Option<Timestamp>,
    unsampled: Option<Unsampled>,
}

thread_local! {
    /// Set from before the entry to after the exit, so that neither our calls nor HIP's own count as the program's.
    static INSIDE: Cell<bool> = const { Cell::new(false) };
    static PROGRESS: Cell<Option<CallProgress>> = const { Cell::new(None) };
}

/// Returns false if the thread is inside a call already.
#[inline]
pub fn try_enter() -> bool {
    !INSIDE.replace(true)
}

#[inline]
pub fn leave() {
    INSIDE.set(false);
}

#[inline]
pub fn begin_enqueuing(call: EnqueuingCall, class: CallClass, times_copies: bool) {
    PROGRESS.set(Some(CallProgress {
        call,
        class,
        times_copies,
        reserved: 0,
        seen: 0,
        kernels: 0,
        may_skip_timing: None,
        unsampled: None,
    }));
}

#[inline]
pub fn end_enqueuing() -> Option<CallProgress> {
    PROGRESS.take()
}

pub fn enqueuing() -> Option<EnqueuingCall> {
    Some(PROGRESS.get()?.call)
}

/// Notes that this thread has reserved packets in a queue, and returns the call that they belong to.
#[inline]
pub fn note_reserved(count: u64) -> Option<EnqueuingCall> {
    let mut progress = PROGRESS.get()?;
    progress.reserved += count;
    PROGRESS.set(Some(progress));
    Some(progress.call)
}

/// Notes that a packet has passed us on this thread. It may be another thread's.
#[inline]
pub fn note_packet(written_by: Option<EnqueuingCall>, is_reported_kernel: bool) {
    if let Some(mut progress) = PROGRESS.get()
        && written_by.is_some_and(|call| call.correlation == progress.call.correlation)
    {
        progress.seen += 1;
        progress.kernels += u32::from(is_reported_kernel);
        PROGRESS.set(Some(progress));
    }
}

/// The call that was entered `at` launches one kernel, and has been recorded with its name.
#[inline]
pub fn allow_sampling(at: Timestamp) {
    PROGRESS.set(PROGRESS.get().map(|progress| CallProgress { may_skip_timing: Some(at), ..progress }));
}

/// When the call was entered, if this is its thread and it can still say that its kernel is not timed.
#[inline]
pub fn may_skip_timing(call: &EnqueuingCall) -> Option<Timestamp> {
    let progress = PROGRESS.get().filter(|progress| progress.call.correlation == call.correlation)?;
    progress.may_skip_timing.filter(|_| !progress.has_launched() && progress.seen + 1 == progress.reserved)
}

#[inline]
pub fn note_unsampled(work: Unsampled) {
    PROGRESS.set(PROGRESS.get().map(|progress| CallProgress { unsampled: Some(work), ..progress }));
}

/// HIP asks whether to time a copy as it makes the command.
pub fn note_copy() {
    if let Some(mut progress) = PROGRESS.get() {
        progress.call.hip_reports_copies = progress.times_copies;
        PROGRESS.set(Some(progress));
    }
}

#[inline]
pub fn is_making_a_kernel() -> bool {
    PROGRESS.get().is_some_and(|progress| match progress.class {
        CallClass::GraphLaunch => true,
        CallClass::Launch => !progress.has_launched(),
        _ => false,
    })
}

impl CallProgress {
    #[inline]
    pub fn has_reserved_packets(&self) -> bool {
        self.reserved > 0
    }

    /// Whether some of its packets have yet to pass us, or have done so on another thread.
    #[inline]
    pub fn has_unseen_packets(&self) -> bool {
        self.seen < self.reserved
    }

    #[inline]
    pub fn times_copies(&self) -> bool {
        self.times_copies
    }

    #[inline]
    pub fn has_copied(&self) -> bool {
        self.call.hip_reports_copies
    }

    #[inline]
    pub fn has_launched(&self) -> bool {
        self.kernels > 0 || self.unsampled.is_some()
    }

    #[inline]
    pub fn expected_ops(&self) -> ExpectedOps {
        if let Some(work) = self.unsampled.filter(|_| self.kernels == 0) {
            ExpectedOps::Unsampled(work)
        } else if self.has_unseen_packets() && self.call.times_kernels {
            // Another thread hands over the rest.
            let has_one_for_sure = self.class == CallClass::Launch || self.call.hip_reports_copies;
            ExpectedOps::AtLeast(self.kernels.max(has_one_for_sure.into()))
        } else if self.call.hip_reports_copies {
            ExpectedOps::AtLeast(self.kernels + 1)
        } else {
            ExpectedOps::Exactly(self.kernels)
        }
    }
}
