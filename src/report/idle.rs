//! Why the GPUs waited: their idle gaps, grouped by cause.

use gputrace_analysis::{Cause, CauseKind, Report, Totals};
use gputrace_core::{Text, ThreadState};

use super::view::{Row, View};
use crate::text::{self, count, duration, percent};

const NAME_WIDTH: usize = 56;
const CAUSES: usize = 4;
/// Unless more rows are asked for, a cause of less than one part in this many of the span is left out.
const LEAST_SHARE: u64 = 500;

pub fn lines(report: &Report, totals: &Totals, is_steady: bool, view: &View) -> Vec<String> {
    let span_ns = totals.devices.iter().fold(0, |sum: u64, device| sum.saturating_add(device.span_ns));
    let mut causes = Vec::from_iter(report.causes.iter().filter(|total| !is_steady || total.cause.kind.is_steady()));
    causes.sort_by_key(|total| std::cmp::Reverse(total.total_ns));
    let notable = causes.iter().take(CAUSES).filter(|total| total.total_ns >= span_ns / LEAST_SHARE).count();
    let rows = causes.iter().take(view.rows(notable)).map(|total| {
        let [gaps, longest, at] = match total.gaps {
            0 => Default::default(),
            gaps => [count(gaps), duration(total.longest_ns), duration(total.longest_at_ns)],
        };
        let figures = [duration(total.total_ns), percent(total.total_ns, span_ns), gaps, longest, at];
        Row::told(figures, [explain(&total.cause)])
    });
    view.table(&["total", "of span", "gaps", "longest", "at", "why the GPU waited"], rows.collect())
}

/// Empty if there is no name.
fn phrase(words: &str, name: Option<&Text>) -> String {
    name.map(|name| format!("{words} {}", text::name(name, NAME_WIDTH))).unwrap_or_default()
}

/// Such as " in tokenize at train.py:16". In native code the line is the function's name again.
fn sampled_place(cause: &Cause) -> String {
    let line = cause.line.as_ref().filter(|&line| Some(line) != cause.function.as_ref());
    let function = cause.function.as_ref().filter(|&function| line.is_none() || &**function != "<module>");
    phrase(" in", function) + &phrase(" at", line)
}

pub fn explain(cause: &Cause) -> String {
    let name = text::name(&cause.name, NAME_WIDTH);
    let within = phrase(" in", cause.within.as_ref()) + &phrase(" at", cause.line.as_ref());
    let place = sampled_place(cause);
    let mostly = if place.is_empty() { String::new() } else { format!(", mostly{place}") };
    match cause.kind {
        CauseKind::Sync => format!("a synchronise let the queue run dry: {name}{within}"),
        CauseKind::Copy => format!("a copy held the host: {name}{within}"),
        CauseKind::Alloc => format!("an allocation held the host: {name}{within}"),
        CauseKind::Launch if name.is_empty() => "launch latency: the host was no more than one launch ahead".into(),
        CauseKind::Launch => format!("a slow launch: {name}{within}"),
        CauseKind::Call => format!("a slow call: {name}{within}"),
        CauseKind::Range => format!("the host was in the range {name}{mostly}"),
        CauseKind::Operator => format!("the host was in the operator {name}{mostly}"),
        CauseKind::DataLoader => format!("the host was in the data loader{}", phrase(" at", cause.line.as_ref())),
        CauseKind::Gc => format!("Python collected garbage{place}"),
        CauseKind::Gil if cause.function.is_some() => format!("the host waited for the GIL, which was held{place}"),
        CauseKind::Gil => format!("the host waited for the GIL{place}"),
        CauseKind::Io => format!("the host waited for I/O{place}"),
        CauseKind::Host if !place.is_empty() => match cause.state {
            Some(ThreadState::Sleeping) => format!("the host slept{place}"),
            Some(ThreadState::Waiting) => format!("the host waited{place}"),
            Some(ThreadState::WaitingForCpu) => format!("the host waited for a processor{place}"),
            _ => format!("the host was busy{place}"),
        },
        CauseKind::Host if name.is_empty() => "the host ran code outside every range".into(),
        CauseKind::Host => format!("the host ran code of {name} outside every inner range"),
        CauseKind::Queued if name.is_empty() => "work was queued, and had yet to start".into(),
        CauseKind::Queued => format!("work was queued behind {name}"),
        CauseKind::Rank => format!("the collectives waited for {name}"),
        CauseKind::Unknown => "unknown: the next work's launch was not traced".into(),
        CauseKind::Startup => "start-up, before the steps had settled".into(),
        CauseKind::Shutdown => "after the last step".into(),
    }
}
