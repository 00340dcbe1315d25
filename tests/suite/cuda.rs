//! The real CUPTI backend and NVIDIA's real NVTX headers, on the stand-in driver and library of tests/standin.

use std::path::PathBuf;
use std::sync::OnceLock;

use gputrace_core::{Category, Detail, OpKind, Owner, Payload, Slice, Track};
use gputrace_testkit::{TraceProcessor, cuda_compiler, output_of, repository};
use serde_json::json;

use crate::sandbox::{Outcome, Sandbox, TRACE, batches_in, correlation, names};

/// Builds the driver and the programs into a folder, and CUPTI into `cupti` under it.
fn build(release: &str) -> Option<PathBuf> {
    let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(format!("standin-{release}"));
    std::fs::create_dir_all(folder.join("cupti")).unwrap();
    let cupti = format!("libcupti.so.{}", &release[..2]);
    let targets = [
        ("driver.cpp", "-shared -fPIC -Wl,-soname,libcuda.so.1,-Bsymbolic-functions -o libcuda.so.1".to_owned()),
        ("cupti.cpp", format!("-shared -fPIC -Wl,-soname,{cupti} libcuda.so.1 -o cupti/{cupti}")),
        ("plugin.cpp", "-shared -fPIC -o plugin.so".into()),
        ("program.cpp", "libcuda.so.1 -pthread -ldl -o program".into()),
        ("program.cpp", format!("-DOWN_PROFILER libcuda.so.1 cupti/{cupti} -pthread -ldl -Wl,-z,now -o profiled")),
    ];
    for (source, flags) in targets {
        let source = repository().join("tests/standin").join(source);
        output_of(cuda_compiler(release)?.current_dir(&folder).arg(source).args(flags.split(' ')));
    }
    Some(folder)
}

pub fn built(release: &str) -> Option<&'static PathBuf> {
    static BUILT: [OnceLock<Option<PathBuf>>; 2] = [const { OnceLock::new() }; 2];
    BUILT[usize::from(release == "13.0")].get_or_init(|| build(release)).as_ref()
}

/// `--cupti "$CUPTI"` keeps a real toolkit on this machine out of it.
pub fn stand_in_for(release: &str) -> Option<Sandbox> {
    let folder = built(release)?;
    let libraries = std::env::join_paths([folder, &folder.join("cupti")]).unwrap();
    // Freed memory is overwritten, so that reading it fails every time and not once in a while.
    let sandbox = Sandbox::new().with("MALLOC_PERTURB_", "165").with("LD_LIBRARY_PATH", libraries);
    Some(sandbox.with("STANDIN", folder).with("CUPTI", folder.join("cupti")))
}

macro_rules! stand_in {
    () => {
        match $crate::cuda::stand_in_for("13.0") {
            Some(sandbox) => sandbox,
            None => return,
        }
    };
}
pub(crate) use stand_in;

