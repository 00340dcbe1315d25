//! Operators, stacks and lines in `report`, `diff` and `export`, on traces whose answers are known.

use std::collections::BTreeMap;
use std::sync::Arc;

use gputrace_backend_mock::{Driver, HostThread, Name};
use gputrace_core::*;
use gputrace_exporters::PerfettoEncoder;
use gputrace_testkit::{TraceProcessor, output_of, program, public_trace};
use serde_json::{Value, json};

use crate::rig::{BEGAN, QUEUE, Rig};
use crate::sandbox::{Sandbox, batches_in};
use crate::torch::Torch;

const THREAD: Track = Track::Thread(ThreadId(2));
const HOSTILE: &str = "a;b\n\"<c>\"";

/// From `step` in train.py, through PyTorch.
fn stack(line: u32, operator: &str, node: Option<&str>, phase: Phase) -> Arc<Stack> {
    let frames = [
        ("<module>", "/job/train.py", Place::Line(300)),
        ("step", "/job/train.py", Place::Line(line)),
        ("_call_impl", "/env/site-packages/torch/module.py", Place::Line(9)),
        ("dispatch", "/env/libtorch.so", Place::Offset(0x1234)),
    ];
    let frame =
        |(function, file, place): (&str, &str, _)| Frame { function: function.into(), file: file.into(), place };
    let operator = Some(operator.into());
    let autograd_node = node.map(Into::into);
    Arc::new(Stack { frames: frames.map(frame).map(Arc::new).into(), operator, autograd_node, phase: Some(phase) })
}

#[derive(Default)]
struct Job {
    slices: Vec<Slice>,
    host: u64,
    gpu: u64,
}

impl Job {
    fn slice(&mut self, track: Track, name: &str, [start, end]: [u64; 2], detail: Detail) {
        self.slices.push(Slice {
            args: Args::NONE,
            track,
            name: name.into(),
            start: BEGAN.plus(start),
            end: Some(BEGAN.plus(end)),
            detail,
        });
    }

    fn call(&mut self, class: CallClass, stack: Arc<Stack>, work: &[(&str, u64, Option<Capture>)]) {
        let correlation = CorrelationId(self.host);
        let start = self.host;
        let ops = work.len() as u32;
        self.host = if class == CallClass::Sync { self.gpu } else { start } + 2000;
        let arrow = ops > 0;
        let stack = Some(stack);
        let call = Call {
            class,
            correlation,
            kernel: None,
            queue: None,
            bytes: None,
            error: None,
            ops,
            unsampled: None,
            arrow,
            stack,
        };
        self.slice(THREAD, class.name(), [start, self.host], Detail::Call(call));
        for (node, (name, ns, capture)) in (0..).zip(work) {
            let graph = (class == CallClass::GraphLaunch).then_some(GraphNode { graph: 1, node });
            let kind = OpKind::Kernel(KernelShape::default());
            let capture = capture.clone().map(Arc::new);
            let start = self.gpu.max(self.host);
            self.gpu = start + ns;
            let op = Op { kind, correlation, graph, capture, arrow: node == 0, counters: None };
            self.slice(Track::Stream(QUEUE), name, [start, self.gpu], Detail::Op(op));
        }
    }
}

/// Eight steps, each a batch. `shift` moves every line, as an edit would.
fn job(backward_ns: u64, shift: u32) -> Vec<Batch> {
    let mut job = Job::default();
    let clock = Clock { began: BEGAN, monotonic_ns: 0, boot_ns: 1 };
    let process = Process { key: ProcessKey(backward_ns), pid: 2, clock, ..Process::default() };
    let forward = |line, operator| stack(line + shift, operator, None, Phase::Forward);
    let layer = |name: &str, stack| Some(Capture { ranges: vec!["step".into(), name.into()], stack });
    let step = |number| {
        let start = job.host;
        job.call(CallClass::Launch, forward(200, "aten::addmm"), &[("gemm", 300_000, None)]);
        let backward = stack(205 + shift, "aten::mm", Some("AddmmBackward0"), Phase::Backward);
        job.call(CallClass::Launch, backward, &[("gemm", backward_ns, None)]);
        let nodes = [
            ("relu", 40_000, layer("layer 1", Some(forward(50, "aten::relu")))),
            (HOSTILE, 20_000, layer(HOSTILE, None)),
            ("fill", 10_000, None),
        ];
        job.call(CallClass::GraphLaunch, forward(208, "aten::replay"), &nodes);
        job.call(CallClass::Sync, forward(212, "aten::_local_scalar_dense"), &[]);
        job.host += 90_000;
        job.slice(THREAD, "step", [start, job.host], Detail::Range(Annotation::default()));
        let slices = std::mem::take(&mut job.slices);
        let summary = (number == 8).then(|| EndMarker { at: BEGAN.plus(job.host), ..EndMarker::default() });
        Batch { process: process.clone(), number, slices, summary, ..Batch::default() }
    };
    (1..=8).map(step).collect()
}

