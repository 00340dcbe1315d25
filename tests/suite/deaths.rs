//! What is left of a program that is killed or hangs, also when `record` is killed with it.

use std::collections::HashSet;
use std::path::Path;

use fastrand::Rng;
use gputrace_core::{Category, Detail, Slice};
use gputrace_testkit::{TraceProcessor, seeds, wait_until};
use rustix::process::{Signal, kill_process};
use serde_json::json;

use crate::background::sleep_ms;
use crate::gpus::{FOREVER, Gpu, on_each_gpu};
use crate::sandbox::{Sandbox, TRACE, batches_in, correlation, slices_in};

const HANG: &str = r#""$GPUTRACE" simulate --kernels 1000 --end hang"#;

on_each_gpu!(kills_at_random_moments_lose_nothing_unsaid, recover_finishes_what_a_killed_recorder_left);

/// Asserts that every launch is there once, with its kernel or counted as lost. Returns the number of kernels.
pub fn assert_accounted_for(trace: &Path) -> u64 {
    account_for(trace, false)
}

/// The first call's kernel may have been written before the call returned, and so have left the ring.
pub fn assert_ring_accounted_for(trace: &Path) -> u64 {
    account_for(trace, true)
}

fn account_for(trace: &Path, is_ring: bool) -> u64 {
    let calls = slices_in(trace, Category::Api);
    let kernels = slices_in(trace, Category::Kernel);
    let [launched, ran] = [&calls, &kernels].map(|slices| HashSet::<_>::from_iter(slices.iter().map(correlation)));
    assert_eq!((launched.len(), ran.len()), (calls.len(), kernels.len()), "something is there twice");

    let summary = batches_in(trace).pop().unwrap().summary.unwrap();
    let expects_one = |call: &&Slice| matches!(&call.detail, Detail::Call(call) if call.ops == 1);
    let launches = calls.iter().filter(expects_one);
    let mut unanswered = Vec::from_iter(launches.filter(|call| !ran.contains(&correlation(call))));
    let lost = summary.totals.lost.total() as usize;
    if is_ring && unanswered.len() == lost + 1 && unanswered[0] == &calls[0] {
        unanswered.remove(0);
    }
    assert_eq!(lost, unanswered.len(), "{summary:?}");
    // One stream runs in order, so what is missing is its end.
    let last_answered = calls.iter().rfind(|call| ran.contains(&correlation(call))).map(|call| call.start);
    assert!(unanswered.iter().all(|call| Some(call.start) > last_answered));
    kernels.len() as u64
}

fn spools_of(pid: impl std::fmt::Display) -> usize {
    let names = std::fs::read_dir("/dev/shm").unwrap().flatten().map(|entry| entry.file_name());
    names.filter(|name| name.to_string_lossy().starts_with(&format!("gputrace-{pid}-"))).count()
}

fn kills_at_random_moments_lose_nothing_unsaid(gpu: Gpu, sandbox: &Sandbox) {
    let mut rng = Rng::with_seed(6);
    let processor = TraceProcessor::newest();
    for _ in 0..10 * seeds() {
        // A short period, so that many kills find the writer at work.
        let recording = sandbox
            .start(&format!("--flush-period {}ms", [1, 5, 100][rng.usize(..3)]), &gpu.scenario("steps", FOREVER));
        recording.let_run(1);
        sleep_ms(rng.u64(..250));
        let outcome = recording.kill_program();
        outcome.exits(137).says("was killed by SIGKILL, so GPU work from its last");

        // Up to a step's launches came after the last number that it printed.
        let printed: usize = outcome.stdout.lines().last().unwrap().parse().unwrap();
        let launches = sandbox.slices(Category::Api).iter().filter(|call| call.name.contains("Launch")).count();
        assert!((printed..=printed + 10).contains(&launches), "{launches} of {printed}");
        let kernels = assert_accounted_for(&sandbox.path(TRACE));
        let Some(processor) = &processor else { continue };
        let sql = "select count(*), count(nullif(dur < 0, 0)), (select count(*) from flow) from slice where category = 'kernel'";
        // An arrow starts where its launch returns, which the last may not have done though its kernel has run.
        let calls = sandbox.slices(Category::Api);
        let has_run =
            |call: &&Slice| sandbox.slices(Category::Kernel).iter().any(|op| correlation(op) == correlation(call));
        let arrows = kernels - calls.iter().filter(|call| call.end.is_none()).filter(has_run).count() as u64;
        assert_eq!(json!(processor.query(&sandbox.path(TRACE), [sql])), json!([[[kernels, 0, arrows]]]));
    }
}

