//! Adds what a recording says of each launch and other tools leave out: how much work it had, and its arrow.

use gputrace_core::{Call, CallClass, Detail, Memcpy, Op, OpKind};

use super::order::Record;
use super::projection::Projector;
use super::records::Records;
use super::templates::{Template, Templates};

#[derive(Default)]
pub struct Unmatched {
    /// Operations that have no call.
    pub ops: u64,
    /// Kernel launches that have no operation.
    pub launches: u64,
    /// Operations that were left out, because their times cannot be true.
    pub untimed: u64,
}

/// The calls and the operations that share a correlation, by their starts.
#[derive(Default)]
struct Launch {
    correlation: u64,
    calls: Vec<Record>,
    work: Vec<Record>,
}

pub fn join(records: &mut Records, projector: &mut Projector) -> Unmatched {
    let mut unmatched = Unmatched::default();
    let mut launch = Launch::default();
    for record in std::mem::take(&mut records.correlated).into_sorted() {
        let is_call = call_of(&record, &records.templates).is_some();
        // A profiler that is started again uses its numbers again.
        let is_reused =
            is_call && !launch.work.is_empty() && launch.calls.last().is_some_and(|call| call.end < record.start);
        if record.correlation != launch.correlation || record.correlation == 0 || is_reused {
            launch.finish(records, projector, &mut unmatched);
            launch.correlation = record.correlation;
        }
        if is_call { launch.calls.push(record) } else { launch.work.push(record) }
    }
    launch.finish(records, projector, &mut unmatched);
    unmatched
}

impl Launch {
    /// Calls may share a correlation, as a runtime call and the driver call inside it do. The work then belongs to
    /// the last that can enqueue any, or else to the first.
    #[inline]
    fn finish(&mut self, records: &mut Records, projector: &mut Projector, unmatched: &mut Unmatched) {
        let templates = &mut records.templates;
        let enqueues = |record: &Record| call_of(record, templates).is_some_and(|call| call.class.enqueues());
        let owner = self.calls.iter().rposition(enqueues).unwrap_or(0);
        let given = self.work.len();
        let launch = self.calls.get(owner).filter(|_| self.correlation != 0);
        self.work.retain(|op| records.times.is_possible(op, launch));
        unmatched.untimed += (given - self.work.len()) as u64;
        match (self.calls.get_mut(owner), self.work.first_mut()) {
            (Some(call), Some(first)) => {
                // Perfetto would draw an arrow that leads backwards the wrong way round.
                call.arrow = call.start <= first.start;
                first.arrow = call.arrow;
                call.count = self.work.len().try_into().unwrap_or(u32::MAX);
                take_sizes_from_call(call, &mut self.work, templates);
                projector.add_launch(call, &self.work, templates);
            }
            (Some(call), None) if self.correlation != 0 && given == 0 => {
                let launched =
                    |call: &Call| call.class == CallClass::Launch && call.error.is_none() && call.unsampled.is_none();
                unmatched.launches += u64::from(call_of(call, templates).is_some_and(launched));
            }
            _ => unmatched.ops += self.work.len() as u64,
        }
        for record in self.calls.drain(..).chain(self.work.drain(..)) {
            records.rest.push(record, templates);
        }
    }
}

#[inline]
fn call_of<'a>(record: &Record, templates: &'a Templates) -> Option<&'a Call> {
    if let Detail::Call(call) = &templates.get(record.template).detail { Some(call) } else { None }
}

/// On AMD only the call has a copy's size.
#[inline]
fn take_sizes_from_call(call: &Record, work: &mut [Record], templates: &mut Templates) {
    let Some(bytes) = call_of(call, templates).and_then(|call| call.bytes) else { return };
    for record in work {
        let template = templates.get(record.template);
        if let Detail::Op(op) = &template.detail
            && let OpKind::Memcpy(copy) = op.kind
            && copy.bytes == 0
        {
            let detail = Detail::Op(Op { kind: OpKind::Memcpy(Memcpy { bytes, ..copy }), ..op.clone() });
            record.template = templates.add(Template { detail, ..template.clone() });
        }
    }
}
