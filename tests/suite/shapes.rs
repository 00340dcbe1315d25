//! `report --by shape` and `--by module` on other tools' traces.

use gputrace_testkit::public_trace;
use serde_json::{Value, json};

use crate::attribution::columns;
use crate::sandbox::Sandbox;
use crate::torch::Torch;

/// An operator with inputs, around kernels of so many microseconds.
fn operator(torch: &mut Torch, name: &str, shapes: &Value, kernels: &[f64]) {
    torch.range("cpu_op", name, |torch| kernels.iter().for_each(|&micros| torch.kernel("gemm", micros)));
    let dtypes = vec!["c10::BFloat16"; shapes.as_array().unwrap().len()];
    torch.events.last_mut().unwrap()["args"] = json!({"Input Dims": shapes, "Input type": dtypes});
}

fn report_on(gpu: &str, step: impl Fn(&mut Torch)) -> (Sandbox, Value) {
    let mut torch = Torch::new(0, "node");
    torch.facts["deviceProperties"][0]["name"] = gpu.into();
    for number in 0..6 {
        torch.range("user_annotation", &format!("ProfilerStep#{number}"), |torch| {
            step(torch);
            torch.synchronize();
        });
    }
    let sandbox = Sandbox::new();
    let report = sandbox.write("trace.json", torch.text()).report("trace.json");
    (sandbox, report)
}

#[test]
fn rates_are_tracelenss() {
    let Some(folder) = public_trace("h100-qwen-backlog") else { return };
    let report = Sandbox::new().report(&folder.join("trace.json.gz").to_string_lossy());
    let mut table = csv::Reader::from_path(folder.join("expected/GEMM.csv")).unwrap();
    let mut compared = 0;
    for row in table.deserialize::<std::collections::HashMap<String, String>>().map(Result::unwrap) {
        let shapes: Value = serde_json::from_str(&row["Input Dims_first"]).unwrap();
        let rows = report["by_shape"].as_array().unwrap();
        let ours = rows.iter().find(|ours| ours["op"] == row["name"] && ours["shapes"] == shapes).unwrap();
        let ratio = ours["tflops"].as_f64().unwrap() / row["TFLOPS/s_mean"].parse::<f64>().unwrap();
        assert!((ratio - 1.0).abs() < 0.02 && ours["count"] == row["name_count"].parse::<u64>().unwrap(), "{ours}");
        compared += 1;
    }
    assert_eq!(compared, 5);
}

#[test]
fn a_product_with_an_odd_size_is_a_finding_only_if_it_is_slow() {
    let slow_shape = |gpu, columns: u64, micros| {
        let shapes = json!([[4096, 1024], [1024, columns]]);
        let (_, report) = report_on(gpu, |torch| operator(torch, "aten::mm", &shapes, &[1.0, micros]));
        assert_eq!(report["by_shape"][0]["count"], 6);
        report["findings"].as_array().unwrap().iter().find(|finding| finding["kind"] == "slow_shape").cloned()
    };
    // It is 421.6 GFLOP, which at half of 989 TFLOP/s take 853 µs.
    let finding = slow_shape("NVIDIA H100 80GB HBM3", 50257, 3999.0).unwrap();
    assert!(finding["text"].as_str().unwrap().contains("105.4 TFLOP/s, which is 11%"), "{finding}");
    assert!(finding["remedy"].as_str().unwrap().starts_with("Pad the size 50257 to a multiple of 8"), "{finding}");
    assert!(finding["gain_ns"].as_u64().unwrap().abs_diff(3_137_000) < 20_000, "{finding}");
    assert_eq!(slow_shape("NVIDIA H100 80GB HBM3", 50257, 900.0), None);
    assert_eq!(slow_shape("NVIDIA H100 80GB HBM3", 50304, 2000.0), None);
    assert_eq!(slow_shape("Unknown GPU", 50257, 3999.0), None);
}

#[test]
fn the_names_of_emit_nvtx_give_shapes() {
    let (sandbox, report) = report_on("NVIDIA H200", |torch| {
        let name = format!("aten::mm, seq = 5, op_id = {}, sizes = [[1000, 500], [500, 100]]", torch.events.len());
        torch.range("user_annotation", &name, |torch| torch.kernel("gemm", 10.0));
    });
    let rows = columns(&report["by_shape"], &["op", "shapes", "dtypes", "count", "total_ns", "tflops", "peak_pct"]);
    assert_eq!(rows, json!([["aten::mm", [[1000, 500], [500, 100]], [], 6, 60_000, 10.0, null]]));
    sandbox.run("report trace.json --by module").prints("holds no modules");
    sandbox.run("diff trace.json trace.json --by shape").says("does not compare");
}

#[test]
fn torch_profilers_modules_are_totalled() {
    let (sandbox, report) = report_on("", |torch| {
        torch.kernel("fill", 900.0);
        torch.range("python_function", "nn.Module: Net_0", |torch| {
            for (block, micros) in [("nn.Module: Block_0", 10.0), ("nn.Module: Block_1", 50.0)] {
                torch.range("python_function", block, |torch| {
                    torch.range("python_function", "nn.Module: Linear_0", |torch| torch.kernel("gemm", micros));
                    torch.kernel("add", 1.0);
                });
            }
        });
    });
    let expected = json!([["Net_0.Block_1", 306_000], ["Net_0.Block_0", 66_000], [null, 5_400_000]]);
    assert_eq!(columns(&report["by_module"], &["name", "gpu_ns"]), expected);
    sandbox.run("report trace.json --by module").prints("Net_0.Block_1  (98.0% in Linear_0)");
    sandbox.run("report trace.json --by shape").prints("holds no shapes");
}
