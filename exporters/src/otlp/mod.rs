//! OpenTelemetry spans. A GPU operation's parent is its launch, and a call's or a range's is the range around it.

mod attributes;
mod encoding;
mod span_ids;

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use foldhash::HashMap;
use gputrace_core::{Batch, Category, Detail, Process, ProcessKey, Slice, Timestamp};

use crate::export::Export;
use encoding::Span;
use span_ids::{Ids, SpanIds};

/// Half of what the OpenTelemetry Collector takes in one request by default over gRPC, and so safe to relay.
const REQUEST_BYTES: usize = 2 << 20;

/// Takes `ExportTraceServiceRequest` messages.
pub type OtlpSink = Box<dyn FnMut(&[u8]) -> io::Result<()>>;

enum Output {
    Protobuf(OtlpSink),
    Json { file: BufWriter<File>, is_empty: bool },
}

#[derive(Default)]
struct ProcessState {
    ids: SpanIds,
    latest: Timestamp,
}

pub struct OtlpExporter {
    output: Output,
    processes: HashMap<ProcessKey, ProcessState>,
}

impl OtlpExporter {
    pub fn new(sink: OtlpSink) -> Self {
        Self { output: Output::Protobuf(sink), processes: HashMap::default() }
    }

    /// One request with all spans: JSON if the name ends in `.json` or `.jsonl`, and otherwise protobuf.
    pub fn create(path: &Path) -> io::Result<Self> {
        let mut file = File::create(path)?;
        if !path
            .extension()
            .is_some_and(|ending| ending.eq_ignore_ascii_case("json") || ending.eq_ignore_ascii_case("jsonl"))
        {
            // Protobuf messages that stand end to end read as one.
            return Ok(Self::new(Box::new(move |request| file.write_all(request))));
        }
        file.write_all(br#"{"resourceSpans":["#)?;
        Ok(Self { output: Output::Json { file: BufWriter::new(file), is_empty: true }, processes: HashMap::default() })
    }

    fn send(&mut self, process: &Process, spans: &[Span]) -> io::Result<()> {
        if spans.is_empty() {
            return Ok(());
        }
        let resource = attributes::of_process(process);
        match &mut self.output {
            Output::Protobuf(sink) => sink(&encoding::protobuf(&resource, spans)),
            Output::Json { file, is_empty } => {
                if !*is_empty {
                    file.write_all(b",")?;
                }
                *is_empty = false;
                Ok(serde_json::to_writer(file, &encoding::json(&resource, spans))?)
            }
        }
    }
}

impl Export for OtlpExporter {
    fn write(&mut self, batch: &Batch) -> io::Result<()> {
        let state = self.processes.entry(batch.process.key).or_default();
        state.latest = state.latest.max(batch.latest());
        let latest = state.latest;
        let mut spans = Vec::new();
        let mut bytes = 0;
        for (slice, ids) in batch.slices.iter().zip(state.ids.assign(batch)) {
            // A projection would say again what the parents say, and a sample is no operation.
            if matches!(slice.category(), Category::GpuRange | Category::Host) {
                continue;
            }
            let span = span(slice, ids, latest);
            bytes += span.most_bytes();
            spans.push(span);
            if bytes >= REQUEST_BYTES {
                self.send(&batch.process, &spans)?;
                spans.clear();
                bytes = 0;
            }
        }
        self.send(&batch.process, &spans)
    }

    fn finish(self) -> io::Result<()> {
        if let Output::Json { mut file, .. } = self.output {
            file.write_all(b"]}\n")?;
            file.flush()?;
        }
        Ok(())
    }
}

/// What never ended lasts until `last`.
fn span(slice: &Slice, ids: Ids, last: Timestamp) -> Span {
    let error = match &slice.detail {
        _ if slice.end.is_none() => Some("it never ended".into()),
        Detail::Call(call) => call.error.clone(),
        Detail::Lost { .. } => Some(slice.name.clone()),
        _ => None,
    };
    let end = slice.end.unwrap_or(last).max(slice.start);
    Span { ids, name: slice.name.clone(), start: slice.start, end, attributes: attributes::of_slice(slice), error }
}
