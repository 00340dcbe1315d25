//! Where the host spent its long gaps between launches: by its samples, and else by its ranges and calls.

use std::cmp::Reverse;

use foldhash::HashSet;
use gputrace_core::{CallClass, HostKind, Text, ThreadState};

use super::compilation;
use crate::findings::phrases::{self, Group};
use crate::findings::replay::{Cuts, HostGap, Job, Model};
use crate::timeline::{HostSite, HostSiteId, NameId, Span, SpanKind};
use crate::{sorting, stats, wording};

/// What takes over this many times as long as it otherwise does is an accident.
const ONE_OFF: u64 = 4;
/// Where the program works between every two launches, their usual gap is not what a launch costs.
const SLOWEST_LAUNCH_NS: u64 = 100_000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Place {
    In(NameId, SpanKind),
    /// See [`HostSite::total_by`].
    Sampled(HostKind, Option<NameId>),
    /// In no range but the step, before a launch of that name.
    Before(Option<NameId>),
}

/// The part of a long gap that was spent in one place.
pub struct Piece<'a> {
    pub gap: &'a HostGap,
    pub ns: u64,
    pub samples: Vec<(HostSiteId, u64)>,
}

pub type PlaceTotal<'a> = Group<Place, Piece<'a>>;

/// Some places of every process.
pub struct Places<'a> {
    job: &'a Job<'a>,
    by_model: Vec<Vec<PlaceTotal<'a>>>,
}

impl Place {
    pub fn kind(self) -> HostKind {
        if let Self::Sampled(kind, _) = self { kind } else { HostKind::Code }
    }
}

impl<'a> Places<'a> {
    pub fn new(job: &'a Job<'a>, is_wanted: impl Fn(HostKind) -> bool) -> Self {
        let mut by_model = Vec::from_iter(job.models.iter().map(places));
        for places in &mut by_model {
            places.retain(|place| is_wanted(place.key.kind()));
        }
        Self { job, by_model }
    }

    /// The largest first.
    pub fn of(&self, model: &Model<'_>) -> &[PlaceTotal<'a>] {
        &self.by_model[self.job.models.partition_point(|other| other.index < model.index)]
    }

    pub fn total_ns(&self, model: &Model<'_>) -> u64 {
        stats::sum(self.of(model).iter().map(|place| place.total_ns))
    }

    pub fn gain_of_all(&self) -> Option<u64> {
        let gain = self.job.gain(|model, cuts| self.of(model).iter().for_each(|place| cut(model, place, cuts)))?;
        Some(gain.ns)
    }

    /// With the place gone on every rank.
    pub fn gain_of(&self, model: &Model<'_>, place: Place) -> Option<u64> {
        let name = label(model, place);
        let gain = self.job.gain(|model, cuts| {
            for same in self.of(model).iter().filter(|other| label(model, other.key) == name) {
                cut(model, same, cuts);
            }
        })?;
        Some(gain.ns)
    }
}

impl PlaceTotal<'_> {
    pub fn typical(&self) -> Option<&Piece<'_>> {
        phrases::typical(&Vec::from_iter(&self.members), |piece| piece.ns)
    }

    /// See [`HostSamples::chief`](crate::timeline::HostSamples::chief). `None` if that has under half of a range.
    pub fn chief<'m>(&self, model: &Model<'m>) -> Option<&'m HostSite> {
        let samples = self.members.iter().flat_map(|piece| piece.samples.iter().copied());
        let (site, ns) = model.process.timeline.host.chief(samples)?;
        let is_most = ns >= stats::sum(self.members.iter().map(|piece| piece.ns)) / 2;
        if is_most || matches!(self.key, Place::Sampled(..)) { Some(site) } else { None }
    }

    /// A sentence on how long and how often, if it comes in fewer than half of the steps.
    pub fn bursts(&self, model: &Model<'_>) -> Option<String> {
        let typical = self.typical()?;
        let typical_ns = typical.ns;
        let bursts = self.members.iter().filter(|piece| piece.ns > typical_ns / 4);
        let bursts = bursts.map(|piece| piece.gap.weight).sum::<f64>();
        if model.process.steps.is_none() || bursts >= model.steps / 2.0 || self.missed(model, typical) > bursts / 4.0 {
            return None;
        }
        let often = phrases::often(model, bursts, "once", "times");
        Some(format!(" It comes in bursts of {}, {often}.", wording::duration(typical_ns)))
    }

    /// A gap of a millisecond or two gets a sample only by chance. This counts those like `piece` that luck put elsewhere.
    fn missed(&self, model: &Model<'_>, piece: &Piece<'_>) -> f64 {
        let own = HashSet::from_iter(self.members.iter().map(|piece| piece.gap.edge));
        let look = |gap: &HostGap| (next_launch(model, gap), has_samples(model, gap));
        let (launch, is_sampled) = look(piece.gap);
        let others = model.gaps.iter().filter(|gap| gap.duration_ns() > piece.ns / 2 && !own.contains(&gap.edge));
        others.filter(|gap| look(gap) == (launch, !is_sampled)).map(|gap| gap.weight).sum()
    }
}

