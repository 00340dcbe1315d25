//! Custom arguments, from the writer and the importers to each exporter.

use gputrace_core::*;
use gputrace_format::Opener;
use gputrace_format::v2::{MAX_LIST_DEPTH, TOO_DEEP};
use serde_json::json;

use crate::consumers::{duckdb, python};
use crate::encoder::{STREAM, THREAD, assert_reads, batches, import, launch_and_kernel, range, segments};
use crate::import::rocprof;
use crate::rig::{BEGAN, QUEUE, Rig};
use crate::sandbox::{Sandbox, slices_in};
use crate::torch::Torch;

fn list<const N: usize>(values: [Value; N]) -> Value {
    Value::List(values.into())
}

fn args<'a>(values: impl IntoIterator<Item = (&'a str, Value)>) -> Args {
    values.into_iter().map(|(name, value)| (name.into(), value)).collect()
}

/// Each type at its extremes, and names that a kernel has already.
fn hard_values() -> [(&'static str, Value); 10] {
    [
        ("unsigned", Value::Unsigned(u64::MAX)),
        ("signed", Value::Signed(i64::MIN)),
        ("float", Value::Float(0.5)),
        ("nan", Value::Float(f64::NAN)),
        ("flag", Value::Bool(true)),
        ("text", Value::Text("\"é\"".into())),
        ("empty", list([])),
        ("dims", list([list([Value::Unsigned(2), Value::Unsigned(3)]), list([]), list([Value::Signed(-1)])])),
        ("correlation", Value::Text("theirs".into())),
        ("passes", Value::Unsigned(3)),
    ]
}

/// A slice of every category with the same arguments, each of them also restated as open.
pub fn every_kind_of_slice() -> Vec<Batch> {
    let [launch, kernel] = launch_and_kernel().try_into().unwrap();
    let Detail::Op(op) = kernel.detail else { panic!() };
    let with_kind = |kind| Detail::Op(Op { kind, arrow: false, ..op.clone() });
    let memory = MemoryKind::Device;
    let copy = Memcpy { bytes: 8, direction: Direction::Unknown, source: memory, destination: memory, peers: None };
    let details =
        Category::ALL.iter().filter(|&&category| category != Category::Host).map(|&category| match category {
            Category::Kernel => Detail::Op(op.clone()),
            Category::Memcpy => with_kind(OpKind::Memcpy(copy)),
            Category::Memset => with_kind(OpKind::Memset { bytes: 8, value: 0 }),
            Category::Graph => with_kind(OpKind::Graph),
            Category::Api => launch.detail.clone(),
            Category::Range => Detail::Range(Annotation::default()),
            Category::GpuRange => Detail::GpuRange(Annotation::default()),
            Category::Mark => Detail::Mark(Annotation::default()),
            Category::Lost => Detail::Lost { reason: LossReason::Untimed, count: 1 },
            category => Detail::Other { category },
        });
    let mut slices = Vec::new();
    for (index, detail) in (0..).zip(details) {
        let (track, start) = if let Detail::Op(_) = detail { (STREAM, 100 + index) } else { (THREAD, index) };
        slices.push(Slice { detail, args: args(hard_values()), ..range(track, "slice", start, start + 1) });
    }
    slices.sort_by_key(|slice| slice.start);
    let open = slices.iter().map(|slice| OpenSlice { slice: Slice { end: None, ..slice.clone() }, range: None });
    let open = open.collect();
    let mut batches = batches(1, [Vec::new(), slices]);
    batches[0].open = open;
    batches[1].summary = Some(EndMarker { at: BEGAN.plus(200), ..EndMarker::default() });
    batches
}

fn versions(batches: &[Batch]) -> Vec<u32> {
    segments(batches).iter().map(|segment| Opener::parse(segment.first_chunk().unwrap()).unwrap().version).collect()
}

#[test]
fn every_kind_of_slice_reads_back_exactly() {
    let written = every_kind_of_slice();
    assert_eq!(import(&segments(&written).concat()).unwrap(), written);
}

#[test]
fn only_what_version_1_cannot_hold_raises_the_version() {
    let [_, kernel] = launch_and_kernel().try_into().unwrap();
    let with = |slice: &Slice, value| Slice { args: args([("id", value)]), ..slice.clone() };
    let other = |category| Slice { detail: Detail::Other { category }, ..kernel.clone() };
    let old = vec![kernel.clone(), with(&other(Category::Wave), Value::Unsigned(1))];
    for new in [
        with(&kernel, Value::Unsigned(1)),
        with(&other(Category::Wave), Value::Signed(1)),
        with(&other(Category::Window), Value::Unsigned(1)),
    ] {
        assert_eq!(versions(&batches(1, [old.clone(), vec![new.clone()]])), [1, 2]);
        let mut restating = batches(1, [Vec::new()]);
        restating[0].open.push(OpenSlice { slice: new, range: None });
        assert_eq!(versions(&restating), [2]);
    }
}

#[test]
fn perfetto_shows_each_with_its_type_and_keeps_ours() {
    let bytes = segments(&every_kind_of_slice()).concat();
    let sql = "select key, value_type, coalesce(int_value, real_value, string_value) from args
               where arg_set_id = (select arg_set_id from slice where category = 'kernel') and key like 'debug.%'
               order by key";
    let expected = json!([
        ["debug.arg_correlation", "string", "theirs"],
        ["debug.correlation", "uint", 1],
        ["debug.dims[0][0]", "uint", 2],
        ["debug.dims[0][1]", "uint", 3],
        ["debug.dims[1]", "string", "[]"],
        ["debug.dims[2][0]", "int", -1],
        ["debug.empty", "string", "[]"],
        ["debug.flag", "bool", 1],
        ["debug.float", "real", 0.5],
        ["debug.nan", "real", null],
        ["debug.passes", "uint", 3],
        ["debug.registers", "uint", 0],
        ["debug.signed", "int", i64::MIN],
        ["debug.text", "string", "\"é\""],
        // SQL's integers are signed.
        ["debug.unsigned", "uint", -1],
    ]);
    assert_reads(&bytes, sql, expected);
    let sql = "select count(*) from slice where extract_arg(arg_set_id, 'debug.dims[0][1]') = 3";
    assert_reads(&bytes, sql, json!([[Category::ALL.len() - 1]]));
}

#[test]
fn no_name_hides_a_counter_or_another_argument() {
    let [_, mut kernel] = launch_and_kernel().try_into().unwrap();
    let Detail::Op(op) = &mut kernel.detail else { panic!() };
    op.counters = Some(Counters { passes: 2, values: vec![("hits".into(), 0.5)], instructions: Vec::new() }.into());
    op.arrow = false;
    kernel.args = args([("hits", 1.5), ("hits", 2.5), ("misses", 3.5)].map(|(name, x)| (name, Value::Float(x))));
    let written = batches(1, [vec![kernel]]);
    let bytes = segments(&written).concat();
    assert_eq!(import(&bytes).unwrap(), written);
    let sql = "select key, real_value from args where key like 'debug.%' and value_type = 'real' order by 2";
    let expected = [("hits", 0.5), ("arg_hits", 1.5), ("arg1_arg_hits", 2.5), ("misses", 3.5)];
    assert_reads(&bytes, sql, json!(expected.map(|(name, value)| (format!("debug.{name}"), value))));
}

#[test]
fn a_list_beyond_the_depth_limit_is_replaced_and_the_file_stays_sound() {
    let batch_with = |depth, innermost: Value| {
        let value = (0..depth).fold(innermost, |inner, _| list([inner]));
        let slice = Slice { args: args([("deep", value)]), ..range(THREAD, "range", 1, 2) };
        let mut batches = batches(1, [vec![slice.clone()]]);
        batches[0].open.push(OpenSlice { slice, range: None });
        batches
    };
    let deepest = batch_with(MAX_LIST_DEPTH, Value::Bool(true));
    assert_eq!(import(&segments(&deepest).concat()).unwrap(), deepest);
    let read = import(&segments(&batch_with(200, Value::Bool(true))).concat()).unwrap();
    assert_eq!(read, batch_with(MAX_LIST_DEPTH, Value::Text(TOO_DEEP.into())));
}

/// Exports `trace` to every format that holds arguments. `in_json` is what Chrome's JSON and Parquet must have of the
/// first slice called `name`, and `in_otlp` what OTLP must.
fn assert_exported(sandbox: &Sandbox, name: &str, in_json: &serde_json::Value, in_otlp: &serde_json::Value) {
    let has_all = |found: &serde_json::Value, prefix: &str, expected: &serde_json::Value| {
        for (key, value) in expected.as_object().unwrap() {
            assert_eq!(found[format!("{prefix}{key}")], *value, "{key} in {found}");
        }
    };
    let find =
        |all: &serde_json::Value| all.as_array().unwrap().iter().find(|one| one["name"] == name).unwrap().clone();

    sandbox.run("export trace --format chrome -o chrome.json").exits(0);
    let chrome: serde_json::Value = serde_json::from_slice(&sandbox.read("chrome.json")).unwrap();
    has_all(&find(&chrome["traceEvents"])["args"], "", in_json);

    sandbox.run("export trace --format parquet -o tables").exits(0);
    let sql = format!("select custom_args from read_parquet('tables/*', union_by_name = true) where name = '{name}'");
    let Some(answers) = duckdb(sandbox, &[&sql]) else { return };
    has_all(&serde_json::from_str(answers[0][0][0].as_str().unwrap()).unwrap(), "", in_json);

    for file in ["spans", "spans.json"] {
        sandbox.run(&format!("export trace --format otlp -o {file}")).exits(0);
        let spans = python(sandbox, &format!("otlp_spans.py {file}")).unwrap().exits(0).json();
        has_all(&find(&spans["spans"]), "gputrace.", in_otlp);
    }
}

#[test]
fn a_backends_arguments_reach_every_exporter() {
    let values = hard_values();
    let rig = Rig::plain();
    let collector = &rig.tracing.sinks.collector;
    collector.record(&Event::Op(GpuOp {
        name: b"gemm",
        kind: OpKind::Kernel(KernelShape::default()),
        queue: QUEUE,
        time: Some((BEGAN.plus(10), BEGAN.plus(20))),
        correlation: CorrelationId(900),
        graph: None,
        counters: None,
        args: &values,
    }));
    collector.record(&Event::Activity(Activity {
        category: Category::UnifiedMemory,
        name: "fault",
        track: Track::Device(0, Category::UnifiedMemory),
        start: BEGAN.plus(10),
        end: BEGAN.plus(20),
        args: &values,
    }));
    let sandbox = Sandbox::new();
    sandbox.write("trace", std::fs::read(&rig.finish().trace).unwrap());

    sandbox.run("export trace --to 1s -o cut").exits(0);
    for category in [Category::Kernel, Category::UnifiedMemory] {
        assert_eq!(slices_in(&sandbox.path("cut"), category)[0].args, args(hard_values()));
    }
    let in_json = json!({
        "unsigned": u64::MAX, "signed": i64::MIN, "float": 0.5, "nan": "NaN", "flag": true, "text": "\"é\"",
        "empty": [], "dims": [[2, 3], [], [-1]], "passes": 3,
    });
    let mut in_otlp = in_json.clone();
    in_otlp["unsigned"] = u64::MAX.to_string().into();
    assert_exported(&sandbox, "fault", &in_json, &in_otlp);
    in_otlp["correlation"] = 900.into();
    in_otlp["arg_correlation"] = "theirs".into();
    assert_exported(&sandbox, "gemm", &in_json, &in_otlp);
    assert_eq!(sandbox.text("chrome.json").matches(r#""arg_correlation": "theirs""#).count(), 1);
}

#[test]
fn pytorchs_arguments_reach_every_exporter_and_leave_the_report_alone() {
    let kept = json!({
        "Input Dims": [[512, 2048], []], "Input type": ["float", "Scalar"], "alpha": -0.5, "offset": -1, "a\"b": true,
    });
    let mut job = Torch::small_job("relu");
    let sandbox = Sandbox::new();
    let plain_report = sandbox.write("trace", job.text()).report("trace");
    for (serial, event) in job.events.iter_mut().enumerate() {
        let args = event["args"].as_object_mut().unwrap();
        args.extend(kept.as_object().unwrap().clone());
        args.insert("External id".into(), serial.into());
        args.insert("nothing".into(), json!(null));
        args.insert("options".into(), json!({"k": 1}));
    }
    assert_eq!(sandbox.write("trace", job.text()).report("trace"), plain_report);

    for name in ["aten::mm", "cudaLaunchKernel", "gemm"] {
        assert_exported(&sandbox, name, &kept, &kept);
    }
    let expected = args([
        ("Input Dims", list([list([Value::Unsigned(512), Value::Unsigned(2048)]), list([])])),
        ("Input type", list([Value::Text("float".into()), Value::Text("Scalar".into())])),
        ("a\"b", Value::Bool(true)),
        ("alpha", Value::Float(-0.5)),
        ("offset", Value::Signed(-1)),
        ("options", Value::Text(r#"{"k":1}"#.into())),
    ]);
    for source in ["trace", "chrome.json"] {
        sandbox.run(&format!("export {source} -o ours")).exits(0);
        for category in [Category::Range, Category::Api, Category::Kernel, Category::Memcpy] {
            assert_eq!(slices_in(&sandbox.path("ours"), category)[0].args, expected, "{source}");
        }
    }
}

#[test]
fn rocprofv3s_arguments_reach_every_exporter() {
    let expected = json!({"queue_id": 2, "kernel_id": 8, "sgpr_count": 32});
    assert_exported(Sandbox::new().write("trace", rocprof().to_string()), "k()", &expected, &expected);
}
