//! Sampled traces against full ones of the same seeded run, which on the mock are the truth.

use fastrand::Rng;
use gputrace_backend_mock::{Call, Driver, Faults, HostThread, MockTracer, Name};
use gputrace_core::{Category, Config, GpuTracer, GraphMode, Level, Sampling, ThreadId};
use gputrace_testkit::{TraceProcessor, seeds};
use serde_json::{Value, json};

use crate::consumers::duckdb;
use crate::rig::{Finished, QUEUE, Rig};
use crate::sandbox::Sandbox;

pub fn sampled() -> Config {
    Config { sampling: Some(Sampling::default()), ..Config::default() }
}

fn full() -> Config {
    Config { graphs: GraphMode::Whole, ..Config::default() }
}

/// A training loop with 16 kernels of 2 to 400 µs, of which some are steady, some vary and some have a long tail.
#[derive(Clone, Copy)]
struct Program {
    seed: u64,
    steps: u32,
    /// What the host spends on each launch, and on loading each batch.
    launch_ns: u64,
    load_ns: u64,
    has_ranges: bool,
    /// Of the kernel `gemm`'s usual time.
    gemm_percent: u64,
}

const TRAINING: Program =
    Program { seed: 0, steps: 100, launch_ns: 0, load_ns: 2_000_000, has_ranges: true, gemm_percent: 100 };

impl Program {
    fn run(self, config: Config) -> Finished {
        let mut rig = Rig::new(self.seed, Faults::default(), config);
        let mut rng = Rng::with_seed(self.seed);
        for _ in 0..self.steps {
            self.in_range(&mut rig, "step", |rig| {
                self.in_range(rig, "load", |rig| rig.thread.spend(self.load_ns));
                rig.call(Call::Copy { queue: QUEUE, bytes: 1 << 20, to_device: true });
                self.in_range(rig, "forward", |rig| self.pass(rig, &mut rng, 1));
                self.in_range(rig, "backward", |rig| self.pass(rig, &mut rng, 3));
                rig.call(Call::LaunchGraph {
                    graph: 1,
                    kernel: Name::new("adam"),
                    nodes: 9,
                    queue: QUEUE,
                    node_ns: 9000,
                });
                rig.call(Call::Memset { queue: QUEUE, bytes: 1 << 24 });
                rig.call(Call::Synchronize);
            });
            rig.flush();
        }
        rig.finish()
    }

    fn in_range(self, rig: &mut Rig, name: &str, body: impl FnOnce(&mut Rig)) {
        if self.has_ranges { rig.in_range(name, body) } else { body(rig) }
    }

    fn pass(self, rig: &mut Rig, rng: &mut Rng, gemm_size: u64) {
        for layer in 0..8 {
            rig.kernel("gemm", gemm_size * self.gemm_percent * rng.u64(980..1020));
            for kernel in (0..15).filter(|kernel| layer == 0 || layer + kernel < 14) {
                let spread = [1.0, 0.5 + rng.f64(), -(1.0 - rng.f64()).ln()][kernel as usize % 3];
                rig.thread.spend(self.launch_ns);
                rig.kernel(&format!("kernel_{kernel}"), (2000.0 * 1.35f64.powi(kernel) * spread) as u64 + 1);
            }
        }
    }

    fn save(self, sandbox: &Sandbox, name: &str, config: Config) {
        sandbox.write(name, std::fs::read(&self.run(config).trace).unwrap());
    }

    /// Writes `sampled` and `full`.
    fn save_both(self) -> Sandbox {
        let sandbox = Sandbox::new();
        self.save(&sandbox, "sampled", sampled());
        self.save(&sandbox, "full", full());
        sandbox
    }
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

fn row<'a>(rows: &'a Value, name: &str) -> &'a Value {
    rows.as_array().unwrap().iter().find(|row| row["name"] == name).unwrap_or_else(|| panic!("no {name} in {rows}"))
}

#[track_caller]
fn assert_within(share: f64, estimate: &Value, truth: &Value) {
    assert!((number(estimate) / number(truth) - 1.0).abs() <= share, "{estimate} for {truth}");
}

