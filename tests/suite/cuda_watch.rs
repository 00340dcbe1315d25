//! `watch` with the real preloaded library and backend, on the stand-in driver. The stand-in ends a program in which
//! a capture is spoilt, code is loaded behind a hold, or an event outlives its context.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use gputrace_core::{Category, Detail, Direction, MemoryKind, OpKind, Unsampled};
use gputrace_testkit::{cuda_compiler, output_of, repository};
use serde_json::{Value, json};

use crate::cuda::{built, stand_in, stand_in_for};
use crate::sandbox::{Outcome, Sandbox, TRACE, names};

/// The programs suit both releases of the driver.
pub fn with_programs(sandbox: Sandbox) -> Sandbox {
    static BUILT: OnceLock<()> = OnceLock::new();
    let folder = built("12.0").unwrap();
    BUILT.get_or_init(|| {
        for (source, flags) in [
            ("watched.cpp", "-pthread -ldl -o loading"),
            ("watched.cpp", "-DLINKED libcuda.so.1 -pthread -ldl -o linked"),
            ("other_preload.cpp", "-shared -fPIC -ldl -o other.so"),
            ("endings.cpp", "-pthread -o endings"),
            ("endings.cpp", "-pthread -fsanitize=address -o endings-sanitized"),
        ] {
            let source = repository().join("tests/standin").join(source);
            output_of(cuda_compiler("12.0").unwrap().current_dir(folder).arg(source).args(flags.split(' ')));
        }
    });
    sandbox.with("PROGRAMS", folder)
}

