//! Running totals in bounded memory, cheap enough for the writer to keep.

use std::collections::BTreeMap;

use foldhash::HashMap;
use gputrace_core::{Detail, KernelTotal, Queue, SampleError, Slice, Text, Timed, Totals, Unsampled, Window};

use crate::busy_time::BusyTime;
use crate::estimator::{Estimator, Size, Stratum};
use crate::sorting;

/// Work of further names is totalled under one.
const MAX_NAMES: usize = 4096;

/// What tells work of one name apart.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Kernel,
    PageableCopy,
    Other,
}

impl Kind {
    #[inline]
    fn of(work: Unsampled) -> Self {
        match work {
            Unsampled::Kernel { .. } => Self::Kernel,
            Unsampled::Memcpy { pageable: true, .. } => Self::PageableCopy,
            _ => Self::Other,
        }
    }
}

/// One batch's work, by the address of its name, its device and its size: a batch has few names, and they are long.
type BatchWork<'a> = HashMap<(*const u8, u32, Size, Unsampled), (&'a Text, Stratum)>;

#[derive(Default)]
pub struct RunningTotals {
    counts: Totals,
    /// For each device.
    work: HashMap<(Text, Kind), BTreeMap<u32, Estimator>>,
    devices: BTreeMap<u32, BusyTime>,
}

impl RunningTotals {
    pub fn add(&mut self, slices: &[Slice]) {
        let mut batch = BatchWork::default();
        for slice in slices {
            match &slice.detail {
                Detail::Op(op) => {
                    let work = Unsampled::like(op.kind, op.graph);
                    let queue = slice.track.queue();
                    let stratum = self.count(&mut batch, &slice.name, work, Size::of_op(op.kind), queue);
                    let timed = Timed::read(&slice.args);
                    stratum.add_timed(slice.duration_ns(), timed);
                    if let Some(queue) = queue {
                        let end = slice.start.0 + slice.duration_ns();
                        self.devices.entry(queue.device).or_default().add_timed(slice.start.0, end, timed.weight);
                    }
                }
                Detail::Call(call) => {
                    self.counts.calls += 1;
                    if let Some(work) = call.unsampled {
                        let name = call.kernel.as_ref().unwrap_or(&slice.name);
                        self.count(&mut batch, name, work, Size::of_launch(work, call.bytes), call.queue)
                            .add_unsampled();
                        if let Some(queue) = call.queue {
                            self.devices.entry(queue.device).or_default().reach(slice.start.0, slice.start.0);
                        }
                    }
                }
                Detail::Range(_) | Detail::Mark(_) => self.counts.ranges += 1,
                Detail::Lost { reason, count } => self.counts.lost.add(*reason, *count),
                Detail::GpuRange(_) | Detail::Host(_) => {}
                Detail::Other { .. } => {
                    if let Some(window) = Window::of(slice) {
                        self.counts.windows += 1;
                        self.counts.timed_until = self.counts.timed_until.max(window.end);
                        self.counts.windows_ns = self.counts.windows_ns.saturating_add(window.duration_ns());
                    }
                }
            }
        }
        for ((_, device, size, work), (name, stratum)) in batch {
            let mut key = (work.name().map_or_else(|| name.clone(), Text::from), Kind::of(work));
            if self.work.len() >= MAX_NAMES && !self.work.contains_key(&key) {
                key.0 = "(other kernels)".into();
            }
            self.work.entry(key).or_default().entry(device).or_default().add(size, &stratum);
        }
    }

    pub fn totals(&mut self) -> Totals {
        let mut kernels = Vec::new();
        // Only of the devices that have such work.
        let mut unsampled_ns = BTreeMap::<u32, u64>::new();
        for ((name, kind), devices) in &self.work {
            let mut on_all = Estimator::default();
            for (&device, estimator) in devices {
                on_all.merge(estimator);
                let estimate = estimator.estimate();
                if estimate.samples < estimate.count {
                    let sum = unsampled_ns.entry(device).or_default();
                    *sum = sum.saturating_add(estimate.unsampled_ns);
                }
            }
            if *kind == Kind::Kernel {
                let estimate = on_all.estimate();
                let error = SampleError { samples: estimate.samples, error_ns: estimate.error_ns() };
                let sampled = Some(error).filter(|error| error.error_ns != Some(0) || error.samples < estimate.count);
                kernels.push(KernelTotal {
                    name: name.clone(),
                    count: estimate.count,
                    total_ns: estimate.total_ns,
                    sampled,
                });
            }
        }
        let devices =
            self.devices.iter_mut().map(|(&device, busy)| busy.total(device, unsampled_ns.get(&device).copied()));
        Totals { kernels: merge_kernels(kernels), devices: devices.collect(), ..self.counts.clone() }
    }

    /// Counts an operation, and returns its stratum.
    #[inline]
    fn count<'a, 'b>(
        &mut self,
        batch: &'b mut BatchWork<'a>,
        name: &'a Text,
        work: Unsampled,
        size: Size,
        queue: Option<Queue>,
    ) -> &'b mut Stratum {
        *if let Unsampled::Replay { .. } = work { &mut self.counts.graphs } else { &mut self.counts.gpu_ops } += 1;
        let key = (name.as_ptr(), queue.map_or(0, |queue| queue.device), size, work);
        &mut batch.entry(key).or_insert((name, Stratum::default())).1
    }
}

/// Adds up the totals of one name, and sorts by falling time.
pub fn merge_kernels(totals: impl IntoIterator<Item = KernelTotal>) -> Vec<KernelTotal> {
    let mut merged: Vec<_> = totals.into_iter().collect();
    sorting::by(&mut merged, |a, b| a.name.cmp(&b.name));
    merged.dedup_by(|next, sum| {
        let same = next.name == sum.name;
        if same {
            add_kernel(sum, next);
        }
        same
    });
    sorting::by_key(&mut merged, |kernel| std::cmp::Reverse(kernel.total_ns));
    merged
}

/// Launches whose time is unknown are taken to be like the others, give or take all of it.
fn add_kernel(sum: &mut KernelTotal, more: &KernelTotal) {
    let count = sum.count + more.count;
    let mut total_ns = sum.total_ns.saturating_add(more.total_ns);
    if sum.sampled.or(more.sampled).is_some() {
        let [mut samples, mut known, mut error_ns] = [0u64; 3];
        for part in [&*sum, more] {
            let error = part.sampled.unwrap_or(SampleError { samples: part.count, error_ns: Some(0) });
            samples += error.samples;
            known += if error.samples > 0 { part.count } else { 0 };
            error_ns = error_ns.saturating_add(error.error_ns.unwrap_or(0));
        }
        let unknown_ns = (total_ns as f64 * (count - known) as f64 / known.max(1) as f64) as u64;
        total_ns = total_ns.saturating_add(unknown_ns);
        sum.sampled =
            Some(SampleError { samples, error_ns: (samples > 0).then(|| error_ns.saturating_add(unknown_ns)) });
    }
    sum.count = count;
    sum.total_ns = total_ns;
}
