//! PM sampling on one GPU: its counters, read out at an interval whatever runs.

use std::ops::RangeInclusive;
use std::time::Duration;

use gputrace_core::{Error, LossReason, Notice, Result, Sinks, Timestamp};

use super::api::{Api, call, image};
use super::host::{Host, Purpose};
use super::names::Plan;
use super::presets::{SAMPLED_INSIDE, SAMPLED_NVLINK, SAMPLED_PCIE};
use super::sampler::PERIOD;
use super::sys::{self, PmConfig, PmDecode};
use super::tracks::Track;
use crate::sys::Handle;

const HARDWARE_BYTES: usize = 64 << 20;
/// Every read clears all of its room, at 3 µs a sample, so there is no more than a few periods need.
const PERIODS_FOR_EACH_READ: u64 = 3;
const SAMPLES_FOR_EACH_READ: RangeInclusive<u64> = 64..=1024;
/// What `cuptiGetVersion` says for 12.8, which added the last field of [`PmConfig`].
const HAS_APPEND_MODE: u32 = 26;
/// A sample that lies further than this outside the time sampled is not on our clock.
const CLOCK_SLACK_NS: u64 = 1_000_000_000;
/// After so many, a sample is sure to have been taken.
const INTERVALS_FOR_A_SAMPLE: u64 = 10;

pub struct Pm {
    /// It comes first, so that it is dropped before the plan that it points to.
    session: Option<Session>,
    api: &'static Api,
    plan: Plan,
    device: u32,
    interval_ns: u64,
    tracks: Vec<Track>,
    /// Up to when samples have been read, from a start until its last have been.
    read_until: Option<Timestamp>,
    started_at: Timestamp,
    stopped_at: Option<Timestamp>,
}

struct Session {
    api: &'static Api,
    object: Handle,
    data: Vec<u8>,
    /// No sample has been read.
    is_new: bool,
}

// SAFETY: CUPTI's object belongs to no thread.
unsafe impl Send for Session {}

impl Pm {
    /// It is sampling when this returns.
    pub fn open(api: &'static Api, device: u32, metrics: &[String], interval: Duration, sinks: &Sinks) -> Result<Self> {
        let chip = api.chip_of(device)?;
        let availability = image(|image, len| {
            let device = device as usize;
            // SAFETY: the image is null or has that size.
            unsafe { call!(api, "open the GPU's counters", pm_availability(PmAvailability { device, len, image })) }
                .map(|found| found.len)
        })?;
        let open = |usual: &[(&str, &str)]| {
            let host = Host::open(api, &chip, Purpose::Sampling, availability.clone())?;
            let usable = usual.iter().filter(|(name, _)| host.metric(name).is_some());
            let names = Vec::from_iter(metrics.iter().cloned().chain(usable.map(|&(name, _)| name.into())));
            let plan = Plan::new(host, &names)?;
            let tracks = plan.metrics.iter().map(|metric| match usual.iter().find(|(name, _)| *name == metric.name) {
                Some((_, title)) => Track::new(device, title),
                None => Track::new(device, &format!("{} ({})", metric.name, metric.unit)),
            });
            let (tracks, interval_ns) = (tracks.collect(), (interval.as_nanos() as u64).max(1));
            let (session, read_until, started_at, stopped_at) = Default::default();
            let mut pm = Self { session, api, plan, device, interval_ns, tracks, read_until, started_at, stopped_at };
            pm.start(sinks).map(|()| pm)
        };
        if !metrics.is_empty() {
            return open(&[]);
        }
        // A chip may know of links that this GPU, or this virtual machine, does not have. Asked for regardless of
        // the availability image, such a link is accepted, and then no metric gives any sample.
        open(&[SAMPLED_INSIDE, SAMPLED_PCIE, SAMPLED_NVLINK].concat()).or_else(|why| {
            let (pm, links) = match open(&[SAMPLED_INSIDE, SAMPLED_PCIE].concat()) {
                Ok(pm) => (pm, "NVLink is"),
                Err(_) => (open(SAMPLED_INSIDE)?, "PCIe and NVLink are"),
            };
            let problem = format!("{links} not sampled on GPU {device}: {}", why.problem);
            sinks.notify(Notice::warning(Error::new(problem, "The other tracks are not affected.")));
            Ok(pm)
        })
    }

    /// Starts or stops, and delivers a bounded number of samples. Returns whether more are ready.
    pub fn step(&mut self, is_on: bool, sinks: &Sinks) -> Result<bool> {
        let Some(session) = &self.session else {
            return if is_on { self.start(sinks).map(|()| false) } else { Ok(false) };
        };
        if !is_on && self.stopped_at.is_none() {
            self.stopped_at = Some(sinks.clock.now());
            // SAFETY: the object is live.
            unsafe { call!(self.api, "stop sampling", pm_stop(PmStop { object: session.object })) }?;
        }
        let more = self.read(sinks)?;
        if !more && self.stopped_at.is_some() {
            self.check_for_empty_tracks(sinks)?;
            // Between windows, other tools may have the counters.
            (self.session, self.read_until) = (None, None);
            return Ok(is_on);
        }
        Ok(more)
    }

    /// Call when the last samples of a session have been read.
    fn check_for_empty_tracks(&self, sinks: &Sinks) -> Result<()> {
        let sampled_ns = self.stopped_at.map_or(0, |at| at.since(self.started_at));
        let empty = Vec::from_iter(self.tracks.iter().filter_map(Track::if_empty));
        if empty.is_empty() || sampled_ns < INTERVALS_FOR_A_SAMPLE * self.interval_ns {
            return Ok(());
        }
        let problem = format!("GPU {} gave no value for {}", self.device, empty.join(", "));
        let error = Error::new(problem, "Name other metrics: one that this GPU does not offer can silence all.");
        if empty.len() == self.tracks.len() {
            return Err(error);
        }
        sinks.notify(Notice::warning(error));
        Ok(())
    }