fn next_launch(model: &Model<'_>, gap: &HostGap) -> Option<NameId> {
    model.runs.get(gap.next_run).map(|run| model.site(run).name)
}

fn has_samples(model: &Model<'_>, gap: &HostGap) -> bool {
    let mut has_any = false;
    model.host.thread(gap.thread).divide(gap.start, gap.end, &mut |_, sample, _| has_any |= sample.is_some());
    has_any
}

fn cut(model: &Model<'_>, place: &PlaceTotal<'_>, cuts: &mut Cuts) {
    let launch_ns = model.usual_gap_ns.min(SLOWEST_LAUNCH_NS);
    for Piece { gap, ns, .. } in &place.members {
        cuts.shorten(gap.edge, (*ns).min(gap.duration_ns().saturating_sub(launch_ns)));
    }
}

/// What a place is known by on every rank.
fn label<'a>(model: &Model<'a>, place: Place) -> (std::mem::Discriminant<Place>, HostKind, Option<&'a Text>) {
    let name = match place {
        Place::In(name, _) => Some(name),
        Place::Sampled(_, name) | Place::Before(name) => name,
    };
    (std::mem::discriminant(&place), place.kind(), name.map(|name| model.process.timeline.names.text(name)))
}

/// The largest first.
fn places<'a>(model: &'a Model<'_>) -> Vec<PlaceTotal<'a>> {
    let compiling = compilation::gaps(model);
    let is_compiling = |gap: &HostGap| compiling.binary_search_by_key(&gap.edge, |one| one.edge).is_ok();
    let mut pieces = Vec::new();
    for gap in model.gaps.iter().filter(|gap| model.is_long(gap) && !is_compiling(gap)) {
        let thread = model.host.thread(gap.thread);
        let before = Place::Before(next_launch(model, gap));
        let mut parts = Vec::new();
        thread.divide(gap.start, gap.end, &mut |span, sample, ns| {
            let span = span.filter(|span| !thread.is_step(span));
            let sampled = sample.and_then(|id| model.process.timeline.host.site(id).total_by(span.is_some()));
            let place = match (sampled, span) {
                (Some((kind, place)), _) => Place::Sampled(kind, place),
                // A launch is slow when it loads code or is being traced, and a synchronise waits for work of some kind.
                (
                    _,
                    Some(Span {
                        kind: SpanKind::Call(CallClass::Launch | CallClass::GraphLaunch | CallClass::Sync),
                        ..
                    }),
                ) => return,
                (_, Some(span)) => Place::In(span.name, span.kind),
                (_, None) => before,
            };
            parts.push((place, ns, sample.map(|id| (id, ns))));
        });
        for Group { key, total_ns: ns, members } in phrases::groups(parts) {
            let piece = Piece { gap, ns, samples: members.into_iter().flatten().collect() };
            if !is_preemption(model, &piece) {
                pieces.push((key, gap.weighed(ns), piece));
            }
        }
    }
    let mut places = phrases::groups(pieces);
    // In one or two marked steps nothing can be expected to come again. With no steps, start-up is among the gaps.
    let accidents = match model.process.steps {
        Some(_) => usize::from(model.steps >= 3.0),
        None => 2,
    };
    for place in &mut places {
        discount(place, accidents);
    }
    places.retain(|place| place.total_ns > 0);
    sorting::by_key(&mut places, |place| Reverse(place.total_ns));
    places
}

/// A thread that loses its processor does so on any line, which is not to blame.
fn is_preemption(model: &Model<'_>, piece: &Piece<'_>) -> bool {
    let host = &model.process.timeline.host;
    let waits = piece.samples.iter().filter(|&&(id, _)| host.site(id).state == ThreadState::WaitingForCpu);
    stats::sum(waits.map(|&(_, ns)| ns)) > piece.ns / 10 * 9
}

/// Up to `accidents` of the longest are cut down to the next.
fn discount(place: &mut PlaceTotal<'_>, accidents: usize) {
    sorting::by_key(&mut place.members, |piece| Reverse(piece.ns));
    let usual_ns = place.members.get(accidents).map_or(0, |piece| piece.ns);
    for piece in place.members.iter_mut().take(accidents).filter(|piece| piece.ns / ONE_OFF > usual_ns) {
        piece.ns = usual_ns;
        // What it shows need not be what the others do.
        piece.samples.clear();
    }
    place.total_ns = stats::sum(place.members.iter().map(|piece| piece.gap.weighed(piece.ns)));
}
