//! Where the GPUs' time went, in a whole trace or in its steady state, over all processes.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;
use gputrace_core::Text;
use serde::Serialize;

use super::devices::{self, DeviceReport};
use super::modules::ModuleReport;
use super::operators::{CallerTotals, OperatorReport, Request, StackReport};
use super::shapes::{ShapeReport, ShapeTotals};
use super::work::{CopyTotal, KernelReport, Overall, Tables, WorkTotals};
use crate::steady_state::Part;
use crate::timeline::NameId;
use crate::{range_work, sorting, stats};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Totals {
    /// The sum of all operations, which every share of GPU time is a share of.
    pub gpu_ns: u64,
    pub gpu_error_ns: u64,
    /// What the kernels, graphs and copies have their shares of, since their estimates may add up to more.
    #[serde(skip)]
    pub by_name_ns: u64,
    /// How many operations were timed.
    pub samples: u64,
    /// Those of whose name none was.
    pub unknown_ops: u64,
    /// Without those of a process that has too few samples.
    pub devices: Vec<DeviceReport>,
    pub kernels: Vec<KernelReport>,
    /// The replays that were taken as a whole.
    pub by_graph: Vec<KernelReport>,
    pub copies: Vec<CopyTotal>,
    pub by_range: Vec<RangeReport>,
    pub by_op: Vec<OperatorReport>,
    pub by_module: Vec<ModuleReport>,
    pub by_shape: Vec<ShapeReport>,
    /// Only on request, for its size.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by_stack: Option<Vec<StackReport>>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct RangeReport {
    pub name: Text,
    pub count: u64,
    pub host_ns: u64,
    /// Of the operations that its thread launched or captured inside it, those of nested ranges too.
    pub gpu_ns: u64,
    pub gpu_ops: u64,
    /// The part of `gpu_ns` that helper threads launched while its thread waited.
    pub inferred_gpu_ns: u64,
    /// Those of `gpu_ops` whose time is unknown, for want of a sample.
    #[serde(skip_serializing_if = "is_zero")]
    pub unknown_ops: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

/// [`Totals`] while they are added up.
#[derive(Clone, Default)]
pub struct Sums {
    gpu_ns: u64,
    pub gpu_ops: u64,
    pub graphs: u64,
    devices: Vec<DeviceReport>,
    work: WorkTotals,
    ranges: BTreeMap<Text, RangeReport>,
    callers: CallerTotals,
    shapes: ShapeTotals,
}

impl Sums {
    pub fn of(part: Part<'_>, request: &Request) -> Self {
        let work = WorkTotals::of(&part.process.timeline, part.ops);
        let (graphs, gpu_ops) = work.counts();
        let mut sums = Self {
            gpu_ns: stats::sum(part.ops.iter().map(|op| op.duration_ns())),
            gpu_ops,
            graphs,
            devices: devices::report(part),
            work,
            callers: CallerTotals::of(part, request),
            shapes: ShapeTotals::of(part),
            ..Self::default()
        };
        sums.add_ranges(part);
        sums
    }

    fn add_ranges(&mut self, part: Part<'_>) {
        let timeline = &part.process.timeline;
        let (start, end) = part.on_host;
        let mut by_name = HashMap::<NameId, RangeReport>::default();
        range_work::for_each_range(timeline, part.ops, |range, launched| {
            if launched.ops > 0 || (start..end).contains(&range.start) {
                let total = by_name.entry(range.name).or_default();
                total.count += 1;
                total.gpu_ops += launched.ops;
                stats::add(&mut total.host_ns, range.end.min(end).saturating_sub(range.start.max(start)));
                stats::add(&mut total.gpu_ns, launched.gpu_ns);
                stats::add(&mut total.inferred_gpu_ns, launched.inferred_ns);
            }
        });
        if timeline.samples.as_ref().is_some_and(|samples| samples.unknown_ops > 0) {
            let unknown = Vec::from_iter(part.ops.iter().copied().filter(|&op| timeline.own_time_ns(op).is_none()));
            range_work::for_each_range(timeline, &unknown, |range, launched| {
                if let Some(total) = by_name.get_mut(&range.name) {
                    total.unknown_ops += launched.ops;
                }
            });
        }
        self.ranges.extend(by_name.into_iter().map(|(name, total)| (timeline.names.text(name).clone(), total)));
    }

    /// Adds another process's, or those of another capture of the last.
    pub fn merge(&mut self, other: Self, is_another_capture: bool) {
        stats::add(&mut self.gpu_ns, other.gpu_ns);
        self.gpu_ops += other.gpu_ops;
        self.graphs += other.graphs;
        for device in other.devices {
            let mut own = self
                .devices
                .iter_mut()
                .rev()
                .take_while(|known| is_another_capture && (known.rank, known.pid) == (device.rank, device.pid));
            match own.find(|known| known.device == device.device) {
                Some(known) => known.add_capture(&device),
                None => self.devices.push(device),
            }
        }
        self.work.merge(other.work);
        for (name, more) in other.ranges {
            let total = self.ranges.entry(name).or_default();
            total.count += more.count;
            total.gpu_ops += more.gpu_ops;
            total.unknown_ops += more.unknown_ops;
            stats::add(&mut total.host_ns, more.host_ns);
            stats::add(&mut total.gpu_ns, more.gpu_ns);
            stats::add(&mut total.inferred_gpu_ns, more.inferred_gpu_ns);
        }
        self.callers.merge(other.callers);
        self.shapes.merge(other.shapes);
    }

    /// Each table by falling GPU time.
    pub fn finish(self, request: &Request) -> Totals {
        let Overall { total_ns, error, samples, unknown_ops } = self.work.overall();
        let Tables { kernels, graphs: by_graph, copies } = self.work.finish();
        // The two differ where waits show that the samples are off.
        let gpu_ns = self.gpu_ns;
        let gpu_error_ns = error.total_ns().max(gpu_ns.abs_diff(total_ns));
        let by_name_ns = gpu_ns.max(total_ns);
        let mut by_range = Vec::from_iter(self.ranges.into_iter().map(|(name, total)| RangeReport { name, ..total }));
        sorting::by_key(&mut by_range, |range| Reverse((range.gpu_ns, range.host_ns)));
        let (by_op, by_stack, by_module) = self.callers.finish();
        let by_shape = self.shapes.finish();
        let by_stack = request.stacks.map(|_| by_stack);
        Totals {
            gpu_ns,
            gpu_error_ns,
            by_name_ns,
            samples,
            unknown_ops,
            by_graph,
            devices: self.devices,
            kernels,
            copies,
            by_range,
            by_op,
            by_module,
            by_shape,
            by_stack,
        }
    }
}
