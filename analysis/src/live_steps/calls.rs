//! A process's latest launches and waits, in the order of their starts.

use foldhash::HashMap;
use gputrace_core::{CallClass, Detail, OpKind, Slice, Text, Timestamp, is_collective};

use super::step::LiveStep;
use crate::period::{Kind, Launch, Role};

/// Enough for three steps of 20,000 launches. Up to twice as many are held.
const CALLS_KEPT: usize = 1 << 16;
/// Further names share the last kind.
const MAX_KINDS: usize = 4096;
const WAIT: u16 = 0;
/// In the name of some kernel of a backward pass or an optimizer, in lower case.
const TRAINING_WORDS: [&str; 6] = ["backward", "bwd", "bprop", "wgrad", "adam", "multi_tensor_apply"];

#[derive(Clone, Copy)]
pub struct RecentCall {
    pub start: Timestamp,
    end: Timestamp,
    /// To or from the host.
    copied_kib: u32,
    pub kind: u16,
    is_first_of_its_kind: bool,
}

struct KnownKind {
    role: Role,
    has_been_launched: bool,
    timed: u64,
    timed_ns: u64,
    mean_ns: u64,
}

impl KnownKind {
    fn new(role: Role) -> Self {
        Self { role, has_been_launched: false, timed: 0, timed_ns: 0, mean_ns: 0 }
    }
}

pub struct RecentCalls {
    calls: Vec<RecentCall>,
    forgotten: u64,
    kinds: Vec<KnownKind>,
    by_name: HashMap<Text, u16>,
    /// Names are long, and the same one comes at the same address. Holding it keeps that address from being reused.
    by_address: HashMap<usize, (Text, u16)>,
    last_replay: Option<u16>,
    communicates: bool,
    trains: bool,
}

impl Default for RecentCalls {
    fn default() -> Self {
        Self {
            calls: Vec::new(),
            forgotten: 0,
            kinds: vec![KnownKind::new(Role::Wait)],
            by_name: HashMap::default(),
            by_address: HashMap::default(),
            last_replay: None,
            communicates: false,
            trains: false,
        }
    }
}

impl RecentCalls {
    pub fn add(&mut self, slices: &[Slice]) {
        let known = self.calls.len();
        for slice in slices {
            match &slice.detail {
                Detail::Call(call) if call.error.is_none() => {
                    let name = call.kernel.as_ref().unwrap_or(&slice.name);
                    let kind = match call.class {
                        CallClass::Sync => WAIT,
                        CallClass::Launch => self.kind_of(name, Role::Kernel),
                        CallClass::GraphLaunch => self.kind_of(name, Role::Replay),
                        CallClass::Memcpy if !name.contains("DtoD") => self.kind_of(name, Role::Transfer),
                        CallClass::Memcpy | CallClass::Memset => self.kind_of(name, Role::Copy),
                        _ => continue,
                    };
                    self.add_call(slice, kind, call.bytes.unwrap_or(0));
                }
                Detail::Op(op) => {
                    let kind = match op.kind {
                        OpKind::Kernel(_) => self.by_name.get(&slice.name).copied(),
                        OpKind::Graph => self.last_replay,
                        _ => None,
                    };
                    if let Some(kind) = kind {
                        self.kinds[usize::from(kind)].timed += 1;
                        self.kinds[usize::from(kind)].timed_ns += slice.duration_ns();
                    }
                }
                _ => {}
            }
        }
        // A call that blocked while another thread launched comes late. What has been followed must stay in its place.
        let earliest = self.calls[..known].last().map_or(Timestamp(0), |last| last.start);
        for call in &mut self.calls[known..] {
            call.start = call.start.max(earliest);
        }
        self.calls[known..].sort_by_key(|call| call.start);
    }

    /// Call once the round's steps have been taken, so that no slow kernel is its own excuse.
    pub fn forget_the_oldest(&mut self) {
        for kind in &mut self.kinds {
            kind.mean_ns = kind.timed_ns / kind.timed.max(1);
        }
        if self.calls.len() >= 2 * CALLS_KEPT {
            self.forgotten += self.calls.drain(..self.calls.len() - CALLS_KEPT).len() as u64;
        }
    }

