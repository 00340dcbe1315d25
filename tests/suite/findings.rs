//! Findings on seeded programs. A predicted gain is checked against running the same program without the fault.

use fastrand::Rng;
use gputrace_backend_mock::{Call, Faults, Name};
use gputrace_core::{Config, Queue};
use serde_json::Value;

use crate::rig::{QUEUE, Rig};
use crate::sampled::sampled;
use crate::sandbox::Sandbox;
use crate::torch::{self, Torch};

const STEPS: u64 = 30;
const SIDE: Queue = Queue { device: 0, stream: 20 };
const KINDS: [&str; 7] =
    ["host_code", "sync", "launch_bound", "pageable_copy", "no_tensor_cores", "exposed_comm", "compilation"];

struct Ran {
    report: Value,
    mean_step_ns: f64,
}

/// A training loop whose host keeps ahead of its GPU, unless the fault of that kind is planted. By its seed, it has
/// ranges or none, and waits for each step or does not.
fn run(seed: u64, kind: &str, is_planted: bool) -> Ran {
    run_with(Config::default(), seed, kind, is_planted)
}

fn run_with(config: Config, seed: u64, kind: &str, is_planted: bool) -> Ran {
    let mut rng = Rng::with_seed(seed);
    let has = |fault| kind == fault && is_planted;
    let (has_ranges, waits) = (rng.bool(), rng.bool() && !["sync", "exposed_comm", "none"].contains(&kind));
    let range_ns = if kind == "launch_bound" { 3_000..9_000 } else { 80_000..400_000 };
    let kernels = Vec::from_iter((0..rng.usize(20..50)).map(|_| rng.u64(range_ns.clone())));
    let gpu_ns: u64 = kernels.iter().sum();
    let [fault_ns, launch_ns] = [rng.u64(gpu_ns * 3 / 2..gpu_ns * 3), rng.u64(15_000..40_000)];
    let host_ns = if kind == "sync" { rng.u64(gpu_ns / 4..gpu_ns / 2) } else { gpu_ns / 100 };

    let mut rig = Rig::new(seed, Faults::default(), config);
    let mut jittered = |ns: u64| ns * rng.u64(970..1_030) / 1_000;
    let began = rig.thread.simulated_time().unwrap();
    for step in 0..STEPS {
        if has_ranges {
            rig.call(Call::Push(Name::new("step")));
        }
        rig.thread.spend(jittered(host_ns) + if has("host_code") { jittered(fault_ns) } else { 0 });
        if has("compilation") && step % 10 == 5 {
            rig.in_range("XlaCompile", |rig| rig.thread.spend(20 * fault_ns));
        }
        let bytes = if kind == "pageable_copy" { 4 * fault_ns } else { 1000 };
        let pinned = Call::Copy { queue: QUEUE, bytes, to_device: true };
        rig.call(if has("pageable_copy") { Call::PageableCopy { queue: QUEUE, bytes } } else { pinned });
        if kind == "launch_bound" && !is_planted {
            let nodes = kernels.len() as u32;
            let node_ns = gpu_ns / u64::from(nodes);
            rig.call(Call::LaunchGraph { graph: 1, kernel: Name::new("node"), nodes, queue: QUEUE, node_ns });
        } else {
            for (index, &ns) in kernels.iter().enumerate() {
                rig.thread.spend(jittered(launch_ns));
                match has("no_tensor_cores") && index % 2 == 0 {
                    true => rig.kernel("ampere_sgemm_128x64_nn", 4 * jittered(ns)),
                    false => rig.kernel(&format!("kernel_{index}"), jittered(ns)),
                }
            }
        }
        if ["exposed_comm", "none"].contains(&kind) {
            let queue = if has("exposed_comm") { QUEUE } else { SIDE };
            rig.call(Call::Launch { kernel: Name::new("ncclDevKernel_AllReduce"), queue, duration_ns: fault_ns / 4 });
        }
        if waits || has("sync") {
            rig.call(Call::Synchronize);
        }
        if has_ranges {
            rig.call(Call::Pop);
        }
        rig.flush();
    }
    rig.call(Call::Synchronize);
    let mean_step_ns = rig.thread.simulated_time().unwrap().since(began) as f64 / STEPS as f64;
    Ran { report: report(rig), mean_step_ns }
}

fn report(rig: Rig) -> Value {
    Sandbox::new().report(rig.finish().trace.to_str().unwrap())
}

pub fn kinds(report: &Value) -> Vec<&str> {
    report["findings"].as_array().unwrap().iter().map(|finding| finding["kind"].as_str().unwrap()).collect()
}

