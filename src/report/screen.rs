//! A report on one screen.

use gputrace_analysis::{Report, Steady, Timing, Totals};

use super::verdict::{contents, verdict_lines};
use super::view::View;
use super::{counters, ending, findings, idle, model, ranks, stacks, steps, totals, whole_run};
use crate::cli::{By, ReportArgs};
use crate::text::{self, Tone, count, counted, duration, printable};

const NOTICES: usize = 3;
/// How many rows fit among the other tables, and how many in a table that stands alone.
const KERNELS: usize = 8;
const WHOLE_RUN_KERNELS: usize = 5;
const ALONE: usize = 20;

pub fn lines(report: &Report, args: &ReportArgs, view: &View) -> Vec<String> {
    let steady = report.steady.as_ref().filter(|_| !args.whole);
    let shown = steady.map_or(&report.totals, |steady| &steady.totals);
    let by = args.by.or(args.grep.as_ref().map(|_| By::Kernel));
    let stall = if by.is_none() { ending::stall(report) } else { Vec::new() };
    let mut lines = opening(report, &stall, by.is_none(), view);
    let mut sections = Vec::new();
    if by.is_none() {
        sections.push(findings::memory(report, view));
        // A job that hangs has no use for speed.
        if stall.is_empty() {
            sections.push(findings::gains(report, view));
        }
        sections.push(steps::lines(report));
    }
    if report.gpu_ops + report.graphs == 0 {
        sections.push(vec!["This trace holds no kernels or copies.".into()]);
    } else if by != Some(By::Collective) {
        sections.push(vec![scope(report, steady) + &estimates(report, shown)]);
    }
    match by {
        Some(by) => sections.extend(tables(report, shown, by, view, ALONE)),
        None => {
            sections.push(totals::devices(shown, view));
            sections.extend(model::holders(report, view));
            sections.push(idle::lines(report, shown, steady.is_some(), view));
            sections.extend([ranks::ranks(&report.job, view), ranks::groups(&report.job, view)]);
            sections.extend(tables(report, shown, By::Kernel, view, KERNELS));
        }
    }
    if by.is_none_or(|by| by == By::Kernel) {
        sections.extend(counters::sections(&report.counters, view));
        if let Some(whole) = &report.whole_run {
            sections.extend(whole_run::sections(whole, view, if by.is_some() { ALONE } else { WHOLE_RUN_KERNELS }));
        }
    }
    for section in sections.iter().filter(|section| !section.is_empty()) {
        lines.push(String::new());
        for (index, line) in section.iter().enumerate() {
            let is_heading = index == 0 && section.len() > 1;
            lines.extend(fitted(line, if is_heading { Some(Tone::Heading) } else { None }, view));
        }
    }
    lines
}

fn fitted(line: &str, tone: Option<Tone>, view: &View) -> Vec<String> {
    let pieces = view.fit(line);
    match tone {
        Some(tone) => pieces.iter().map(|piece| text::paint(piece, tone)).collect(),
        None => pieces,
    }
}

/// What is stuck, if anything is, and the verdict. Before a table that was asked for, only the verdict.
fn opening(report: &Report, stall: &[String], is_overview: bool, view: &View) -> Vec<String> {
    let mut lines = Vec::new();
    let mut add = |block: Vec<String>, mut tone: Option<Tone>| {
        for line in block {
            lines.extend(fitted(&line, tone.take(), view));
        }
    };
    let has_stalled = !stall.is_empty();
    let mut verdict = report.verdict.clone();
    if has_stalled {
        add(stall.to_vec(), Some(Tone::Bad));
        add(vec![String::new()], None);
        verdict.unfinished.retain(|one| !one.work.is_stuck());
    }
    let is_imported = report.processes.iter().any(|process| process.imported_from.is_some());
    add(verdict_lines(&verdict, is_imported), Some(if verdict.complete { Tone::Good } else { Tone::Bad }));
    let notices = report.notices.iter().take(NOTICES);
    let mut rest = Vec::from_iter(notices.map(|notice| printable(&format!("{}: {notice}", notice.severity.name()))));
    rest.extend(text::more(report.notices.len(), NOTICES));
    if is_overview {
        rest.push(contents(report.gpu_ops, report.graphs, report.calls, report.ranges, report.processes.len()));
        if report.verdict.timing == Timing::Sampled {
            let [timed, all] = [report.totals.samples, report.gpu_ops + report.graphs].map(count);
            rest.push(format!("timing is sampled: {timed} of {all} were timed"));
        }
        rest.extend(ending::lines(report, has_stalled));
    }
    add(rest, None);
    lines
}

fn scope(report: &Report, steady: Option<&Steady>) -> String {
    let Some(steady) = steady else {
        let why = if report.steady.is_some() { "" } else { ", in which no steps were found" };
        return format!("The figures below are of the whole trace{why}.");
    };
    let [from, to] = [steady.at_ns, steady.at_ns + steady.duration_ns].map(duration);
    let mut line =
        format!("The figures below are of the steady state: {}, from {from} to {to}.", counted(steady.steps, "step"));
    if steady.processes_without_steps > 0 {
        line += &format!(" They include all of {} with no steps.", counted(steady.processes_without_steps, "process"));
    }
    line
}

/// Empty unless the trace is sampled.
fn estimates(report: &Report, shown: &Totals) -> String {
    if report.verdict.timing == Timing::Every {
        return String::new();
    }
    let mut text = " Counts are exact, and GPU times are estimates.".to_owned();
    if shown.unknown_ops > 0 {
        text += &format!(" There is no sample for {}.", counted(shown.unknown_ops, "operation"));
    }
    if shown.devices.is_empty() {
        text += " That leaves too little to tell when the GPU was busy: watch for longer, or use `gputrace record`.";
    }
    text
}

fn tables(report: &Report, shown: &Totals, by: By, view: &View, rows: usize) -> Vec<Vec<String>> {
    let tables = match by {
        By::Kernel => {
            vec![totals::kernels(shown, view, rows), totals::graphs(shown, view), totals::copies(shown, view)]
        }
        By::Range => vec![totals::ranges(shown, view, rows)],
        By::Op => vec![stacks::operators(&shown.by_op, view, rows), stacks::phases(&shown.by_op, view)],
        By::Module => model::modules(&shown.by_module, view, rows),
        By::Shape => vec![model::shapes(shown, view, rows)],
        By::Collective => {
            vec![
                ranks::collectives(&report.job, view, rows),
                ranks::groups(&report.job, view),
                ranks::ranks(&report.job, view),
            ]
        }
        By::Stack => stacks::trees(shown.by_stack.as_deref().unwrap_or_default(), view).into(),
    };
    if view.is_searching() && tables.iter().all(Vec::is_empty) {
        return vec![vec!["Nothing matches --grep. To search start-up too, add --whole.".into()]];
    }
    tables
}