    /// Of all so far.
    pub fn count(&self) -> u64 {
        self.forgotten + self.calls.len() as u64
    }

    pub fn communicates(&self) -> bool {
        self.communicates
    }

    /// Those that are still held of the ones numbered `first` and up.
    pub fn from(&self, first: u64) -> &[RecentCall] {
        &self.calls[first.saturating_sub(self.forgotten) as usize..]
    }

    pub fn between(&self, start: Timestamp, end: Timestamp) -> &[RecentCall] {
        let later = &self.calls[self.calls.partition_point(|call| call.start < start)..];
        &later[..later.partition_point(|call| call.start < end)]
    }

    /// What the calls of that time say of it as a step.
    pub fn step(&self, start: Timestamp, end: Timestamp) -> LiveStep {
        let mut step = LiveStep { start, end, is_training: self.trains, ..LiveStep::default() };
        let mut busy_until = start;
        for call in self.between(start, end) {
            let kind = &self.kinds[usize::from(call.kind)];
            step.pause_ns = step.pause_ns.max(call.start.since(busy_until));
            busy_until = busy_until.max(call.end);
            step.launches += u64::from(call.kind != WAIT);
            step.copied_kib += u64::from(call.copied_kib);
            step.gpu_ns += kind.mean_ns;
            step.has_new_kernel |= call.is_first_of_its_kind && kind.role == Role::Kernel;
            if matches!(kind.role, Role::Wait | Role::Transfer) {
                step.waited_ns += call.end.since(call.start);
                step.longest_wait_ns = step.longest_wait_ns.max(call.end.since(call.start));
            }
        }
        step.pause_ns = step.pause_ns.max(end.since(busy_until));
        step
    }

    /// For the period finder.
    pub fn sequence(&self) -> (Vec<Launch>, Vec<Kind>) {
        let mut at = 0;
        let launches = self.calls[self.calls.len().saturating_sub(CALLS_KEPT)..].iter().map(|call| {
            at = at.max(if call.kind == WAIT { call.end.0 } else { call.start.0 });
            Launch { at, id: call.kind.into() }
        });
        let kinds = self.kinds.iter().map(|kind| Kind { role: kind.role, ops: 1, gpu_ns: kind.mean_ns });
        (launches.collect(), kinds.collect())
    }

    fn add_call(&mut self, slice: &Slice, kind: u16, bytes: u64) {
        let known = &mut self.kinds[usize::from(kind)];
        let is_first_of_its_kind = !std::mem::replace(&mut known.has_been_launched, true);
        if known.role == Role::Replay {
            self.last_replay = Some(kind);
        }
        let copied_kib = if known.role == Role::Transfer { u32::try_from(bytes >> 10).unwrap_or(u32::MAX) } else { 0 };
        let end = slice.end.unwrap_or(slice.start);
        self.calls.push(RecentCall { start: slice.start, end, copied_kib, kind, is_first_of_its_kind });
    }

    #[inline]
    fn kind_of(&mut self, name: &Text, role: Role) -> u16 {
        match self.by_address.get(&name.as_ptr().addr()) {
            Some(&(_, kind)) => kind,
            None => self.kind_by_name(name, role),
        }
    }

    #[cold]
    fn kind_by_name(&mut self, name: &Text, role: Role) -> u16 {
        if self.kinds.len() < MAX_KINDS && !self.by_name.contains_key(name) {
            self.by_name.insert(name.clone(), self.kinds.len() as u16);
            self.kinds.push(KnownKind::new(role));
            self.communicates |= role == Role::Kernel && is_collective(name);
            let plain = name.to_ascii_lowercase();
            self.trains |= TRAINING_WORDS.iter().any(|word| plain.contains(word));
        }
        let kind = self.by_name.get(name).copied().unwrap_or(MAX_KINDS as u16 - 1);
        if self.by_address.len() >= 2 * MAX_KINDS {
            self.by_address.clear();
        }
        self.by_address.insert(name.as_ptr().addr(), (name.clone(), kind));
        kind
    }
}