    /// Counts what has not been read as lost.
    pub fn abandon(&mut self, sinks: &Sinks) {
        if let Some(until) = self.read_until.take() {
            let unread_ns = self.stopped_at.unwrap_or_else(|| sinks.clock.now()).since(until);
            sinks.collector.lost(LossReason::Counters, unread_ns.div_ceil(self.interval_ns));
        }
        if let Some(session) = self.session.take().filter(|_| self.stopped_at.is_none()) {
            // SAFETY: the object is live.
            let _ = unsafe { call!(self.api, "", pm_stop(PmStop { object: session.object })) };
        }
    }

    fn room(&self) -> u32 {
        let wanted = PERIODS_FOR_EACH_READ * PERIOD.as_nanos() as u64 / self.interval_ns;
        wanted.clamp(*SAMPLES_FOR_EACH_READ.start(), *SAMPLES_FOR_EACH_READ.end()) as u32
    }

    fn start(&mut self, sinks: &Sinks) -> Result<()> {
        let (api, schedule, operation) = (self.api, &self.plan.schedule, "set up sampling");
        let (names, count, samples) = (schedule.names.as_ptr(), schedule.names.len(), self.room());
        // These have no timer. Their system clock makes about one cycle in a nanosecond.
        let counts_cycles = schedule.host.chip == "GA100" || schedule.host.chip.starts_with("TU");
        let size = if api.version < HAS_APPEND_MODE {
            std::mem::offset_of!(PmConfig, keep_latest)
        } else {
            PmConfig::default().size
        };
        // SAFETY: the configuration outlives the object.
        unsafe {
            let object =
                call!(api, "open the GPU's counters", pm_enable(PmEnable { device: self.device as usize }))?.object;
            let mut session = Session { api, object, data: Vec::new(), is_new: true };
            call!(
                api,
                operation,
                pm_config(PmConfig {
                    size,
                    object,
                    config_len: schedule.config.len(),
                    config: schedule.config.as_ptr(),
                    buffer_bytes: HARDWARE_BYTES,
                    interval: self.interval_ns,
                    trigger: if counts_cycles { sys::TRIGGER_CYCLES } else { sys::TRIGGER_TIME },
                })
            )?;
            session
                .data
                .resize(call!(api, operation, pm_data_size(PmDataSize { object, names, count, samples }))?.len, 0);
            session.clear()?;
            let now = sinks.clock.now();
            call!(api, "start sampling", pm_start(PmStart { object }))?;
            (self.session, self.read_until, self.started_at, self.stopped_at) = (Some(session), Some(now), now, None);
        }
        Ok(())
    }

    fn read(&mut self, sinks: &Sinks) -> Result<bool> {
        let (Some(session), Some(until)) = (&mut self.session, &mut self.read_until) else { return Ok(false) };
        let (api, object, len, operation) = (self.api, session.object, session.data.len(), "read the samples");
        let mut decoded = PmDecode { object, data: session.data.as_mut_ptr(), len, ..PmDecode::default() };
        // SAFETY: the image has the size that CUPTI asked for.
        let status = unsafe { (api.functions.pm_decode)(&mut decoded) };
        if decoded.overflow != 0 || status == sys::ERROR_OUT_OF_MEMORY {
            // We have fallen a whole buffer behind. The next step starts afresh.
            self.abandon(sinks);
            return Ok(true);
        }
        api.check(operation, status)?;
        let (data, latest) = (session.data.as_ptr(), sinks.clock.now().plus(CLOCK_SLACK_NS));
        // SAFETY: as above.
        let count = unsafe { call!(api, operation, pm_count(PmCount { data, len })) }?.completed;
        for index in 0..count {
            // SAFETY: as above.
            let times = unsafe { call!(api, operation, pm_times(PmTimes { object, data, len, index })) }?;
            let (start, end) = (Timestamp(times.start), Timestamp(times.end));
            let is_first = std::mem::take(&mut session.is_new);
            if end > latest || start > end || start.plus(CLOCK_SLACK_NS) < *until {
                // The first has been counting since before we asked.
                if is_first {
                    continue;
                }
                let problem = format!("CUPTI stamped a sample {} to {} ns, after one at {}", start.0, end.0, until.0);
                return Err(Error::new(problem, "If the system's clock was not set meanwhile, try another CUPTI."));
            }
            let values = self.plan.schedule.evaluate(&session.data, index)?;
            self.tracks.iter_mut().zip(values).for_each(|(track, value)| track.read(sinks, start, value));
            *until = end.max(*until);
        }
        session.clear()?;
        // While it samples, CUPTI seldom says that it has reached the end: more samples come during every read.
        let worth_another = if self.stopped_at.is_some() { 1 } else { self.room() as usize / 2 };
        Ok(count >= worth_another && decoded.stop_reason != sys::END_OF_RECORDS)
    }
}

impl Session {
    fn clear(&mut self) -> Result<()> {
        let (object, len, data) = (self.object, self.data.len(), self.data.as_mut_ptr());
        // SAFETY: the image has the size that CUPTI asked for.
        unsafe { call!(self.api, "clear the samples", pm_clear(PmClear { object, len, data })) }.map(drop)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // SAFETY: nothing uses the object afterwards.
        let _ = unsafe { call!(self.api, "", pm_disable(PmDisable { object: self.object })) };
    }
}
