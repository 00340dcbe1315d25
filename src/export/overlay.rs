//! Draws into an export for Perfetto what `report` would infer from it: steps, findings and helper threads' ranges.

use std::collections::{BTreeMap, HashMap};
use std::io;

use gputrace_analysis::{Drawings, Finding, TraceBuilder};
use gputrace_core::{Annotation, Batch, Category, Detail, Owner, ProcessKey, Slice, Text, Track, Value};
use gputrace_exporters::{Overlay, PerfettoExporter};

use crate::text::{self, count, duration};

/// Inferring keeps something of every slice, and Perfetto can hardly load this many.
const MAX_TRACE_SLICES: usize = 10_000_000;

#[derive(Default)]
pub struct OverlayBuilder {
    trace: TraceBuilder,
    slices: usize,
    /// A stream's row goes by its name, which a process's last batch need not have.
    stream_names: HashMap<ProcessKey, BTreeMap<Owner, Text>>,
}

impl OverlayBuilder {
    pub fn add(&mut self, batch: &Batch) {
        self.slices += batch.slices.len();
        if self.slices > MAX_TRACE_SLICES {
            self.trace = TraceBuilder::default();
            return;
        }
        self.trace.add(batch);
        let streams = batch.names.iter().filter(|(owner, _)| matches!(owner, Owner::Stream(_)));
        self.stream_names.entry(batch.process.key).or_default().extend(streams.cloned());
    }

    /// Writes each process's last batch, which has been added, with its overlay. Returns whether there was anything to draw.
    pub fn finish(mut self, last_batches: &[Batch], exporter: &mut PerfettoExporter) -> io::Result<bool> {
        if self.slices > MAX_TRACE_SLICES {
            text::say("steps and findings are not drawn in a trace of this size; cut it to see them");
        }
        let trace = self.trace.finish(&[], None);
        let mut overlays = HashMap::<ProcessKey, Overlay>::new();
        for Drawings { process, steps, gpu_steps, gpu_ranges } in trace.drawings() {
            if steps.len().max(gpu_ranges.len()) == Drawings::MAX_SLICES {
                let most = count(Drawings::MAX_SLICES as u64);
                text::say(&format!("only a process's first {most} steps are drawn; cut the trace to see later ones"));
            }
            if !steps.is_empty() || !gpu_ranges.is_empty() {
                overlays.insert(process, Overlay { steps, gpu_steps, gpu_ranges, findings: Vec::new() });
            }
        }
        for finding in trace.findings() {
            overlays.entry(finding.process).or_default().findings.push(mark(finding));
        }
        let has_drawn = !overlays.is_empty();
        for batch in last_batches {
            let key = batch.process.key;
            let names = self.stream_names.remove(&key).into_iter().flatten().collect();
            exporter.write_with(&Batch { names, ..batch.clone() }, &overlays.remove(&key).unwrap_or_default())?;
        }
        Ok(has_drawn)
    }
}

fn mark(finding: Finding) -> Slice {
    let kind = finding.kind.name();
    let name =
        if finding.gain_ns == 0 { kind.into() } else { format!("{kind}: {} to gain", duration(finding.gain_ns)) };
    let mut args = vec![
        ("kind", Value::Text(kind.into())),
        ("text", Value::Text(finding.text.into())),
        ("remedy", Value::Text(finding.remedy.into())),
        ("gain_ns", Value::Unsigned(finding.gain_ns)),
    ];
    if let Some(line) = finding.line {
        args.push(("line", Value::Text(line)));
    }
    Slice {
        track: Track::Process(Category::Mark),
        name: name.into(),
        start: finding.at,
        end: Some(finding.at),
        detail: Detail::Mark(Annotation::default()),
        args: args.into_iter().map(|(name, value)| (name.into(), value)).collect(),
    }
}
