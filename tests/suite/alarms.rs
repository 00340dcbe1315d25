//! What `watch` saves a dump for by itself, and what it lets pass, on a virtual clock.

use fastrand::Rng;
use gputrace_backend_mock::{Call, Faults};
use gputrace_core::{Config, DumpCondition, Sampling};
use gputrace_writer::{Alarm, AlarmKind};

use crate::rig::{QUEUE, Rig};

const MS: u64 = 1_000_000;
const SECOND: u64 = 1000 * MS;

/// A loop whose steps have a range of that name, or none.
struct Job {
    rig: Rig,
    range: Option<&'static str>,
    steps: u64,
    waits: bool,
}

impl Job {
    fn new(range: Option<&'static str>) -> Self {
        let dump_on = vec![DumpCondition::UnusualStall, DumpCondition::SlowStep(DumpCondition::SLOW_STEP_FACTOR)];
        let config = Config { sampling: Some(Sampling::default()), dump_on, ..Config::default() };
        Self { rig: Rig::new(0, Faults::default(), config), range, steps: 0, waits: true }
    }

    fn of_each_kind() -> [Self; 3] {
        [None, Some("step"), Some("decode")].map(Self::new)
    }

    /// About 20 ms, and whatever `midway` adds.
    fn step(&mut self, midway: impl FnOnce(&mut Rig)) {
        let waits = self.waits;
        let body = |rig: &mut Rig| {
            rig.kernel("embed", MS);
            for layer in ["norm", "gemm", "attention", "gemm"].repeat(2) {
                rig.kernel(layer, 2 * MS);
            }
            midway(rig);
            rig.kernel("sample", 3 * MS);
            if waits {
                rig.call(Call::Synchronize);
            }
        };
        match self.range {
            Some(name) => self.rig.in_range(&format!("{name} {}", self.steps), body),
            None => body(&mut self.rig),
        }
        self.rig.thread.spend(200_000);
        self.steps += 1;
        if self.steps.is_multiple_of(5) {
            self.rig.flush();
        }
    }

    fn run(&mut self, steps: u64) -> &mut Self {
        (0..steps).for_each(|_| self.step(|_| {}));
        self
    }

    fn pause(&mut self, ns: u64) -> &mut Self {
        for _ in 0..10 {
            self.rig.thread.spend(ns / 10);
            // The mock's clock moves only with a call.
            self.rig.call(Call::Allocate { device: 0, bytes: 1 });
            self.rig.flush();
        }
        self
    }

    fn alarms(&mut self) -> Vec<Alarm> {
        self.rig.flush();
        self.rig.alarms.try_iter().collect()
    }

    #[track_caller]
    fn assert_quiet(&mut self) {
        let alarms = self.alarms();
        assert!(alarms.is_empty(), "{:?}: {alarms:?}", self.range);
    }

    #[track_caller]
    fn assert_one(&mut self, kind: AlarmKind, reason: &str) {
        let alarms = self.alarms();
        assert!(
            matches!(&alarms[..], [one] if one.kind == kind && one.reason.contains(reason)),
            "{:?}: {alarms:?}",
            self.range
        );
    }
}

#[test]
fn a_step_is_slow_by_its_host_or_by_its_gpu() {
    for mut job in Job::of_each_kind() {
        job.run(100).assert_quiet();
        job.step(|rig| rig.thread.spend(500 * MS));
        let name = job.range.map_or("a step".into(), |name| format!("{name} 100"));
        job.run(200).assert_one(AlarmKind::SlowStep, &format!("{name} took 5"));
        job.step(|rig| rig.kernel("a kernel that is new and slow", 700 * MS));
        job.run(10).assert_one(AlarmKind::SlowStep, "and the usual is 20.");
    }
}

