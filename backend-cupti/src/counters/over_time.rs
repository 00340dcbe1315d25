//! `--sample-metrics`. Each GPU has a thread of its own, because NVML and the evaluation of samples are too slow for
//! the writer's.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use gputrace_core::{CounterMode, Error, Notice, Sinks};
use gputrace_cuda_driver::driver::Driver;
use gputrace_process::guest::{self, lock};

use super::api::{Api, refused};
use super::nvml::Sensors;
use super::pm_sampler::{PmSampler, READ_PERIOD};
use crate::subscription::unobserved;
use crate::sys::{Cupti, Handle};

/// What is kept of the time for stopping, in which to count the samples left unread.
const TIME_TO_COUNT_LOSSES: Duration = Duration::from_millis(200);

pub struct OverTime {
    /// Without it there are still the sensors.
    api: Option<&'static Api>,
    mode: CounterMode,
    cupti: &'static Cupti,
    driver: Option<&'static Driver>,
    sinks: &'static Sinks,
    is_on: AtomicBool,
    /// The GPUs that have a context and are not sampled yet.
    waiting: Mutex<Vec<u32>>,
    any_waits: AtomicBool,
    threads: Mutex<Vec<(u32, JoinHandle<()>)>>,
    deadline: OnceLock<Instant>,
}

impl OverTime {
    pub fn new(
        api: Option<&'static Api>,
        mode: CounterMode,
        cupti: &'static Cupti,
        driver: Option<&'static Driver>,
        sinks: &'static Sinks,
    ) -> Self {
        Self {
            api,
            mode,
            cupti,
            driver,
            sinks,
            is_on: AtomicBool::new(true),
            waiting: Mutex::default(),
            any_waits: AtomicBool::new(false),
            threads: Mutex::default(),
            deadline: OnceLock::new(),
        }
    }

    pub fn context_created(&self, context: Handle) {
        let Some(device) = self.cupti.device_of(context) else { return };
        let mut waiting = lock(&self.waiting);
        if !waiting.contains(&device) {
            waiting.push(device);
        }
        self.any_waits.store(true, Relaxed);
    }

    /// Runs before each call that can put work on a GPU, so that a GPU's first work is sampled too.
    #[inline]
    pub fn before_work(&'static self) {
        if self.any_waits.load(Relaxed) && self.any_waits.swap(false, Relaxed) {
            let devices = std::mem::take(&mut *lock(&self.waiting));
            for device in devices {
                self.begin(device);
            }
        }
    }

    pub fn switch(&self, on: bool) {
        self.is_on.store(on, Relaxed);
        for (_, thread) in lock(&self.threads).iter() {
            thread.thread().unpark();
        }
    }

    /// Waits for the last samples.
    pub fn finish(&self, deadline: Instant) {
        let _ = self.deadline.set(deadline.checked_sub(TIME_TO_COUNT_LOSSES).unwrap_or(deadline));
        self.switch(false);
        while lock(&self.threads).iter().any(|(_, thread)| !thread.is_finished()) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    #[cold]
    fn begin(&'static self, device: u32) {
        let CounterMode::Sampled { metrics, interval } = &self.mode else { return };
        if lock(&self.threads).iter().any(|&(known, _)| known == device) {
            return;
        }
        let refuse = |error| self.sinks.notify(refused(&self.mode, Some(device), error));
        let sampler =
            self.api.and_then(|api| PmSampler::open(api, device, metrics, *interval, self.sinks).map_err(refuse).ok());
        let body = move || guest::entry((), || unobserved(|| self.run(device, sampler)));
        match guest::spawn("gputrace-sample", body) {
            Ok(thread) => lock(&self.threads).push((device, thread)),
            Err(error) => {
                refuse(Error::new(format!("cannot start a thread: {error}"), "Raise the limit on processes."))
            }
        }
    }

    fn run(&self, device: u32, mut sampler: Option<PmSampler>) {
        let mut sensors =
            Sensors::open(self.driver, device).map_err(|why| self.sinks.notify(Notice::warning(why))).ok();
        let mut sensors_due = Instant::now();
        loop {
            let deadline = self.deadline.get();
            let is_on = self.is_on.load(Relaxed) && deadline.is_none() && !guest::panicked();
            if is_on && Instant::now() >= sensors_due {
                sensors_due = Instant::now() + READ_PERIOD;
                if let Some(sensors) = &mut sensors {
                    sensors.read(self.sinks);
                }
            }
            let more = self.step(device, &mut sampler, is_on);
            if deadline.is_some_and(|&deadline| !more || Instant::now() >= deadline) {
                break;
            }
            if !more {
                std::thread::park_timeout(READ_PERIOD);
            }
        }
        if let Some(sampler) = &mut sampler {
            sampler.abandon();
        }
    }

    /// Returns whether more samples are ready. A sampler that fails is closed.
    fn step(&self, device: u32, sampler: &mut Option<PmSampler>, is_on: bool) -> bool {
        let Some(running) = sampler else { return false };
        match running.step(is_on) {
            Ok(more) => more,
            Err(error) => {
                let problem = format!("{} stopped on GPU {device}: {}", self.mode.flag(), error.problem);
                self.sinks.notify(Notice::failure(Error::new(problem, error.remedy)));
                running.abandon();
                *sampler = None;
                false
            }
        }
    }
}
