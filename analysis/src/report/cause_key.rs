//! The cause of a moment of idle time, from what the host did then.

use gputrace_core::{CallClass, HostKind};

use super::causes::{Cause, CauseKind};
use crate::host_activity::ThreadActivity;
use crate::timeline::{HostSiteId, NameId, ProcessTimeline, Span, SpanKind};

/// A [`Cause`] with ids for its names, which is cheap to hash.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct CauseKey {
    pub kind: CauseKind,
    pub name: Option<NameId>,
    within: Option<NameId>,
    line: Option<NameId>,
    /// See [`HostSite::total_by`](crate::timeline::HostSite::total_by).
    sampled: Option<(HostKind, Option<NameId>)>,
}

impl CauseKey {
    pub fn plain(kind: CauseKind) -> Self {
        Self { kind, name: None, within: None, line: None, sampled: None }
    }

    pub fn named(kind: CauseKind, name: Option<NameId>) -> Self {
        Self { name, ..Self::plain(kind) }
    }

    #[inline]
    pub fn of_part(span: Option<&Span>, sample: Option<HostSiteId>, thread: ThreadActivity<'_>) -> Self {
        let unsampled = span.map_or(Self::plain(CauseKind::Host), |span| Self::of(span, thread));
        let sampled = sample.and_then(|id| thread.samples().site(id).total_by(unsampled.kind != CauseKind::Host));
        let kind = match sampled {
            None | Some((HostKind::Code, _)) => return Self { sampled, ..unsampled },
            Some((HostKind::DataLoader, _)) => CauseKind::DataLoader,
            Some((HostKind::Gc, _)) => CauseKind::Gc,
            Some((HostKind::Gil, _)) => CauseKind::Gil,
            Some((HostKind::Io, _)) => CauseKind::Io,
        };
        Self { sampled, ..Self::plain(kind) }
    }

    #[inline]
    pub fn of(span: &Span, thread: ThreadActivity<'_>) -> Self {
        let kind = match span.kind {
            SpanKind::Range if thread.is_step(span) => CauseKind::Host,
            SpanKind::Range => CauseKind::Range,
            SpanKind::Operator => CauseKind::Operator,
            SpanKind::Call(CallClass::Sync) => CauseKind::Sync,
            SpanKind::Call(CallClass::Memcpy | CallClass::Memset) => CauseKind::Copy,
            SpanKind::Call(CallClass::Alloc | CallClass::Free | CallClass::Register) => CauseKind::Alloc,
            SpanKind::Call(CallClass::Launch | CallClass::GraphLaunch) => CauseKind::Launch,
            SpanKind::Call(CallClass::Other) => CauseKind::Call,
        };
        let caller = if let SpanKind::Call(_) = span.kind { thread.caller_at(span.start) } else { None };
        let within = caller.map(|caller| caller.name);
        Self { kind, name: Some(span.name), within, line: thread.line_of(span), sampled: None }
    }

    pub fn resolve(self, timeline: &ProcessTimeline) -> Cause {
        let text = |name| timeline.names.text(name).clone();
        let [name, within, line] = [self.name, self.within, self.line].map(|name| name.map(text));
        Cause { within, line, ..Cause::new(self.kind, name.unwrap_or_default()) }
    }

    /// With the line that its `samples` show most. A range has one only if that takes half of its `total_ns`.
    pub fn resolve_sampled(self, timeline: &ProcessTimeline, total_ns: u64, samples: Vec<(HostSiteId, u64)>) -> Cause {
        let cause = self.resolve(timeline);
        // A call is charged with what the host did after it, and keeps its own line.
        if self.sampled.is_none() && !matches!(self.kind, CauseKind::Host | CauseKind::Range | CauseKind::Operator) {
            return cause;
        }
        match timeline.host.chief(samples) {
            Some((site, ns)) if self.sampled.is_some() || ns >= total_ns / 2 => {
                let [line, function] = [site.line, site.function].map(|name| Some(timeline.names.text(name?).clone()));
                Cause { line, function, state: Some(site.state), ..cause }
            }
            _ => cause,
        }
    }
}
