//! A range or a mark with all that the program says of it, and how that is recorded.

use std::borrow::Cow;
use std::cell::RefCell;
use std::hint::cold_path;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use gputrace_core::{
    ArgsOf, Event, HostEvent, Label, MAX_TEXT_BYTES, PackedArgs, Payload, RangeId, RangeStack, Sinks, Text, ThreadId,
    Timestamp, Value,
};
use gputrace_frameworks::{nccl, torch, xla};

use crate::handles::{Registered, key};
use crate::payload::Contents;
use crate::style;
use crate::text::{EventAttributes, Message};

/// NVTX's answer for "this tool does not track depth", and for a pop with no push.
pub const NO_DEPTH: i32 = -2;
/// The kind of payload that is the address of the extension's payloads.
const PAYLOAD_EXTENSION: u32 = 0xdfbd_0009;
const COLOR_ARGB: u32 = 1;

thread_local! {
    static STACK: RefCell<RangeStack> = const { RefCell::new(RangeStack::new()) };
}

pub struct Annotation<'a> {
    pub name: Cow<'a, [u8]>,
    domain: Option<&'a Registered>,
    payload: Option<Payload>,
    args: Vec<(Text, Value)>,
}

impl<'a> Annotation<'a> {
    /// # Safety
    /// `message` is null, or valid as NVTX requires for `'a`.
    #[inline]
    pub unsafe fn of_message(domain: Option<&'a Registered>, message: impl Message) -> Self {
        // SAFETY: by the caller's promise.
        let ((name, payload), attributes) = unsafe { (message.contents(), message.attributes()) };
        let mut annotation = Self { name, domain, payload, args: Vec::new() };
        if let Some(attributes) = attributes
            && !(is_xlas(domain) && xla::is_known(&annotation.name))
        {
            annotation.add_attributes(attributes);
        }
        annotation
    }

    pub fn of_payloads(domain: Option<&'a Registered>, contents: Contents) -> Self {
        let name = contents.message.or(contents.schema_name).unwrap_or_default();
        Self { name: name.as_bytes().to_vec().into(), domain, payload: None, args: contents.args }
    }

    /// Returns its depth.
    #[inline]
    pub fn push(&self, sinks: &Sinks) -> i32 {
        let Some((id, depth)) = with_stack(|stack| Some(stack.push(ThreadId::current(), key(self.domain)))) else {
            return NO_DEPTH;
        };
        if self.domain.is_none() && torch::is_already_recorded(&self.name) {
            return depth as i32;
        }
        let at = sinks.clock.now();
        record(sinks, at, HostEvent::Push { id, depth, label: self.label() });
        if !(is_xlas(self.domain) && xla::is_operation(&self.name)) {
            record_args(sinks, at, ArgsOf::Range(id), &self.args);
        }
        match self.domain.map(Registered::text) {
            Some(nccl::ranges::DOMAIN) => nccl::ranges::push(&self.name, &self.args),
            Some(xla::DOMAIN) => xla::push(&self.name, &self.args),
            _ => {}
        }
        depth as i32
    }

    pub fn start(&self, sinks: &Sinks, at: Timestamp) -> RangeId {
        // A pushed range's id has the same thread in it, and its serial begins at one.
        static SERIAL: AtomicU32 = AtomicU32::new(1 << 31);
        let id = RangeId::new(ThreadId::current(), SERIAL.fetch_add(1, Relaxed));
        record(sinks, at, HostEvent::Start { id, label: self.label() });
        record_args(sinks, at, ArgsOf::Range(id), &self.args);
        id
    }

    pub fn mark(&self, sinks: &Sinks, at: Timestamp) {
        record_args(sinks, at, ArgsOf::Mark, &self.args);
        record(sinks, at, HostEvent::Mark(self.label()));
    }

