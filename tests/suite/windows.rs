//! Recording only a part of a run.

use std::collections::HashSet;

use gputrace_core::Category;
use gputrace_testkit::{TraceProcessor, wait_until};
use serde_json::{Value, json};

use crate::deaths::assert_accounted_for;
use crate::gpus::{FOREVER, Gpu, on_each_gpu};
use crate::sandbox::{Sandbox, TRACE, names};

on_each_gpu!(
    steps_are_skipped_and_counted,
    start_and_stop_work_from_another_shell,
    a_duty_cycle_logs_all_and_times_some
);

fn windows(report: &Value) -> &[Value] {
    report["processes"][0]["windows"].as_array().unwrap()
}

fn timed_ns(report: &Value) -> u64 {
    windows(report).iter().map(|window| window["duration_ns"].as_u64().unwrap()).sum()
}

fn steps_are_skipped_and_counted(gpu: Gpu, sandbox: &Sandbox) {
    let outcome = sandbox.run(&format!("record --step step --skip 5 --steps 3 -- {}", gpu.scenario("steps", 20)));
    outcome.is_complete().says("30 GPU operations, 30 calls and 3 ranges").says("timed in 1 window").prints("200\n");
    assert_eq!(names(&sandbox.slices(Category::Range)), ["step 6", "step 7", "step 8"]);
    for processor in TraceProcessor::both().into_iter().flatten() {
        let sql = "select sum(category = 'kernel'), sum(name = 'Timed'), sum(dur < 0), (select count(*) from flow) from slice";
        assert_eq!(json!(processor.query(&sandbox.path(TRACE), [sql])), json!([[[30, 1, 0, 30]]]));
    }
}

#[test]
fn every_range_of_a_name_is_a_window_and_the_time_between_is_not_idle() {
    let sandbox = Sandbox::new();
    sandbox.simulate("--capture-range range:optimizer", "--training-steps 30").is_complete().says("210 GPU operations");
    let report = sandbox.report(TRACE);
    assert_eq!((windows(&report).len(), &report["kernels"][0]["name"]), (30, &json!("fused_adam")));
    let device = |key: &str| report["devices"][0][key].as_u64().unwrap();
    assert_eq!(device("busy_ns") + device("idle_ns"), device("span_ns"));
    let causes = report["causes"].as_array().unwrap().iter().map(|cause| cause["total_ns"].as_u64().unwrap());
    assert_eq!(causes.sum::<u64>(), device("idle_ns"));
    // A step takes over 9 ms, and its optimizer 0.6.
    assert!(device("span_ns") < 30 * 5_000_000 && device("peak_memory_bytes") == 4 << 30, "{report}");
    sandbox.run("report gputrace.pftrace").prints("GPU work was timed in 30 windows");
}

#[test]
fn thousands_of_windows_between_two_rounds_are_all_kept() {
    let sandbox = Sandbox::new();
    sandbox.simulate("--capture-range range:brief", "--scenario threads --kernels 3000").is_complete();
    assert_eq!(sandbox.report(TRACE)["gpu_ops"], 3000);
}

#[test]
fn the_trace_is_written_when_the_window_has_closed_and_the_program_runs_on() {
    let sandbox = Sandbox::new();
    let recording = sandbox.start("--delay 300ms --duration 500ms", &Gpu::Mock.scenario("steps", FOREVER));
    recording.wait_for("the window has closed, and the program runs on").let_run(100);
    let early = sandbox.report(TRACE);
    assert!(
        early["complete"] == true && early["gpu_ops"].as_u64() > Some(0) && timed_ns(&early) >= 500_000_000,
        "{early}"
    );
    let printed = recording.progress();
    recording.kill_program().exits(137);
    let last = sandbox.report(TRACE);
    assert!(last["gpu_ops"] == early["gpu_ops"] && last["gpu_ops"].as_u64() < Some(printed) && last["lost"] == 0);
}

