//! Sampled timing on the mock. It says as much of its streams as a backend with events and queries could.

use std::collections::BTreeMap;

use gputrace_core::{
    CorrelationId, OpKind, Queue, SampleKey, Sampler, Sampling, StreamProgress, Timestamp, Unsampled, digest,
    is_collective,
};

/// A launch that had not finished at the last probe.
struct Launch {
    correlation: CorrelationId,
    start: Timestamp,
    end: Timestamp,
    is_timed: bool,
    /// With its weight, if the sampler chose it.
    sample: Option<(SampleKey, u32)>,
}

/// What the sampler was asked about a launch, and its answer.
#[derive(Clone, Copy)]
pub struct Choice {
    key: Option<SampleKey>,
    /// `None` if the launch is not timed.
    pub weight: Option<u32>,
}

impl Choice {
    pub const ALWAYS: Self = Self { key: None, weight: Some(1) };
}

pub struct MockSampling {
    sampler: Sampler,
    streams: BTreeMap<Queue, Vec<Launch>>,
    pub progress: Vec<StreamProgress>,
}

impl MockSampling {
    pub fn new(sampling: Sampling, seed: u64) -> Self {
        Self { sampler: Sampler::new(sampling, seed), streams: BTreeMap::new(), progress: Vec::new() }
    }

    pub fn choose(&self, name: &[u8], kind: OpKind, work: Unsampled, launch: CorrelationId, now: Timestamp) -> Choice {
        let key = match (work, kind) {
            (Unsampled::Kernel { .. }, _) if str::from_utf8(name).is_ok_and(is_collective) => return Choice::ALWAYS,
            (Unsampled::Kernel { blocks }, _) => {
                SampleKey::kernel(digest(name.iter().map(|&byte| byte.into())), blocks)
            }
            (Unsampled::Memcpy { direction, pageable }, OpKind::Memcpy(copy)) => {
                SampleKey::copy(direction, pageable, copy.bytes)
            }
            (_, OpKind::Memset { bytes, .. }) => SampleKey::memset(bytes),
            (Unsampled::Replay { graph }, _) => SampleKey::replay(graph),
            _ => return Choice::ALWAYS,
        };
        Choice { key: Some(key), weight: self.sampler.choose(key, launch, now) }
    }

    pub fn add(
        &mut self,
        queue: Queue,
        correlation: CorrelationId,
        (start, end): (Timestamp, Timestamp),
        choice: Choice,
    ) {
        let launch = Launch {
            correlation,
            start,
            end,
            is_timed: choice.weight.is_some(),
            sample: choice.key.zip(choice.weight),
        };
        self.streams.entry(queue).or_default().push(launch);
    }

    /// Adds to `progress` what can be seen at `now`: an idle stream, a timed launch that has started, or a busy stream.
    pub fn probe(&mut self, now: Timestamp) {
        for (&queue, launches) in &mut self.streams {
            let mut report =
                |launch, has_finished| self.progress.push(StreamProgress { queue, launch, at: now, has_finished });
            let Some(last) = launches.last().map(|last| last.correlation) else { continue };
            for launch in launches.extract_if(.., |launch| launch.end <= now) {
                if let Some((key, weight)) = launch.sample {
                    self.sampler.observe(key, weight, launch.end.since(launch.start));
                }
            }
            match launches.first() {
                None => report(last, true),
                Some(first) if first.is_timed && first.start <= now => {
                    report(CorrelationId(first.correlation.0 - 1), true)
                }
                Some(_) => report(last, false),
            }
        }
    }
}