    #[inline]
    fn add_attributes(&mut self, attributes: &EventAttributes) {
        if attributes.payload_kind == PAYLOAD_EXTENSION {
            let blobs = u64::from_ne_bytes(attributes.payload) as usize;
            let contents = Contents::at(key(self.domain), blobs, attributes.payload_count as usize);
            let Self { name, args, .. } = Self::of_payloads(self.domain, contents);
            self.args = args;
            if self.name.is_empty() {
                self.name = name;
            }
        }
        if attributes.category != 0 {
            self.args.push(("category".into(), style::category(key(self.domain), attributes.category)));
        }
        if attributes.color_kind == COLOR_ARGB {
            self.args.push(("color".into(), style::color(attributes.color)));
        }
    }

    #[inline]
    fn label(&self) -> Label<'_> {
        Label { name: &self.name, domain: self.domain.map_or(b"", Registered::text), payload: self.payload, args: b"" }
    }
}

/// As [`Annotation::push`], for a range that has only a name. Most do, and they come so seldom that each line of code
/// on their way is a miss of the cache.
#[inline(always)]
pub fn push_plain(sinks: &Sinks, name: &[u8]) -> i32 {
    let thread = ThreadId::current();
    let Some((id, depth)) = with_stack(|stack| Some(stack.push(thread, key(None)))) else {
        cold_path();
        return NO_DEPTH;
    };
    if torch::is_already_recorded(name) {
        cold_path();
    } else {
        let what = HostEvent::Push { id, depth, label: Label::new(name) };
        sinks.collector.record(&Event::Host { thread, at: sinks.clock.now(), what });
    }
    depth as i32
}

/// Returns the depth of the range that ends. Inlined, it keeps only what that caller's arguments need.
#[inline(always)]
pub fn pop(sinks: &Sinks, domain: Option<&Registered>, args: &[(Text, Value)]) -> i32 {
    match domain.map(Registered::text) {
        Some(nccl::ranges::DOMAIN) => nccl::ranges::pop(args),
        Some(xla::DOMAIN) => xla::pop(),
        Some(_) => {}
        None => torch::note_pop(),
    }
    let popped = with_stack(|stack| stack.pop(ThreadId::current(), key(domain)));
    let Some((id, depth)) = popped else {
        cold_path();
        return NO_DEPTH;
    };
    let at = sinks.clock.now();
    if !args.is_empty() {
        record_args(sinks, at, ArgsOf::Range(id), args);
    }
    record(sinks, at, HostEvent::Pop { id });
    depth as i32
}

pub fn end(sinks: &Sinks, at: Timestamp, id: RangeId, args: &[(Text, Value)]) {
    record_args(sinks, at, ArgsOf::Range(id), args);
    record(sinks, at, HostEvent::End { id });
}

/// `None` in a signal's handler that interrupts a call of this.
#[inline(always)]
fn with_stack<T>(body: impl FnOnce(&mut RangeStack) -> Option<T>) -> Option<T> {
    // SAFETY: it has no destructor, so it lasts as long as this thread. `with` would not be inlined around more.
    body(&mut *unsafe { &*STACK.with(std::ptr::from_ref) }.try_borrow_mut().ok()?)
}

/// The payload of each of XLA's operations is its whole code, at every step. That would fill the spool.
#[inline]
fn is_xlas(domain: Option<&Registered>) -> bool {
    domain.is_some_and(|domain| domain.text() == xla::DOMAIN)
}

#[inline(always)]
fn record(sinks: &Sinks, at: Timestamp, what: HostEvent<'_>) {
    sinks.collector.record(&Event::Host { thread: ThreadId::current(), at, what });
}

#[inline]
fn record_args(sinks: &Sinks, at: Timestamp, of: ArgsOf, args: &[(Text, Value)]) {
    if !args.is_empty() {
        // A registered string may be as long as all of an event's arguments can be together.
        let room = MAX_TEXT_BYTES / 2 / args.len();
        let fitted = |value: &Value| match value {
            Value::Text(text) if text.len() > room => {
                Value::Text(format!("{}…", &text[..text.floor_char_boundary(room)]).into())
            }
            _ => value.clone(),
        };
        let args = Vec::from_iter(args.iter().map(|(name, value)| (&**name, fitted(value))));
        record(sinks, at, HostEvent::Args { of, args: PackedArgs::new(&args, &mut Vec::new()) });
    }
}
