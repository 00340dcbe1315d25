//! Answers from batches. It knows no vendor and no file format.
#![cfg_attr(not(feature = "reports"), allow(dead_code, reason = "the reports use the rest"))]

mod busy_time;
mod coverage;
mod estimator;
mod held_share;
mod live_steps;
mod period;
mod range_names;
mod running_totals;
mod sorting;
mod stats;
mod verdict;
mod whole_run;

pub use live_steps::{LiveStep, LiveSteps};
pub use running_totals::{RunningTotals, merge_kernels};
pub use verdict::{Fault, Timing, UnfinishedWork, Verdict};
pub use whole_run::whole_run_totals;

#[cfg(feature = "reports")]
mod align;
#[cfg(feature = "reports")]
mod attribution;
#[cfg(feature = "reports")]
mod counter_value;
#[cfg(feature = "reports")]
mod diff;
#[cfg(feature = "reports")]
mod drawings;
#[cfg(feature = "reports")]
mod edit;
#[cfg(feature = "reports")]
mod findings;
#[cfg(feature = "reports")]
mod helper_threads;
#[cfg(feature = "reports")]
mod host_activity;
#[cfg(feature = "reports")]
mod job;
#[cfg(feature = "reports")]
mod kernel_sizes;
#[cfg(feature = "reports")]
mod large_job;
#[cfg(feature = "reports")]
mod last_calls;
#[cfg(feature = "reports")]
mod module_path;
#[cfg(feature = "reports")]
mod nesting;
#[cfg(feature = "reports")]
mod overview;
#[cfg(feature = "reports")]
mod process_table;
#[cfg(feature = "reports")]
mod range_work;
#[cfg(feature = "reports")]
mod report;
#[cfg(feature = "reports")]
mod sampled;
#[cfg(feature = "reports")]
mod search;
#[cfg(feature = "reports")]
mod shapes;
#[cfg(feature = "reports")]
mod short_names;
#[cfg(feature = "reports")]
mod steady_state;
#[cfg(feature = "reports")]
mod steps;
#[cfg(feature = "reports")]
mod timed_windows;
#[cfg(feature = "reports")]
mod timeline;
#[cfg(feature = "reports")]
mod trace;
#[cfg(feature = "reports")]
mod traced_dispatches;
#[cfg(feature = "reports")]
pub mod wording;

#[cfg(feature = "reports")]
pub use align::{Alignment, ClockMap, align};
#[cfg(feature = "reports")]
pub use attribution::{NO_OPERATOR, PathStyle};
#[cfg(feature = "reports")]
pub use counter_value::CounterValue;
#[cfg(feature = "reports")]
pub use diff::{Change, Diff, Grouping, IdleChange, Judgement, Profile, Status};
#[cfg(feature = "reports")]
pub use drawings::Drawings;
#[cfg(feature = "reports")]
pub use edit::{Edit, Editor};
#[cfg(feature = "reports")]
pub use findings::{Finding, FindingKind};
#[cfg(feature = "reports")]
pub use job::{GroupFacts, Job};
#[cfg(feature = "reports")]
pub use overview::Overview;
#[cfg(feature = "reports")]
pub use report::counters::{CounterReport, LineTotal, StallTotal, samples_in};
#[cfg(feature = "reports")]
pub use report::job::{
    CollectiveTotal, GroupReport, JobReport, Lateness, LatenessKind, RankReport, StragglerReport, StuckCollective,
    Waiters,
};
#[cfg(feature = "reports")]
pub use report::{
    Cause, CauseKind, CauseTotal, CopyTotal, DeviceReport, Gap, GpuCost, HoldersReport, IdleStack, KernelReport,
    LastCall, LayerReport, ModuleReport, OperatorPart, OperatorReport, ProcessReport, RangeReport, Report, ShapeReport,
    SlowStep, StackReport, Steady, StepsReport, Totals, WholeRun, WholeRunDevice, WholeRunKernel, WindowReport,
};
#[cfg(feature = "reports")]
pub use short_names::shortened;
#[cfg(feature = "reports")]
pub use timeline::Holder;
#[cfg(feature = "reports")]
pub use trace::{Trace, TraceBuilder};
#[cfg(feature = "reports")]
pub use traced_dispatches::TracedDispatch;
