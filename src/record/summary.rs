//! The few lines that end a recording. They come from the end markers, so the trace is not read again.

use gputrace_analysis::{WholeRun, merge_kernels};
use gputrace_core::{Config, Ending, KernelTotal, Severity, ThreadTrace, Totals, Trigger};
use gputrace_run_folder::Outcome;

use crate::text::{self, bytes, count, duration, percent};
use crate::{probes, report};

const KERNELS_SHOWN: usize = 3;
const NAME_WIDTH: usize = 72;
const MOST_LISTED: usize = 8;

pub fn print(outcome: &Outcome, config: &Config) {
    for line in lines(outcome, config) {
        text::say(&line);
    }
}

fn lines(outcome: &Outcome, config: &Config) -> Vec<String> {
    let mut lines: Vec<_> = outcome.failures.iter().map(|error| format!("error: {error}")).collect();
    let verdict = outcome.verdict();
    let mut notices = outcome.processes.iter().flat_map(|batch| &batch.notices).chain(&outcome.gaps);
    let explained = notices.any(|notice| notice.severity == Severity::Failure);
    if !outcome.totals().any(Totals::has_gpu_work) && !explained && verdict.lost == 0 && lines.is_empty() {
        lines.push(format!("warning: no GPU work was recorded: {}", why_no_work(outcome, config)));
    }
    if outcome.files.is_empty() {
        lines.push("no trace was written".into());
        if verdict.lost > 0 {
            lines.extend(report::verdict_lines(&verdict, false));
        }
        return lines;
    }
    lines.extend(written(outcome));
    if config.thread_trace.is_some() {
        lines.extend(thread_trace_lines(outcome));
    }
    let mut libraries = outcome.processes.iter().flat_map(|batch| &batch.process.libraries);
    if let Some(mode) = config.counters.as_ref().filter(|_| libraries.any(|library| library.name == "ROCr")) {
        lines.push(format!("warning: there are no counters for AMD GPUs: {} is for NVIDIA's.", mode.flag()));
    }
    let sum = |field: fn(&Totals) -> u64| outcome.totals().map(field).sum();
    lines.push(report::contents(
        sum(|t| t.gpu_ops),
        sum(|t| t.graphs),
        sum(|t| t.calls),
        sum(|t| t.ranges),
        outcome.processes.len(),
    ));
    let ends =
        Vec::from_iter(outcome.processes.iter().filter_map(|last| Some((&last.process, last.summary.as_ref()?))));
    let whole_run = WholeRun::new(&ends);
    lines.extend(whole_run.as_ref().map(report::whole_run_heading));
    let kernels = ends.iter().flat_map(|(_, end)| end.whole_run.as_ref().unwrap_or(&end.totals).kernels.clone());
    lines.extend(kernel_lines(&merge_kernels(kernels)));
    if whole_run.is_none() {
        lines.extend(at_most(busy_lines(outcome).into_iter()));
    }
    let windowed = outcome.totals().filter(|totals| totals.windows > 0).max_by_key(|totals| totals.windows_ns);
    if let Some(totals) = windowed.filter(|_| config.sampling.is_none()) {
        lines.push(report::timed(totals.windows, totals.windows_ns));
    }
    for batch in &outcome.processes {
        if batch.summary.as_ref().is_some_and(|end| end.ending == Ending::Stopped && end.dumped_because.is_none()) {
            lines.push(format!("process {} runs on, no longer traced", batch.process.pid));
        }
    }
    lines.extend(report::verdict_lines(&verdict, false));
    lines
}

/// Only the files and the failures, for while the program has the terminal.
pub fn saved(outcome: &Outcome) -> impl Iterator<Item = String> {
    outcome.failures.iter().map(|error| format!("error: {error}")).chain(written(outcome))
}

fn written(outcome: &Outcome) -> impl Iterator<Item = String> {
    at_most(outcome.files.iter().map(|file| format!("wrote {} ({})", file.path.display(), bytes(file.bytes))))
}

fn thread_trace_lines(outcome: &Outcome) -> Vec<String> {
    let libraries = outcome.processes.iter().flat_map(|batch| &batch.process.libraries);
    if libraries.clone().all(|library| library.name != "ROCr") {
        return vec!["warning: there is no thread trace: the program did not use ROCm. --att is for AMD GPUs.".into()];
    }
    let folders = Vec::from_iter(
        outcome.files.iter().map(|file| ThreadTrace::folder_beside(&file.path)).filter(|folder| folder.exists()),
    );
    at_most(folders.iter().map(|folder| format!("thread traces are in {}, by pid", folder.display()))).collect()
}

