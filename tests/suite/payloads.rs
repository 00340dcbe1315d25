//! NVTX's payloads and counters, driven by NVIDIA's real headers, and what NCCL's say of its kernels.

use std::path::PathBuf;
use std::sync::OnceLock;

use gputrace_core::{Category, Collective, Gauge, Slice, Value};
use gputrace_testkit::{TraceProcessor, cuda_compiler, output_of, repository};
use serde_json::json;

use crate::cuda::{built, stand_in};
use crate::ranks::{collectives, column};
use crate::sandbox::{Sandbox, TRACE, batches_in, slices_in};

pub fn programs() -> &'static PathBuf {
    static BUILT: OnceLock<PathBuf> = OnceLock::new();
    BUILT.get_or_init(|| {
        let folder = built("13.0").unwrap();
        for name in ["payloads", "nccl", "xla"] {
            let source = repository().join(format!("tests/standin/{name}.cpp"));
            let flags = ["libcuda.so.1", "-ldl", "-Wno-missing-field-initializers", "-o", name];
            output_of(cuda_compiler("13.0").unwrap().current_dir(folder).arg(source).args(flags));
        }
        folder.clone()
    })
}

fn record(sandbox: &Sandbox, scenario: &str) {
    let outcome = sandbox.run(&format!("record -- {}/payloads {scenario}", programs().display()));
    assert_eq!(outcome.exits(0).stdout, "done\n");
}

fn show(value: &Value) -> String {
    match value {
        Value::Unsigned(number) => number.to_string(),
        Value::Signed(number) => number.to_string(),
        Value::Float(number) => number.to_string(),
        Value::Bool(flag) => flag.to_string(),
        Value::Text(text) => text.to_string(),
        Value::List(values) => format!("[{}]", Vec::from_iter(values.iter().map(show)).join(",")),
    }
}

fn lines(slices: Vec<Slice>) -> Vec<String> {
    let args =
        |slice: &Slice| String::from_iter(slice.args.iter().map(|(name, value)| format!(" {name}={}", show(value))));
    slices.iter().map(|slice| format!("{}:{}", slice.name, args(slice))).collect()
}

#[test]
fn every_layout_becomes_arguments() {
    let sandbox = stand_in!();
    record(&sandbox, "layouts");
    let expected = [
        "static: small=-3 at.x=1.5 at.y=2 half=-2.5 mode=read|write label=ab path=a/b sizes=[4,5] handle=registered",
        "dynamic: count=3 values=[7,8,9] text=hi last=10",
        "union: member=1 value.real=0.5 after=1",
    ];
    assert_eq!(lines(sandbox.slices(Category::Range)), expected);
}

#[test]
fn ranges_begin_and_end_with_payloads_and_keep_their_style() {
    let sandbox = stand_in!();
    record(&sandbox, "events");
    let mut ranges = sandbox.slices(Category::Range);
    let deferred = ranges.remove(ranges.iter().position(|range| &*range.name == "deferred").unwrap());
    assert_eq!(deferred.duration_ns(), 1000);
    assert!(ranges.iter().all(|range| range.end.is_some()));
    let sorted = |slices| std::collections::BTreeSet::from_iter(lines(slices));
    assert_eq!(json!(sorted(ranges)), json!(["pushed: first=1 last=2", "started: first=1 last=2"]));
    assert_eq!(
        json!(sorted(sandbox.slices(Category::Mark))),
        json!(["layout: last=2", "styled: category=io color=#76b900"])
    );
}

#[test]
fn counters_become_tracks_of_the_process() {
    let sandbox = stand_in!();
    record(&sandbox, "counters");
    let samples = batches_in(&sandbox.path(TRACE)).into_iter().flat_map(|batch| batch.samples);
    let mut tracks = std::collections::BTreeMap::<_, Vec<f64>>::new();
    for sample in samples {
        let Gauge::Named(name) = sample.gauge else { panic!("{sample:?}") };
        tracks.entry(name.to_string()).or_default().push(sample.value);
    }
    let expected = json!({
        "library: heap (B)": [5.0, 0.0], "library: train.loss": [0.5, 0.25, 0.125], "library: train.step": [1.0, 2.0, 3.0],
    });
    assert_eq!(json!(tracks), expected);
    let Some(processor) = TraceProcessor::newest() else { return };
    let query = "select count(*) from counter join process_counter_track t on t.id = track_id";
    assert_eq!(json!(processor.query(&sandbox.path(TRACE), [query])), json!([[[8]]]));
}

