//! What it costs to record an event, and how many the writer takes: `cargo run --profile agent -p gputrace-bench --example record`.
//!
//! Each figure is the median of many bursts. A burst fits in the spool, and the run fails if anything is lost, so
//! no figure comes from the cheaper path that drops.
#![allow(clippy::print_stdout)]

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use gputrace_agent::{Recorder, Tracing};
use gputrace_core::spool::Spool;
use gputrace_core::{
    ApiCall, ApiReturn, ApiStatus, Backlog, CallClass, Clock, Config, CorrelationId, Ending, Event, ExpectedOps, GpuOp,
    GraphNode, KernelShape, OpKind, Process, Queue, SampleKey, Sampler, Sampling, Sinks, StreamProgress, ThreadId,
    Unsampled,
};
use gputrace_frameworks::{enter_call, exit_call};
use gputrace_writer::PartFile;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

const BURSTS: u64 = 200;
const LAUNCHES: u64 = 5000;
const QUEUE: Queue = Queue { device: 0, stream: 7 };
const KERNELS: [&[u8]; 4] = [b"_Z4gemmPKfS0_Pfiii", b"_Z7softmaxPKfPfi", b"_Z10layer_normPKfPfi", b"_Z4geluPfi"];

struct Recording {
    sinks: Sinks,
    recorder: Recorder,
    _folder: tempfile::TempDir,
}

impl Recording {
    fn start(sampling: Option<Sampling>) -> std::io::Result<Self> {
        let folder = tempfile::tempdir()?;
        let shared = tempfile::tempdir_in("/dev/shm")?;
        let spool = Arc::new(Spool::create(&shared.path().join("spool"))?);
        let tracing = Tracing::new(spool, Config { sampling, ..Config::default() }, Clock::start(), Arc::new(|| {}));
        let file = PartFile::create(&folder.path().join("trace"))?;
        Ok(Self {
            sinks: tracing.sinks.clone(),
            recorder: Recorder::new(tracing, Process::default(), Some(file)),
            _folder: folder,
        })
    }

    /// Times the delivery of the operations and one round of the writer: join, encode, compress and write.
    fn write(&mut self, launches: std::ops::Range<u64>, nodes: u32) -> Duration {
        let began = Instant::now();
        let mut start = self.sinks.clock.now();
        self.recorder.writer.round(start, |out| {
            for (launch, node) in launches.flat_map(|launch| (0..nodes).map(move |node| (launch, node))) {
                // Uneven, as real times are: regular ones would compress for nothing.
                let jitter = (start.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 52) + 100;
                out(&Event::Op(GpuOp {
                    name: KERNELS[(launch + u64::from(node)) as usize % KERNELS.len()],
                    kind: OpKind::Kernel(KernelShape {
                        grid: [1024, 1, 1],
                        block: [256, 1, 1],
                        registers: 32,
                        occupancy: Some(10_000),
                        ..KernelShape::default()
                    }),
                    queue: QUEUE,
                    time: Some((start, start.plus(jitter))),
                    correlation: CorrelationId(launch),
                    graph: (nodes > 1).then_some(GraphNode { graph: 1, node }),
                    counters: None,
                    args: &[],
                }));
                start = start.plus(jitter * 5 / 4);
            }
            Backlog::Empty
        });
        began.elapsed()
    }

    /// The same for launches that are not timed, of which the writer learns only that they have finished.
    fn write_unsampled(&mut self, last: u64) -> Duration {
        let began = Instant::now();
        let at = self.sinks.clock.now();
        self.recorder.writer.round(at, |out| {
            out(&Event::Progress(StreamProgress { queue: QUEUE, launch: CorrelationId(last), at, has_finished: true }));
            Backlog::Empty
        });
        began.elapsed()
    }

    fn finish(mut self) -> gputrace_core::Result<()> {
        let summary = self.recorder.finish(Ending::Exited, || self.sinks.clock.now())?;
        assert!(summary.totals.lost.is_empty() && summary.unmatched_ops == 0, "{summary:?}");
        Ok(())
    }
}

/// Two events for each launch, as every backend reports them.
fn launch(sinks: &Sinks, launches: std::ops::Range<u64>, work: ExpectedOps) -> Duration {
    let began = Instant::now();
    for id in launches {
        let correlation = CorrelationId(id);
        let kernel = KERNELS[id as usize % KERNELS.len()];
        let call = ApiCall {
            name: b"cuLaunchKernel",
            class: CallClass::Launch,
            correlation,
            kernel,
            queue: Some(QUEUE),
            bytes: None,
        };
        enter_call(sinks, ThreadId::current(), sinks.clock.now(), call);
        let result = ApiReturn { correlation, status: ApiStatus::Success, work };
        exit_call(sinks, ThreadId::current(), sinks.clock.now(), result);
    }
    began.elapsed()
}

/// Where a thread runs decides whether the spool comes from its own cache or from the writer's.
fn stay_on(core: usize) {
    let mut only = CpuSet::new();
    only.set(core);
    sched_setaffinity(None, &only).expect("the core is among those allowed");
}

/// A thread of the program.
struct Launcher(mpsc::Sender<(Sinks, std::ops::Range<u64>, u64)>, mpsc::Receiver<Duration>);

