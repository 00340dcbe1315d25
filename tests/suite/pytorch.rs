//! Real PyTorch on the CPU, in each release that has been set up, with torch.profiler to say what is right.

use std::path::Path;
use std::process::Command;

use gputrace_core::{Category, Detail, Slice, Value as Arg};
use gputrace_testkit::{output_of, program, pytorch_releases, repository, tool};
use serde_json::{Value, json};

use crate::attribution::columns;
use crate::sandbox::{Outcome, Sandbox, TRACE, batches_in, names};
use crate::stacks::on_each_gpu;

const MIB: u64 = 1 << 20;

/// Records one of the scripts in tests/pytorch, on the mock with every release, and through HIP with the newest.
fn for_each_recording(options: &str, script: &str, check: impl Fn(&Sandbox, Outcome)) -> Option<()> {
    let python = tool("pythons")?.join("3.12/bin/python3");
    let mut releases = pytorch_releases();
    releases.retain(|(_, folder)| folder.join("torch/lib").exists());
    let sources = repository().join("tests/pytorch");
    for (minor, folder) in &releases {
        let is_newest = releases.last().is_some_and(|(newest, _)| newest == minor);
        // The full check has the older ones, and the time.
        let gpus = if is_newest && releases.len() > 1 { 2 } else { 1 };
        let device = device_library(*minor, folder)?;
        for sandbox in on_each_gpu().into_iter().take(gpus) {
            let environment =
                format!(r#"LD_LIBRARY_PATH="$GPU" PYTHONDONTWRITEBYTECODE= PYTHONPATH={}"#, folder.display());
            let program = format!("{} -W ignore {}", python.display(), sources.join(script).display());
            let command = format!(r#"timeout 300 $ON {environment} {program} "$GPU/libgpu.so" {device}"#);
            check(&sandbox, sandbox.run(&format!("record {options} -- {command}")));
        }
    }
    Some(())
}

fn device_library(minor: u32, folder: &Path) -> Option<String> {
    static BUILT: std::sync::Mutex<Vec<u32>> = std::sync::Mutex::new(Vec::new());
    let library = format!("{}/device-2.{minor}.so", env!("CARGO_TARGET_TMPDIR"));
    let mut built = BUILT.lock().unwrap();
    if !built.contains(&minor) {
        let mut compiler = Command::new(program("c++")?);
        compiler.args(["-std=c++20", "-w", "-DNDEBUG", "-shared", "-fPIC", "-o", &library]);
        compiler.arg(repository().join("tests/pytorch/device.cpp"));
        compiler.arg(format!("-D_GLIBCXX_USE_CXX11_ABI={}", u8::from(minor >= 7)));
        compiler.arg("-I").arg(folder.join("torch/include")).arg("-L").arg(folder.join("torch/lib"));
        output_of(compiler.args(["-ltorch_cpu", "-lc10"]));
        built.push(minor);
    }
    Some(library)
}

fn in_order(sandbox: &Sandbox, category: Category) -> Vec<Slice> {
    let mut slices = sandbox.slices(category);
    slices.sort_by_key(|slice| slice.start);
    slices
}

fn text<'a>(slice: &'a Slice, name: &str) -> &'a str {
    if let Some(Arg::Text(text)) = slice.args.get(name) { text } else { "" }
}

/// The line of model.py that ends with that comment.
fn line(comment: &str) -> String {
    let script = include_str!("../pytorch/model.py");
    format!("model.py:{}", 1 + script.lines().position(|line| line.ends_with(&format!("  # {comment}"))).unwrap())
}

