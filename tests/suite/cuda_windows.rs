//! Windows of a running job on the stand-in driver: CUPTI comes and goes, while calls are under way or the program exits.

use gputrace_core::Category;
use gputrace_testkit::wait_until;
use serde_json::{Value, json};

use crate::background::Background;
use crate::cuda::stand_in;
use crate::cuda_watch::{counts, with_programs};
use crate::sandbox::{Outcome, Sandbox};

const KEEP_ALL: &str = r#"--ring 1h --max-dumps 0 --cupti "$CUPTI""#;

fn watch<'a>(sandbox: &'a Sandbox, scenario: &str) -> Background<'a> {
    sandbox.watch(KEEP_ALL, &format!(r#""$PROGRAMS"/loading {scenario}"#))
}

#[test]
fn cupti_times_each_window_and_every_launch_is_counted_once() {
    take_two_windows(with_programs(stand_in!()));
}

#[test]
fn so_does_a_cupti_whose_kernel_records_are_left_on() {
    take_two_windows(with_programs(stand_in!()).with("STANDIN_VERSION", "130000"));
}

fn take_two_windows(sandbox: Sandbox) {
    let job = watch(&sandbox, "until-told");
    for window in ["gputrace.window1.pftrace", "gputrace.window2.pftrace"] {
        job.let_run(500);
        sandbox.run("start").exits(0);
        job.let_run(500);
        sandbox.run("stop").exits(0).says(window);
        let report = sandbox.report(window);
        assert!(report["timing"] == "every" && report["calls"].as_u64() >= Some(400), "{report}");
        assert!(report["kernels"][0]["count"].as_u64() >= Some(400), "{report}");
    }
    job.let_run(500);
    let (launched, outcome) = end_when_told(&sandbox, job);
    assert_eq!(counts(&sandbox), json!({"quick": launched}));
    assert!(sandbox.slices(Category::Kernel).len() >= 800 && !outcome.stderr.contains("deadlock"));
}

/// Also returns the program's own count of its launches.
fn end_when_told(sandbox: &Sandbox, job: Background) -> (u64, Outcome) {
    sandbox.write("enough", "");
    let outcome = job.wait();
    (launches_in(&outcome), outcome)
}

fn launches_in(outcome: &Outcome) -> u64 {
    outcome.exits(0).stdout.lines().nth_back(1).unwrap().parse().unwrap()
}

/// These launches take over a second.
const UNTIL_THE_LEVEL_HAS_CHANGED: u64 = 12_000;

/// One call is under way across the `edge` of the second window. `held` is the counts of all but the usual launches.
fn hold_a_call_across(edge: &str, scenario: &str, held: Value) {
    let sandbox = with_programs(stand_in!());
    let job = watch(&sandbox, scenario);
    for (window, order) in [(1, "start"), (1, "stop"), (2, "start"), (2, "stop")] {
        let holds = (window, order) == (2, edge);
        job.let_run(500);
        if holds {
            job.let_run(UNTIL_THE_LEVEL_HAS_CHANGED);
            sandbox.write("hold", "");
            job.wait_for("holding");
        }
        sandbox.run(order).exits(0);
        if holds {
            job.let_run(UNTIL_THE_LEVEL_HAS_CHANGED);
            sandbox.write("release", "");
            job.wait_for("released");
        }
    }
    let launched = end_when_told(&sandbox, job).0;
    assert!(sandbox.slices(Category::Api).iter().all(|call| call.end.is_some()), "a call has no end");
    let mut counts = counts(&sandbox);
    assert_eq!(counts.as_object_mut().unwrap().remove("quick").unwrap(), launched);
    assert_eq!(counts, held);
}

#[test]
fn a_launch_that_has_not_reached_cupti_as_a_window_closes_is_counted() {
    hold_a_call_across("stop", "launch-held-before-entry", json!({"held": 1}));
}

#[test]
fn so_is_one_that_is_inside_the_driver() {
    hold_a_call_across("stop", "launch-held-after-entry", json!({"held": 1}));
}

#[test]
fn a_launch_that_is_under_way_as_a_window_opens_is_counted_once() {
    hold_a_call_across("start", "launch-held-after-entry", json!({"held": 1}));
}

#[test]
fn a_wait_that_outlasts_a_window_is_seen_to_return() {
    hold_a_call_across("stop", "wait-held-after-entry", json!({}));
}

/// The call outlasts the job's only window by more than so many seconds.
fn hold_a_call_past_a_window(sandbox: &Sandbox, job: Background, seconds: u32) -> Outcome {
    job.let_run(100);
    sandbox.run("start").exits(0);
    sandbox.write("hold", "");
    job.wait_for("holding");
    sandbox.run("stop").exits(0);
    for _ in 0..seconds {
        job.let_run(UNTIL_THE_LEVEL_HAS_CHANGED);
    }
    sandbox.write("release", "");
    job.wait_for("released");
    end_when_told(sandbox, job).1
}

fn record_paused<'a>(sandbox: &'a Sandbox, scenario: &str) -> Background<'a> {
    sandbox.start(r#"--paused --cupti "$CUPTI""#, &format!(r#""$PROGRAMS"/loading {scenario}"#))
}

