//! NVTX's ranges and marks, and the names that it gives to domains and threads.

use foldhash::HashMap;
use gputrace_core::{Annotation, Args, Detail, Owner, Payload, Text, Track, pytorch};

use super::payloads::Schemas;
use super::processes::{Processes, thread};
use crate::sqlite::{Database, Field, Lookup, Table};
use crate::staging::{NEVER, Template, args_from_json};

const EVENTS: &str = "NVTX_EVENTS";
const NAME_THREAD: i64 = 39;
const CREATE_DOMAIN: i64 = 75;

enum Kind {
    Mark,
    Pushed,
    Started,
}

impl Kind {
    /// The second of each is from a text file of NVTX events.
    fn of(event_type: Field<'_>, end: Field<'_>) -> Option<Self> {
        match event_type.integer() {
            Some(34 | 65) => Some(Self::Mark),
            Some(59 | 70 | 35) => Some(Self::Pushed),
            Some(60 | 71 | 37) => Some(Self::Started),
            Some(_) => None,
            None => Some(if end.integer().is_some() { Self::Pushed } else { Self::Mark }),
        }
    }
}

pub fn read(database: &Database<'_>, strings: &mut Lookup<'_>, processes: &mut Processes) {
    let mut domains = read_names(database, strings, processes);
    let schemas = Schemas::read(database);
    let operator: Text = Annotation::OPERATOR.into();
    let columns = [
        "start",
        "end",
        "eventType",
        "globalTid",
        "domainId",
        "text",
        "textId",
        "binaryData",
        "jsonText",
        "jsonTextId",
        "uint64Value",
        "uint32Value",
        "int64Value",
        "int32Value",
        "doubleValue",
        "floatValue",
    ];
    database.for_each(
        EVENTS,
        columns,
        |[start, end, kind, global, domain, text, text_id, blob, json, json_id, numbers @ ..]| {
            let Some(kind) = Kind::of(kind, end) else { return };
            let Some(start) = start.time() else {
                processes.damaged += 1;
                return;
            };
            let end = if let Kind::Mark = kind { start } else { end.time().unwrap_or(NEVER) };
            let registered = strings.get(text_id.integer());
            let text = text.bytes().map(String::from_utf8_lossy);
            let label = pytorch::parse_nvtx(text.as_deref().or(registered.as_deref()).unwrap_or("unnamed range"));
            let domain = match domain.u64() {
                _ if label.is_operator => Some(&operator),
                0 => None,
                id => {
                    Some(&*domains.entry((processes.id(global), id)).or_insert_with(|| format!("domain {id}").into()))
                }
            };
            let (payload, bits) = payload(numbers);
            let annotation = Annotation { domain: domain.cloned(), payload, args: None };
            let args = match (blob.bytes(), json.text().or_else(|| strings.get(json_id.integer()))) {
                (_, Some(json)) => args_from_json(&json),
                (Some(blob), None) => schemas.decode(blob),
                (None, None) => Args::NONE,
            };

            let thread = thread(global);
            let traced = processes.add(global);
            traced.nccl.add_range(label.name, thread, start, end, &args);
            let (track, detail) = match kind {
                Kind::Mark => (Track::Thread(thread), Detail::Mark(annotation)),
                Kind::Pushed => (Track::Thread(thread), Detail::Range(annotation)),
                Kind::Started => (Track::Spans(thread), Detail::Range(annotation)),
            };
            let records = &mut traced.staging.records;
            let name = records.name(label.name, || gputrace_core::to_text(label.name.as_bytes()));
            let args = match label.sizes {
                // Under the name that torch.profiler has for them.
                Some(sizes) => records.args(&[("Input Dims", sizes)]),
                None => records.typed_args(args),
            };
            records.add(Template { track, name, detail, args }, start, end, bits);
        },
    );
    for traced in processes.all() {
        traced.nccl.end_ranges();
    }
}

/// Returns the domains' names, by process and id.
fn read_names(
    database: &Database<'_>,
    strings: &mut Lookup<'_>,
    processes: &mut Processes,
) -> HashMap<(u64, u64), Text> {
    let mut domains = HashMap::default();
    let table = Table { only: Some(("eventType", &[NAME_THREAD, CREATE_DOMAIN])), ..EVENTS.into() };
    database.for_each(
        table,
        ["eventType", "globalTid", "domainId", "text", "textId"],
        |[kind, global, domain, text, id]| {
            let Some(name) = text.text().or_else(|| strings.get(id.integer())) else { return };
            if kind.integer() == Some(CREATE_DOMAIN) {
                domains.insert((processes.id(global), domain.u64()), name);
            } else {
                processes.add(global).staging.owners.insert(Owner::Thread(thread(global)), name);
            }
        },
    );
    domains
}

/// Its type, and its bits.
#[inline]
fn payload([u64_value, u32_value, i64_value, i32_value, double, float]: [Field<'_>; 6]) -> (Option<Payload>, u64) {
    if let Some(value) = u64_value.integer().or(u32_value.integer()) {
        (Some(Payload::Unsigned(0)), value as u64)
    } else if let Some(value) = i64_value.integer().or(i32_value.integer()) {
        (Some(Payload::Signed(0)), value as u64)
    } else if let Some(value) = double.real().or(float.real()) {
        (Some(Payload::Float(0)), value.to_bits())
    } else {
        (None, 0)
    }
}