fn start_and_stop_work_from_another_shell(gpu: Gpu, sandbox: &Sandbox) {
    let recording = sandbox.start("--paused", &gpu.scenario("steps", FOREVER));
    let mut at_least = 0;
    for cycle in 1..=3 {
        recording.let_run(100);
        sandbox.run("start").exits(0).says("recording 1 process");
        let first = recording.progress() + 10;
        at_least += recording.let_run(200).progress() - first;
        sandbox.run(&format!("stop {}", recording.program())).is_complete().says("wrote gputrace.pftrace");
        assert_eq!(windows(&sandbox.report(TRACE)).len(), cycle);
    }
    let printed = recording.let_run(100).progress();
    recording.kill_program().exits(137);
    assert!((at_least..printed - 300).contains(&assert_accounted_for(&sandbox.path(TRACE))));
}

#[test]
fn a_start_reaches_a_process_that_starts_later() {
    let sandbox = Sandbox::new();
    sandbox.write("later", r#"until [ -e go ]; do sleep 0.01; done; "$GPUTRACE" simulate --kernels 100"#);
    let recording = sandbox.start("--delay 1h", "sh later");
    recording.program();
    sandbox.run(&format!("start {}", recording.recorder())).exits(0).says("once the program starts its GPU");
    sandbox.write("go", "");
    recording.wait().is_complete().says("100 GPU operations");
}

#[test]
fn one_of_several_recordings_has_to_be_chosen() {
    let sandbox = Sandbox::new();
    let other = Sandbox::new();
    let first = sandbox.start("", &Gpu::Mock.scenario("steps", FOREVER));
    let second =
        other.start(&format!("-o {}", sandbox.path("second").display()), &Gpu::Mock.scenario("steps", FOREVER));
    first.let_run(10);
    second.let_run(10);
    sandbox.run("stop").exits(2).says("2 recordings are running").says("--all");
    sandbox.run("dump 1").exits(2).says("no recording of yours with pid 1");
    sandbox.run(&format!("dump {} -o missing/t", first.recorder())).exits(2).says("cannot write missing/t");
    sandbox.run(&format!("dump {}", second.recorder())).exits(0).says("wrote second.dump1 (");
    first.kill_program();
    second.kill_program();
}

fn a_duty_cycle_logs_all_and_times_some(gpu: Gpu, sandbox: &Sandbox) {
    let outcome = sandbox.run(&format!("record --duty-cycle 60ms/300ms -- {}", gpu.scenario("steps", 799)));
    outcome.is_complete().says("799 ranges");
    let kernels = assert_accounted_for(&sandbox.path(TRACE));
    let report = sandbox.report(TRACE);
    assert!(
        report["calls"].as_u64() >= Some(7990) && (1..7990).contains(&kernels) && windows(&report).len() > 1,
        "{report}"
    );
    assert!(report["steps"][0]["count"].as_u64() <= Some(kernels / 9), "{report}");
}

#[test]
fn a_hang_between_windows_shows_the_last_launches() {
    let sandbox = Sandbox::new();
    let options = "--delay 1h --duty-cycle 1s/60s --ring 30s --dump-on stall:300ms";
    let recording = sandbox.start(options, r#""$GPUTRACE" simulate --kernels 1000 --end hang"#);
    wait_until("the stall is dumped", || sandbox.path("gputrace.dump1.pftrace").exists());
    recording.wait_for("because a stream or a call stood still");
    // Long enough for the same stall to be dumped twice, which it must not be.
    recording.wait_for_report("the stall has lasted twice its limit", |report| {
        report["open_calls"][0]["age_ns"].as_u64() > Some(800_000_000)
    });
    recording.kill_program().says("because a stream or a call stood still");
    for trace in [TRACE, "gputrace.dump1.pftrace"] {
        let outcome = sandbox.run(&format!("report {trace}"));
        outcome
            .prints("timed in 0 windows")
            .prints("had been in mockDeviceSynchronize")
            .prints("before the end  stuck_kernel");
    }
}

#[test]
fn empty_windows_neither_push_out_nor_hide_the_launches_before_a_hang() {
    let sandbox = Sandbox::new();
    let program = Gpu::Mock.scenario("steps", 200) + " --end hang";
    let recording = sandbox.start("--duty-cycle 1ms/400ms --ring 200ms", &program);
    wait_until("the last step has ended", || recording.progress() == 2000);
    let mut later_windows = HashSet::new();
    let mut last_before = None;
    recording.wait_for_report("five empty windows have passed", |report| {
        let began_ns = report["began_ns"].as_u64().unwrap();
        let starts = windows(report).iter().map(|window| began_ns + window["at_ns"].as_u64().unwrap());
        let last_before = *last_before.get_or_insert(starts.clone().max());
        later_windows.extend(starts.filter(|&start| Some(start) > last_before));
        later_windows.len() >= 5
    });
    recording.kill_program();
    // Should the launch have fallen into a window after all, it is named as unfinished.
    sandbox.run("report gputrace.pftrace").prints("stuck_kernel").prints("had been in mockDeviceSynchronize");
}

#[cfg(feature = "rocm")]
#[test]
fn hips_profiler_calls_open_and_close_windows() {
    let sandbox = crate::fake_gpu::fake_gpu!();
    sandbox.record_hip("--capture-range cuda-profiler", "profiler").is_complete().says("6 GPU operations");
    assert_eq!(names(&sandbox.slices(Category::Range)), ["part 1", "part 3"]);
}

#[test]
fn a_window_that_never_opens_is_explained_and_spares_the_earlier_trace() {
    let sandbox = Sandbox::new();
    let cases = [
        ("--delay 1h", "shorter --delay"),
        ("--paused", "gputrace start"),
        ("--capture-range cuda-profiler", "cudaProfilerStart"),
        ("--capture-range range:decode", "no range was called \"decode\""),
        ("--step step --skip 9", "step 10 did not come"),
    ];
    for (options, remedy) in cases {
        sandbox
            .write(TRACE, "earlier")
            .simulate(options, "--kernels 1000")
            .exits(0)
            .says("No window opened")
            .says(remedy);
        assert_eq!(sandbox.text(TRACE), "earlier");
    }
}

#[test]
fn options_that_make_no_sense_are_refused() {
    let refusals = [
        ("--delay 5", "with its unit"),
        ("--duration 0s", "longer than zero"),
        ("--capture-range nvtx", "cuda-profiler or range:NAME"),
        ("--skip 3", "required arguments were not provided"),
        ("--step step --paused", "cannot be used with"),
        ("--duty-cycle 60s/1s", "a longer period"),
        ("--dump-on range:decode", "in quotes"),
        ("--step step --trace=-range", "Leave range in --trace"),
        ("--max-size 1K", "64K or more"),
    ];
    let sandbox = Sandbox::new();
    for (options, message) in refusals {
        sandbox.run(&format!("record {options} -- touch started")).exits(2).says(message);
    }
    sandbox
        .run("watch --dump-on 'range:step>1s' --trace=-range -- touch started")
        .exits(2)
        .says("Leave range in --trace");
    assert!(sandbox.files().is_empty());
}

/// The registry's links to recordings whose output goes into the sandbox.
fn links_into(sandbox: &Sandbox) -> usize {
    let links = std::path::Path::new("/dev/shm").read_dir().unwrap().flatten();
    let folder = sandbox.path("").canonicalize().unwrap();
    links.filter(|link| link.path().read_link().is_ok_and(|target| target.starts_with(&folder))).count()
}

#[test]
fn a_recording_is_found_from_anywhere_and_leaves_no_link_behind() {
    let sandbox = Sandbox::new();
    let elsewhere = Sandbox::new();
    // It has no spool, and the other command has another name.
    elsewhere.shell(r#"ln -s "$GPUTRACE" renamed"#).exits(0);
    let recording = sandbox.start("--paused", "sleep 600");
    recording.program();
    elsewhere.shell(&format!("./renamed start {}", recording.recorder())).exits(0).says("once the program starts");
    assert_eq!(links_into(&sandbox), 1);
    recording.kill_program();
    sandbox.run("record -- no-such-program").exits(2);
    assert_eq!(links_into(&sandbox), 0);

    let killed = sandbox.start("", &Gpu::Mock.scenario("steps", FOREVER));
    killed.let_run(10);
    killed.kill_everything();
    elsewhere.simulate("", "--kernels 1").is_complete();
    assert_eq!(links_into(&sandbox), 1);
    sandbox.shell("rm -r .gputrace-*").exits(0);
    elsewhere.simulate("", "--kernels 1").is_complete();
    assert_eq!(links_into(&sandbox), 0);
}
