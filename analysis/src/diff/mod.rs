//! Compares two traces, and tells a change from noise. The field names are the keys of its JSON.

mod estimate;
mod profile;
mod spelling;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use gputrace_core::Text;
use serde::Serialize;

use crate::estimator::Error;
use crate::report::Cause;
use crate::sorting;
use estimate::{Estimates, VALUES_FOR_SPREAD};
pub use profile::{Grouping, Profile};
use profile::{Row, Side, Times};
use spelling::respell;

/// Runs differ by this much in ways that no spread within a run shows.
const LEAST_NOISE: f64 = 0.01;
/// A collective's time is mostly waiting for other ranks.
const LEAST_NOISE_OF_COLLECTIVES: f64 = 0.2;
/// The host's speed depends on the core that it gets, and on what else runs.
const LEAST_NOISE_OF_HOST_TIME: f64 = 0.08;
/// About so many make the error that sampling states, which has a margin for what few samples miss.
const STANDARD_ERRORS_IN_AN_ERROR: f64 = 2.5;
/// A row that is less than this share of the total cannot fail a comparison by itself.
const LEAST_GATING_SHARE: f64 = 0.05;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Slower,
    Faster,
    Added,
    Removed,
    /// Within the noise.
    Same,
    /// One side launched it, and has no sample of it.
    Unknown,
}

/// Times and counts are for one step if the comparison is, and otherwise totals.
#[derive(Clone, Debug, Serialize)]
pub struct Change {
    pub name: Text,
    pub status: Status,
    pub base_ns: u64,
    pub new_ns: u64,
    pub base_count: f64,
    pub new_count: f64,
    /// `None` where the base took no time.
    pub change_pct: Option<f64>,
    pub noise_pct: Option<f64>,
    #[serde(skip)]
    estimates: Estimates,
    #[serde(skip)]
    least_noise_ns: f64,
}

