//! The product's [`Collector`]: host events pass the gate and go to the spool, and all else goes to the inbox.

use std::sync::Arc;

use gputrace_core::{CallLog, Collector, Event, LossReason};
use gputrace_writer::Inbox;

use crate::windows::Gate;

pub struct SpoolCollector {
    pub log: CallLog,
    pub gate: Gate,
    pub inbox: Arc<Inbox>,
}

impl Collector for SpoolCollector {
    #[inline(always)]
    fn record(&self, event: &Event<'_>) {
        match event {
            Event::Host { thread, at, what } => {
                self.gate.observe(*at, what);
                self.log.record(*thread, *at, what);
            }
            _ => self.inbox.post(event),
        }
    }

    fn lost(&self, reason: LossReason, count: u64) {
        self.inbox.lose(reason, count);
    }

    fn intern(&self, name: &[u8]) -> Option<&[u8]> {
        self.log.producer.intern(name)
    }
}