#[test]
fn a_malformed_schema_loses_its_payload_and_not_its_range() {
    let sandbox = stand_in!();
    record(&sandbox, "malformed");
    let ranges = sandbox.slices(Category::Range);
    assert!(ranges.len() == 2008 && ranges.iter().all(|range| range.end.is_some()));
    let (bad, noise): (Vec<_>, Vec<_>) = lines(ranges).into_iter().partition(|line| line.starts_with("bad"));
    assert!(bad.iter().all(|line| line.starts_with("bad: payload_not_read=")), "{bad:?}");
    assert!(noise.iter().any(|line| line.contains(" x=")));
}

#[test]
fn nccls_kernels_say_what_they_are_wherever_the_window_opens() {
    let sandbox = stand_in!().with("WORLD_SIZE", "4").with("NCCL", programs().join("nccl"));
    for (options, replay) in [("", Some(2)), ("--capture-range cuda-profiler", None)] {
        let job = r#"sh -c 'for rank in 0 1 2 3; do RANK=$rank "$NCCL" & done; wait'"#;
        sandbox.run(&format!(r#"record --cupti "$CUPTI" {options} -- {job}"#)).is_complete();
        assert!(sandbox.slices(Category::Range).iter().all(|range| range.end.is_some()));
        let report = sandbox.report(TRACE);
        let all = [0, 1, 2, 3];
        let mut expected = vec![
            json!(["all_gather", [0, 2], 300, 1]),
            json!(["all_gather", [1, 3], 300, 1]),
            json!(["all_reduce", all, 1, 2]),
            json!(["all_reduce", all, 400, 1]),
            json!(["broadcast", all, 200, 1]),
            json!(["reduce_scatter", all, 100, 3]),
            json!(["send_recv", all, 500, 1]),
        ];
        expected.retain(|row| options.is_empty() || row[2] != 1);
        assert_eq!(collectives(&report), json!(expected), "{options}");
        if options.is_empty() {
            assert_eq!(column(&report["ranks"], "matched"), json!([9, 9, 9, 9]));
        }

        sandbox.run(&format!("merge {TRACE} -o merged")).exits(0);
        let kernels = slices_in(&sandbox.path("merged"), Category::Kernel);
        let found = Vec::from_iter(kernels.iter().filter_map(|kernel| Collective::read(&kernel.args)));
        let of = |op: &'static str| found.iter().filter(move |one| one.op.name() == op);
        assert!(of("broadcast").all(|one| (one.number, one.root) == (Some(3), Some(3))));
        assert!(of("all_gather").all(|one| ["2,0", "3,1"].contains(&&*one.group.as_ref().unwrap().0)));
        assert_eq!(of("reduce_scatter").map(|one| (one.number, one.replay)).max(), Some((Some(2), replay)));
    }
}

#[test]
fn xlas_kernels_have_their_scopes_by_default_and_its_code_costs_no_events() {
    let sandbox = stand_in!();
    sandbox.run(&format!("record -- {}/xla", programs().display())).is_complete();
    let rows = crate::attribution::columns(&sandbox.report(TRACE)["by_module"], &["name", "gpu_ns", "backward_ns"]);
    assert_eq!(rows, json!([["step/Net/costly", 300_000, 0], ["step/Net/Dense_0", 100_000, 100_000]]));
    sandbox.run(&format!("report {TRACE} --whole --by stack")).prints("costly");
}

/// Only then does XLA give its operations' names to JAX's own profiler.
#[test]
fn without_ranges_xla_finds_no_tool() {
    let sandbox = stand_in!();
    let outcome = sandbox.run(&format!("record --trace -range -- {}/xla", programs().display()));
    assert_eq!(outcome.exits(0).stdout, "no tool\n");
}
