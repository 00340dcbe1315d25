//! `report` on programs with planted faults.

use gputrace_backend_mock::Call;
use serde_json::{Value, json};

use crate::rig::{QUEUE, Rig};
use crate::sandbox::Sandbox;
use crate::torch::{self, ALL_REDUCE, Torch};

/// Thirty steps that keep the GPU busy for 4 ms each, unless something is planted.
fn job(load_ns: impl Fn(u32) -> u64, synchronises: bool) -> Value {
    let mut rig = Rig::plain();
    for step in 0..30 {
        rig.in_range("step", |rig| {
            rig.in_range("load batch", |rig| rig.thread.spend(load_ns(step)));
            rig.in_range("forward", |rig| {
                for _ in 0..10 {
                    rig.thread.spend(30_000);
                    rig.kernel("gemm", 400_000);
                }
            });
            if synchronises {
                rig.in_range("log", |rig| rig.call(Call::Synchronize));
            }
        });
        rig.flush();
    }
    Sandbox::new().report(rig.finish().trace.to_str().unwrap())
}

fn top_cause(report: &Value) -> [&Value; 3] {
    ["cause", "name", "within"].map(|key| &report["causes"][0][key])
}

fn sum(rows: &Value, key: &str) -> u64 {
    rows.as_array().unwrap().iter().map(|row| row[key].as_u64().unwrap()).sum()
}

#[test]
fn a_synchronise_in_each_step_is_the_top_cause() {
    let planted = job(|_| 500_000, true);
    let sound = job(|_| 500_000, false);
    assert_eq!(top_cause(&planted), [&json!("sync"), &json!("mockDeviceSynchronize"), &json!("log")]);
    assert_eq!(planted["longest_gaps"][0]["host_in"], "load batch");
    // What is charged to it is what it costs.
    let cost_ns = sum(&planted["devices"], "idle_ns") - sum(&sound["devices"], "idle_ns");
    assert!(planted["causes"][0]["total_ns"].as_u64().unwrap().abs_diff(cost_ns) < cost_ns / 20, "{planted:#}");
    assert_eq!(sum(&planted["causes"], "total_ns"), sum(&planted["devices"], "idle_ns"));
}

#[test]
fn a_slow_loader_is_the_top_cause_with_or_without_a_synchronise() {
    for synchronises in [false, true] {
        let report = job(|_| 6_000_000, synchronises);
        assert_eq!(top_cause(&report), [&json!("range"), &json!("load batch"), &Value::Null]);
        assert_eq!(report["longest_gaps"][0]["name"], "load batch");
    }
}

#[test]
fn item_is_named_with_its_operator() {
    let report = Sandbox::new().write("t.json", Torch::small_job("relu").text()).report("t.json");
    assert_eq!(top_cause(&report), [&json!("sync"), &json!("cudaStreamSynchronize"), &json!("aten::item")]);
    assert_eq!([&report["steps"][0]["name"], &report["steps"][0]["count"]], [&json!("ProfilerStep#N"), &json!(4)]);
    assert_eq!(
        report["copies"],
        json!([{"direction": "DtoH", "pageable": false, "count": 4, "bytes": 16_000, "total_ns": 8000,
            "bandwidth_gb_per_s": 2.0, "samples": 4, "error_ns": 0}])
    );
    assert_eq!(
        report["by_range"][1],
        json!({"name": "aten::mm", "count": 4, "host_ns": 24_000, "gpu_ns": 3_600_500, "gpu_ops": 4, "inferred_gpu_ns": 0})
    );
}

#[test]
fn the_slowest_step_is_set_against_the_median_and_explained() {
    let steps = &job(|step| if step == 17 { 9_500_000 } else { 500_000 }, true)["steps"][0];
    assert_eq!(
        [&steps["name"], &steps["count"], &steps["median_gpu_ns"]],
        [&json!("step"), &json!(30), &json!(4_000_000)]
    );
    let slowest = ["number", "grew", "grew_by_ns"].map(|key| &steps["slowest"][0][key]);
    assert_eq!(slowest, [&json!(18), &json!("load batch"), &json!(9_000_000)]);
}