fn with_job() -> Sandbox {
    let sandbox = Sandbox::new();
    let mut encoder = PerfettoEncoder::default();
    for (name, batches) in [("base", job(600_000, 0)), ("new", job(900_000, 7))] {
        sandbox.write(name, batches.iter().flat_map(|batch| encoder.encode(batch).to_vec()).collect::<Vec<_>>());
    }
    sandbox
}

pub fn columns(rows: &Value, keys: &[&str]) -> Value {
    rows.as_array().unwrap().iter().map(|row| Value::from_iter(keys.iter().map(|&key| row[key].clone()))).collect()
}

#[test]
fn stacks_and_captures_survive_the_file_and_perfetto_reads_them() {
    let sandbox = with_job();
    sandbox.run("export base -o again").exits(0);
    let slices = |batches: Vec<Batch>| {
        let mut slices: Vec<_> = batches.into_iter().flat_map(|batch| batch.slices).collect();
        slices.sort_by_key(|slice| (slice.start, slice.name.clone()));
        slices
    };
    assert_eq!(slices(batches_in(&sandbox.path("again"))), slices(job(600_000, 0)));

    let Some(perfetto) = TraceProcessor::newest() else { return };
    let arguments = "select distinct name, extract_arg(arg_set_id, 'debug.line'),
        extract_arg(arg_set_id, 'debug.operator'), extract_arg(arg_set_id, 'debug.captured_in')
        from slice where name in ('sync', 'relu') order by name";
    let expected = json!([
        ["relu", "train.py:50", "aten::relu", r#"["step","layer 1"]"#],
        ["sync", "train.py:212", "aten::_local_scalar_dense", null]
    ]);
    let frames = "with recursive chain(id) as (
          select max(callsite_id) from __intrinsic_track_event_callstacks c join slice s on s.id = c.slice_id
          where name = 'sync'
          union all select parent_id from stack_profile_callsite join chain using (id))
        select f.name, m.name, f.rel_pc from chain join stack_profile_callsite c using (id)
        join stack_profile_frame f on f.id = frame_id join stack_profile_mapping m on m.id = mapping order by depth";
    let [arguments, frames] = perfetto.query(&sandbox.path("base"), [arguments, frames]);
    assert_eq!(json!(arguments), expected);
    let expected = json!([
        ["<module>", "/job/train.py", 300],
        ["step", "/job/train.py", 212],
        ["_call_impl", "/env/site-packages/torch/module.py", 9],
        ["dispatch", "/env/libtorch.so", 0x1234]
    ]);
    assert_eq!(json!(frames), expected);
}

#[test]
fn gpu_time_is_charged_to_operators_and_to_captured_ranges() {
    let sandbox = with_job();
    let report = sandbox.report("base");
    let operators = [("aten::mm", 4_800_000, 8), ("aten::addmm", 2_400_000, 8), ("aten::relu", 320_000, 8)];
    let operators = json!([operators[0], operators[1], operators[2], [null, 240_000, 16]]);
    assert_eq!(columns(&report["by_op"], &["name", "gpu_ns", "gpu_ops"]), operators);
    let part = json!([{"phase": "backward", "autograd_node": "AddmmBackward0", "gpu_ns": 4_800_000, "gpu_ops": 8}]);
    assert_eq!(report["by_op"][0]["parts"], part);
    // The step was open at the capture and at each replay, and counts once.
    let ranges = json!([["step", 8, 7_760_000], ["layer 1", 8, 320_000], [HOSTILE, 8, 160_000]]);
    assert_eq!(columns(&report["by_range"], &["name", "count", "gpu_ns"]), ranges);
    let screen = sandbox.run("report base --by op");
    screen.prints("4.80 ms   61.9%          8  aten::mm  (100.0% in AddmmBackward0)").prints("16  (no operator)");
    screen.prints("4.80 ms   61.9%          8  backward");
}