#[test]
fn counts_are_exact_and_errors_cover_the_truth_over_many_seeds() {
    let [mut covered, mut all] = [0; 2];
    for seed in 0..12 * seeds() {
        let finished = Program { seed, steps: [4, 12, 36][seed as usize % 3], ..TRAINING }.run(sampled());
        let truth = finished.gpu.truth();
        assert_eq!((finished.summary.totals.lost.total(), &finished.summary.unfinished), (0, &Vec::new()));
        for kernel in &finished.summary.totals.kernels {
            let own = truth.iter().filter(|one| one.category == Category::Kernel && *one.name == *kernel.name);
            let durations = Vec::from_iter(own.map(|one| one.end.unwrap().since(one.start)));
            assert_eq!(kernel.count, durations.len() as u64, "seed {seed}: {kernel:?}");
            let error_ns = kernel.sampled.map_or(0, |sampled| sampled.error_ns.unwrap());
            covered += u32::from(kernel.total_ns.abs_diff(durations.iter().sum()) <= error_ns);
            all += 1;
        }
    }
    assert!(all >= 12 * 16 && covered * 10 >= all * 9, "{covered} of {all}");
}

#[test]
fn a_report_gives_the_same_figures_whether_the_gpu_or_the_host_sets_the_pace() {
    for (launch_ns, has_ranges) in [(0, true), (100_000, false)] {
        let sandbox = Program { launch_ns, has_ranges, ..TRAINING }.save_both();
        let [ours, truth] = ["sampled", "full"].map(|name| sandbox.report(name));
        assert_eq!([&ours["timing"], &truth["timing"]], ["sampled", "every"]);
        for key in
            ["/complete", "/lost", "/gpu_ops", "/graphs", "/copies/0/bytes", "/steps/0/count", "/steps/0/inferred"]
        {
            assert_eq!(ours.pointer(key), truth.pointer(key), "{key}");
        }
        assert!(number(&ours["samples"]) < number(&ours["gpu_ops"]) / 20.0, "{}", ours["samples"]);
        assert_within(0.01, &ours["steps"][0]["median_ns"], &truth["steps"][0]["median_ns"]);
        assert_eq!(ours["by_graph"], truth["by_graph"]);
        let [device, real] = [&ours, &truth].map(|report| &report["devices"][0]);
        let error_ns = number(&device["error_ns"]);
        assert!((number(&device["idle_ns"]) - number(&real["idle_ns"])).abs() <= error_ns, "{device} for {real}");
        assert!(error_ns < number(&real["busy_ns"]) / 3.0, "{device}");
        assert_eq!(ours["findings"][0]["kind"], truth["findings"][0]["kind"]);
        if has_ranges {
            assert_eq!(ours["causes"][0]["name"], truth["causes"][0]["name"]);
            for range in ["step", "forward", "backward"] {
                assert_within(
                    0.12,
                    &row(&ours["by_range"], range)["gpu_ns"],
                    &row(&truth["by_range"], range)["gpu_ns"],
                );
            }
        }
    }
}

#[test]
fn a_gpu_that_never_waits_is_not_idle_between_samples() {
    for seed in 0..2 * seeds() {
        let mut rig = Rig::new(seed, Faults::default(), sampled());
        let mut rng = Rng::with_seed(seed);
        for step in 0..60 {
            for index in 0..100 {
                // One launch, which no sample is likely to see, takes a sixth of all the time.
                rig.kernel("kernel", if (step, index) == (30, 50) { 60_000_000 } else { rng.u64(10_000..90_000) });
            }
            rig.call(Call::Synchronize);
            rig.flush();
        }
        let device = &Sandbox::new().report(rig.finish().trace.to_str().unwrap())["devices"][0];
        assert!(number(&device["idle_ns"]) < number(&device["span_ns"]) * 0.04, "seed {seed}: {device}");
    }
}

#[test]
fn a_kernel_with_no_sample_is_unknown_and_a_cut_with_none_claims_no_idle_time() {
    let sandbox = Sandbox::new();
    let mut rig = Rig::new(0, Faults::default(), Config { sampling: Some(Sampling::one_in(60_000)), ..sampled() });
    rig.launch(4000);
    rig.thread.spend(1_000_000_000);
    rig.launch(10);
    sandbox.write("all", std::fs::read(&rig.finish().trace).unwrap());
    let report = sandbox.report("all --from 500ms");
    let unknown = json!({"name": "kernel", "count": 10, "total_ns": null, "median_ns": null, "p99_ns": null,
        "samples": 0, "error_ns": null});
    assert_eq!(report["kernels"], json!([unknown]));
    assert_eq!(json!([report["unknown_ops"], report["devices"], report["causes"]]), json!([10, [], []]));
    sandbox.run("report all --from 500ms").prints("There is no sample for 10 operations.").prints("unknown");
}

