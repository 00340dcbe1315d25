//! The Chrome JSON that JAX and TensorFlow write beside an XSpace. It names its planes and lines before their events.

use std::borrow::Cow;

use foldhash::HashMap;
use gputrace_core::{Error, LossReason, Notice, Text};
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};

use super::scalar::{Name, Scalar};
use super::stream::parse;
use crate::input::Refusal;
use crate::xla::{Event, Lane, Plane, Profile, ProfileBuilder, Stat};

/// XLA keeps only so many events in the JSON, by its release, and does not say that it left any out.
const CAPS: [u64; 2] = [1_000_000, 5_000_000];

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Record<'a> {
    ph: Scalar<'a>,
    cat: Scalar<'a>,
    name: Scalar<'a>,
    pid: Scalar<'a>,
    tid: Scalar<'a>,
    ts: Scalar<'a>,
    dur: Scalar<'a>,
    args: Members<'a>,
}

#[derive(Default)]
pub struct Xla {
    builder: ProfileBuilder,
    planes: HashMap<i64, Plane>,
    line_names: HashMap<(i64, u32), Text>,
    lanes: HashMap<(i64, u32), Option<Lane>>,
    events: u64,
    /// How many events each process had before it was named.
    unnamed: HashMap<i64, u64>,
    /// Set by an event with a category, before any plane was named.
    is_another_tools: bool,
}

impl Xla {
    /// Whether the file has shown itself to be XLA's.
    pub fn is_recognised(&self) -> bool {
        !self.planes.is_empty()
    }

    pub fn is_ruled_out(&self) -> bool {
        self.is_another_tools
    }

    /// Takes the event that `text` begins with, and returns its length. `None` if it lacks what it needs.
    pub fn take(&mut self, text: &str) -> Option<usize> {
        parse(text, |record| self.add(&record))
    }

    fn add(&mut self, record: &Record<'_>) -> Option<()> {
        self.is_another_tools |= !self.is_recognised() && !record.cat.is_missing();
        let Some(pid) = record.pid.number() else { return Some(()) };
        let tid = record.tid.number::<i64>().unwrap_or(0) as u32;
        let given_name = || record.args.0.iter().find(|(name, _)| name == "name").map(|(_, value)| value.text());
        match (record.ph.raw(), record.name.raw()) {
            ("M", "process_name") => {
                if let Some(plane) = Plane::named(&given_name()?) {
                    self.builder.has_tpu |= plane == Plane::Tpu;
                    self.planes.insert(pid, plane);
                    self.builder.staging.lose(LossReason::Damaged, self.unnamed.remove(&pid).unwrap_or(0));
                }
            }
            ("M", "thread_name") => {
                self.line_names.insert((pid, tid), given_name()?);
            }
            ("X" | "i" | "I", _) => return self.add_event(record, pid, tid),
            _ => {}
        }
        Some(())
    }

    fn add_event(&mut self, record: &Record<'_>, pid: i64, tid: u32) -> Option<()> {
        let Some(&plane) = self.planes.get(&pid) else {
            *self.unnamed.entry(pid).or_default() += 1;
            return Some(());
        };
        let lane = *self
            .lanes
            .entry((pid, tid))
            .or_insert_with(|| self.builder.lane(plane, tid, self.line_names.get(&(pid, tid)).map_or("", |name| name)));
        let start_ns = record.ts.microseconds_as_ns()?;
        let duration_ns = if record.dur.is_missing() { 0 } else { record.dur.microseconds_as_ns()? };
        self.events += 1;
        let Some(lane) = lane else { return Some(()) };

        let values = Vec::from_iter(record.args.0.iter().map(|&(_, value)| unescaped(value)));
        let names = record.args.0.iter().map(|(name, _)| &**name);
        let stats = Vec::from_iter(names.zip(values.iter().map(|value| Stat::Text(value))));
        let shown_name = unescaped(record.name);
        let event = Event { name: &shown_name, start_ns, duration_ns, stats: &stats };
        let name = event.text("long_name").unwrap_or(event.name);
        self.builder.add(lane, &Event { name, ..event }, None);
        Some(())
    }

    /// `damaged` records could not be read, and `fault` is why the file ended early.
    pub fn finish(mut self, name: &str, damaged: u64, fault: Option<String>) -> Result<Profile, Refusal> {
        let staging = &mut self.builder.staging;
        staging.lose(LossReason::Damaged, damaged);
        if CAPS.contains(&self.events) {
            let problem = format!("{name} has only the first {} events, where XLA ends its JSON", self.events);
            staging.notices.push(Notice::failure(Error::new(problem, "Give the .xplane.pb from the same folder.")));
        }
        self.builder.finish(name, fault)
    }
}

fn unescaped(value: Scalar<'_>) -> Cow<'_, str> {
    if value.raw().contains('\\') { value.text().to_string().into() } else { value.raw().into() }
}

#[derive(Default)]
struct Members<'a>(Vec<(Cow<'a, str>, Scalar<'a>)>);

impl<'de: 'a, 'a> Deserialize<'de> for Members<'a> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(MembersVisitor)
    }
}

struct MembersVisitor;

impl<'de> Visitor<'de> for MembersVisitor {
    type Value = Members<'de>;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::new();
        while let Some((Name(name), value)) = map.next_entry()? {
            members.push((name, value));
        }
        Ok(Members(members))
    }
}