#[test]
fn a_gap_names_its_line() {
    let sandbox = with_job();
    let report = sandbox.report("base");
    assert_eq!(columns(&report["causes"], &["cause", "line"])[0], json!(["sync", "train.py:212"]));
    assert_eq!(columns(&report["longest_gaps"], &["line", "next_line"])[0], json!(["train.py:212", "train.py:200"]));
    sandbox.run("report base").prints("a synchronise let the queue run dry: sync in step at train.py:212");
}

#[test]
fn the_trees_go_down_from_the_program_and_up_from_the_kernels() {
    let outcome = with_job().run("report base --by stack");
    let top_down = "
  7.76 ms  100.0%         40  <module> (train.py:300)
  4.80 ms   61.9%          8    step (train.py:205)
                                AddmmBackward0
                                aten::mm
                                gemm
  2.40 ms   30.9%          8    step (train.py:200)
";
    let bottom_up = "
  7.20 ms   92.8%         16  gemm
  4.80 ms   61.9%          8    aten::mm
                                AddmmBackward0
                                step (train.py:205)
                                <module> (train.py:300)
  2.40 ms   30.9%          8    aten::addmm
";
    outcome.prints(top_down).prints(bottom_up).prints("(graph node, capture unknown)").prints(r#"a;b\n"<c>""#);
}

#[test]
fn folded_stacks_and_the_flame_graph_hold_all_gpu_time() {
    let sandbox = with_job();
    sandbox.run("export base --format folded -o folded").exits(0).says("wrote 5 stacks");
    let frames = |line| format!("<module> (train.py:300);step (train.py:{line});_call_impl (module.py:9);dispatch");
    let expected = [
        format!("{};gemm 2400000", frames(200)),
        format!("{};gemm 4800000", frames(205)),
        format!("{};(graph node, capture unknown);fill 80000", frames(208)),
        format!(r#"{};(graph node, captured at);step;a:b "<c>";a:b "<c>" 160000"#, frames(208)),
        format!("{};(graph node, captured at);step;layer_1;{};relu 320000", frames(208), frames(50)),
    ];
    assert_eq!(String::from_utf8(sandbox.read("folded")).unwrap(), expected.join("\n") + "\n");
    sandbox.run("export base --format folded --from 0 --to 1us -o none").exits(2).says("no GPU time");

    sandbox.run("export base --format flamegraph -o flames.svg").exits(0);
    let Some(python) = program("python3") else { return };
    let titles =
        "import sys, xml.etree.ElementTree as x; print(*(t.text for t in x.parse(sys.argv[1]).findall('.//{*}title')))";
    let titles = output_of(std::process::Command::new(python).args(["-c", titles]).arg(sandbox.path("flames.svg")));
    assert!(titles.contains("all (7,760,000 ns, 100%)") && titles.contains(r#"a:b "<c>" (160,000 ns"#), "{titles}");
}

#[test]
fn diff_finds_the_operator_and_the_stack_that_grew_though_lines_moved() {
    let sandbox = with_job();
    let stack = "<module> (train.py) > step (train.py) > AddmmBackward0 > aten::mm";
    for (by, name) in [("op", "aten::mm"), ("stack", stack)] {
        let diff = sandbox.run(&format!("diff base new --by {by} --json --fail-above 3")).exits(1).json();
        let changes = columns(&diff["changes"], &["name", "status", "base_ns", "new_ns"]);
        assert_eq!(changes[0], json!([name, "slower", 600_000, 900_000]));
        assert!(changes.as_array().unwrap()[1..].iter().all(|row| row[1] == "same"), "{changes}");
    }
    sandbox.run("diff base new --by stack").prints("AddmmBackward0 > aten::mm\n").prints("4 stacks within the noise");
}

#[test]
fn a_pytorch_trace_answers_from_its_ranges() {
    let mut torch = Torch::new(0, "node");
    torch.range("python_function", "train.py(5): step", |torch| {
        torch.range("cpu_op", "aten::linear", |t| t.range("cpu_op", "aten::addmm", |t| t.kernel("gemm", 300.0)));
        let node = "autograd::engine::evaluate_function: AddmmBackward0";
        torch.range("cpu_op", node, |t| t.range("cpu_op", "aten::mm", |t| t.kernel("gemm", 200.0)));
        let step = "Optimizer.step#Adam.step";
        torch.range("user_annotation", step, |t| t.range("cpu_op", "aten::add_", |t| t.kernel("add", 100.0)));
    });
    torch.kernel("custom", 50.0);
    let report = Sandbox::new().write("t.json", torch.text()).report("t.json --by stack");
    let part = |operator: &Value| json!([operator["name"], columns(&operator["parts"], &["phase", "autograd_node"])]);
    let expected = json!([
        ["aten::addmm", [["forward", null]]],
        ["aten::mm", [["backward", "AddmmBackward0"]]],
        ["aten::add_", [["optimizer", null]]],
        [null, [[null, null]]]
    ]);
    assert_eq!(Value::from_iter(report["by_op"].as_array().unwrap().iter().map(part)), expected);
    assert_eq!(report["by_stack"][0]["path"], json!(["train.py(5): step", "aten::linear", "aten::addmm", "gemm"]));
    assert_eq!(report["by_stack"][3]["path"], json!(["(no stack or range)", "custom"]));
}

#[test]
fn h100_berts_operators_have_tracelenss_times() {
    let Some(trace) = public_trace("h100-bert") else { return };
    let Some(expected) = public_trace("h100-bert/expected") else { return };
    let report = Sandbox::new().report(trace.to_str().unwrap());
    let mut theirs = BTreeMap::<_, u64>::new();
    let table = std::fs::read_to_string(expected.join("kernel_summary.csv")).unwrap();
    for line in table.lines().skip(1) {
        let micros: f64 = line.rsplit(',').nth(6).unwrap().parse().unwrap();
        *theirs.entry(line.split(',').nth(1).unwrap()).or_default() += (micros * 1000.0).round() as u64;
    }
    let ours = report["by_op"].as_array().unwrap().iter();
    let ours = ours.map(|row| (row["name"].as_str().unwrap(), row["gpu_ns"].as_u64().unwrap()));
    // That table leaves out the one copy.
    theirs.insert("aten::_local_scalar_dense", report["copies"][0]["total_ns"].as_u64().unwrap());
    assert_eq!(BTreeMap::from_iter(ours), theirs);
}

/// Each range's GPU time and inferred part, when a second thread launches ten kernels during `backward`.
fn with_helper(helper_has_a_range: bool, main_waits: bool) -> Value {
    let mut rig = Rig::plain();
    rig.in_range("step", |rig| {
        rig.in_range("forward", |rig| rig.kernel("forward", 1000));
        rig.in_range("backward", |rig| {
            let mut helper = HostThread::simulated(ThreadId(9), rig.thread.simulated_time().unwrap().plus(5000));
            if helper_has_a_range {
                rig.gpu.call(&mut helper, &gputrace_backend_mock::Call::Push(Name::new("own")));
            }
            for _ in 0..10 {
                let kernel = Name::new("helped");
                let queue = QUEUE;
                rig.gpu.call(&mut helper, &gputrace_backend_mock::Call::Launch { kernel, queue, duration_ns: 100 });
                helper.spend(50_000);
                let until = helper.simulated_time().unwrap().since(rig.thread.simulated_time().unwrap());
                rig.thread.spend(until - 10_000);
                if !main_waits {
                    rig.kernel("busy", 0);
                }
            }
            rig.gpu.call(&mut helper, &gputrace_backend_mock::Call::Pop);
        });
    });
    let report = Sandbox::new().report(rig.finish().trace.to_str().unwrap());
    let rows = columns(&report["by_range"], &["name", "gpu_ns", "inferred_gpu_ns"]);
    rows.as_array().unwrap().iter().map(|row| (row[0].as_str().unwrap(), json!([row[1], row[2]]))).collect()
}

#[test]
fn a_helpers_work_counts_under_the_range_of_a_thread_that_waits() {
    assert_eq!(with_helper(false, true), json!({"step": [2000, 1000], "forward": [1000, 0], "backward": [1000, 1000]}));
    assert_eq!(with_helper(false, false)["backward"], json!([0, 0]));
    assert_eq!(with_helper(true, true)["backward"], json!([0, 0]));
}