/// Asserts that the program ran unharmed.
#[track_caller]
pub fn record(sandbox: &Sandbox, options: &str, scenario: &str) -> Outcome {
    let program = if scenario.starts_with("profiler") { "profiled" } else { "program" };
    let cupti = if options.contains("--cupti ") { "" } else { r#"--cupti "$CUPTI""# };
    let outcome = sandbox.run(&format!(r#"record {cupti} {options} -- "$STANDIN/{program}" {scenario}"#));
    assert_eq!(outcome.exits(0).stdout, "done\n");
    outcome
}

fn call_row(slice: &Slice) -> String {
    let Detail::Call(call) = &slice.detail else { panic!("{slice:?}") };
    let stream = call.queue.map(|queue| queue.stream);
    json!([slice.name, stream, call.bytes, call.ops, call.error]).to_string()
}

#[test]
fn calls_of_different_functions_never_share_a_correlation() {
    let sandbox = stand_in!();
    record(&sandbox, "", "graphs").is_complete();
    let calls = sandbox.slices(Category::Api);
    assert!(calls.len() > 3 && calls.iter().map(correlation).is_sorted_by(|a, b| a < b), "{calls:?}");
}

#[test]
fn names_that_no_launch_confirms_are_doubted_after_an_unload() {
    let sandbox = stand_in!();
    for (options, scenario, is_doubted) in [
        ("", "graph-after-reloads", false),
        ("", "graph-after-unload", false),
        ("--trace none", "reloads", true),
        ("", "graph-before-unload", false),
        ("", "reloads", false),
    ] {
        let said = record(&sandbox, options, scenario).stderr;
        assert_eq!(said.contains("names of kernels that were unloaded"), is_doubted, "{scenario}: {said}");
    }
}

#[test]
fn a_thread_that_holds_the_loaders_lock_never_waits_for_the_writer() {
    record(&stand_in!(), "--trace none", "profiler-in-destructor").says("200 x 1.00");
}

#[test]
fn launches_and_kernels_have_their_own_names_however_many_there_are_and_whatever_was_unloaded() {
    let sandbox = stand_in!();
    record(&sandbox, "", "reloads").is_complete();
    let named = sandbox.slices(Category::Api).into_iter().filter_map(|slice| match slice.detail {
        Detail::Call(call) => Some(call.kernel?.to_string()),
        _ => None,
    });
    let reloaded = "abacdefg".chars().map(|letter| format!("kernel_{letter}"));
    let kernels = reloaded.chain((0..6000).map(|number| format!("{number}{}", ".".repeat(200))));
    let expected = Vec::from_iter(kernels.flat_map(|name| [name.clone(), name]));
    assert_eq!(Vec::from_iter(named), expected);
    assert_eq!(Vec::from_iter(sandbox.slices(Category::Kernel).iter().map(|kernel| &*kernel.name)), expected);
}

#[test]
fn one_binary_records_calls_and_work_on_cupti_12_and_13() {
    for release in ["12.0", "13.0"] {
        let Some(sandbox) = stand_in_for(release) else { return };
        record(&sandbox, "", "calls").is_complete();
        let expected = [
            r#"["cuMemAlloc",null,4096,0,null]"#,
            r#"["cuLaunchKernel",13,null,1,null]"#,
            r#"["cuLaunchKernelEx",13,null,1,null]"#,
            r#"["cuLaunchKernelEx",null,null,0,"CUDA_ERROR_INVALID_VALUE"]"#,
            r#"["cuMemcpyHtoDAsync",13,1000,1,null]"#,
            r#"["cuMemcpyHtoDAsync",13,0,0,null]"#,
            r#"["cuMemsetD32Async",13,100,1,null]"#,
            r#"["cuMemcpyPeer",7,64,1,null]"#,
            r#"["cuLaunchKernel",14,null,1,null]"#,
            r#"["cuCtxSynchronize",null,null,0,null]"#,
        ];
        assert_eq!(sandbox.slices(Category::Api).iter().map(call_row).collect::<Vec<_>>(), expected);
        let kernels = sandbox.slices(Category::Kernel);
        let copies = sandbox.slices(Category::Memcpy);
        assert_eq!(names(&kernels), ["quick(float*)"; 3]);
        assert!(
            matches!(&kernels[0].detail, Detail::Op(op) if matches!(op.kind, OpKind::Kernel(shape) if shape.occupancy == Some(3750)))
        );
        let peers = |copy: &Slice| matches!(&copy.detail, Detail::Op(op) if matches!(op.kind, OpKind::Memcpy(c) if c.peers == Some([0, 1])));
        assert_eq!((copies.len(), copies.iter().filter(|copy| peers(copy)).count()), (2, 1));
        assert_eq!(
            names(&sandbox.slices(Category::Resource)),
            ["context created", "stream created", "stream destroyed", "stream created"]
        );
        let report = sandbox.report(TRACE);
        assert_eq!(report["devices"][0]["uuid"], "GPU-00010203-0405-0607-0809-0a0b0c0d0e0f");
        assert_eq!(report["devices"][0]["peak_memory_bytes"], 4096);
        assert!(report["processes"][0]["libraries"][0]["version"].as_str().unwrap().starts_with(release));
        assert!(
            batches_in(&sandbox.path(TRACE))
                .iter()
                .any(|batch| batch.names.contains(&(Owner::Stream(13), "compute".into())))
        );
    }
}

#[test]
fn peer_copies_are_asked_for_once_there_can_be_any() {
    let sandbox = stand_in!();
    record(&sandbox, "", "copy-after-grant").says("INCOMPLETE: 1 event lost");
    let sandbox = sandbox.with("STANDIN_GPUS", "2");
    for options in ["", "--capture-range cuda-profiler"] {
        for scenario in ["copy-after-context", "copy-after-grant"] {
            record(&sandbox, options, scenario).is_complete().says("1 GPU operation,");
        }
    }
}

#[test]
fn unified_memory_is_switched_on_though_the_driver_has_already_started() {
    let sandbox = stand_in!().with("STANDIN_UNIFIED", "faults");
    record(&sandbox, "--kinds +unified-memory", "launch").is_complete();
    assert_eq!(names(&sandbox.slices(Category::UnifiedMemory)), ["GPU page fault"; 200]);
}

#[test]
fn unified_memory_records_that_never_come_are_not_passed_over() {
    record(&stand_in!().with("STANDIN_UNIFIED", "1"), "--kinds +unified-memory", "launch")
        .says("no unified-memory fault");
}

#[test]
fn captured_launches_expect_no_work_and_a_replay_expects_every_node() {
    let sandbox = stand_in!();
    record(&sandbox, "", "graphs").is_complete().says("8 GPU operations");
    record(&sandbox.with("STANDIN_FORGET", "2"), "", "graphs").says("INCOMPLETE: 2 events lost").says("never reported");
}

#[test]
fn nvtx_ranges_show_on_their_thread_and_over_their_work() {
    let sandbox = stand_in!();
    record(&sandbox, "", "ranges").is_complete();
    let ranges = sandbox.slices(Category::Range);
    let kernels = sandbox.slices(Category::Kernel);
    assert_eq!(names(&ranges), ["outer", "registered", "inner é", "handed over", "never popped"]);
    assert!(
        matches!(&ranges[1].detail, Detail::Range(a) if a.domain.as_deref() == Some("library") && a.payload == Some(Payload::Signed(-5)))
    );
    assert!(ranges[1].end > ranges[0].end && matches!(ranges[3].track, Track::Spans(_)) && ranges[4].end.is_none());
    let mut projected: Vec<_> =
        sandbox.slices(Category::GpuRange).into_iter().map(|s| (s.name, s.start, s.end)).collect();
    projected.sort();
    let over = |name: &str, last: usize| (name.into(), kernels[0].start, kernels[last].end);
    assert_eq!(projected, [over("inner é", 1), over("outer", 1), over("registered", 2)]);
    if let Some(processor) = TraceProcessor::newest() {
        let sql = "select thread.name from slice join thread_track t on t.id = track_id join thread using (utid) where category = 'mark'";
        assert_eq!(json!(processor.query(&sandbox.path(TRACE), [sql])), json!([[["helper"]]]));
    }
}

#[test]
fn any_name_is_safe() {
    let sandbox = stand_in!();
    let outcome = record(&sandbox, "", "hostile-names");
    let expected = ["say \"hi\"\n\x1b[31m", "bad \u{fffd}\u{fffd} bytes", &"x".repeat(65_536), ""];
    for category in [Category::Range, Category::Kernel] {
        assert_eq!(names(&sandbox.slices(category)), expected);
    }
    assert!(
        !outcome.is_complete().stderr.contains('\x1b')
            && !sandbox.run("report gputrace.pftrace").stdout.contains('\x1b')
    );
    assert_eq!(sandbox.report(TRACE)["kernels"].as_array().unwrap().len(), 4);
    for processor in TraceProcessor::both().into_iter().flatten() {
        let [rows] = processor
            .query(&sandbox.path(TRACE), ["select ifnull(name, '') from slice where category = 'kernel' order by ts"]);
        assert_eq!(rows.concat(), expected);
    }
}

#[test]
fn threads_and_wrapping_ids_lose_nothing() {
    record(&stand_in!().with("STANDIN_WRAP", "1"), "", "threads").is_complete().says("16,000 GPU operations");
}

#[test]
fn a_forked_child_records_its_own_work_and_none_of_its_parents() {
    let sandbox = stand_in!();
    record(&sandbox, "", "fork-then-cuda").is_complete().says("200 GPU operations").says("from 2 processes");
    assert_eq!(names(&sandbox.slices(Category::Range)), ["parent", "child, before CUDA", "child"]);
    let outcome = sandbox.run(r#"record --cupti "$CUPTI" -- "$STANDIN/program" cuda-then-fork"#);
    outcome.is_complete().says("200 GPU operations, 202 calls");
}

#[test]
fn a_program_that_closes_our_descriptors_keeps_its_own_file_clean() {
    let sandbox = stand_in!();
    record(&sandbox, "", "close-descriptors").is_complete().says("200 GPU operations");
    assert_eq!(sandbox.path("own-file").metadata().unwrap().len(), 0);
}

#[test]
fn work_still_running_at_exit_is_awaited_briefly_or_on_request() {
    let sandbox = stand_in!();
    record(&sandbox, "", "exit-before-50ms-kernel").is_complete();
    record(&sandbox, "", "exit-before-2s-kernel")
        .says("INCOMPLETE: 1 event lost")
        .says("stream 7: slow")
        .says("10 GPU operations");
    record(&sandbox, "--sync-before-stop", "exit-before-2s-kernel").is_complete().says("11 GPU operations, 12 calls");
    record(&sandbox, "", "exit-while-launching").is_complete();
}

#[test]
fn a_launch_that_races_with_the_end_is_left_out_whole() {
    record(&stand_in!().with("STANDIN_LATE", "1"), "", "launch").is_complete().says("200 GPU operations");
}

#[test]
fn a_killed_program_keeps_its_open_range() {
    let sandbox = stand_in!();
    sandbox.run(r#"record --cupti "$CUPTI" -- "$STANDIN/program" killed"#).exits(137).says("was killed by SIGKILL");
    assert_eq!(
        sandbox.slices(Category::Range).iter().map(|range| (&*range.name, range.end)).collect::<Vec<_>>(),
        [("open", None)]
    );
    assert_eq!(sandbox.slices(Category::Api).len(), 201);
}

#[test]
fn the_options_reach_cupti() {
    let sandbox = stand_in!();
    record(&sandbox, "--trace sync,cuStreamCreate,cuNothing --kinds memset", "calls")
        .says("--trace names cuNothing")
        .says("1 GPU operation,");
    assert_eq!(names(&sandbox.slices(Category::Api)), ["cuStreamCreate", "cuStreamCreate", "cuCtxSynchronize"]);
    assert!(!record(&sandbox, "--kinds=-kernel", "calls").is_complete().stderr.contains("finalized"));
    record(&sandbox, "--cupti-finalize --flush-period 1h", "launch").is_complete().says("stand-in: finalized");
}

#[test]
fn whatever_cupti_drops_refuses_or_gives_up_on_is_said() {
    record(&stand_in!().with("STANDIN_DROP", "30"), "", "launch")
        .says("INCOMPLETE: 30 events lost")
        .says("dropped by the vendor");
    record(&stand_in!().with("STANDIN_REFUSE", "2"), "", "calls")
        .says("warning: CUPTI refused to make memset records")
        .says("INCOMPLETE");
    record(&stand_in!(), "--kinds +unified-memory", "launch")
        .says("warning: CUPTI refused to trace unified memory")
        .says("INCOMPLETE");
    record(&stand_in!().with("STANDIN_FATAL", "1"), "--flush-period 1m", "launch")
        .says("warning: CUPTI stopped tracing")
        .says("INCOMPLETE");
}

#[test]
fn a_missing_or_old_cupti_gets_one_message_and_the_program_runs() {
    let cases = [
        (stand_in!(), "--cupti /nowhere/libcupti.so", "No such file"),
        (stand_in!(), r#"--cupti "$STANDIN/libcuda.so.1""#, "not CUPTI"),
        (stand_in!().with("STANDIN_VERSION", "17"), "", "it is too old"),
    ];
    for (sandbox, options, cause) in cases {
        record(&sandbox, options, "launch")
            .says("warning:")
            .says(cause)
            .says("pip install nvidia-cuda-cupti-cu12")
            .says("no trace was written");
        assert!(sandbox.files().is_empty());
    }
}

#[test]
fn a_program_with_no_gpu_work_is_told_why() {
    let sandbox = stand_in!();
    record(&sandbox, "", "no-work").says("ran nothing on it").says("no trace was written");
    record(&sandbox, "", "only-ranges").says("never started CUDA").says("1 range");
    // An empty file in the driver's place stands for no driver, on any machine.
    sandbox
        .shell(r#"touch libcuda.so.1; LD_LIBRARY_PATH=. "$GPUTRACE" record -- true"#)
        .exits(0)
        .says("no NVIDIA driver")
        .says("--gpus all");
}

#[test]
fn an_empty_ring_does_not_claim_that_the_program_ran_nothing() {
    record(&stand_in!(), "--ring 1s", "no-work").says("give --ring a longer span");
}

#[test]
fn doctor_names_what_it_found_and_survives_a_crashing_cupti() {
    let sandbox = stand_in!();
    let outcome = sandbox.run(r#"doctor --cupti "$CUPTI""#);
    for finding in ["for CUDA up to 13.0", "0: Stand-in GPU", "counters", "libcupti.so.13, because --cupti named it"] {
        assert!(outcome.exits(0).stdout.contains(finding), "{outcome:#?}");
    }
    let outcome = sandbox.run(r#"doctor -- "$STANDIN/profiled" launch"#);
    assert!(
        outcome.exits(0).stdout.contains("the program had already loaded it")
            && outcome.stdout.contains("200 GPU operations")
    );
    assert!(
        sandbox.with("STANDIN_CRASH", "1").run(r#"doctor --cupti "$CUPTI""#).exits(1).stdout.contains("it crashed")
    );
}