#[test]
fn a_file_cut_at_any_byte_opens() {
    let sandbox = Sandbox::new();
    let mut rng = Rng::with_seed(6);
    sandbox.simulate("--flush-period 10ms", "--kernels 20000 --threads 2").is_complete();
    let Some(processor) = TraceProcessor::newest() else { return };
    let whole = sandbox.read(TRACE);
    for _ in 0..10 * seeds() {
        let report = sandbox.write("cut", &whole[..rng.usize(whole.len() / 4..whole.len())]).report("cut");
        let sql = "select count(*), count(distinct extract_arg(arg_set_id, 'debug.correlation')) from slice where category = 'kernel'";
        let [rows] = processor.query(&sandbox.path("cut"), [sql]);
        assert!(report["complete"] == false && rows[0][0] == rows[0][1], "{rows:?}");
        assert!(report["gpu_ops"].as_u64() <= rows[0][0].as_u64());
    }
}

#[test]
fn work_that_ended_well_before_a_death_is_all_there() {
    let sandbox = Sandbox::new();
    let recording = sandbox.start("", HANG);
    wait_until("the file holds every kernel", || {
        sandbox.shell(r#""$GPUTRACE" report --json .gputrace-*/*.part"#).stdout.contains(r#""gpu_ops": 1000"#)
    });
    recording.wait_for_report("the last kernel is stuck", |report| {
        report["unfinished"][0]["stuck_ns"].as_u64() > Some(200_000_000)
    });
    recording.kill_program().exits(137).says("1,000 GPU operations").says("INCOMPLETE: 1 event lost");

    let report = sandbox.report(TRACE);
    let work = &report["unfinished"];
    let call = &report["open_calls"];
    assert_eq!(
        json!([work[0]["name"], work[0]["behind"], work[1], call[0]["call"]]),
        json!(["stuck_kernel", 0, null, "mockDeviceSynchronize"])
    );
    assert!(work[0]["stuck_ns"].as_u64() > Some(200_000_000));
    sandbox
        .run("report gputrace.pftrace")
        .prints("stream 7: stuck_kernel, for ")
        .prints("had been in mockDeviceSynchronize for");
}

#[cfg(feature = "rocm")]
#[test]
fn a_hang_on_rocm_is_named_with_its_range_and_its_queue() {
    let sandbox = crate::fake_gpu::fake_gpu!();
    let recording = sandbox.start("", r#""$ROCM/on" $CHIP "$ROCM/program" hang 10 100000000"#);
    recording.wait_for_report("the program waits for a kernel that is stuck", |report| {
        report["open_calls"][0]["call"] == "hipDeviceSynchronize"
            && report["unfinished"][0]["name"] == "other(Task)"
            && report["unfinished"][0]["stuck_ns"].as_u64() > Some(1_500_000_000)
    });
    recording.kill_program().exits(137).says("2 queued behind it: 2 x plain");
    let report = sandbox.report(TRACE);
    let work = &report["unfinished"][0];
    let call = &report["open_calls"][0];
    assert_eq!(
        json!([work["name"], work["range"], call["call"], call["range"]]),
        json!(["other(Task)", "last", "hipDeviceSynchronize", "last"])
    );
}

#[test]
fn a_death_after_the_last_window_costs_nothing() {
    let sandbox = Sandbox::new();
    let recording = sandbox.start("--step step --steps 2", &Gpu::Mock.scenario("steps", FOREVER));
    recording.wait_for("the window has closed");
    recording.kill_program().exits(137).says("gputrace: complete").says("was killed by SIGKILL, outside any window");
    sandbox.simulate("--step step", "--kernels 10 --end sigkill").says("INCOMPLETE");
}

#[test]
fn an_abort_is_named() {
    Sandbox::new().simulate("", "--kernels 10 --end abort").exits(134).says("was killed by SIGABRT");
}

#[test]
fn records_that_were_dropped_are_not_taken_for_a_hang() {
    let sandbox = Sandbox::new();
    sandbox.simulate("", "--scenario steps --kernels 150 --faults drop --seed 1").says("dropped by the vendor");
    let report = sandbox.report(TRACE);
    // Only the stream's very last buffer can leave a doubt.
    assert!(report["unfinished"][0]["behind"].as_u64().is_none_or(|behind| behind < 64), "{report}");
}

#[test]
fn the_rank_that_is_missing_from_a_collective_is_named() {
    let sandbox = Sandbox::new();
    let script = r#"for rank in 0 1 2 3 4; do
        case $rank in 1) end="hang --stuck-kernel gemm";; 4) end="hang --stuck-kernel ncclBroadcast";; 2) end=sigkill;; *) end="hang --stuck-kernel ncclDevKernel_AllReduce";; esac
        RANK=$rank "$GPUTRACE" simulate --kernels 100 --end $end & echo $! >pid$rank
    done; wait"#;
    let recording = sandbox.write("ranks", script).start("", "sh ranks");
    let verdict = "ranks 0, 3 waited in ncclDevKernel_AllReduce; missing from it: ranks 1, 2, 4";
    wait_until("all five have started, and ranks 0 and 3 are stuck", || {
        sandbox.run("dump -o dump").status == 0 && sandbox.run("report dump").stdout.contains(verdict)
    });
    wait_until("rank 2 has been recovered", || spools_of(sandbox.text("pid2").trim()) == 0);
    recording.kill_program().says("from 5 processes").says("(rank 2) died without finishing its trace");
    sandbox.run("report gputrace.pftrace").prints(verdict);
}

