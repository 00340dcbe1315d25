//! The short way into the spool, for calls about which no hook has anything to say.
//!
//! Between two launches a program runs enough code to push ours out of the processor's caches. So a launch's cost is
//! mostly that of fetching code, and a chain of hooks costs several times as much as these inlined into the backend.

use std::sync::Arc;

use crate::spool::Producer;
use crate::{HostEvent, Presence, ThreadId, Timestamp};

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
}