#[test]
fn ranges_are_torch_profilers_and_come_once_beside_it_and_emit_nvtx() {
    for_each_recording("", "ranges.py", |sandbox, outcome| {
        let theirs: Vec<String> = serde_json::from_str(&outcome.is_complete().stdout).unwrap();
        for start in ["outer", "enumerate(DataLoader)", "Torch-Compiled Region", "Optimizer.step"] {
            assert!(theirs.iter().any(|name| name.starts_with(start)), "{start} in {theirs:?}");
        }
        let mut ranges = in_order(sandbox, Category::Range);
        let is_operator = |range: &Slice| {
            let label = gputrace_core::pytorch::parse_nvtx(&range.name);
            label.is_operator || label.name.starts_with("TorchDynamo")
        };
        ranges.retain(|range| !is_operator(range));
        let inside = |name: &str| {
            let outer = ranges.iter().find(|range| *range.name == *name).unwrap();
            Vec::from_iter(ranges.iter().filter(|one| one.start > outer.start && Some(one.start) < outer.end).cloned())
        };
        for way in ["alone", "profiled", "emitted"] {
            assert_eq!(names(&inside(way)), theirs, "{way}");
        }
        assert_eq!(names(&inside("twice")), ["ours first", "theirs first", "theirs first"]);
        let mut unusual = inside("unusual");
        assert_eq!(names(&unusual), ["first", "second", "third"]);
        unusual.sort_by_key(|range| range.end.unwrap());
        assert_eq!(names(&unusual), ["first", "third", "second"]);
        let report = sandbox.report(TRACE);
        let device = &report["devices"][0];
        assert_eq!([&device["peak_allocated_bytes"], &device["peak_reserved_bytes"]], [101 * MIB, 200 * MIB]);
        let by_range = report["by_range"].clone();
        assert!(
            columns(&by_range, &["name", "count", "gpu_ops"]).as_array().unwrap().contains(&json!(["inner", 4, 4]))
        );
    });
}

#[test]
fn a_long_flush_period_dates_no_allocation_early_and_a_range_with_no_room_for_us_is_a_loss() {
    for_each_recording("--flush-period 1h", "edges.py", |sandbox, outcome| {
        outcome.exits(0).says("INCOMPLETE").says("warning: some of PyTorch's ranges are missing");
        let ranges = sandbox.slices(Category::Range);
        assert_eq!(names(&ranges), ["after the pause"]);
        let mut readings = batches_in(&sandbox.path(TRACE)).into_iter().flat_map(|batch| batch.samples);
        assert!(readings.find(|reading| reading.value == (100 * MIB) as f64).unwrap().at >= ranges[0].start);
    });
}

#[test]
fn a_model_has_its_shapes_modules_lines_and_memory() {
    for_each_recording("--stacks all --shapes", "model.py", |sandbox, outcome| {
        let kernels = in_order(sandbox, Category::Kernel);
        let theirs: Vec<Value> = serde_json::from_str(&outcome.is_complete().stdout).unwrap();
        assert!(theirs.len() > 100 && kernels.len() == theirs.len() + 32);
        for (kernel, theirs) in kernels.iter().zip(&theirs) {
            let list = |name| serde_json::from_str::<Value>(text(kernel, name)).unwrap();
            assert_eq!(json!([text(kernel, "operator"), list("shapes"), list("dtypes")]), *theirs);
        }
        modules_and_lines(sandbox, &kernels);
        memory(sandbox);
    });
}

fn modules_and_lines(sandbox: &Sandbox, kernels: &[Slice]) {
    let of = |operator: &str| {
        let own = kernels.iter().filter(|kernel| text(kernel, "operator") == operator);
        Vec::from_iter(own.map(|kernel| format!("{} {}", text(kernel, "module"), text(kernel, "line"))))
    };
    let place = |block, layer| format!("Sequential.{block}.{layer} {}", line(layer));
    assert_eq!(of("aten::addmm"), [place(0, "up"), place(1, "up")]);
    // Two forward. Backward, each layer has one for its weight and, but for the first, one for its input.
    let products = [(0, "down", 1), (1, "down", 3), (1, "up", 2), (0, "down", 2), (0, "up", 1)];
    assert_eq!(of("aten::mm"), products.map(|(block, layer, count)| vec![place(block, layer); count]).concat());
    assert_eq!(of("aten::tanh_backward"), [1, 0].map(|block| format!("Sequential.{block}.Tanh {}", line("down"))));
    assert_eq!(Vec::from_iter(of("aten::neg").iter().filter_map(|one| one.split(' ').next())), ["First", "Second"]);
    assert_eq!(of("aten::exp"), ["once", "again", "once", "again"].map(|name| format!(" {}", line(name))));
    let calls = in_order(sandbox, Category::Api).into_iter().map(|slice| slice.detail);
    let stacks = calls.filter_map(|detail| if let Detail::Call(call) = detail { call.stack } else { None });
    for stack in stacks.filter(|stack| stack.autograd_node.is_some()) {
        assert!(stack.line().unwrap().starts_with("model.py:"), "{stack:?}");
    }

    let report = sandbox.report(TRACE);
    let block = report["by_module"].as_array().unwrap().iter().find(|row| row["name"] == "Sequential.1").unwrap();
    assert!(block["layers"].as_array().unwrap().len() == 3 && block["backward_ns"].as_u64() > Some(0), "{block}");
    let shapes = columns(&report["by_shape"], &["op", "shapes", "count"]);
    assert!(shapes.as_array().unwrap().contains(&json!(["aten::addmm", [[7], [3, 4], [4, 7], [], []], 1])));
    let show = |options: &str| sandbox.run(&format!("report {TRACE} --whole {options}"));
    show("--by module").prints("Sequential.1  (");
    show("--by shape --grep addmm").prints("aten::addmm  f32[7], f32[3, 4], f32[4, 7]");
    show("--by op --top 99").prints("custom::twice");
    show("--by stack --grep AddmmBackward --top 99").prints("[Sequential.1.up]").prints(&line("up"));
}

