//! Keeps a stream waiting until a launch and the events around it are all queued. Otherwise the host's time to launch
//! would count as the kernel's.
//!
//! The stream waits for a word of pinned memory to reach a ticket. A launch that itself waits for the GPU would then
//! never return, so a watchdog ends every hold that lasts.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use gputrace_core::{Error, Notice, Sinks};
use gputrace_cuda_driver::sys::{SUCCESS, query};
use gputrace_process::guest::{self, lock};

use crate::api::{Api, Handle, NOT_SUPPORTED};

/// A hold lasts for at most two of these.
const WATCHDOG_PERIOD: Duration = Duration::from_millis(5);
const PERIODS_BEFORE_SLEEP: u32 = 400;
/// After this many holds in a row have kept the GPU waiting, there is a pause, which doubles with each further one.
const STRIKES: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const MAX_DOUBLINGS: u32 = 12;
/// So many that it was no passing load on the host.
const STRIKES_TO_WARN: u32 = STRIKES + 4;
const DEFAULT_QUEUES: u32 = 8;
const PINNED_AND_MAPPED: u32 = 2;
const WAIT_UNTIL_AT_LEAST: u32 = 0;

/// A context's. It holds one stream at a time.
pub struct Latch {
    word: usize,
    device_address: u64,
    /// It is never held across a call to the driver.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    ticket: u32,
    is_taken: bool,
    /// Only while this is set is the word written, and a thread is then inside a launch in the word's context.
    is_closed: bool,
    /// The ticket at the watchdog's last look.
    seen: u32,
    strikes: u32,
    paused_until: Option<Instant>,
}

impl Latch {
    fn open(&self, state: &mut State) {
        if std::mem::take(&mut state.is_closed) {
            // SAFETY: see `is_closed`. The word lasts as long as its context.
            unsafe { AtomicU32::from_ptr(self.word as *mut u32) }.store(state.ticket, SeqCst);
        }
    }

    /// Ends a hold that the last look saw too. Returns whether there has been any since.
    fn look(&self) -> bool {
        let state = &mut *lock(&self.state);
        let is_new = std::mem::replace(&mut state.seen, state.ticket) != state.ticket;
        if !is_new {
            self.open(state);
        }
        is_new
    }
}

/// A stream that waits. Dropping it lets the stream go.
pub struct Hold<'a>(&'a Latch);

impl Hold<'_> {
    /// Returns false if the watchdog had already let the stream go.
    pub fn release(&self) -> bool {
        let state = &mut *lock(&self.0.state);
        let has_lasted = state.is_closed;
        if has_lasted {
            state.strikes = 0;
        }
        self.0.open(state);
        has_lasted
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        let state = &mut *lock(&self.0.state);
        self.0.open(state);
        state.is_taken = false;
    }
}

pub struct Holds {
    api: &'static Api,
    sinks: &'static Sinks,
    latches: Arc<Mutex<Vec<Weak<Latch>>>>,
    /// `None` if streams may not be held.
    watchdog: Option<std::thread::Thread>,
    is_refused: AtomicBool,
    has_few_queues: bool,
}

impl Holds {
    pub fn new(api: &'static Api, sinks: &'static Sinks) -> Self {
        let latches = Arc::<Mutex<Vec<Weak<Latch>>>>::default();
        let queues = std::env::var("CUDA_DEVICE_MAX_CONNECTIONS").ok().and_then(|value| value.trim().parse().ok());
        let has_few_queues = queues.is_some_and(|queues: u32| queues < DEFAULT_QUEUES);
        let mut holds =
            Self { api, sinks, has_few_queues, latches: latches.clone(), watchdog: None, is_refused: false.into() };
        if has_few_queues {
            let problem = "GPU work is counted but not timed: with so low a CUDA_DEVICE_MAX_CONNECTIONS, timing it would \
                           keep streams from overlapping";
            sinks.notify(Notice::warning(Error::new(problem, "For times, use `gputrace start` and `stop`.")));
        } else if api.wait_for_value.is_none() {
            holds.refuse_for_lack_of_waits();
        } else if std::env::var("CUDA_LAUNCH_BLOCKING").is_ok_and(|value| value.trim() == "1") {
            holds.refuse("CUDA_LAUNCH_BLOCKING is set", "Unset it, or use `gputrace record`.");
        } else {
            match guest::spawn("gputrace-holds", move || watch(&latches)) {
                Ok(watchdog) => holds.watchdog = Some(watchdog.thread().clone()),
                Err(error) => holds.refuse(&format!("no thread could be started ({error})"), "Raise `ulimit -u`."),
            }
        }
        holds
    }

