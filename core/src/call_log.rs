//! The short way into the spool, for calls about which no hook has anything to say.
//!
//! Between two launches a program runs enough code to push ours out of the processor's caches. So a launch's cost is
//! mostly that of fetching code, and a chain of hooks costs several times as much as these inlined into the backend.

use std::sync::Arc;

use crate::spool::{KnownCall, Producer};
use crate::{ApiReturn, ApiStatus, CorrelationId, ExpectedOps, HostEvent, Presence, ThreadId, Timestamp, Unsampled};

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

    /// Not in a forked child.
    #[inline(always)]
    pub fn enter_known(&self, thread: ThreadId, at: Timestamp, call: KnownCall) {
        if let Some(presence) = &self.presence {
            presence.enter(thread, at, call.class);
        }
        self.producer.append_known_call(thread, at, call);
    }

    /// For such a call that has succeeded.
    #[inline(always)]
    pub fn exit_known(&self, thread: ThreadId, at: Timestamp, correlation: CorrelationId, work: Unsampled) {
        if let Some(presence) = &self.presence {
            presence.exit(thread, at);
        }
        let result = ApiReturn { correlation, status: ApiStatus::Success, work: ExpectedOps::Unsampled(work) };
        self.producer.append_return(thread, at, result);
    }
}
