//! What the samples of the host show, with each distinct sample kept once.

use std::cmp::Reverse;
use std::hash::Hash;

use foldhash::HashMap;
use gputrace_core::{Frame, HostKind, HostSample, Place, Slice, Text, ThreadId, ThreadState};

use super::names::{NameId, NameTable};
use super::stack_table::StackIndex;
use crate::sorting;

/// The function of a file's top level, which holds a whole program and is no one piece of work.
pub const TOP_LEVEL: &str = "<module>";

/// An index into [`HostSamples::sites`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostSiteId(pub u32);

/// All that many samples have in common.
#[derive(Clone, Copy)]
pub struct HostSite {
    /// Its kind in words, its function, or at a file's top level its line.
    pub name: NameId,
    pub thread: ThreadId,
    pub kind: HostKind,
    pub state: ThreadState,
    pub stack: StackIndex,
    /// Where to look. In a wait for the GIL these two are of the thread that held it, if that is known.
    pub function: Option<NameId>,
    pub line: Option<NameId>,
    /// What samples are totalled by: the function while it computes, and else the line that called out or waited.
    pub place: Option<NameId>,
    pub has_python: bool,
    pub loading: Option<Loading>,
}

/// What PyTorch's data loader was at.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Loading {
    WaitsForWorkers,
    StartsOrStopsWorkers,
    /// It has no workers.
    ByItself,
}

#[derive(Clone, Copy)]
pub struct HostSpan {
    pub start: u64,
    pub end: u64,
    pub site: HostSiteId,
}

#[derive(Default)]
pub struct HostSamples {
    pub sites: Vec<HostSite>,
    /// By thread and start. A thread's do not overlap.
    pub spans: Vec<HostSpan>,
}

type SiteKey = (ThreadId, ThreadState, StackIndex, Option<Text>, Option<Text>);

#[derive(Default)]
pub struct HostSamplesBuilder {
    samples: HostSamples,
    ids: HashMap<SiteKey, HostSiteId>,
}

impl HostSamplesBuilder {
    pub fn add(&mut self, slice: &Slice, sample: &HostSample, stack: StackIndex, names: &mut NameTable) {
        let Some(thread) = slice.track.thread() else { return };
        let key = (thread, sample.state, stack, sample.holder.clone(), sample.holder_line.clone());
        let site = *self.ids.entry(key).or_insert_with(|| {
            self.samples.sites.push(HostSite::new(thread, &slice.name, sample, stack, names));
            HostSiteId(self.samples.sites.len() as u32 - 1)
        });
        self.samples.spans.push(HostSpan { start: slice.start.0, end: slice.start.0 + slice.duration_ns(), site });
    }

    pub fn finish(self) -> HostSamples {
        let HostSamples { sites, mut spans } = self.samples;
        let thread = |span: &HostSpan| sites[span.site.0 as usize].thread;
        sorting::by_key(&mut spans, |span| (thread(span), span.start));
        spans.dedup_by(|next, kept| {
            if thread(next) == thread(kept) {
                next.start = next.start.max(kept.end);
            }
            next.end <= next.start
        });
        HostSamples { sites, spans }
    }
}

impl HostSite {
    fn new(thread: ThreadId, name: &Text, sample: &HostSample, stack: StackIndex, names: &mut NameTable) -> Self {
        let kind = sample.kind();
        let frames = Vec::from_iter(sample.stack.iter().flat_map(|stack| &stack.frames).map(|frame| &**frame));
        let innermost_python = frames.iter().rfind(|frame| matches!(frame.place, Place::Line(_)));
        let own = sample.stack.as_ref().and_then(|stack| stack.own_frames().next_back());
        let line = sample.stack.as_ref().and_then(|stack| stack.line());
        let (function, line, place) = match own {
            _ if kind == HostKind::Gil => {
                (sample.holder.clone(), sample.holder_line.clone().or(line), sample.holder.clone())
            }
            Some(own)
                if sample.state.is_runnable() && innermost_python == Some(&own) && &*own.function != TOP_LEVEL =>
            {
                (Some(own.function.clone()), line, Some(format!("{} in {}", own.function, own.file).into()))
            }
            _ => (own.map(|own| own.function.clone()), line.clone(), line),
        };
        let [function, line, place] = [function, line, place].map(|text| text.map(|text| names.id(&text)));
        let loading = if kind == HostKind::DataLoader { loading(&frames, sample.state) } else { None };
        let has_python = innermost_python.is_some();
        let name = line.filter(|_| &**name == TOP_LEVEL).unwrap_or_else(|| names.id(name));
        Self { name, thread, kind, state: sample.state, stack, function, line, place, has_python, loading }
    }