#[test]
fn a_busy_loop_that_waits_between_two_steps_is_slow_once() {
    for mut job in Job::of_each_kind() {
        let steps = if job.range.is_some() { 600 } else { 100 };
        job.run(steps).pause(SECOND).run(10).assert_one(AlarmKind::SlowStep, "took 102");
        // As at each epoch's end.
        job.run(steps).pause(SECOND).run(10).assert_quiet();
    }
}

#[test]
fn a_loop_that_trains_is_never_taken_for_an_idle_server() {
    for mut job in Job::of_each_kind() {
        (0..20).for_each(|_| job.step(|rig| rig.kernel("fused_adam", MS)));
        job.pause(5 * SECOND);
        (0..5).for_each(|_| job.step(|rig| rig.kernel("fused_adam", MS)));
        job.assert_one(AlarmKind::SlowStep, "took 502");
    }
}

#[test]
fn start_up_and_compiling_are_not_slow_steps() {
    for mut job in Job::of_each_kind() {
        for seconds in [40, 3, 9] {
            job.step(|rig| rig.thread.spend(seconds * SECOND));
        }
        job.run(300).step(|rig| {
            rig.thread.spend(3 * SECOND);
            rig.kernel("compiled for a new shape", MS);
        });
        job.run(300).pause(900 * MS).step(|rig| rig.kernel("compiled before its step", MS));
        job.run(20).assert_quiet();
    }
}

#[test]
fn loading_weights_is_not_a_loop_with_a_slow_step() {
    let mut job = Job::new(None);
    for mebibytes in [[32; 60].as_slice(), &[2000], &[32; 5]].concat() {
        job.rig.thread.spend(mebibytes * MS / 2);
        job.rig.call(Call::PageableCopy { queue: QUEUE, bytes: mebibytes << 20 });
        job.rig.kernel("convert", 100_000);
        job.rig.flush();
    }
    job.run(20).assert_quiet();
}

#[test]
fn the_layers_of_the_first_steps_are_not_steps() {
    let mut job = Job::new(None);
    for _ in 0..12 {
        for _ in 0..16 {
            job.rig.kernel("gemm", 100_000);
            job.rig.kernel("gelu", 100_000);
            job.rig.call(Call::Copy { queue: QUEUE, bytes: 64, to_device: true });
            job.rig.flush();
        }
        job.rig.kernel("ncclDevKernel_AllReduce", 250 * MS);
        job.rig.call(Call::Synchronize);
    }
    job.assert_quiet();
}

#[test]
fn a_server_may_be_idle_and_its_requests_differ() {
    for (seed, mut job) in (0..).zip(Job::of_each_kind()) {
        let mut rng = Rng::with_seed(seed);
        job.run(30).pause(60 * SECOND);
        for _ in 0..20 {
            job.run(rng.u64(1..60)).pause(rng.u64(..30 * SECOND));
        }
        job.run(20).step(|rig| (0..200).for_each(|_| rig.kernel("gemm", 2 * MS)));
        job.run(20).assert_quiet();
    }
}

#[test]
fn a_step_that_waits_for_the_work_of_those_before_it_is_not_slow() {
    for mut job in Job::of_each_kind() {
        job.waits = false;
        job.run(3).step(|rig| rig.call(Call::Synchronize));
        for _ in 0..3 {
            job.run(150).step(|rig| rig.call(Call::Synchronize));
        }
        job.run(5).assert_quiet();
    }
}

#[test]
fn a_stall_takes_ten_seconds_and_longer_while_ranks_start() {
    for (steps, kernel, limit_s) in
        [(0, "stuck", 10), (0, "ncclDevKernel_AllReduce", 30), (30, "ncclDevKernel_AllReduce", 10)]
    {
        let mut job = Job::new(None);
        job.run(steps).rig.kernel(kernel, u64::MAX);
        job.pause((limit_s - 1) * SECOND).assert_quiet();
        job.pause(2 * SECOND).assert_one(AlarmKind::Stall, "stood still");
        job.pause(100 * SECOND).assert_quiet();
    }
}