/// Asserts that the program ran unharmed.
#[track_caller]
fn watch(sandbox: &Sandbox, options: &str, program: &str) -> Outcome {
    let outcome = sandbox.run(&format!(r#"watch --ring 1h --max-dumps 0 {options} -- "$PROGRAMS"/{program}"#));
    assert_eq!(outcome.exits(0).stdout, "done\n");
    outcome
}

/// The launches of each kernel and graph, in a trace that is complete.
#[track_caller]
pub fn counts(sandbox: &Sandbox) -> Value {
    let report = sandbox.report(TRACE);
    assert_eq!([&report["complete"], &report["timing"]], [&json!(true), &json!("sampled")], "{report:#}");
    let rows = ["kernels", "by_graph"].into_iter().flat_map(|key| report[key].as_array().unwrap());
    Value::Object(rows.map(|row| (row["name"].as_str().unwrap().into(), row["count"].clone())).collect())
}

/// The distinct names and durations of the timed work.
fn durations(sandbox: &Sandbox, category: Category) -> BTreeSet<(String, u64)> {
    let slices = sandbox.slices(category).into_iter();
    slices.map(|slice| (slice.name.to_string(), slice.end.unwrap().since(slice.start))).collect()
}

fn set<const N: usize>(rows: [(&str, u64); N]) -> BTreeSet<(String, u64)> {
    rows.map(|(name, ns)| (name.into(), ns)).into()
}

#[test]
fn every_launch_is_counted_and_samples_are_exact_however_the_driver_is_found() {
    for (release, program, by_name) in
        [("13.0", "loading", false), ("13.0", "linked", false), ("13.0", "loading", true), ("12.0", "loading", false)]
    {
        let Some(sandbox) = stand_in_for(release).map(with_programs) else { return };
        let sandbox = if by_name { sandbox.with("BY_NAME", "1") } else { sandbox };
        assert!(!watch(&sandbox, "", &format!("{program} calls")).stderr.contains("warning"));
        assert_eq!(counts(&sandbox), json!({"quick": 2000, "slow": 100, "Graph 1": 10}), "{release} {program}");
        assert_eq!(durations(&sandbox, Category::Kernel), set([("quick", 2000), ("slow", 30_000)]));
        let kernels = sandbox.slices(Category::Kernel);
        assert!(kernels.len() < 200, "{} were timed", kernels.len());
        let Detail::Op(op) = &kernels[0].detail else { panic!() };
        assert!(matches!(op.kind, OpKind::Kernel(shape) if shape.grid == [4, 1, 1] && shape.occupancy == Some(3750)));

        let calls = sandbox.slices(Category::Api);
        let count = |name| names(&calls).iter().filter(|known| **known == name).count();
        let logged = ["cuMemHostAlloc", "cuMemcpyHtoDAsync", "cuMemsetD32Async", "cuStreamWaitValue32"].map(count);
        assert_eq!(logged, [1, 200, 100, 0]);
        let copies = sandbox.slices(Category::Memcpy);
        assert!(!copies.is_empty() && !sandbox.slices(Category::Graph).is_empty());
        for copy in copies {
            let Detail::Op(op) = &copy.detail else { panic!() };
            let OpKind::Memcpy(copy) = op.kind else { panic!() };
            assert_eq!((copy.bytes, copy.direction, copy.source), (1000, Direction::HostToDevice, MemoryKind::Pinned));
        }
    }
}

#[test]
fn a_repeated_launch_has_its_own_stream_size_and_direction() {
    for release in ["frees", "frees-async", "frees-async-twice", "unmaps"] {
        check_repeats(&format!("repeats-and-{release}"));
    }
}

fn check_repeats(scenario: &str) {
    let sandbox = with_programs(stand_in!());
    watch(&sandbox, "", &format!("loading {scenario}"));
    assert_eq!(counts(&sandbox), json!({"quick": 3000}));
    let calls = sandbox.slices(Category::Api);
    let calls = Vec::from_iter(calls.iter().filter_map(|slice| match &slice.detail {
        Detail::Call(call) if call.class.enqueues() => Some(call),
        _ => None,
    }));
    assert_eq!(calls.len(), 4 * 3000);
    // A hang is placed by these numbers.
    assert_eq!(calls[7999].correlation.0 - calls[0].correlation.0, 7999);
    let queues = [calls[0].queue, calls[1].queue];
    assert_ne!(queues[0], queues[1]);
    let copy = |direction, pageable| Unsampled::Memcpy { direction, pageable };
    for (step, calls) in calls.chunks(4).enumerate() {
        let odd = step as u64 % 2;
        let first =
            if step < 2000 { copy(Direction::DeviceToDevice, false) } else { copy(Direction::HostToDevice, true) };
        let expected = [
            (queues[step % 2], Some(1024 + odd), first),
            (queues[1], Some(1024), copy(Direction::DeviceToHost, true)),
            (queues[1], Some(1024 + 4 * odd), Unsampled::Memset),
            (queues[step % 2], None, Unsampled::Kernel { blocks: 128 + 2 * odd as u32 }),
        ];
        for (call, (queue, bytes, work)) in calls.iter().zip(expected) {
            assert_eq!((call.queue, call.bytes, call.unsampled.unwrap_or(work)), (queue, bytes, work), "step {step}");
        }
    }
    let timed = calls.iter().filter(|call| call.unsampled.is_none()).count();
    assert!((3..1000).contains(&timed), "{timed} were timed");
}

#[test]
fn the_delay_that_large_parameters_cause_is_not_a_kernels_time() {
    let sandbox = with_programs(stand_in!());
    watch(&sandbox, "--sample 1", "loading parameters");
    assert_eq!(durations(&sandbox, Category::Kernel), set([("small", 2000), ("large", 2000), ("untold", 2000)]));
    let errors = sandbox.slices(Category::Kernel).into_iter().map(|kernel| {
        let error_ns = kernel.args.get("timer_error_ns").and_then(gputrace_core::Value::as_u64);
        (kernel.name.to_string(), error_ns.unwrap())
    });
    assert_eq!(BTreeSet::from_iter(errors), set([("small", 340), ("large", 640), ("untold", 1040)]));
}

#[test]
fn the_change_from_a_copy_engine_is_not_a_kernels_time() {
    let sandbox = with_programs(stand_in!());
    watch(&sandbox, "--sample 1", "loading after-copies");
    let expected = [("mixed", 2000), ("always", 2000), ("uneven", 2000), ("uneven", 100_000)];
    assert_eq!(durations(&sandbox, Category::Kernel), set(expected));
}

#[test]
fn samples_after_copies_make_no_stream_wait_for_another() {
    let sandbox = with_programs(stand_in!());
    watch(&sandbox, "--sample 1", "loading after-copies-beside-a-hang");
    let kernels = sandbox.slices(Category::Kernel);
    let timed = kernels.iter().filter(|kernel| kernel.end.is_some_and(|end| end.since(kernel.start) == 2000));
    // Each stream has ten launches before the hang, so both were timed.
    assert!(timed.count() > 10, "{kernels:?}");
}

#[test]
fn xla_is_given_no_domain_and_so_makes_no_ranges() {
    let sandbox = stand_in!();
    let outcome = sandbox.run(&format!("watch -- {}/xla", crate::payloads::programs().display()));
    assert_eq!(outcome.exits(0).stdout, "no tool\n");
}

#[test]
fn threads_gpus_and_both_default_streams_have_their_own_queues() {
    let sandbox = with_programs(stand_in!()).with("STANDIN_GPUS", "2");
    watch(&sandbox, "--sample 8", "loading threads");
    assert_eq!(counts(&sandbox), json!({"own": 8000, "per_thread": 4000, "shared": 4000}));
    let calls = sandbox.slices(Category::Api).into_iter();
    let queues = BTreeSet::from_iter(calls.filter_map(|slice| match slice.detail {
        Detail::Call(call) => call.queue,
        _ => None,
    }));
    assert_eq!([0, 1].map(|device| queues.iter().filter(|queue| queue.device == device).count()), [5, 2]);
}

/// How many launches in a row went to each GPU.
fn runs_on_gpus(program: &str) -> Option<Vec<(u32, usize)>> {
    let sandbox = with_programs(stand_in_for("13.0")?).with("STANDIN_GPUS", "2");
    watch(&sandbox, "", program);
    let devices = Vec::from_iter(sandbox.slices(Category::Api).into_iter().filter_map(|slice| match slice.detail {
        Detail::Call(call) => Some(call.queue?.device),
        _ => None,
    }));
    Some(devices.chunk_by(|a, b| a == b).map(|run| (run[0], run.len())).collect())
}

#[test]
fn a_launch_on_the_default_stream_follows_the_current_context() {
    for program in
        ["loading sets-contexts", "linked sets-contexts", "loading pushes-contexts", "linked pushes-contexts"]
    {
        let Some(runs) = runs_on_gpus(program) else { return };
        assert_eq!(runs, [(0, 1000), (1, 500), (0, 500), (1, 500), (0, 500)], "{program}");
    }
}

#[test]
fn an_unknown_way_to_switch_contexts_misleads_only_once_and_briefly() {
    let Some(runs) = runs_on_gpus("loading sets-contexts-unseen") else { return };
    assert!((1000..=1128).contains(&runs[0].1), "{runs:?}");
    assert_eq!(runs[1..], [(1, 1500 - runs[0].1), (0, 500), (1, 500), (0, 500)]);
}

#[test]
fn captures_unloads_and_the_ends_of_contexts_do_no_harm() {
    let sandbox = with_programs(stand_in!()).with("STANDIN_GPUS", "2");
    watch(&sandbox, "--sample 1", "loading beside-a-capture");
    assert_eq!(counts(&sandbox), json!({"beside": 1000, "Graph 1": 1}));
    assert_eq!(durations(&sandbox, Category::Kernel), set([("beside", 1000)]));
    watch(&sandbox, "--sample 1", "loading contexts");
    assert_eq!(counts(&sandbox), json!({"a": 300, "b": 300, "c": 300}));
    assert_eq!(durations(&sandbox, Category::Kernel), set([("a", 1000), ("b", 1000), ("c", 1000)]));
}

#[test]
fn kernels_that_cannot_be_held_are_counted_and_get_no_time() {
    for (variable, why) in [
        ("STANDIN_NO_WAITS", Some("the driver has no stream waits")),
        ("CUDA_LAUNCH_BLOCKING", Some("CUDA_LAUNCH_BLOCKING is set")),
        ("CUDA_DEVICE_MAX_CONNECTIONS", Some("keep streams from overlapping")),
        // Here the watchdog has to end each hold.
        ("STANDIN_BLOCKING", None),
    ] {
        let sandbox = with_programs(stand_in!()).with(variable, "1");
        let outcome = watch(&sandbox, "", "loading few");
        if let Some(why) = why {
            outcome.says(why).says("se `gputrace ");
        }
        assert_eq!(counts(&sandbox), json!({"quick": 500}));
        assert_eq!(sandbox.report(TRACE)["kernels"][0]["total_ns"], Value::Null, "{variable}");
    }
}

#[test]
fn another_preloaded_library_sees_each_launch_once_and_so_do_we() {
    let sandbox = with_programs(stand_in!()).with("BY_NAME", "1");
    for program in ["loading", "linked"] {
        let script = format!(r#"LD_PRELOAD="$PROGRAMS/other.so" "$GPUTRACE" watch -- "$PROGRAMS/{program}" few"#);
        sandbox.shell(&script).exits(0).says("the other library saw 500 launches");
        assert_eq!(counts(&sandbox), json!({"quick": 500}));
    }
}

#[test]
fn a_program_without_cuda_finds_none_and_does_not_load_the_agent() {
    let sandbox = with_programs(stand_in!());
    watch(&sandbox, "", "loading no-cuda");
    let maps = sandbox.run("watch -- cat /proc/self/maps").stdout;
    let ours = Vec::from_iter(maps.lines().filter(|line| line.contains("libgputrace")));
    assert!(!ours.is_empty() && ours.iter().all(|line| line.contains("preload")), "{maps}");
}

#[test]
fn a_program_ends_as_it_would_alone_and_a_sanitizer_finds_no_leak_of_ours() {
    let sandbox = with_programs(stand_in!());
    for program in ["endings", "endings-sanitized"] {
        for ending in ["return", "exit", "outlived"] {
            assert_eq!(
                sandbox.run(&format!(r#"watch -- "$PROGRAMS"/{program} {ending}"#)).exits(7).stdout,
                "handler\n"
            );
        }
    }
}

#[test]
fn a_child_that_was_forked_after_the_look_up_is_watched_too() {
    let sandbox = with_programs(stand_in!());
    watch(&sandbox, "", "loading fork");
    assert_eq!(counts(&sandbox), json!({"child": 100, "parent": 200}));
}

#[test]
fn a_program_that_launches_in_bursts_keeps_its_thin_sample() {
    let sandbox = with_programs(stand_in!());
    watch(&sandbox, "", "loading bursts");
    assert_eq!(counts(&sandbox), json!({"quick": 60_000}));
    let samples = sandbox.report(TRACE)["kernels"][0]["samples"].as_u64().unwrap();
    assert!((10..150).contains(&samples), "{samples}, where the usual rate gives 470");
}

#[test]
fn a_dump_names_a_stuck_collective_and_the_few_launches_around_a_stuck_kernel() {
    for (scenario, name, most_suspects) in
        [("stuck-collective", "ncclDevKernel_Generic", 1), ("stuck-kernel", "spins", 128)]
    {
        let sandbox = with_programs(stand_in!());
        let job = format!(r#"sh -c '"$PROGRAMS/loading" {scenario} & cat; kill -9 $!'"#);
        let script = format!(r#""$GPUTRACE" watch --dump-on stall:500ms -- {job}"#);
        let mut report = String::new();
        sandbox.shell_until(&script, "a dump names it", || {
            let dumps = sandbox.files().into_iter().filter(|file| file.starts_with("gputrace.dump"));
            report = dumps.map(|dump| sandbox.run(&format!("report {dump}")).stdout).next_back().unwrap_or_default();
            report.contains(name) && report.contains("queued behind it")
        });
        let (before, _) = report.split_once(" queued behind it").unwrap();
        let behind: u32 = before.rsplit(' ').next().unwrap().parse().unwrap();
        assert!(before.contains(name) && (501 - most_suspects..=500).contains(&behind), "{report}");
    }
}

#[test]
fn a_fault_is_reported_with_the_launches_that_may_have_caused_it() {
    let sandbox = with_programs(stand_in!());
    watch(&sandbox, "", "loading fault").says("the GPU faulted with CUDA_ERROR_LAUNCH_FAILED").says("1 x traps");
}

#[test]
fn every_collective_has_its_facts_also_in_a_graph() {
    let sandbox = stand_in!().with("WORLD_SIZE", "4").with("NCCL", crate::payloads::programs().join("nccl"));
    let job = r#"sh -c 'for rank in 0 1 2 3; do RANK=$rank "$NCCL" & done; wait'"#;
    sandbox.run(&format!("watch --max-dumps 0 -- {job}")).is_complete();
    let all = [0, 1, 2, 3];
    let expected = json!([
        ["all_gather", [0, 2], 300, 1],
        ["all_gather", [1, 3], 300, 1],
        ["all_reduce", all, 1, 2],
        ["all_reduce", all, 400, 1],
        ["broadcast", all, 200, 1],
        ["reduce_scatter", all, 100, 3],
        ["send_recv", all, 500, 1],
    ]);
    let mut found = crate::ranks::collectives(&sandbox.report(TRACE));
    // The replays have a row too, with no size.
    found.as_array_mut().unwrap().retain(|row| !row[2].is_null());
    assert_eq!(found, expected);
    assert_eq!(sandbox.slices(Category::Graph).len(), 4 * 3);
    assert!(names(&sandbox.slices(Category::Range)).contains(&"ncclBroadcast"));
}