fn memory(sandbox: &Sandbox) {
    let report = sandbox.report(&format!("{TRACE} --step step"));
    assert_eq!(report["steps"][0]["count"], 32);
    let device = &report["devices"][0];
    assert_eq!([&device["peak_allocated_bytes"], &device["peak_reserved_bytes"]], [4500 * MIB, 4502 * MIB]);
    let held =
        |held: &[(u64, &str)]| Value::from_iter(held.iter().map(|&(size, name)| json!([size * MIB, line(name)])));
    let found = |index: usize| columns(&report["memory_holders"][index]["lines"], &["bytes", "line"]);
    assert_eq!(found(0), held(&[(3200, "leak"), (1000, "weights"), (300, "activations")]));
    assert_eq!(found(1), held(&[(3200, "leak"), (1000, "weights")]));
    for (kind, words, name) in
        [("memory_growth", "by 100 MiB a step", "leak"), ("out_of_memory", "of 1.00 TiB", "failure")]
    {
        let finding = report["findings"].as_array().unwrap().iter().find(|finding| finding["kind"] == kind);
        let finding = finding.unwrap_or_else(|| panic!("no {kind} in {report}"));
        assert!(finding["text"].as_str().unwrap().contains(words) && finding["line"] == line(name), "{finding}");
    }
}

#[test]
fn a_release_that_was_not_checked_is_left_alone_with_one_line() {
    let Some((sandbox, pythons)) = on_each_gpu().into_iter().next().zip(tool("pythons")) else { return };
    let script = "import ctypes, os
ctypes.CDLL('./torch/lib/libtorch_cpu.so')
gpu = ctypes.CDLL(os.environ['GPU'] + '/libgpu.so')
gpu.start()
gpu.launch()";
    sandbox.write("train.py", script).write("torch/lib/empty.c", "");
    sandbox.shell("cc -shared -o torch/lib/libtorch_cpu.so torch/lib/empty.c").exits(0);
    // The last is one that we know, but the library lacks its functions.
    for version in ["2.99.0+cu150", "2.12.0.dev20260101", "2.11.0"] {
        sandbox.write("torch/version.py", format!("__version__ = '{version}'\n"));
        let outcome = sandbox.run(&format!("record --shapes -- {}/3.12/bin/python3 train.py", pythons.display()));
        outcome.is_complete().says(&format!("PyTorch {version} has not been checked"));
        assert_eq!((outcome.stderr.matches("PyTorch").count(), sandbox.slices(Category::Kernel).len()), (1, 1));
    }
    // With nothing to take from it, it is not even looked at.
    for command in ["record", "watch"] {
        let options = "--trace -range --kinds -memory";
        let outcome = sandbox.run(&format!("{command} {options} -- {}/3.12/bin/python3 train.py", pythons.display()));
        assert!(!outcome.exits(0).stderr.contains("PyTorch"), "{command}");
    }
}