#[test]
fn a_slow_first_step_does_not_hide_what_every_step_pays() {
    let report = job(|step| if step == 0 { 900_000_000 } else { 500_000 }, true);
    assert_eq!(report["causes"][0]["cause"], "sync");
}

#[test]
fn a_slow_rank_is_the_top_cause_and_none_is_named_among_equals() {
    for (ranks, slow) in [(2, Some(1)), (4, Some(2)), (4, Some(0)), (4, None)] {
        let sandbox = Sandbox::new();
        let all = torch::data_parallel(ranks, 20, |rank, _| if Some(rank) == slow { 8000.0 } else { 100.0 });
        for (rank, torch) in all.iter().enumerate() {
            sandbox.write(&format!("job/{rank}.json"), torch.text());
        }
        let report = sandbox.report("job");
        assert_eq!(
            (&report["slowest_rank"], report["ranks"].as_array().unwrap().len()),
            (&json!(slow), ranks as usize)
        );
        if let Some(slow) = slow {
            assert_eq!(top_cause(&report)[..2], [&json!("rank"), &json!(format!("rank {slow}"))]);
            assert_eq!(report["ranks"][slow as usize]["arrived_last"], 20);
            sandbox.run("report job").prints(&format!("the collectives waited for rank {slow}"));
        }
    }
}

#[test]
fn the_span_divides_into_compute_communication_copies_and_idle() {
    let op = |cat, name, stream, ts, dur| json!({"ph": "X", "cat": cat, "name": name, "pid": 0, "tid": stream, "ts": ts, "dur": dur});
    let events = json!([
        op("kernel", "gemm(ncclComm*)", 1, 100, 30),
        op("kernel", ALL_REDUCE, 2, 120, 40),
        op("gpu_memset", "Memset", 3, 150, 15),
        op("kernel", "gemm(ncclComm*)", 1, 190, 10),
    ]);
    let report = Sandbox::new().write("t", events.to_string()).report("t t");
    let keys = ["span_ns", "compute_ns", "exposed_comm_ns", "exposed_copy_ns", "idle_ns"];
    assert_eq!(keys.map(|key| report["devices"][0][key].as_u64().unwrap() / 1000), [100, 40, 30, 5, 25]);
    assert_eq!([&report["devices"][0]["comm_overlap_pct"], &report["gpu_ops"]], [&json!(25.0), &json!(4)]);
    assert_eq!(
        report["kernels"][0],
        json!({"name": "gemm(ncclComm*)", "count": 2, "total_ns": 40_000, "median_ns": 10_000, "p99_ns": 30_000,
            "samples": 2, "error_ns": 0})
    );
}

#[test]
fn numbered_steps_are_one_range_and_numbered_layers_are_not() {
    let mut rig = Rig::plain();
    rig.in_range("epoch", |rig| {
        for step in 0..6 {
            rig.in_range(&format!("batch {step}"), |rig| {
                for layer in 1..=3 {
                    rig.in_range(&format!("layer {layer}"), |rig| rig.kernel("gemm", 1000 * layer));
                }
            });
        }
    });
    rig.call(Call::Copy { queue: QUEUE, bytes: 8, to_device: true });
    let run = rig.finish();
    let sandbox = Sandbox::new();
    let report = sandbox.report(run.trace.to_str().unwrap());
    let rows = report["by_range"].as_array().unwrap().iter().map(|row| json!([row["name"], row["gpu_ns"]]));
    let expected =
        json!([["batch N", 36_000], ["epoch", 36_000], ["layer 3", 18_000], ["layer 2", 12_000], ["layer 1", 6000]]);
    assert_eq!((&report["steps"][0]["name"], json!(Vec::from_iter(rows))), (&json!("batch N"), expected));
    assert_eq!(sandbox.report(&format!("--step 'layer 2' {}", run.trace.display()))["steps"][0]["name"], "layer 2");
    sandbox.run(&format!("report --step nothing {}", run.trace.display())).exits(2).says("no range called");
    sandbox.run(&format!("report --by range {}", run.trace.display())).prints("layer 3");
}
