//! The hot path: a launch like one that the thread has made before, whose turn to be timed has not come.
//!
//! Between two launches a program runs enough code to push ours out of the processor's nearer caches. So the cost is
//! that of the cache lines touched, of code and of data. So it is inlined into its wrapper, and runs straight through.

use std::hint::cold_path;

use gputrace_core::spool::KnownEntry;
use gputrace_core::{CorrelationId, Level};
use gputrace_cuda_driver::driver::STREAM_PER_THREAD;
use gputrace_cuda_driver::sys::{SUCCESS, Status};

use crate::api::Handle;
use crate::call::Call;
use crate::lane::{self, Lane};
use crate::launch_config::LaunchConfig;
use crate::sites::SiteKey;
use crate::spec::{Action, Form};
use crate::thread::{Claim, Thread, set_claim};
use crate::watcher::Watcher;

/// The driver maps a GPU's memory in blocks of 2 MiB, and puts nothing else into one.
const BLOCK_BITS: u32 = 21;

/// What a call's arguments say, with no question to the driver.
pub struct Request {
    stream: Handle,
    /// A kernel's handle, or the blocks of memory that a copy is between.
    what: u64,
    /// In blocks or in bytes.
    size: u64,
}

impl Request {
    /// `form` is the call's.
    #[inline(always)]
    pub fn of(call: &Call<'_>, form: Form) -> Option<Self> {
        let [to, from, count, stream, ..] = *call.arguments;
        let new = |stream, what, size| Self { stream: call.meant_stream(stream), what, size };
        let of_kernel = |action| {
            let (config, handle) = LaunchConfig::of(call, action)?;
            // No valid grid overflows this.
            let [x, y, z] = config.grid.map(u64::from);
            Some(new(config.stream, handle as u64, (x * y).wrapping_mul(z)))
        };
        match form {
            Form::Kernel => of_kernel(Action::Launch),
            Form::KernelWithConfig => of_kernel(Action::LaunchWithConfig),
            Form::Memset => Some(new(stream as Handle, 0, count.wrapping_mul(call.spec().element_bytes.into()))),
            Form::Copy => Some(new(stream as Handle, (to >> BLOCK_BITS).rotate_left(32) ^ (from >> BLOCK_BITS), count)),
        }
    }

    #[inline(always)]
    pub fn site(&self, call: &Call<'_>, context_number: u32) -> SiteKey {
        // The sampler's classes, four to each doubling, with no branch.
        let size_class = (self.size as i64 as f32).to_bits() >> 21;
        SiteKey::new(self.what, u64::from(context_number) << 32 | u64::from(call.wrapped.number << 16 | size_class))
    }
}

/// Returns unless it holds. The compiler would otherwise take each such turn for an even chance, and the end for cold.
macro_rules! require {
    (let $pattern:pat = $value:expr) => {
        let $pattern = $value else { return cold_path() };
    };
}

/// It records nothing of any other call, and does not run it.
#[inline(always)]
pub fn launch(call: &Call<'_>, request: Request) {
    require!(let Some(mut thread) = Thread::enter());
    if !thread.lane.as_mut().is_some_and(|lane| lane.admits(request.stream)) {
        open_lane(&mut thread, request.stream);
    }
    require!(let Thread { lane: Some(lane), sites, .. } = &mut *thread);
    require!(let Some(site) = sites.get(request.site(call, lane.context_number)));
    require!(let Some(skips) = site.skips.checked_sub(1));
    site.skips = skips;

    let (known, size, at) = (site.call, request.size, lane.clock.now());
    let correlation = lane.correlations.id(lane::number_call());
    lane.stream().enter(correlation);
    lane.log.enter(KnownEntry { call: known, queue: lane.queue, size, correlation, at });
    set_claim(Claim::Logged);
    if lane.stream().is_marker_due() {
        mark(lane);
    }
    let code = call.run_now();
    lane.stream().leave(correlation);
    set_claim(Claim::None);
    if code != SUCCESS {
        return fail(correlation, code);
    }
    lane.log.exit(lane.clock.now(), correlation, move || known.work().expected(size));
}

#[cold]
#[inline(never)]
fn open_lane(thread: &mut Thread, handle: Handle) {
    thread.lane = new_lane(thread, handle);
}

/// `None` if the thread's launch on that stream cannot take the hot path.
fn new_lane(thread: &mut Thread, handle: Handle) -> Option<Lane> {
    let changes = lane::changes();
    let watcher = Watcher::get()?;
    let registry = &watcher.registry;
    if !thread.is_current(registry.version()) || registry.is_any_capturing() || !watcher.is_at(Level::Sampled) {
        return None;
    }
    let key = watcher.stream_key(handle);
    // SAFETY: the thread's cache has the stream until the thread forgets its lane too.
    let mut lane = unsafe { Lane::new(changes, key, thread.streams.known(key)?, watcher.sinks) }?;
    // With several contexts, a switch that we did not see would put launches on the wrong GPU.
    if handle <= STREAM_PER_THREAD && !registry.has_had_one_context() {
        lane.close();
    }
    Some(lane)
}

#[cold]
#[inline(never)]
fn mark(lane: &mut Lane) {
    // An event may not go to a stream of another context.
    match Watcher::get() {
        Some(watcher) if watcher.stream_key(lane.key().0) == lane.key() => watcher.mark(lane.stream()),
        _ => lane.close(),
    }
}

#[cold]
#[inline(never)]
fn fail(correlation: CorrelationId, code: Status) {
    if let Some(watcher) = Watcher::get() {
        watcher.exit_after_failure(correlation, code);
    }
}
