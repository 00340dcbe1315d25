//! The short way into the spool, for calls about which no hook has anything to say.
//!
//! Between two launches a program runs enough code to push ours out of the processor's caches. So a launch's cost is
//! mostly that of fetching code, and a chain of hooks costs several times as much as these inlined into the backend.

use std::sync::Arc;

use crate::presence::Seated;
use crate::spool::{KnownCalls, KnownEntry, Producer};
use crate::{CorrelationId, ExpectedOps, HostEvent, Presence, ThreadId, Timestamp};

#[derive(Clone)]
pub struct CallLog {
    pub producer: Producer,
    /// `None` if the host is not sampled.
    pub presence: Option<Arc<Presence>>,
}

impl CallLog {
    #[inline(always)]
    pub fn record(&self, thread: ThreadId, at: Timestamp, event: &HostEvent<'_>) {
        if let Some(presence) = &self.presence {
            presence.observe(thread, at, event);
        }
        self.producer.append(thread, at, event);
    }

    /// For a thread that launches work.
    pub fn for_this_thread(&self) -> ThreadLog<'_> {
        let seated = self.presence.as_deref().and_then(Presence::seat_this_thread);
        ThreadLog { calls: self.producer.known_calls(ThreadId::current()), seated }
    }
}

/// One thread's way into a [`CallLog`], with all looked up beforehand. Only for calls that give a GPU work.
#[derive(Clone, Copy)]
pub struct ThreadLog<'a> {
    calls: KnownCalls<'a>,
    seated: Option<Seated<'a>>,
}

impl ThreadLog<'_> {
    #[inline(always)]
    pub fn is_of_this_process(&self) -> bool {
        self.calls.is_of_this_process()
    }

    /// Only if it [is of this process](Self::is_of_this_process).
    #[inline(always)]
    pub fn enter(&self, entry: KnownEntry) {
        self.calls.enter(entry);
        if let Some(seated) = &self.seated {
            seated.enter(entry.at);
        }
    }

    /// See [`KnownCalls::exit`].
    #[inline(always)]
    pub fn exit(&self, at: Timestamp, correlation: CorrelationId, work: impl FnOnce() -> ExpectedOps) {
        self.calls.exit(at, correlation, work);
        if let Some(seated) = &self.seated {
            seated.exit(at);
        }
    }
}