/// A cause of idle time, in the mean step.
#[derive(Clone, Debug, Serialize)]
pub struct IdleChange {
    #[serde(flatten)]
    pub cause: Cause,
    pub base_ns: u64,
    pub new_ns: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Diff {
    pub by: Grouping,
    pub per_step: bool,
    pub base: Side,
    pub new: Side,
    /// A step's duration. `None` unless the comparison is for each step.
    pub step: Option<Change>,
    /// All GPU operations but communication, and those that either side has no sample of.
    pub total: Change,
    /// By the size of the change, those within the noise last.
    pub changes: Vec<Change>,
    /// Those that grew most first.
    pub idle: Vec<IdleChange>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Judgement {
    Passes,
    Slower,
    /// It may be slower by up to this many percent.
    TooNoisy(f64),
}

impl Change {
    fn new(name: Text, estimates: Estimates, [base_count, new_count]: [f64; 2], least_noise_ns: f64) -> Self {
        let best = estimates.best();
        let noise = best.noise().max(least_noise_ns);
        let status = if base_count == 0.0 && new_count > 0.0 {
            Status::Added
        } else if new_count == 0.0 && base_count > 0.0 {
            Status::Removed
        } else if best.growth() > noise {
            Status::Slower
        } else if best.growth() < -noise {
            Status::Faster
        } else {
            Status::Same
        };
        let [change_pct, noise_pct] =
            [best.growth(), noise].map(|ns| (best.base > 0.0).then(|| 100.0 * ns / best.base));
        let [base_ns, new_ns] = [best.base, best.new].map(|ns| ns.round() as u64);
        Self { name, status, base_ns, new_ns, base_count, new_count, change_pct, noise_pct, estimates, least_noise_ns }
    }

    /// It passes only if it is within `percent`, and the noise could not hide twice that.
    pub fn judge(&self, percent: f64) -> Judgement {
        let (best, mean) = (self.estimates.best(), self.estimates.mean);
        let limit = (best.base * percent / 100.0).max(self.least_noise_ns);
        if best.growth() > limit.max(best.noise()) {
            return Judgement::Slower;
        }
        let is_within = best.growth() <= limit && best.growth() + best.standard_error() * 2.0 <= limit * 2.0;
        // One slow step puts the mean one standard error off, and four put it about two. Those are no mere outliers.
        let has_more_slow_steps = mean.growth() > limit.max(mean.standard_error() * 1.9);
        let doubt = if has_more_slow_steps { mean } else { best };
        if is_within && !has_more_slow_steps {
            Judgement::Passes
        } else {
            Judgement::TooNoisy(100.0 * (doubt.growth() + doubt.noise()) / doubt.base.max(1.0))
        }
    }
}

/// Things of several names on the two sides, summed.
fn compare(name: Text, sides: [&Times; 2], parts: &[[&Row; 2]], least_noise: f64) -> Change {
    let divisors = sides.map(Times::divisor);
    let estimates = if sides.iter().all(|times| times.slots() >= VALUES_FOR_SPREAD) {
        let [base, new] = [0, 1].map(|side| sides[side].by_slot(parts.iter().map(|part| part[side])));
        Estimates::of_steps(&base, &new)
    } else {
        let of_part = |[base, new]: &[&Row; 2]| Estimates::of_launches(&base.values, &new.values, divisors);
        parts.iter().map(of_part).fold(Estimates::default(), Estimates::plus)
    };
    let count = |side: usize| parts.iter().map(|part| part[side].values.len()).sum::<usize>() as f64 / divisors[side];
    let [base, new] = [0, 1].map(|side| {
        let error = parts.iter().map(|part| part[side].error).fold(Error::default(), Error::plus);
        Error { random_ns: error.random_ns / divisors[side], timer_ns: error.timer_ns / divisors[side] }
    });
    // What two sampled traces' timers have in common cancels.
    let estimates =
        estimates.with_more_variance((base.random_ns.hypot(new.random_ns) / STANDARD_ERRORS_IN_AN_ERROR).powi(2));
    let least_noise_ns = estimates.best().base * least_noise + (base.timer_ns - new.timer_ns).abs();
    let change = Change::new(name, estimates, [0, 1].map(count), least_noise_ns);
    if parts.iter().any(is_unknown) && !matches!(change.status, Status::Added | Status::Removed) {
        return Change { status: Status::Unknown, change_pct: None, noise_pct: None, ..change };
    }
    change
}

fn is_unknown(part: &[&Row; 2]) -> bool {
    part.iter().any(|row| row.is_unknown)
}

fn compare_steps(sides: [&Times; 2]) -> Change {
    let [base, new] = sides.map(|times| times.by_slot([&times.durations]));
    let estimates = Estimates::of_steps(&base, &new);
    let step_ns = estimates.best().base;
    let host_ns = (sides[0].host_ns as f64 / sides[0].divisor()).min(step_ns);
    Change::new(
        "Step time".into(),
        estimates,
        [1.0; 2],
        (step_ns * LEAST_NOISE).max(host_ns * LEAST_NOISE_OF_HOST_TIME),
    )
}

fn compare_idle_time(sides: [&Times; 2]) -> Vec<IdleChange> {
    let mut changes = Vec::new();
    for cause in BTreeSet::from_iter(sides.iter().flat_map(|times| times.idle_ns.keys())) {
        let [base_ns, new_ns] = sides.map(|times| times.idle_ns.get(cause).map_or(0, |ns| ns / times.divisor() as u64));
        changes.push(IdleChange { cause: cause.clone(), base_ns, new_ns });
    }
    sorting::by_key(&mut changes, |change| i128::from(change.base_ns) - i128::from(change.new_ns));
    changes
}

/// `None` unless both have steps, and of the same kind. If two runs launch their common kernels about equally often, and
/// yet one has more of them in a step, then what was inferred to be a step in one is something else in the other.
fn stepwise<'a>(base: &'a Profile, new: &'a Profile) -> Option<[&'a Times; 2]> {
    let sides = [base.stepwise.as_ref()?, new.stepwise.as_ref()?];
    let common = || base.whole.ops.keys().filter(|name| new.whole.ops.contains_key(*name));
    let launches = |times: &Times| {
        common().filter_map(|name| times.ops.get(name)).map(|row| row.values.len()).sum::<usize>() as f64
            / times.divisor()
    };
    let are_alike = |[a, b]: [f64; 2]| a.max(b) <= a.min(b) * 1.1;
    let differ_in_kind = (base.are_steps_inferred || new.are_steps_inferred)
        && are_alike([&base.whole, &new.whole].map(launches))
        && !are_alike(sides.map(launches));
    (!differ_in_kind).then_some(sides)
}

impl Diff {
    pub fn new(mut base: Profile, new: Profile, by: Grouping) -> Self {
        respell(&mut base.whole.ops, &new.whole.ops);
        if let (Some(base), Some(new)) = (&mut base.stepwise, &new.stepwise) {
            respell(&mut base.ops, &new.ops);
        }
        let stepwise = stepwise(&base, &new);
        let sides = stepwise.unwrap_or([&base.whole, &new.whole]);
        let none = Row::default();
        let rows = |table: fn(&Times) -> &BTreeMap<Text, Row>| {
            let names: BTreeSet<_> = sides.into_iter().flat_map(|times| table(times).keys()).collect();
            let both = |name| sides.map(|times| table(times).get(name).unwrap_or(&none));
            names.into_iter().map(|name| (name.clone(), both(name))).collect::<Vec<_>>()
        };
        let communicates = |part: &[&Row; 2]| part.iter().any(|row| row.communicates);
        let ops = rows(|times| &times.ops);
        let parts =
            Vec::from_iter(ops.iter().map(|&(_, part)| part).filter(|part| !communicates(part) && !is_unknown(part)));
        let total = compare("GPU time".into(), sides, &parts, LEAST_NOISE);
        let mut changes = Vec::new();
        for (name, part) in if by == Grouping::Kernel { ops } else { rows(|times| &times.groups) } {
            let least_noise = if communicates(&part) { LEAST_NOISE_OF_COLLECTIVES } else { LEAST_NOISE };
            changes.push(compare(name, sides, &[part], least_noise));
        }
        sorting::by_key(&mut changes, |row| {
            (row.status == Status::Same, row.status == Status::Unknown, Reverse(row.new_ns.abs_diff(row.base_ns)))
        });
        let (step, idle) = (stepwise.map(compare_steps), compare_idle_time(sides));
        Self { by, per_step: step.is_some(), base: base.side, new: new.side, step, total, changes, idle }
    }

    /// The large rows that are slower by more than `percent`, and by more than their noise.
    pub fn slower_rows(&self, percent: f64) -> impl Iterator<Item = &Change> {
        let is_large = |row: &&Change| row.new_ns as f64 >= self.total.new_ns as f64 * LEAST_GATING_SHARE;
        let is_slower = move |row: &&Change| row.status == Status::Slower && row.judge(percent) == Judgement::Slower;
        self.changes.iter().filter(is_large).filter(is_slower)
    }
}