#[test]
fn a_full_window_among_samples_is_counted_once() {
    let mut rig = Rig::new(0, Faults::default(), sampled());
    for level in [Level::Sampled, Level::Full, Level::Sampled] {
        MockTracer(rig.gpu.clone()).set_level(level).unwrap();
        rig.launch(2000);
        rig.flush();
    }
    let kernel = &Sandbox::new().report(rig.finish().trace.to_str().unwrap())["kernels"][0];
    assert_eq!([&kernel["count"], &kernel["total_ns"]], [6000, 6000 * 500]);
    assert!((2000.0..2200.0).contains(&number(&kernel["samples"])), "{kernel}");
}

#[test]
fn work_that_a_helper_thread_launches_is_estimated_too() {
    let mut rig = Rig::new(0, Faults::default(), sampled());
    for _ in 0..20 {
        rig.in_range("step", |rig| {
            rig.launch(5);
            rig.in_range("backward", |rig| {
                let now = rig.thread.simulated_time().unwrap().plus(1000);
                let mut helper = HostThread::simulated(ThreadId(5_000_001), now);
                for duration_ns in [1000, 3000].repeat(25) {
                    rig.gpu
                        .call(&mut helper, &Call::Launch { kernel: Name::new("gradient"), queue: QUEUE, duration_ns });
                }
                rig.thread.spend(helper.simulated_time().unwrap().since(now) + 2000);
            });
        });
        rig.flush();
    }
    let finished = rig.finish();
    let report = Sandbox::new().report(finished.trace.to_str().unwrap());
    assert!(number(&row(&report["by_range"], "backward")["inferred_gpu_ns"]) > 0.0, "{}", report["by_range"]);
    // The writer knows nothing of helpers.
    let written = &finished.summary.totals.kernels[0];
    let read = row(&report["kernels"], "gradient");
    assert_within(1e-4, &read["total_ns"], &json!(written.total_ns));
    assert_within(1e-4, &read["error_ns"], &json!(written.sampled.unwrap().error_ns));
}

#[test]
fn diff_tells_a_slower_kernel_from_the_noise_of_sampling() {
    let sandbox = Program { steps: 60, ..TRAINING }.save_both();
    Program { seed: 1, steps: 60, ..TRAINING }.save(&sandbox, "again", sampled());
    Program { seed: 2, steps: 60, gemm_percent: 400, ..TRAINING }.save(&sandbox, "slower", sampled());
    let changed = |traces: &str| {
        let diff = sandbox.run(&format!("diff --json {traces}")).exits(0).json();
        let rows = diff["changes"].as_array().unwrap().iter().filter(|row| row["status"] != "same");
        json!([diff["total"]["status"], Vec::from_iter(rows.map(|row| &row["name"]))])
    };
    for same in ["sampled again", "full again", "sampled again --by range"] {
        assert_eq!(changed(same), json!(["same", []]), "{same}");
    }
    for slower in ["sampled slower", "full slower"] {
        assert_eq!(changed(slower), json!(["slower", ["gemm"]]), "{slower}");
    }
}

#[test]
fn every_export_keeps_what_an_estimate_needs() {
    let sandbox = Sandbox::new();
    Program { steps: 10, ..TRAINING }.save(&sandbox, "sampled", sampled());
    let report = sandbox.report("sampled");
    for copy in ["copy.pftrace", "copy.json"] {
        sandbox.run(&format!("export sampled -o {copy}")).exits(0).says("it is sampled");
        let again = sandbox.report(copy);
        assert_eq!(json!([again["timing"], again["notices"]]), json!(["sampled", []]), "{copy}");
        assert_eq!(row(&again["kernels"], "gemm"), row(&report["kernels"], "gemm"), "{copy}");
    }
    sandbox.run("export sampled --format folded -o stacks").exits(0);
    let weights = sandbox
        .text("stacks")
        .lines()
        .map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap())
        .sum::<u64>();
    assert_within(0.1, &json!(weights), &report["gpu_ns"]);

    sandbox.run("export sampled --format parquet -o tables").exits(0);
    let counted = "select (select count(*) from 'tables/calls.parquet' where unsampled and kernel = 'gemm')
        + (select count(sample_weight) from 'tables/gpu_ops.parquet' where name = 'gemm')";
    if let Some(answers) = duckdb(&sandbox, &[counted]) {
        assert_eq!(answers[0][0][0], row(&report["kernels"], "gemm")["count"]);
    }
    let Some(processor) = TraceProcessor::newest() else { return };
    let on_gpu = "select count(*) from slice s join track t on t.id = track_id
        where category = 'gpu_step' and t.name = 'Steps (estimated)'";
    assert_eq!(json!(processor.query(&sandbox.path("copy.pftrace"), [on_gpu])), json!([[[10]]]));
}
