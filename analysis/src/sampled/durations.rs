//! How long each operation that was not timed is expected to have taken.
//!
//! One kernel of one size may take longer in one range, or from one line, than in another. So each such *context* leans
//! toward its own samples, while all of them together keep the estimator's total.

use foldhash::HashMap;

use crate::estimator::{Error, Estimator, Size};
use crate::nesting::{Nesting, RangeStackId};
use crate::timeline::{CopyKind, NameId, ProcessTimeline, SiteEstimate, StackIndex};

type StratumKey = (NameId, Option<CopyKind>, Size);

#[derive(Default)]
struct Context {
    unsampled: f64,
    samples: f64,
    weight: f64,
    weighted_ns: f64,
}

impl Context {
    /// The stratum's mean counts as half a sample.
    fn mean_ns(&self, stratum_ns: f64) -> f64 {
        let own_share = self.samples / (self.samples + 0.5);
        stratum_ns + own_share * (self.weighted_ns / self.weight.max(1.0) - stratum_ns)
    }
}

/// By operation, and zero where the time is known or unknown. It also fills in each site's estimate.
pub fn estimate(timeline: &mut ProcessTimeline) -> Vec<f32> {
    let mut estimators = HashMap::<_, Estimator>::default();
    for (site, stratum) in timeline.sites.iter().zip(timeline.strata(&timeline.ops)) {
        estimators.entry((site.name, site.copy)).or_default().add(site.size, &stratum);
    }
    let expected = |&(name, copy, size): &StratumKey| estimators[&(name, copy)].expected(size);

    let (context_of, contexts) = contexts(timeline);
    // For each stratum: its mean, its contexts, and what those expect of its launches.
    let mut strata = HashMap::<StratumKey, (f64, f64, Context)>::default();
    for (key, context) in &contexts {
        let mean_ns = || expected(key).map_or(0.0, |expected| expected.mean_ns);
        let (mean_ns, count, sums) = strata.entry(*key).or_insert_with(|| (mean_ns(), 0.0, Context::default()));
        *count += 1.0;
        sums.unsampled += context.unsampled;
        sums.samples += context.samples;
        sums.weighted_ns += context.unsampled * context.mean_ns(*mean_ns);
    }
    let by_context = Vec::from_iter(contexts.iter().map(|(key, context)| {
        let (mean_ns, _, sums) = &strata[key];
        (context.mean_ns(*mean_ns) * mean_ns * sums.unsampled / sums.weighted_ns.max(f64::MIN_POSITIVE)) as f32
    }));

    let by_site = Vec::from_iter(timeline.sites.iter().map(|site| {
        let key = (site.name, site.copy, site.size);
        let each = expected(&key);
        let error = each.map(|each| each.error).unwrap_or_default();
        let groups = strata.get(&key).map_or(1.0, |(_, count, sums)| count.min(sums.samples).max(1.0));
        SiteEstimate { each, error_in_group: Error { random_ns: error.random_ns * groups.sqrt(), ..error } }
    }));
    let unknown_ops = timeline.ops.iter().filter(|op| by_site[op.site as usize].each.is_none()).count() as u64;
    let of_op =
        |(&op, context): (_, u32)| if timeline.site(op).is_unsampled { by_context[context as usize] } else { 0.0 };
    let expected_ns = timeline.ops.iter().zip(context_of).map(of_op).collect();
    if let Some(samples) = &mut timeline.samples {
        samples.by_site = by_site;
        samples.unknown_ops = unknown_ops;
    }
    expected_ns
}

/// Each operation's context, and all of them.
fn contexts(timeline: &ProcessTimeline) -> (Vec<u32>, Vec<(StratumKey, Context)>) {
    let nesting = Nesting::new(timeline.ranges());
    let mut ids = HashMap::<(StratumKey, StackIndex, Option<RangeStackId>), u32>::default();
    let mut contexts = Vec::new();
    let mut context_of = Vec::with_capacity(timeline.ops.len());
    for &op in &timeline.ops {
        let site = timeline.site(op);
        let key = (site.name, site.copy, site.size);
        let ranges = site.thread.zip(op.launched()).and_then(|(thread, at)| Some(nesting.at(thread, at)?.0));
        let id = *ids.entry((key, site.stack, ranges)).or_insert_with(|| {
            contexts.push((key, Context::default()));
            contexts.len() as u32 - 1
        });
        context_of.push(id);
        let context = &mut contexts[id as usize].1;
        match timeline.timed(op).map(|timed| f64::from(timed.weight - 1)) {
            None => context.unsampled += 1.0,
            Some(0.0) => {}
            Some(weight) => {
                context.samples += 1.0;
                context.weight += weight;
                context.weighted_ns += weight * op.duration_ns() as f64;
            }
        }
    }
    (context_of, contexts)
}