impl Launcher {
    fn spawn(core: usize) -> Self {
        static ARRIVED: AtomicU64 = AtomicU64::new(0);
        let (orders, ordered) = mpsc::channel();
        let (times, timed) = mpsc::channel();
        std::thread::spawn(move || {
            stay_on(core);
            for (sinks, launches, threads) in ordered {
                // Spinning, so that two bursts really overlap.
                ARRIVED.fetch_add(2 / threads, Relaxed);
                while ARRIVED.load(Relaxed) % 2 == 1 {
                    std::hint::spin_loop();
                }
                let _ = times.send(launch(&sinks, launches, ExpectedOps::Exactly(1)));
            }
        });
        Self(orders, timed)
    }

    fn begin(&self, sinks: &Sinks, launches: std::ops::Range<u64>, threads: u64) -> &mpsc::Receiver<Duration> {
        let _ = self.0.send((sinks.clone(), launches, threads));
        &self.1
    }
}

fn median_ns(mut times: Vec<Duration>, events: u64) -> f64 {
    times.sort();
    times[times.len() / 2].as_nanos() as f64 / events as f64
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut recording = Recording::start(None)?;
    let mut other = Recording::start(None)?;
    let mut watched = Recording::start(Some(Sampling::default()))?;
    let sampler = Sampler::new(Sampling::default(), 0);
    let sinks = recording.sinks.clone();
    let clock = recording.sinks.clock;
    let allowed = sched_getaffinity(None)?;
    let cores: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect();
    let cores = *cores.first_chunk::<2>().ok_or("this needs two cores")?;
    let threads = cores.map(Launcher::spawn);
    stay_on(cores[0]);
    let [mut clock_alone, mut launches, mut graphs, mut choices, mut unsampled] = [const { Vec::new() }; 5];
    let [mut one, mut two, mut apart] = [const { [Vec::new(), Vec::new()] }; 3];
    let mut ids = (0..).step_by(LAUNCHES as usize).map(|first| first..first + LAUNCHES);
    let mut next = || ids.next().unwrap_or_default();
    // The cases take turns, so that the machine's drift hits them alike.
    for _ in 0..BURSTS {
        let began = Instant::now();
        for _ in 0..2 * LAUNCHES {
            black_box(clock.now());
        }
        clock_alone.push(began.elapsed());

        for (thread, times) in threads.iter().zip(&mut one) {
            let ids = next();
            times.push(thread.begin(&sinks, ids.clone(), 1).recv()?);
            launches.push(recording.write(ids, 1));
        }

        let halves = [next(), next()];
        for (time, times) in
            [0, 1].map(|index| threads[index].begin(&sinks, halves[index].clone(), 2)).iter().zip(&mut two)
        {
            times.push(time.recv()?);
        }
        recording.write(halves[0].start..halves[1].end, 1);

        // The control shares nothing. Two virtual cores are often the halves of one real one, and slow each other.
        let ids = next();
        let both = [&sinks, &other.sinks];
        for (time, times) in [0, 1].map(|i| threads[i].begin(both[i], ids.clone(), 2)).iter().zip(&mut apart) {
            times.push(time.recv()?);
        }
        recording.write(ids.clone(), 1);
        other.write(ids, 1);

        let first = next().start;
        launch(&sinks, first..first + LAUNCHES / 100, ExpectedOps::Exactly(100));
        graphs.push(recording.write(first..first + LAUNCHES / 100, 100));

        let ids = next();
        let (began, now) = (Instant::now(), clock.now());
        for id in ids.clone() {
            black_box(sampler.choose(SampleKey::kernel(black_box(id % 100), 1024), CorrelationId(id), now));
        }
        choices.push(began.elapsed());
        launch(&watched.sinks, ids.clone(), ExpectedOps::Unsampled(Unsampled::Kernel { blocks: 1024 }));
        unsampled.push(watched.write_unsampled(ids.end));
    }
    recording.finish().and(other.finish()).and(watched.finish())?;

    println!("reading the clock: {:.1} ns", median_ns(clock_alone, 2 * LAUNCHES));
    for (index, place) in ["the writer's core", "another core"].into_iter().enumerate() {
        let [one, two, apart] = [&one, &two, &apart].map(|times| median_ns(times[index].clone(), 2 * LAUNCHES));
        println!("recording on {place}, clock included: {one:.1} ns an event");
        println!("  both at once: {two:.1} ns, x{:.2} of that and x{:.2} of sharing no spool", two / one, two / apart);
    }
    let millions = |times, events| 1000.0 / median_ns(times, events);
    let kernels = millions(launches, LAUNCHES);
    println!(
        "writer, launches:    {:.2} million events a second, which make {:.1} million slices",
        3.0 * kernels,
        2.0 * kernels
    );
    println!("writer, graph nodes: {:.2} million events a second", millions(graphs, LAUNCHES));
    let unsampled_ns = median_ns(unsampled, LAUNCHES);
    println!(
        "writer, a launch that is not timed: {unsampled_ns:.0} ns, x{:.2} of a timed one",
        unsampled_ns * kernels / 1000.0
    );
    println!("choosing whether to time a launch: {:.1} ns", median_ns(choices, LAUNCHES));
    Ok(())
}
