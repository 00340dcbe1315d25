//! The hot path: a launch like one that the thread has made before, whose turn to be timed has not come.
//!
//! Between two launches a program runs enough code to push ours out of the processor's nearer caches. So the cost is
//! that of the cache lines touched, of code and of data. This is inlined whole into a wrapper, and runs straight through.

use std::hint::cold_path;

use gputrace_core::spool::KnownCall;
use gputrace_core::{CallClass, Direction, Level, Unsampled, blocks};
use gputrace_cuda_driver::sys::SUCCESS;

use crate::api::Handle;
use crate::call::Call;
use crate::launch_config::LaunchConfig;
use crate::sites::SiteKey;
use crate::spec::{Action, Form};
use crate::stream::Stream;
use crate::thread::{Thread, set_logged};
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
        let of_kernel = |action| {
            let (config, handle) = LaunchConfig::of(call, action)?;
            Some(Self { stream: config.stream, what: handle as u64, size: blocks(config.grid).into() })
        };
        let of_transfer = |what, size| Some(Self { stream: stream as Handle, what, size });
        match form {
            Form::Kernel => of_kernel(Action::Launch),
            Form::KernelWithConfig => of_kernel(Action::LaunchWithConfig),
            Form::Memset => of_transfer(0, count.wrapping_mul(call.spec().element_bytes.into())),
            Form::Copy => of_transfer((to >> BLOCK_BITS).rotate_left(32) ^ (from >> BLOCK_BITS), count),
        }
    }

    #[inline(always)]
    pub fn site(&self, call: &Call<'_>, stream: &Stream) -> SiteKey {
        // The sampler's classes, four to each doubling, with no branch.
        let size_class = (self.size as i64 as f32).to_bits() >> 21;
        SiteKey(self.what, u64::from(stream.context_number) << 32 | u64::from(call.wrapped.number << 16 | size_class))
    }
}

/// Returns unless it holds. The compiler would otherwise take each such turn for an even chance, and the end for cold.
macro_rules! require {
    (let $pattern:pat = $value:expr) => {
        let $pattern = $value else { return cold_path() };
    };
    ($($condition:expr),+) => {
        $(if !$condition { return cold_path() })+
    };
}

/// It records nothing of any other call, and does not run it. `form` is the call's.
#[inline(always)]
pub fn launch(call: &Call<'_>, form: Form) {
    require!(let Some(watcher) = Watcher::get());
    require!(let Some(log) = &watcher.sinks.plain_log);
    require!(let Some(mut thread) = Thread::enter());
    let thread = &mut *thread;
    let registry = &watcher.registry;
    require!(thread.is_current(registry.version()), !registry.is_any_capturing(), watcher.is_at(Level::Sampled));
    require!(let Some(&name) = call.wrapped.known_name.get());
    require!(let Some(request) = Request::of(call, form));
    // Most launches are in the context of the last, so the site can be on its way while the driver is asked about that.
    require!(let Some(last) = thread.streams.last());
    thread.sites.prefetch(request.site(call, last));
    require!(let Some(stream) = thread.streams.known(watcher.stream_key(call.meant_stream(request.stream))));
    // Before it is sure to be needed, for the same reason.
    let at = watcher.sinks.clock.now();
    require!(let Some(site) = thread.sites.get(request.site(call, stream)));
    require!(site.skips > 0);
    site.skips -= 1;
    let entered = watcher.stamp(at);

    let (class, bytes, work) = match form {
        Form::Kernel | Form::KernelWithConfig => {
            (CallClass::Launch, None, Unsampled::Kernel { blocks: request.size as u32 })
        }
        Form::Memset => (CallClass::Memset, Some(request.size), Unsampled::Memset),
        Form::Copy => {
            let work = Unsampled::Memcpy { direction: Direction::DeviceToDevice, pageable: false };
            (CallClass::Memcpy, Some(request.size), work)
        }
    };
    let correlation = entered.correlation;
    let entry = KnownCall { name, class, correlation, kernel: site.kernel, queue: stream.queue, bytes };
    log.enter_known(entered.thread, entered.at, entry);
    set_logged(true);
    stream.enter(correlation);
    if stream.is_marker_due() {
        watcher.mark(stream);
    }
    let code = call.run();
    stream.leave(correlation);
    set_logged(false);
    if code != SUCCESS {
        return watcher.exit_after_failure(entered, code);
    }
    log.exit_known(entered.thread, watcher.sinks.clock.now(), correlation, work);
}
