//! The mock and the real writer in one process, on a virtual clock, with the writer's rounds in the test's hands.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};

use fastrand::Rng;
use gputrace_agent::{Recorder, Tracing};
use gputrace_backend_mock::{Call, Driver, Faults, HostThread, MockGpu, MockTracer, Name, Setup};
use gputrace_core::spool::Spool;
use gputrace_core::*;
use gputrace_writer::{Alarm, PartFile};

pub const BEGAN: Timestamp = Timestamp(1_800_000_000_000_000_000);
pub const QUEUE: Queue = Queue { device: 0, stream: 7 };

pub struct Rig {
    pub gpu: Arc<MockGpu>,
    pub thread: HostThread,
    pub tracing: Tracing,
    pub alarms: Receiver<Alarm>,
    pub recorder: Recorder,
    folder: tempfile::TempDir,
}

pub struct Finished {
    pub gpu: Arc<MockGpu>,
    pub summary: EndMarker,
    pub trace: PathBuf,
    _folder: tempfile::TempDir,
}

impl Rig {
    pub fn new(seed: u64, faults: Faults, config: Config) -> Self {
        let clock = Clock { began: BEGAN, monotonic_ns: 0, boot_ns: 5_000_000_000 };
        let process =
            Process { key: ProcessKey(seed), pid: 5_000_000, name: "mock".into(), clock, ..Process::default() };
        Self::for_process(process, Setup { seed, gpus: 2, faults }, config)
    }

    /// Its host's clock is `ahead_ns` ahead.
    pub fn for_rank(rank: u32, world_size: u32, host: &str, ahead_ns: u64) -> Self {
        Self::for_rank_with(Config::default(), rank, world_size, host, ahead_ns)
    }

    pub fn for_rank_with(config: Config, rank: u32, world_size: u32, host: &str, ahead_ns: u64) -> Self {
        let process = Process {
            key: ProcessKey(digest([rank.into()])),
            pid: 5_000_000,
            host: host.into(),
            rank: Some(rank),
            world_size: Some(world_size),
            clock: Clock { began: BEGAN.plus(ahead_ns), ..Clock::default() },
            ..Process::default()
        };
        Self::for_process(process, Setup { seed: rank.into(), gpus: 1, ..Setup::default() }, config)
    }

    fn for_process(process: Process, setup: Setup, config: Config) -> Self {
        let clock = process.clock;
        let folder = tempfile::tempdir().unwrap();
        let tracing = Tracing::new(Arc::new(Spool::anonymous().unwrap()), config, clock, Arc::new(|| {}));
        let gpu = Arc::new(MockGpu::new(setup, clock).keeping_truth());
        tracing.attach("mock", Box::new(MockTracer(gpu.clone())));
        let file = PartFile::create(&folder.path().join("trace.part")).unwrap();
        let mut recorder = Recorder::new(tracing.clone(), process, Some(file));
        let (raised, alarms) = mpsc::channel();
        recorder.writer.on_alarm = Box::new(move |alarm| _ = raised.send(alarm.clone()));
        Self { gpu, thread: HostThread::simulated(ThreadId(5_000_000), clock.began), tracing, alarms, recorder, folder }
    }

    pub fn plain() -> Self {
        Self::new(0, Faults::default(), Config::default())
    }

    pub fn path(&self) -> PathBuf {
        self.folder.path().join("trace.part")
    }

    pub fn call(&mut self, call: Call<'_>) {
        self.gpu.call(&mut self.thread, &call);
    }

    pub fn launch(&mut self, count: u32) {
        for _ in 0..count {
            self.kernel("kernel", 500);
        }
    }

    pub fn in_range(&mut self, name: &str, body: impl FnOnce(&mut Self)) {
        self.call(Call::Push(Name::new(name)));
        body(self);
        self.call(Call::Pop);
    }

    pub fn kernel(&mut self, name: &str, duration_ns: u64) {
        self.call(Call::Launch { kernel: Name::new(name), queue: QUEUE, duration_ns });
    }

    /// Spends that long as the sample says.
    pub fn away(&mut self, ns: u64, sample: HostSample) {
        let start = self.thread.simulated_time().unwrap();
        self.thread.spend(ns);
        self.add_sample(sample.slice(self.thread.id, start, start.plus(ns)));
    }

    pub fn add_sample(&mut self, slice: Slice) {
        self.recorder.writer.add_host_samples(vec![slice]);
    }

    /// A round in which the GPU reports nothing.
    pub fn drain(&mut self) {
        while self.recorder.round(self.gpu.now()) {}
    }

    pub fn flush(&mut self) {
        self.recorder.flush(self.gpu.now());
        self.drain();
    }

    /// Each of its rounds takes that long.
    pub fn flush_slowly(&mut self, round_ns: u64) {
        let mut now = self.gpu.now();
        self.recorder.flush(now);
        while self.recorder.round(now) {
            now = now.plus(round_ns);
        }
    }

    /// Three threads do all that the mock can, in the order of their clocks, with flushes at random.
    pub fn run_at_random(&mut self, seed: u64, calls: u32) {
        let mut rng = Rng::with_seed(seed);
        let mut threads = [1, 2, 3].map(|id| HostThread::simulated(ThreadId(5_000_000 + id), BEGAN));
        let mut spans = Vec::new();
        for serial in 0..calls {
            let thread = threads.iter_mut().min_by_key(|thread| thread.simulated_time()).unwrap();
            let text = format!("name {}", rng.u8(..20));
            let (name, queue) = (Name::new(&text), Queue { device: rng.u32(..2), stream: rng.u32(7..9) });
            let call = match rng.u8(..100) {
                0..45 => Call::Launch { kernel: name, queue, duration_ns: rng.u64(..8) * 1000 },
                45..48 => Call::LaunchGraph { graph: 1, kernel: name, nodes: rng.u32(..90), queue, node_ns: 100 },
                48..50 => Call::FailedLaunch { kernel: name, queue },
                50..54 => Call::Copy { queue, bytes: rng.u64(..100_000), to_device: rng.bool() },
                54..57 => Call::Memset { queue, bytes: 4096 },
                57 => Call::Synchronize,
                58..72 => Call::Push(name),
                72..88 => Call::Pop,
                88..91 => Call::Mark(name),
                _ if rng.bool() && !spans.is_empty() => spans.swap_remove(rng.usize(..spans.len())),
                _ => {
                    spans.push(Call::End { started_on: thread.id, serial });
                    Call::Start(name, serial)
                }
            };
            self.gpu.call(thread, &call);
            // Often none, so that slices touch.
            thread.spend(rng.u64(..2) * 700);
            if rng.u8(..40) == 0 {
                self.flush();
            }
        }
    }

    pub fn finish(mut self) -> Finished {
        self.call(Call::Synchronize);
        let summary = self.recorder.finish(Ending::Exited, || self.gpu.now().plus(1_000_000)).unwrap();
        let trace = self.path();
        Finished { gpu: self.gpu, summary, trace, _folder: self.folder }
    }
}