#[test]
fn a_rank_whose_end_was_not_timed_is_not_blamed() {
    let sandbox = Sandbox::new();
    for (rank, options) in [(0, ""), (1, "--step step --steps 1")] {
        let program = format!("env RANK={rank} {HANG} --stuck-kernel ncclAllReduce");
        let recording = sandbox.start(&format!("-o {rank} {options}"), &program);
        let dump = format!("dump {} -o rank{rank}", recording.program());
        wait_until("the dump holds the work", || {
            sandbox.run(&dump).stderr.contains(["ncclAllReduce, for", "500 GPU operations"][rank])
        });
        if rank == 1 {
            recording.wait_for("the window has closed");
            sandbox.run(&dump);
        }
        recording.kill_program();
    }
    sandbox.run("report rank0 rank1").prints("rank 0 waited in ncclAllReduce; not timed to the end: rank 1\n");
}

#[test]
fn an_output_that_goes_away_loses_no_process() {
    let sandbox = Sandbox::new();
    let script = r#""$GPUTRACE" simulate --kernels 1000; "$GPUTRACE" simulate --kernels 300; mkdir t"#;
    sandbox.run(&format!("record -o t -- sh -c '{script}'")).says("gputrace recover");
    sandbox.shell(r#"rmdir t; "$GPUTRACE" recover ."#).is_complete().says("1,300 GPU operations");
}

fn recover_finishes_what_a_killed_recorder_left(gpu: Gpu, sandbox: &Sandbox) {
    for options in ["", "--ring 10s"] {
        let recording = sandbox.start(&format!("-o t {options}"), &gpu.scenario("steps", FOREVER));
        let program = recording.let_run(2500).program();
        wait_until("the file holds a kernel", || {
            let report = sandbox.run("report --json .gputrace-*/*.part");
            report.status == 0 && report.json()["gpu_ops"].as_u64() > Some(0)
        });
        recording.kill_everything();
        assert!(sandbox.report(".gputrace-*/*.part")["gpu_ops"].as_u64() > Some(0));

        sandbox.run("recover .").exits(0).says("wrote t (").says("died without finishing its trace");
        assert_accounted_for(&sandbox.path("t"));
        let printed: u64 = sandbox.text("out").lines().last().unwrap().parse().unwrap();
        assert!(sandbox.report("t")["calls"].as_u64() >= Some(printed) && spools_of(program) == 0);
        sandbox.run("recover .").exits(0).says("nothing to recover");
    }
}

#[test]
fn the_next_recording_clears_stale_spools_and_recover_spares_its_trace() {
    let sandbox = Sandbox::new();
    let removed = Sandbox::new();
    let programs = [&sandbox, &removed].map(|sandbox| {
        let recording = sandbox.start("", &Gpu::Mock.scenario("steps", FOREVER));
        let program = recording.let_run(10).program();
        recording.kill_everything();
        program
    });
    drop(removed);
    sandbox.simulate("", "--kernels 7").is_complete();
    assert_eq!(programs.map(spools_of), [0, 0]);

    let outcome = sandbox.run("recover");
    assert!(!outcome.exits(0).says("wrote gputrace.recovered1.pftrace").stderr.contains("last host events"));
    assert!(sandbox.report(TRACE)["gpu_ops"] == 7 && sandbox.report("*recovered*")["calls"].as_u64() >= Some(10));
}

#[test]
fn a_program_outlives_its_recorder_and_can_still_be_dumped() {
    let sandbox = Sandbox::new();
    let recording = sandbox.start("", &Gpu::Mock.scenario("steps", FOREVER));
    kill_process(recording.let_run(100).recorder(), Signal::KILL).unwrap();
    recording.let_run(100);
    sandbox.run("dump").is_complete();
    sandbox.run("recover").is_complete().says("runs on, no longer traced");
    recording.let_run(100);
}

#[test]
fn only_the_user_can_read_a_recordings_spool_and_folder() {
    let sandbox = Sandbox::new();
    let recording = sandbox.start("", &Gpu::Mock.scenario("steps", FOREVER));
    let modes =
        sandbox.shell(&format!("stat -c %a .gputrace-* /dev/shm/gputrace-{}-*", recording.let_run(10).program()));
    assert_eq!(modes.stdout, "700\n600\n");
    recording.kill_program();
}
