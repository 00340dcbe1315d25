//! One process's communication kernels, in 32 bytes each. A large job keeps nothing else of most of its ranks.

use std::collections::BTreeMap;

use foldhash::HashMap;
use gputrace_core::{
    self as model, Batch, Collective, CollectiveOp, Detail, Op, OpKind, ProcessKey, Queue, Slice, Text, is_collective,
};

const NO_NUMBER: u64 = u64::MAX;
const NO_REPLAY: u32 = u32::MAX;

/// All that many calls have in common. Its collective has no numbers.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct CallKind {
    pub kernel: Text,
    pub queue: Queue,
    pub collective: Collective,
    pub process: ProcessKey,
}

/// One rank's part in a collective.
#[derive(Clone, Copy)]
pub struct Call {
    pub start: u64,
    pub end: u64,
    /// For a kernel with messages, where their numbers begin.
    number: u64,
    replay: u32,
    pub kind: u32,
}

impl Call {
    pub fn duration_ns(self) -> u64 {
        self.end - self.start
    }

    pub fn replay(self) -> Option<u64> {
        (self.replay != NO_REPLAY).then_some(self.replay.into())
    }
}

/// Those on one GPU.
#[derive(Default)]
pub struct Calls {
    pub kinds: Vec<CallKind>,
    pub all: Vec<Call>,
    /// How many of each kind were launched and not timed. They are not among `all`.
    pub unsampled: BTreeMap<u32, u64>,
    message_numbers: Vec<u64>,
}

impl Calls {
    pub fn kind(&self, call: Call) -> &CallKind {
        &self.kinds[call.kind as usize]
    }

    /// `message` counts through the call's sends and then its receives. A collective has only its own number.
    pub fn number(&self, call: Call, message: usize) -> Option<u64> {
        let has_messages = self.kind(call).has_messages();
        let number = if has_messages { self.message_numbers[call.number as usize + message] } else { call.number };
        (number != NO_NUMBER).then_some(number)
    }

    /// Adds another capture's.
    pub fn append(&mut self, mut later: Self) {
        for call in &mut later.all {
            if later.kinds[call.kind as usize].has_messages() {
                call.number += self.message_numbers.len() as u64;
            }
            call.kind += self.kinds.len() as u32;
        }
        self.unsampled.extend(later.unsampled.iter().map(|(kind, &count)| (kind + self.kinds.len() as u32, count)));
        self.kinds.append(&mut later.kinds);
        self.all.append(&mut later.all);
        self.message_numbers.append(&mut later.message_numbers);
        self.sort();
    }

    fn sort(&mut self) {
        self.all.sort_by_key(|call| (call.start, call.end));
    }
}

impl CallKind {
    pub fn has_messages(&self) -> bool {
        let Collective { op, sends, receives, .. } = &self.collective;
        op.is_point_to_point() && sends.len() + receives.len() > 0
    }
}

#[derive(Default)]
pub struct CallLog {
    pub(super) devices: BTreeMap<u32, Calls>,
    kind_ids: HashMap<CallKind, u32>,
    /// Calls that start before this belong to start-up.
    pub(super) steady_from: u64,
    /// When the windows opened, if only those were timed.
    pub(super) windows: Vec<u64>,
}

impl CallLog {
    pub fn add(&mut self, batch: &Batch) {
        // By address: a batch has few names, and they are long.
        let mut by_name = HashMap::default();
        for slice in &batch.slices {
            let (name, queue, is_timed) = match (&slice.detail, slice.track.queue()) {
                (Detail::Op(Op { kind: OpKind::Kernel(_) | OpKind::Graph, .. }), Some(queue)) => {
                    (&slice.name, queue, true)
                }
                (Detail::Call(model::Call { unsampled: Some(_), kernel: Some(name), queue: Some(queue), .. }), _) => {
                    (name, *queue, false)
                }
                _ => continue,
            };
            let named_op = || is_collective(name).then(|| CollectiveOp::named_in(name));
            let named_op = *by_name.entry(name.as_ptr()).or_insert_with(named_op);
            let collective = match Collective::read(&slice.args) {
                Some(given) if given.op != CollectiveOp::Unknown => given,
                Some(given) => Collective { op: named_op.unwrap_or_default(), ..given },
                None => match named_op {
                    Some(op) => Collective { op, ..Collective::default() },
                    None => continue,
                },
            };
            let kind = CallKind { kernel: name.clone(), queue, collective, process: batch.process.key };
            self.add_call(slice, kind, is_timed);
        }
    }

    /// `windows` are the times at which the timing began again.
    pub fn finish(&mut self, steady_from: u64, windows: Vec<u64>) {
        self.steady_from = steady_from;
        self.windows = windows;
        self.kind_ids = HashMap::default();
        for calls in self.devices.values_mut() {
            calls.sort();
            calls.all.shrink_to_fit();
        }
    }

    fn add_call(&mut self, slice: &Slice, mut kind: CallKind, is_timed: bool) {
        let calls = self.devices.entry(kind.queue.device).or_default();
        let has_messages = kind.has_messages();
        let Collective { number, replay, sends, receives, .. } = &mut kind.collective;
        let own_number = number.take();
        let number = if has_messages { calls.message_numbers.len() as u64 } else { own_number.unwrap_or(NO_NUMBER) };
        for message in sends.iter_mut().chain(receives) {
            let number = message.number.take().or(own_number).unwrap_or(NO_NUMBER);
            if has_messages && is_timed {
                calls.message_numbers.push(number);
            }
        }
        let replay = replay.take().map_or(NO_REPLAY, |replay| replay as u32);
        let kind = *self.kind_ids.entry(kind).or_insert_with_key(|kind| {
            calls.kinds.push(kind.clone());
            calls.kinds.len() as u32 - 1
        });
        if !is_timed {
            *calls.unsampled.entry(kind).or_default() += 1;
            return;
        }
        let start = slice.start.0;
        calls.all.push(Call { start, end: start + slice.duration_ns(), number, replay, kind });
    }
}
