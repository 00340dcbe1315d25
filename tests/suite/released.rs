//! Traces as each released format wrote them, on the mock or from made-up slices. They are never made again.

use gputrace_format::Opener;
use gputrace_testkit::{TraceProcessor, repository};
use serde_json::{Value, json};

use crate::custom_args::every_kind_of_slice;
use crate::sandbox::{Sandbox, batches_in};

/// Without the steps and findings that an export draws in.
const CONTENTS: [&str; 3] = [
    "select ts, dur, category, name, (select group_concat(key || '=' || display_value) from
       (select * from args where arg_set_id = slice.arg_set_id and key like 'debug.%' order by key))
     from slice where category not in ('meta', 'step', 'finding', 'gpu_step') and extract_arg(arg_set_id, 'debug.inferred') is null order by 1, 2, 3, 4, 5",
    "select ts, value from counter order by 1, 2",
    "select a.ts, b.ts from flow join slice a on a.id = slice_out join slice b on b.id = slice_in order by 1, 2",
];

pub fn newest_version(mut trace: &[u8]) -> u32 {
    let mut newest = 0;
    while let Some(opener) = trace.first_chunk().and_then(Opener::parse) {
        newest = newest.max(opener.version);
        trace = &trace[Opener::BYTES + opener.body_bytes as usize..];
    }
    newest
}

/// `facts` are parts of the report, by JSON pointer.
#[track_caller]
fn opens_whole(name: &str, facts: Value) {
    let stored = repository().join(format!("tests/released/{name}.pftrace"));
    let sandbox = Sandbox::new();
    let report = sandbox.write("stored", std::fs::read(&stored).unwrap()).report("stored");
    for (pointer, fact) in facts.as_object().unwrap() {
        assert_eq!(report.pointer(pointer), Some(fact), "{pointer}");
    }
    sandbox.run("export stored -o again").exits(0);
    // A copy needs no newer reader than its original.
    assert_eq!(newest_version(&sandbox.read("again")), newest_version(&sandbox.read("stored")));
    let Some(processor) = TraceProcessor::newest() else { return };
    assert_eq!(processor.query(&sandbox.path("again"), CONTENTS), processor.query(&stored, CONTENTS));
}

#[test]
fn two_ranks_with_stacks_samples_and_a_window() {
    let facts = json!({"/complete": true, "/gpu_ops": 296, "/calls": 290, "/ranges": 20, "/ranks/1/rank": 1});
    opens_whole("1/training", facts);
}

#[test]
fn counters_and_stalls() {
    opens_whole("1/counters", json!({"/counters/0/bound": "compute", "/counters/0/values/compute_pct": 85.0}));
    opens_whole("1/stalls", json!({"/counters/0/samples": 330, "/counters/0/lines/0/source": "layer_norm.mock:12"}));
}

#[test]
fn graphs_and_a_death_during_a_hang() {
    let facts = json!({
        "/complete": false, "/gpu_ops": 60, "/lost": 1, "/clock_shift_ns": 17_984,
        "/unfinished/0/name": "stuck_kernel", "/open_calls/0/call": "mockDeviceSynchronize",
        "/processes/1/ending": "died", "/processes/1/rank": null, "/devices/0/rank": null,
    });
    opens_whole("1/killed", facts);
}

#[test]
fn custom_arguments_on_every_kind_of_slice() {
    opens_whole("2/arguments", json!({"/gpu_ops": 3, "/calls": 1, "/lost": 1}));
    assert_eq!(batches_in(&repository().join("tests/released/2/arguments.pftrace")), every_kind_of_slice());
}

#[test]
fn sampled_timing_and_a_hang_among_launches_that_were_not_timed() {
    let facts = json!({
        "/complete": true, "/timing": "sampled", "/gpu_ops": 544, "/graphs": 8, "/samples": 117,
        "/kernels/1/count": 48, "/kernels/1/samples": 6, "/steps/0/count": 8,
    });
    opens_whole("3/sampled", facts);
    let stuck = Sandbox::new().report(repository().join("tests/released/3/stuck.pftrace").to_str().unwrap());
    let facts = json!([stuck["lost"], stuck["gpu_ops"], stuck["unfinished"][0]["among"][2]]);
    assert_eq!(facts, json!([0, 701, {"name": "gemm", "count": 9}]));
}

#[test]
fn samples_of_the_host() {
    opens_whole("3/host", json!({"/causes/0/cause": "gil", "/causes/0/line": "log.py:7", "/gpu_ops": 88}));
}

#[test]
fn todays_format_has_stored_traces() {
    assert!(repository().join(format!("tests/released/{}", gputrace_format::VERSION)).is_dir());
}