#[test]
fn so_it_is_under_record() {
    let sandbox = with_programs(stand_in!());
    hold_a_call_past_a_window(&sandbox, record_paused(&sandbox, "wait-held-after-entry"), 1);
    let waits = sandbox.slices(Category::Api).into_iter().filter(|call| &*call.name == "cuCtxSynchronize");
    assert_eq!(Vec::from_iter(waits.map(|call| call.end.is_some())), [true]);
}

#[test]
fn a_launch_that_outlasts_a_recorded_window_gets_its_kernel() {
    let sandbox = with_programs(stand_in!());
    hold_a_call_past_a_window(&sandbox, record_paused(&sandbox, "launch-held-after-entry"), 1).is_complete();
    assert_eq!(sandbox.slices(Category::Kernel).iter().filter(|kernel| &*kernel.name == "held").count(), 1);
}

#[test]
fn one_that_outlasts_it_for_too_long_is_counted_as_lost() {
    let sandbox = with_programs(stand_in!());
    let job = record_paused(&sandbox, "launch-held-after-entry");
    hold_a_call_past_a_window(&sandbox, job, 10).says("1 GPU operation launched but never reported");
}

fn lose_a_launch_under_watch(scenario: &str) {
    let sandbox = with_programs(stand_in!());
    let job = watch(&sandbox, scenario);
    hold_a_call_past_a_window(&sandbox, job, 10).says("1 GPU operation launched but never reported");
}

#[test]
fn so_it_is_under_watch() {
    lose_a_launch_under_watch("launch-held-after-entry");
}

#[test]
fn so_is_one_that_had_not_even_reached_cupti() {
    lose_a_launch_under_watch("launch-held-before-entry");
}

#[test]
fn a_program_may_exit_inside_a_window() {
    let sandbox = with_programs(stand_in!());
    let job = watch(&sandbox, "until-told");
    job.let_run(100);
    sandbox.run("start").exits(0);
    job.let_run(500);
    let launched = end_when_told(&sandbox, job).0;
    assert_eq!(counts(&sandbox), json!({"quick": launched}));
}

#[test]
fn a_program_may_exit_while_a_window_loads_cupti() {
    for scenario in ["until-told", "worker-exits", "only-a-worker-uses-cuda"] {
        let sandbox = with_programs(stand_in!());
        let program = format!(r#"env STANDIN_SLOW_START=1 "$PROGRAMS"/loading {scenario}"#);
        let job = sandbox.watch(KEEP_ALL, &program);
        job.let_run(100);
        std::thread::scope(|scope| {
            scope.spawn(|| sandbox.run("start"));
            wait_until("CUPTI is starting", || sandbox.path("subscribing").exists());
            sandbox.write("enough", "");
        });
        let launched = launches_in(&job.wait());
        assert_eq!(counts(&sandbox), json!({"quick": launched}));
    }
}

#[test]
fn without_cupti_a_window_has_samples_and_says_why() {
    let sandbox = with_programs(stand_in!());
    let job = sandbox.watch("--max-dumps 0 --cupti missing", r#""$PROGRAMS"/loading until-told"#);
    job.let_run(100);
    sandbox.run("start").exits(0);
    job.wait_for("the window has only samples").let_run(500);
    sandbox.run("stop").exits(0);
    assert_eq!(sandbox.report("gputrace.window1.pftrace")["timing"], "sampled");
}
