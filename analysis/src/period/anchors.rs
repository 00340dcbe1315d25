//! Proposes launches that may come once in each step.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::launch::Sequence;
use crate::sorting;

/// Of the ids that come about equally often, this many are tried.
const TRIED_FOR_A_COUNT: usize = 3;
const MAX_IDS_TRIED: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Anchor {
    id: u32,
    /// For a step in which no id comes only once: which of the id's launches is meant.
    context: Option<Context>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Context {
    launches_until_it_recurs: u32,
    next_id: u32,
}

impl Anchor {
    pub fn needs_context(self) -> bool {
        self.context.is_some()
    }

    pub fn positions(self, sequence: Sequence<'_>) -> Vec<u32> {
        let all = (0..).zip(sequence.launches).filter(|(_, launch)| launch.id == self.id).map(|(at, _)| at);
        match self.context {
            None => all.collect(),
            Some(wanted) => {
                let pairs = all.clone().zip(all.skip(1));
                pairs.filter(|&(at, next)| context(sequence, at, next) == wanted).map(|(at, _)| at).collect()
            }
        }
    }
}

fn context(sequence: Sequence<'_>, at: u32, next: u32) -> Context {
    Context { launches_until_it_recurs: next - at, next_id: sequence.launches[at as usize + 1].id }
}

/// How evenly something recurs.
#[derive(Clone, Copy, Default)]
struct Spacing {
    count: u64,
    last: u64,
    last_gap: u64,
    /// The sum of the gaps that were about as long as the one before.
    even: u64,
}

impl Spacing {
    #[inline]
    fn add(&mut self, position: u64) {
        let gap = if self.count == 0 { 0 } else { position - self.last };
        if gap.abs_diff(self.last_gap) <= gap / 8 {
            self.even += gap;
        }
        *self = Self { count: self.count + 1, last: position, last_gap: gap, ..*self };
    }
}

pub fn candidates(sequence: Sequence<'_>) -> Vec<Anchor> {
    let mut anchors = Vec::new();
    for id in likely_ids(sequence) {
        let plain = Anchor { id, context: None };
        anchors.push(plain);
        if let Some(context) = rarer_context(sequence, &plain.positions(sequence)) {
            anchors.push(Anchor { id, context: Some(context) });
        }
    }
    anchors
}

fn likely_ids(sequence: Sequence<'_>) -> Vec<u32> {
    let mut spacings = vec![Spacing::default(); sequence.kinds.len()];
    // In operations, so that a graph's replay weighs as much as its nodes.
    let mut position = 0;
    for launch in sequence.launches {
        spacings[launch.id as usize].add(position);
        position += u64::from(sequence.kind(launch.id).ops);
    }
    let mut ids: Vec<(u32, Spacing)> = (0..).zip(spacings).filter(|(_, spacing)| spacing.count >= 3).collect();
    sorting::by_key(&mut ids, |(_, spacing)| Reverse(spacing.count));
    let mut chosen = Vec::new();
    let mut rest = &mut ids[..];
    while let Some(&(_, most)) = rest.first() {
        let (alike, others) = rest.split_at_mut(rest.partition_point(|(_, one)| one.count * 10 >= most.count * 9));
        sorting::by_key(alike, |(_, spacing)| Reverse(spacing.even));
        // Irregular steps lack some launches and repeat others, so ids with different counts see different steps.
        let mut counts = Vec::new();
        for &(id, spacing) in alike.iter() {
            if counts.len() < TRIED_FOR_A_COUNT && !counts.contains(&spacing.count) {
                counts.push(spacing.count);
                chosen.push((id, spacing.even));
            }
        }
        rest = others;
    }
    sorting::by_key(&mut chosen, |&(_, even)| Reverse(even));
    chosen.into_iter().take(MAX_IDS_TRIED).map(|(id, _)| id).collect()
}

/// Of the contexts that at most about half of an id's launches have, the one that recurs most evenly.
fn rarer_context(sequence: Sequence<'_>, positions: &[u32]) -> Option<Context> {
    let mut spacings = HashMap::<Context, Spacing>::default();
    for pair in positions.windows(2) {
        spacings.entry(context(sequence, pair[0], pair[1])).or_default().add(pair[0].into());
    }
    spacings.retain(|_, spacing| spacing.even > 0 && spacing.count * 5 <= positions.len() as u64 * 3);
    // A context that comes twice in a step can seem even too, but covers less of it.
    spacings.into_iter().max_by_key(|&(context, spacing)| (spacing.even, context)).map(|(context, _)| context)
}
