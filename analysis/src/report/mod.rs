//! What `gputrace report` says. The field names are the keys of its JSON.

mod cause_key;
mod causes;
mod cost;
pub(crate) mod counters;
mod devices;
mod durations;
mod ending;
mod holders;
mod idle;
mod idle_stacks;
pub(crate) mod job;
mod modules;
mod operators;
mod part;
mod shapes;
mod slow_steps;
mod totals;
mod whole_run;
mod work;

use std::cmp::Reverse;

use gputrace_core::{Library, Notice, Process, Timestamp, Window};
use serde::Serialize;

use crate::trace::{ProcessTrace, Trace};
use crate::{Finding, PathStyle, Verdict, sorting};
use causes::CauseTotals;
pub use causes::{Cause, CauseKind, CauseTotal};
pub use cost::GpuCost;
pub use devices::DeviceReport;
pub use ending::LastCall;
pub use holders::HoldersReport;
pub use idle::Gap;
pub use idle_stacks::IdleStack;
pub use modules::{LayerReport, ModuleReport};
use operators::Request;
pub use operators::{OperatorPart, OperatorReport, StackReport};
use part::{ProcessPart, for_each_on_all_cores};
pub use shapes::ShapeReport;
pub use slow_steps::{SlowStep, StepsReport};
use totals::Sums;
pub use totals::{RangeReport, Totals};
pub use whole_run::{WholeRun, WholeRunDevice, WholeRunKernel};
pub use work::{CopyTotal, KernelReport};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub verdict: Verdict,
    /// The largest gain first.
    pub findings: Vec<Finding>,
    /// Why the lack of findings says nothing, if that is so.
    pub why_no_gains: Option<&'static str>,
    /// The calls that had not returned when the trace ended.
    pub open_calls: Vec<LastCall>,
    /// Of processes whose trace ends between windows.
    pub last_launches: Vec<LastCall>,
    /// Since the Unix epoch. Every `at_ns` counts from here.
    pub began_ns: u64,
    pub gpu_ops: u64,
    /// Graph replays that were taken as a whole.
    pub graphs: u64,
    pub calls: u64,
    pub ranges: u64,
    /// Why the GPUs did not compute, the largest first.
    pub causes: Vec<CauseTotal>,
    pub longest_gaps: Vec<Gap>,
    pub steps: Vec<StepsReport>,
    #[serde(flatten)]
    pub job: job::JobReport,
    pub counters: Vec<counters::CounterReport>,
    /// With stacks, which lines held the memory of PyTorch's allocator.
    pub memory_holders: Vec<HoldersReport>,
    /// Of the whole trace.
    #[serde(flatten)]
    pub totals: Totals,
    /// `None` if there are no steps.
    pub steady: Option<Steady>,
    /// Of a watched job whose ring has dropped its beginning.
    pub whole_run: Option<WholeRun>,
    pub processes: Vec<ProcessReport>,
    pub notices: Vec<Notice>,
}

/// The run without its start-up, and without what follows the last step.
#[derive(Clone, Debug, Serialize)]
pub struct Steady {
    pub at_ns: u64,
    pub duration_ns: u64,
    /// The most that a process has.
    pub steps: u64,
    /// Their work counts whole.
    pub processes_without_steps: u64,
    #[serde(flatten)]
    pub totals: Totals,
}

#[derive(Clone, Debug, Serialize)]
pub struct ProcessReport {
    pub pid: u32,
    pub name: String,
    pub host: String,
    pub rank: Option<u32>,
    /// How many traces of it there are.
    pub captures: u64,
    /// `None` if its trace has no end marker.
    pub ending: Option<&'static str>,
    pub cause_of_death: Option<String>,
    pub dumped_because: Option<String>,
    /// `None` if the whole run was timed.
    pub windows: Option<Vec<WindowReport>>,
    pub libraries: Vec<Library>,
    pub imported_from: Option<String>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct WindowReport {
    pub at_ns: u64,
    pub duration_ns: u64,
}

impl Report {
    /// With `stacks`, it also totals the GPU's time by stack.
    pub fn new(trace: Trace, stacks: Option<PathStyle>) -> Self {
        let request = Request { stacks, counter: trace.counter.clone() };
        let findings = trace.findings();
        let why_no_gains = trace.why_no_gains().filter(|_| findings.iter().all(|finding| finding.gain_ns == 0));
        let job = job::JobReport::new(&trace);
        let mut report =
            Self { verdict: trace.verdict, findings, why_no_gains, began_ns: trace.began.0, job, ..Self::default() };
        let ends = trace.processes.iter().filter_map(|one| Some((&one.info.process, one.info.summary.as_ref()?)));
        report.whole_run = WholeRun::new(&Vec::from_iter(ends));
        report.counters = trace.counters.finish();
        let mut all = AllParts::default();
        report.job.add_causes(&mut all.causes);
        drop(trace.job);
        let prepare = |mut process: ProcessTrace| {
            let gap = trace.large_job.as_ref().and_then(|large_job| large_job.bring_back(&mut process));
            (ProcessPart::new(&process, trace.began, &request), process, gap)
        };
        for_each_on_all_cores(trace.processes, prepare, |(part, process, gap)| {
            if let Some(gap) = gap {
                report.verdict.add_gap(gap);
            }
            all.add(part);
            report.add_process(process, trace.began);
        });
        all.finish(report, &request)
    }