#[track_caller]
pub fn finding<'a>(report: &'a Value, kind: &str) -> &'a Value {
    let all = &report["findings"];
    all.as_array().unwrap().iter().find(|one| one["kind"] == kind).unwrap_or_else(|| panic!("no {kind} in {all:#}"))
}

#[track_caller]
pub fn assert_gain(finding: &Value, expected_ns: f64) {
    let gain_ns = finding["gain_ns"].as_f64().unwrap();
    assert!((gain_ns - expected_ns).abs() <= expected_ns / 10.0, "expected {expected_ns:.0}: {finding:#}");
}

fn seeds() -> std::ops::Range<u64> {
    0..3 * gputrace_testkit::seeds()
}

#[test]
fn a_sampled_trace_finds_the_same_faults_and_no_others() {
    for (kind, seed) in KINDS.into_iter().cycle().zip(0..KINDS.len() as u64 * gputrace_testkit::seeds()) {
        let [faulty, sound] = [true, false].map(|is_planted| run_with(sampled(), seed, kind, is_planted));
        assert_eq!(kinds(&faulty.report).first(), Some(&kind), "seed {seed}: {:#}", faulty.report["findings"]);
        assert_gain(finding(&faulty.report, kind), faulty.mean_step_ns - sound.mean_step_ns);
        assert!(!kinds(&sound.report).contains(&kind), "seed {seed}: {:#}", sound.report["findings"]);
    }
}

#[test]
fn a_planted_fault_comes_first_with_the_gain_that_removing_it_gives() {
    for (kind, seed) in KINDS.into_iter().flat_map(|kind| seeds().map(move |seed| (kind, seed))) {
        let [faulty, sound] = [true, false].map(|is_planted| run(seed, kind, is_planted));
        assert_eq!(kinds(&faulty.report).first(), Some(&kind), "seed {seed}: {:#}", faulty.report["findings"]);
        assert_gain(finding(&faulty.report, kind), faulty.mean_step_ns - sound.mean_step_ns);
        assert!(!kinds(&sound.report).contains(&kind), "seed {seed}: {:#}", sound.report["findings"]);
    }
}

#[test]
fn a_healthy_job_has_no_findings() {
    for seed in seeds() {
        assert_eq!(run(seed, "none", false).report["findings"], Value::Array(Vec::new()), "seed {seed}");
    }
}

/// Twenty steps of ten kernels, with something before each.
fn job(kernel: &str, kernel_ns: u64, mut before: impl FnMut(&mut Rig, u32)) -> Rig {
    let mut rig = Rig::plain();
    for step in 0..20 {
        rig.in_range("step", |rig| {
            before(rig, step);
            for _ in 0..10 {
                rig.kernel(kernel, kernel_ns);
            }
        });
        rig.flush();
    }
    rig
}

#[test]
fn time_that_is_hidden_gains_nothing() {
    let load = |rig: &mut Rig, _| rig.in_range("load", |rig| rig.thread.spend(8_000_000));
    let host_bound = report(job("ampere_sgemm_128x64_nn", 500_000, load));
    assert_eq!(kinds(&host_bound), ["host_code"]);
    assert_gain(finding(&host_bound, "host_code"), 3e6);
    assert!(finding(&host_bound, "host_code")["text"].as_str().unwrap().contains("8.00 ms a step in load"));

    let gpu_bound = report(job("ampere_sgemm_128x64_nn", 1_000_000, load));
    assert_eq!(kinds(&gpu_bound), ["no_tensor_cores"]);
    assert_gain(finding(&gpu_bound, "no_tensor_cores"), 2e6);
}

#[test]
fn one_stall_and_what_start_up_compiles_are_no_findings() {
    let report = report(job("gemm", 400_000, |rig, step| {
        rig.call(Call::Synchronize);
        match step {
            0 => rig.in_range("XlaCompile", |rig| rig.thread.spend(900_000_000)),
            11 => rig.thread.spend(300_000_000),
            _ => {}
        }
    }));
    assert_eq!(kinds(&report), [""; 0]);
}

#[test]
fn a_pause_before_a_new_generated_kernel_is_a_compilation() {
    for (kernel, kind) in [("triton_poi_fused", "compilation"), ("evaluate", "host_code")] {
        let report = report(job("gemm", 400_000, |rig, step| {
            rig.call(Call::Synchronize);
            if step % 5 == 3 {
                rig.thread.spend(100_000_000);
                rig.kernel(&format!("{kernel}_{}", if kind == "compilation" { step } else { 0 }), 1000);
            }
        }));
        assert_eq!(kinds(&report), [kind]);
        assert_gain(finding(&report, kind), 20e6);
    }
}