    /// A timed event stops its whole queue until the work before it is done. If streams must share a queue, two kernels
    /// that wait for each other would then never meet. An event with no time does not stop it.
    pub fn allows_timed_events(&self) -> bool {
        !self.has_few_queues
    }

    /// For the current context. Pinning memory may wait for the device, so call it before the context has any work.
    pub fn new_latch(&self) -> Option<Arc<Latch>> {
        self.watchdog.as_ref()?;
        // SAFETY: the pointers are writable, and so is the memory that the driver gives.
        let pinned = unsafe {
            query(|word| (self.api.allocate_pinned)(word, size_of::<u32>(), PINNED_AND_MAPPED)).and_then(|word| {
                (word as *mut u32).write(0);
                Some((word, query(|address| (self.api.device_address)(address, word, 0))?))
            })
        };
        let Some((word, device_address)) = pinned else {
            self.warn("the driver would not pin a page of memory", "Raise `ulimit -l`, or use `gputrace record`.");
            return None;
        };
        let latch = Arc::new(Latch { word, device_address, state: Mutex::default() });
        lock(&self.latches).push(Arc::downgrade(&latch));
        Some(latch)
    }

    /// `stream` is of the latch's context, and is not being captured.
    pub fn hold<'a>(&self, latch: &'a Latch, stream: Handle) -> Option<Hold<'a>> {
        let wait = self.api.wait_for_value.filter(|_| !self.is_refused.load(Relaxed))?;
        let watchdog = self.watchdog.as_ref()?;
        let ticket = {
            let state = &mut *lock(&latch.state);
            if state.is_taken || state.paused_until.is_some_and(|end| Instant::now() < end) {
                return None;
            }
            state.paused_until = None;
            state.is_taken = true;
            state.is_closed = true;
            // The driver compares tickets as they wrap.
            state.ticket = state.ticket.wrapping_add(1);
            state.ticket
        };
        let hold = Hold(latch);
        watchdog.unpark();
        // SAFETY: the program is passing the stream to the driver, and the address is the word's.
        let status = unsafe { wait(stream, latch.device_address, ticket, WAIT_UNTIL_AT_LEAST) };
        if status == NOT_SUPPORTED {
            self.refuse_for_lack_of_waits();
        }
        (status == SUCCESS).then_some(hold)
    }

    /// The GPU had to wait for the watchdog to end this hold.
    pub fn note_blocked(&self, hold: &Hold<'_>) {
        let mut state = lock(&hold.0.state);
        state.strikes += 1;
        let strikes = state.strikes;
        if let Some(doublings) = strikes.checked_sub(STRIKES) {
            state.paused_until = Some(Instant::now() + FIRST_PAUSE * (1 << doublings.min(MAX_DOUBLINGS)));
        }
        drop(state);
        if strikes == STRIKES_TO_WARN {
            self.warn("launches wait for the GPU, as under a debugger", "Run without that, or use `gputrace record`.");
        }
    }

    fn refuse_for_lack_of_waits(&self) {
        let remedy = "Use `gputrace record`, or a driver and a GPU that have cuStreamWaitValue32.";
        self.refuse("the driver has no stream waits", remedy);
    }

    fn refuse(&self, why: &str, remedy: &str) {
        if !self.is_refused.swap(true, Relaxed) {
            self.warn(why, remedy);
        }
    }

    fn warn(&self, why: &str, remedy: &str) {
        self.sinks.notify(Notice::warning(Error::new(format!("kernels are counted but not timed: {why}"), remedy)));
    }
}

/// It never calls the driver, whose locks a held launch may have, and it lasts as long as the process.
fn watch(latches: &Mutex<Vec<Weak<Latch>>>) {
    loop {
        std::thread::park();
        let mut quiet_periods = 0;
        while quiet_periods < PERIODS_BEFORE_SLEEP {
            std::thread::sleep(WATCHDOG_PERIOD);
            quiet_periods += 1;
            lock(latches).retain(|latch| {
                let Some(latch) = latch.upgrade() else { return false };
                if latch.look() {
                    quiet_periods = 0;
                }
                true
            });
        }
    }
}