    fn add_process(&mut self, process: ProcessTrace, began: Timestamp) {
        ending::add_missing_ranges(&process, &mut self.verdict);
        self.open_calls.extend(ending::open_calls(&process));
        self.last_launches.extend(ending::last_launches(&process));
        self.memory_holders.extend(holders::report(&process, began));
        self.calls += process.timeline.call_count;
        self.ranges += process.timeline.range_count;
        for notice in &process.info.notices {
            if !self.notices.contains(notice) {
                self.notices.push(notice.clone());
            }
        }
        let is_another_capture = process.info.is_another_capture;
        let mut own = ProcessReport::new(process, began);
        if let Some(earlier) = self.processes.pop_if(|_| is_another_capture) {
            own.captures += earlier.captures;
            own.windows = earlier.windows.zip(own.windows).map(|(earlier, later)| [earlier, later].concat());
        }
        self.processes.push(own);
    }
}

/// The processes' parts, added up.
#[derive(Default)]
struct AllParts {
    whole: Sums,
    steady: Sums,
    steady_span: Option<(u64, u64)>,
    processes_without_steps: u64,
    causes: CauseTotals,
    longest_gaps: Vec<Gap>,
    steps: Vec<StepsReport>,
}

impl AllParts {
    fn add(&mut self, part: ProcessPart) {
        match (part.steady_span, self.steady_span) {
            (Some((start, end)), Some((first, last))) => self.steady_span = Some((start.min(first), end.max(last))),
            (Some(span), None) => self.steady_span = Some(span),
            (None, _) => self.processes_without_steps += u64::from(part.whole.gpu_ops + part.whole.graphs > 0),
        }
        self.whole.merge(part.whole, part.is_another_capture);
        self.steady.merge(part.steady, part.is_another_capture);
        self.causes.merge(part.causes);
        self.steps.extend(part.steps);
        self.longest_gaps.extend(part.longest_gaps);
        sorting::by_key(&mut self.longest_gaps, |gap| Reverse(gap.duration_ns));
        self.longest_gaps.truncate(idle::LONGEST_KEPT);
    }

    fn finish(self, report: Report, request: &Request) -> Report {
        let steady = self.steady_span.map(|(start, end)| Steady {
            at_ns: start.saturating_sub(report.began_ns),
            duration_ns: end - start,
            steps: self.steps.iter().map(|steps| steps.steady_count as u64).max().unwrap_or(0),
            processes_without_steps: self.processes_without_steps,
            totals: self.steady.finish(request),
        });
        Report {
            gpu_ops: self.whole.gpu_ops,
            graphs: self.whole.graphs,
            totals: self.whole.finish(request),
            steady,
            causes: self.causes.finish(),
            longest_gaps: self.longest_gaps,
            steps: self.steps,
            ..report
        }
    }
}

/// Why one process's GPUs waited during its steady steps.
pub(crate) fn steady_idle_causes(process: &ProcessTrace) -> impl Iterator<Item = CauseTotal> {
    let mut causes = CauseTotals::default();
    idle::explain(process, 0, &mut causes);
    causes.finish().into_iter().filter(|total| total.cause.kind.is_steady())
}

impl ProcessReport {
    fn new(process: ProcessTrace, began: Timestamp) -> Self {
        let Process { pid, name, host, rank, libraries, imported_from, .. } = process.info.process;
        let end = process.info.summary.as_ref();
        let window = |one: &Window| WindowReport { at_ns: one.start.since(began), duration_ns: one.duration_ns() };
        Self {
            pid,
            name,
            host,
            rank,
            captures: 1,
            ending: end.map(|end| end.ending.name()),
            cause_of_death: end.and_then(|end| end.ending.cause_of_death()).map(String::from),
            dumped_because: end.and_then(|end| end.dumped_because.clone()),
            windows: process.windows.all().map(|all| all.iter().map(window).collect()),
            libraries,
            imported_from,
        }
    }
}