#[test]
fn memory_that_keeps_growing_is_a_finding_and_a_cache_that_fills_is_not() {
    for (growing_steps, expected) in [(20, &["memory_growth"][..]), (8, &[])] {
        let report = report(job("gemm", 400_000, |rig, step| {
            rig.call(Call::Allocate { device: 0, bytes: 64 << 20 });
            rig.call(Call::Free { device: 0, bytes: if step < growing_steps { 48 << 20 } else { 64 << 20 } });
        }));
        assert_eq!(kinds(&report), expected);
        if !expected.is_empty() {
            assert!(finding(&report, "memory_growth")["text"].as_str().unwrap().contains("16.0 MiB a step"));
        }
    }
}

#[test]
fn a_failed_allocation_is_a_finding_unless_start_up_did_without_it() {
    let mut rig = Rig::plain();
    rig.call(Call::FailedAllocate { bytes: 70 << 30 });
    for _ in 0..5 {
        rig.in_range("step", |rig| rig.kernel("gemm", 400_000));
    }
    assert_eq!(kinds(&report(rig)), [""; 0]);

    let mut rig = job("gemm", 400_000, |_, _| {});
    rig.call(Call::FailedAllocate { bytes: 3 << 30 });
    let report = report(rig);
    assert!(finding(&report, "out_of_memory")["text"].as_str().unwrap().contains("3.00 GiB"), "{report:#}");
}

#[test]
fn a_long_run_is_sampled_without_missing_its_rare_stalls() {
    let mut rig = Rig::plain();
    for step in 0..1500 {
        rig.in_range("step", |rig| {
            if step % 400 == 399 {
                rig.in_range("checkpoint", |rig| rig.thread.spend(500_000_000));
            }
            rig.call(Call::LaunchGraph {
                graph: 1,
                kernel: Name::new("node"),
                nodes: 160,
                queue: QUEUE,
                node_ns: 10_000,
            });
            rig.call(Call::Synchronize);
        });
        if step % 20 == 0 {
            rig.flush();
        }
    }
    assert_gain(finding(&report(rig), "host_code"), 1e6);
}

#[test]
fn an_imported_trace_has_findings_with_their_places() {
    let mut torch = Torch::new(0, "node");
    for step in 0..6 {
        torch.range("user_annotation", &format!("ProfilerStep#{step}"), |torch| {
            torch.range("python_function", "/job/train.py(41): tokenize", |torch| torch.host += 3000.0);
            torch.kernel("gemm", 9000.0);
            torch.range("cpu_op", "aten::item", |torch| {
                torch.copy(2.0);
                torch.synchronize();
            });
        });
    }
    let sandbox = Sandbox::new();
    let report = sandbox.write("t.json", torch.text()).report("t.json");
    assert_eq!(finding(&report, "host_code")["line"], "train.py:41");
    assert_gain(finding(&report, "sync"), 3e6);
    assert!(finding(&report, "sync")["text"].as_str().unwrap().contains("cudaStreamSynchronize in aten::item"));
    assert!(finding(&report, "sync")["duration_ns"].as_u64().unwrap().abs_diff(9_000_000) < 20_000);
}

#[test]
fn a_slow_rank_is_the_only_finding_and_its_waits_are_no_communication() {
    let sandbox = Sandbox::new();
    let mut step_ns = Vec::new();
    for (folder, late_micros) in [("slow", 8000.0), ("sound", 100.0)] {
        let all = torch::data_parallel(4, 20, |rank, _| if rank == 2 { late_micros } else { 100.0 });
        step_ns.push(all[0].host * 1000.0 / 20.0);
        for (rank, torch) in all.iter().enumerate() {
            sandbox.write(&format!("{folder}/{rank}.json"), torch.text());
        }
    }
    let report = sandbox.report("slow");
    assert_eq!((kinds(&report), &report["findings"][0]["rank"]), (vec!["slow_rank"], &Value::from(2)));
    assert_gain(&report["findings"][0], step_ns[0] - step_ns[1]);
    assert!(report["findings"][0]["text"].as_str().unwrap().contains("load batch"));
    assert_eq!(kinds(&sandbox.report("sound")), [""; 0]);
}

#[test]
fn a_slow_ranks_gain_is_whole_though_its_peer_was_traced_for_fewer_steps() {
    let sandbox = Sandbox::new();
    let mut all = torch::data_parallel(2, 20, |rank, _| if rank == 1 { 8100.0 } else { 100.0 });
    let events = &mut all[0].events;
    let first_kept = events.iter().enumerate().filter(|(_, event)| event["name"] == "load batch").nth(8).unwrap().0;
    events.drain(..first_kept);
    for (rank, torch) in all.iter().enumerate() {
        sandbox.write(&format!("job/{rank}.json"), torch.text());
    }
    assert_gain(finding(&sandbox.report("job"), "slow_rank"), 8e6);
}
