//! The product's [`Collector`]: host events pass the gate and go to the spool, and all else goes to the inbox.

use std::sync::Arc;

use gputrace_core::spool::Producer;
use gputrace_core::{Collector, Event, LossReason};
use gputrace_stacks::host::Presence;
use gputrace_writer::Inbox;

use crate::windows::Gate;

pub struct SpoolCollector {
    pub producer: Producer,
    pub gate: Gate,
    /// `None` if the host is not sampled.
    pub presence: Option<Presence>,
    pub inbox: Arc<Inbox>,
}

impl Collector for SpoolCollector {
    #[inline(always)]
    fn record(&self, event: &Event<'_>) {
        match event {
            Event::Host { thread, at, what } => {
                self.gate.observe(*at, what);
                if let Some(presence) = &self.presence {
                    presence.observe(*thread, *at, what);
                }
                self.producer.append(*thread, *at, what);
            }
            _ => self.inbox.post(event),
        }
    }

    fn lost(&self, reason: LossReason, count: u64) {
        self.inbox.lose(reason, count);
    }

    fn intern(&self, name: &[u8]) -> Option<&[u8]> {
        self.producer.intern(name)
    }
}