fn kernel_lines(kernels: &[KernelTotal]) -> Vec<String> {
    let all_ns = kernels.iter().fold(0, |sum: u64, kernel| sum.saturating_add(kernel.total_ns));
    let error_width = if kernels.iter().any(|kernel| kernel.sampled.is_some()) { 8 } else { 0 };
    let line = |kernel: &KernelTotal| {
        let total = duration(kernel.total_ns);
        let error_ns = kernel.sampled.and_then(|sampled| sampled.error_ns);
        let error = report::error(error_ns.unwrap_or(0), kernel.total_ns);
        let share = percent(kernel.total_ns, all_ns);
        let mean = duration(kernel.total_ns / kernel.count.max(1));
        let name = text::name(&kernel.name, NAME_WIDTH);
        format!("{total:>9}{error:>error_width$} {share:>6} {:>10} x {mean:<8} {name}", count(kernel.count))
    };
    let is_known = |kernel: &&KernelTotal| kernel.sampled.is_none_or(|sampled| sampled.samples > 0);
    kernels.iter().filter(is_known).take(KERNELS_SHOWN).map(line).collect()
}

fn busy_lines(outcome: &Outcome) -> Vec<String> {
    let mut lines = Vec::new();
    for batch in &outcome.processes {
        let whose =
            if outcome.processes.len() > 1 { format!(" in process {}", batch.process.pid) } else { String::new() };
        let Some(Totals { devices, windows, .. }) = batch.summary.as_ref().map(|summary| &summary.totals) else {
            continue;
        };
        lines.extend(devices.iter().map(|total| {
            let busy = total.busy_ns;
            let span = total.span_ns;
            let bound = match (total.exact, batch.process.sampled_one_in) {
                (true, _) => "",
                (false, Some(_)) => "about ",
                (false, None) => "at least ",
            };
            // This span would take in the time between the windows.
            let share = (*windows <= 1).then(|| format!(" of {} ({})", duration(span), percent(busy, span)));
            format!("GPU {}{whose} was busy {bound}{}{}", total.device, duration(busy), share.unwrap_or_default())
        }));
    }
    lines
}

fn why_no_window(config: &Config) -> String {
    match &config.schedule.trigger {
        Trigger::Once | Trigger::DutyCycle { .. } => "No window opened, or none is left. Try a shorter --delay.".into(),
        Trigger::Command => "No window opened. Run `gputrace start` while the program runs.".into(),
        Trigger::Profiler => "No window opened: the program did not call cudaProfilerStart.".into(),
        Trigger::Range(name) => format!("No window opened: no range was called {:?}.", name.0),
        Trigger::Steps { name, skip, .. } => {
            format!(
                "No window opened: step {} did not come. Check --skip, and that it is called {:?}.",
                skip + 1,
                name.0
            )
        }
    }
}

fn why_no_work(outcome: &Outcome, config: &Config) -> String {
    if outcome.processes.iter().any(|batch| !batch.process.libraries.is_empty()) {
        if outcome.processes.iter().flat_map(|batch| &batch.summary).any(|summary| summary.has_windows) {
            let opened = outcome.totals().any(|totals| totals.windows > 0);
            let cause = if opened { "Move the window, or widen it.".into() } else { why_no_window(config) };
            return format!("none was launched inside a window. {cause}");
        }
        if config.ring.is_some() {
            return "the ring held none from that moment. If the program ran any, give --ring a longer span.".into();
        }
        return "the program started a GPU runtime but ran nothing on it. Check that it reaches its GPU code, and --kinds.".into();
    }
    match probes::why_no_gpu_works() {
        Some(obstacle) => obstacle,
        None if probes::has_rocm() => "the program never started ROCm, or ROCm never loaded gputrace. Whatever starts \
                                       the program must pass on HSA_TOOLS_LIB and GPUTRACE_PLAN. If it runs in a \
                                       container or on another host, run gputrace in there."
            .into(),
        None if config.sampling.is_some() => {
            "the program never started CUDA, or did so in a container, on another host \
                                              or with LD_PRELOAD cleared. If so, run gputrace in there."
                .into()
        }
        None => "the program never started CUDA. If it does so in a container, on another host or with a cleared \
                 environment, run gputrace in there."
            .into(),
    }
}

fn at_most(lines: impl ExactSizeIterator<Item = String>) -> impl Iterator<Item = String> {
    let more = lines.len().saturating_sub(MOST_LISTED);
    lines.take(MOST_LISTED).chain((more > 0).then(|| format!("and {more} more")))
}
