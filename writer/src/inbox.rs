//! Carries what other threads have for the writer, apart from host events. A record takes no lock on the way.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, mpsc};

use gputrace_core::{Activity, Counters, Event, GpuOp, LossReason, Notice, StreamProgress, Timestamp, Value};
use gputrace_process::guest::lock;

use crate::records::{Facts, Records};

/// Threads that post more than this between two of the writer's rounds lose the rest.
const MAX_QUEUED: usize = 1 << 18;
const NEVER: u64 = u64::MAX;

pub struct Inbox {
    sender: mpsc::Sender<OwnedRecord>,
    /// Only the writer locks it, once in a round.
    receiver: Mutex<mpsc::Receiver<OwnedRecord>>,
    /// Never less than the channel holds.
    queued: AtomicUsize,
    facts: Mutex<Facts>,
    lost: [AtomicU64; LossReason::ALL.len()],
    stale_names_since: AtomicU64,
}

impl Default for Inbox {
    fn default() -> Self {
        let (sender, receiver) = mpsc::channel();
        Self {
            sender,
            receiver: Mutex::new(receiver),
            queued: AtomicUsize::new(0),
            facts: Mutex::default(),
            lost: Default::default(),
            stale_names_since: AtomicU64::new(NEVER),
        }
    }
}

impl Inbox {
    /// Takes any event but [`Event::Host`].
    #[inline(never)]
    pub fn post(&self, event: &Event<'_>) {
        let Some(record) = OwnedRecord::of(event) else {
            return lock(&self.facts).add(event);
        };
        if self.queued.fetch_add(1, AcqRel) < MAX_QUEUED {
            // The receiver lives as long as the sender.
            let _ = self.sender.send(record);
        } else {
            self.queued.fetch_sub(1, AcqRel);
            match event {
                Event::Progress(_) => {}
                Event::Sample { .. } => self.lose(LossReason::Counters, 1),
                _ => self.lose(LossReason::WriterBehind, 1),
            }
        }
    }

    pub fn notify(&self, notice: Notice) {
        self.post(&Event::Notice(&notice));
    }

    pub fn lose(&self, reason: LossReason, count: u64) {
        self.lost[reason as usize].fetch_add(count, Relaxed);
    }

    /// See [`Control::StaleNames`](gputrace_core::Control::StaleNames).
    pub fn expect_stale_names(&self, since: Timestamp) {
        self.stale_names_since.fetch_min(since.0, Relaxed);
    }

    /// Takes what is there now, so that a busy thread cannot keep the writer here.
    pub(crate) fn deliver(&self, records: &mut Records) {
        let mut taken = 0;
        for record in lock(&self.receiver).try_iter().take(self.queued.load(Acquire)) {
            record.add_to(records);
            taken += 1;
        }
        self.queued.fetch_sub(taken, AcqRel);
        records.facts.append(&mut lock(&self.facts));
    }

    pub(crate) fn take_losses(&self) -> impl Iterator<Item = (LossReason, u64)> {
        LossReason::ALL.iter().zip(&self.lost).map(|(&reason, count)| (reason, count.swap(0, Relaxed)))
    }

    pub(crate) fn stale_names_since(&self) -> Option<Timestamp> {
        Some(Timestamp(self.stale_names_since.load(Relaxed))).filter(|since| since.0 != NEVER)
    }
}

/// An event, with copies of what it borrowed.
enum OwnedRecord {
    Op { op: GpuOp<'static>, name: Box<[u8]>, counters: Option<Arc<Counters>>, args: OwnedArgs },
    Activity { activity: Activity<'static>, name: Box<str>, args: OwnedArgs },
    Progress(StreamProgress),
    Memory { device: u32, at: Timestamp, bytes: i64 },
    Sample { device: u32, gauge: Box<str>, at: Timestamp, value: f64 },
}

impl OwnedRecord {
    fn of(event: &Event<'_>) -> Option<Self> {
        Some(match *event {
            Event::Op(GpuOp { name, kind, queue, time, correlation, graph, counters, args }) => Self::Op {
                op: GpuOp { name: b"", kind, queue, time, correlation, graph, counters: None, args: &[] },
                name: name.into(),
                counters: counters.cloned(),
                args: OwnedArgs::of(args),
            },
            Event::Activity(Activity { category, name, track, start, end, args }) => Self::Activity {
                activity: Activity { category, name: "", track, start, end, args: &[] },
                name: name.into(),
                args: OwnedArgs::of(args),
            },
            Event::Progress(progress) => Self::Progress(progress),
            Event::Memory { device, at, bytes } => Self::Memory { device, at, bytes },
            Event::Sample { device, gauge, at, value } => Self::Sample { device, gauge: gauge.into(), at, value },
            Event::Host { .. } | Event::Device(_) | Event::Library(_) | Event::Notice(_) => return None,
        })
    }

    fn add_to(&self, records: &mut Records) {
        match *self {
            Self::Op { op, ref name, ref counters, ref args } => {
                records.add(&Event::Op(GpuOp { name, counters: counters.as_ref(), args: &args.borrowed(), ..op }));
            }
            Self::Activity { activity, ref name, ref args } => {
                records.add(&Event::Activity(Activity { name, args: &args.borrowed(), ..activity }));
            }
            Self::Progress(progress) => records.add(&Event::Progress(progress)),
            Self::Memory { device, at, bytes } => records.add(&Event::Memory { device, at, bytes }),
            Self::Sample { device, ref gauge, at, value } => records.add(&Event::Sample { device, gauge, at, value }),
        }
    }
}

struct OwnedArgs(Box<[(Box<str>, Value)]>);

impl OwnedArgs {
    fn of(args: &[(&str, Value)]) -> Self {
        Self(args.iter().map(|(name, value)| ((*name).into(), value.clone())).collect())
    }

    fn borrowed(&self) -> Vec<(&str, Value)> {
        self.0.iter().map(|(name, value)| (&**name, value.clone())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_sample_is_a_lost_reading_and_excuses_no_missing_kernel() {
        let inbox = Inbox::default();
        for _ in 0..MAX_QUEUED + 3 {
            inbox.post(&Event::Sample { device: 0, gauge: "g", at: Timestamp(1), value: 1.0 });
        }
        assert_eq!(Vec::from_iter(inbox.take_losses().filter(|&(_, count)| count > 0)), [(LossReason::Counters, 3)]);
    }

    #[test]
    fn what_finds_no_room_is_counted_and_the_room_comes_back() {
        let inbox = Inbox::default();
        let change = Event::Memory { device: 0, at: Timestamp(1), bytes: 1 };
        for _ in 0..2 {
            std::thread::scope(|scope| {
                for _ in 0..2 {
                    scope.spawn(|| (0..MAX_QUEUED / 2 + 5).for_each(|_| inbox.post(&change)));
                }
            });
            let mut records = Records::new();
            inbox.deliver(&mut records);
            let losses = Vec::from_iter(inbox.take_losses().filter(|&(_, count)| count > 0));
            assert_eq!((records.memory.len(), losses), (MAX_QUEUED, vec![(LossReason::WriterBehind, 10)]));
        }
    }
}
