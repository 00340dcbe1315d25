//! The backend that traces a [`MockGpu`].

use std::sync::Arc;
use std::time::Instant;

use gputrace_core::{
    Backlog, Config, Device, Error, Event, GpuOp, GpuTracer, Level, Library, LossReason, Result, Sinks, Timestamp,
    sample_weight,
};

use crate::counters::MockCounters;
use crate::device::NEVER;
use crate::gpu::Attached;
use crate::sampling::MockSampling;
use crate::{HostThread, MockGpu};

const RECORDS_FOR_EACH_POLL: usize = 4096;

pub struct MockTracer(pub Arc<MockGpu>);

impl GpuTracer for MockTracer {
    fn start(&mut self, config: &Config, sinks: Sinks) -> Result<()> {
        sinks.collector.record(&Event::Library(&Library {
            name: "mock".into(),
            version: env!("CARGO_PKG_VERSION").into(),
            path: String::new(),
            reason: "the program uses the mock GPU".into(),
        }));
        for id in 0..self.0.setup.gpus {
            sinks.collector.record(&Event::Device(&Device {
                id,
                name: "Mock GPU".into(),
                uuid: format!("GPU-00000000-0000-0000-0000-{id:012x}"),
                architecture: "mock".into(),
                compute_units: 132,
                memory_bytes: 80 << 30,
            }));
        }
        self.0.state().counters = MockCounters::new(config, self.0.setup.gpus)?;
        self.0.state().sampling = config.sampling.map(|sampling| MockSampling::new(sampling, self.0.setup.seed));
        let taken = |_| Error::new("the mock GPU already has a tracer", "Make a new MockGpu for each recording.");
        self.0.attached.set(Attached { config: config.clone(), sinks }).map_err(taken)?;
        self.set_level(config.first_level())
    }

    fn set_level(&mut self, level: Level) -> Result<()> {
        self.0.state().level = level;
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let now = self.0.now();
        self.0.flush(now, false);
        self.0.sample_counters(now);
        Ok(())
    }

    fn poll(&mut self, out: &mut dyn FnMut(&Event<'_>)) -> Result<Backlog> {
        let Some(attached) = self.0.attached.get() else { return Ok(Backlog::Empty) };
        let mut state = self.0.state();
        let records = state.devices.take_delivered(RECORDS_FOR_EACH_POLL);
        let dropped = state.devices.take_dropped();
        let finished_since = state.devices.held_since;
        let progress = state.sampling.as_mut().map(|sampling| std::mem::take(&mut sampling.progress));
        drop(state);
        for report in progress.unwrap_or_default() {
            out(&Event::Progress(report));
        }
        attached.sinks.collector.lost(LossReason::VendorDropped, dropped);
        let stamp = |time: Timestamp| Timestamp(time.0.saturating_sub(self.0.setup.faults.skew_ns));
        for record in &records {
            let weight = [sample_weight(record.weight)];
            let op = GpuOp {
                name: &record.name,
                kind: record.kind,
                queue: record.queue,
                time: (record.end != NEVER).then(|| (stamp(record.start), stamp(record.end))),
                correlation: self.0.correlation(record.correlation),
                graph: record.graph,
                counters: record.counters.as_ref(),
                args: if record.weight > 1 { &weight } else { &[] },
            };
            out(&Event::Op(op));
        }
        Ok(match finished_since {
            _ if records.len() == RECORDS_FOR_EACH_POLL => Backlog::Ready,
            Some(_) => Backlog::Held { finished_since },
            None => Backlog::Empty,
        })
    }

    fn synchronize(&mut self) -> Result<()> {
        self.0.wait_until_idle(&mut HostThread::current());
        Ok(())
    }

    fn stop(&mut self, _deadline: Instant) -> Result<()> {
        let now = self.0.now();
        self.0.flush(now, true);
        self.0.finish_counters(now);
        self.set_level(Level::Off)
    }
}