    /// The kind and the place that its time is totalled under. `None` if the sample tells no more than the timeline: a
    /// range that the program has named stays one cause, whatever code runs in it.
    pub fn total_by(&self, is_in_range: bool) -> Option<(HostKind, Option<NameId>)> {
        match self.kind {
            HostKind::Code if is_in_range || self.place.is_none() => None,
            HostKind::Code | HostKind::Io => Some((self.kind, self.place)),
            _ => Some((self.kind, None)),
        }
    }
}

fn loading(frames: &[&Frame], state: ThreadState) -> Option<Loading> {
    let is_in = |file: &str, functions: &[&str]| {
        let is_named = |frame: &Frame| functions.contains(&frame.function.rsplit('.').next().unwrap_or_default());
        frames.iter().any(|frame| frame.file.ends_with(file) && is_named(frame))
    };
    if is_in("/data/dataloader.py", &["__iter__", "_reset", "_shutdown_workers"]) {
        Some(Loading::StartsOrStopsWorkers)
    } else if is_in("/data/_utils/fetch.py", &["fetch"]) {
        Some(Loading::ByItself)
    } else if state.is_blocked()
        && is_in("/data/dataloader.py", &["_try_get_data"])
        // That is a wait for the memory of a batch that is ready.
        && !is_in("/multiprocessing/reductions.py", &["rebuild_storage_fd"])
    {
        Some(Loading::WaitsForWorkers)
    } else {
        None
    }
}

impl HostSamples {
    pub fn site(&self, id: HostSiteId) -> &HostSite {
        &self.sites[id.0 as usize]
    }

    pub fn of_thread(&self, thread: ThreadId) -> &[HostSpan] {
        let later = &self.spans[self.spans.partition_point(|span| self.site(span.site).thread < thread)..];
        &later[..later.partition_point(|span| self.site(span.site).thread == thread)]
    }

    /// Of sites with their times: a site on the chief line of the chief place, and that place's time.
    pub fn chief(&self, shares: impl IntoIterator<Item = (HostSiteId, u64)>) -> Option<(&HostSite, u64)> {
        let mut shares = Vec::from_iter(shares.into_iter().map(|(id, ns)| (self.site(id), ns)));
        if shares.iter().any(|(site, _)| site.place.is_some()) {
            shares.retain(|(site, _)| site.place.is_some());
        }
        let place_ns = keep_largest(&mut shares, |site| site.place);
        keep_largest(&mut shares, |site| site.line);
        keep_largest(&mut shares, |site| site.state);
        Some((shares.first()?.0, place_ns))
    }
}

/// Keeps those whose key has the most time, and returns that time.
fn keep_largest<K: Copy + Ord + Hash>(shares: &mut Vec<(&HostSite, u64)>, key: impl Fn(&HostSite) -> K) -> u64 {
    let mut sums = HashMap::<K, u64>::default();
    for &(site, ns) in shares.iter() {
        crate::stats::add(sums.entry(key(site)).or_default(), ns);
    }
    let Some((largest, ns)) = sums.into_iter().max_by_key(|&(key, ns)| (ns, Reverse(key))) else { return 0 };
    shares.retain(|(site, _)| key(site) == largest);
    ns
}
