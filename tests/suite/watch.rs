//! `gputrace watch`, from the outside.

use std::process::Command;
use std::time::Duration;

use gputrace_backend_mock::Faults;
use gputrace_core::{Category, Config, Sampling};
use gputrace_testkit::{output_of, program, wait_until};
use rustix::process::{Signal, kill_process};
use serde_json::json;

use crate::gpus::{FOREVER, Gpu, on_each_gpu};
use crate::rig::Rig;
use crate::ring::dump;
use crate::sandbox::{Sandbox, TRACE, slices_in};

on_each_gpu!(a_killed_job_leaves_its_end_and_its_totals, start_and_stop_save_a_window_in_which_all_is_timed);

fn a_killed_job_leaves_its_end_and_its_totals(gpu: Gpu, sandbox: &Sandbox) {
    let job = sandbox.watch("--ring 200ms --max-dumps 0", &gpu.scenario("steps", FOREVER));
    job.wait_for_report("the ring has dropped something", |report| !report["whole_run"].is_null());
    assert_eq!(sandbox.text("err"), "");
    let outcome = job.kill_program();
    let launched = outcome.exits(137).says("whole run, of ").stdout.lines().last().unwrap().parse::<u64>().unwrap();
    let report = sandbox.report(TRACE);
    let [in_ring, in_all] = [&report, &report["whole_run"]].map(|totals| totals["gpu_ops"].as_u64().unwrap());
    // The times of its last timed launches may have gone with it.
    assert!((launched..=launched + 10).contains(&(in_all + report["lost"].as_u64().unwrap())), "{launched}: {report}");
    assert!(in_ring < in_all && report["timing"] == "sampled", "{report}");
    sandbox.run(&format!("report {TRACE}")).prints("The trace holds only the end. The whole run, of ");
}

fn start_and_stop_save_a_window_in_which_all_is_timed(gpu: Gpu, sandbox: &Sandbox) {
    let job = sandbox.watch("--ring 200ms --max-dumps 0", &gpu.scenario("steps", FOREVER));
    job.let_run(100);
    sandbox.run("stop").exits(0).says("no window was open");
    sandbox.run("start").exits(0).says("recording 1 process");
    // Several times the ring.
    job.let_run(3000);
    sandbox.run("stop").exits(0).says("wrote gputrace.window1.pftrace");
    let report = sandbox.report("gputrace.window1.pftrace");
    let kernels = slices_in(&sandbox.path("gputrace.window1.pftrace"), Category::Kernel).len();
    assert_eq!(json!([report["timing"], report["gpu_ops"], report["whole_run"]]), json!(["every", kernels, null]));
    assert!((2980..=job.progress() + 10).contains(&(kernels as u64 + report["lost"].as_u64().unwrap())), "{report}");
    job.wait_for_report("it samples again", |report| {
        report["kernels"][0]["samples"].as_u64().map(|samples| samples * 4) < report["kernels"][0]["count"].as_u64()
    });
}

#[test]
fn the_totals_of_the_whole_run_outlast_the_ring() {
    let config =
        Config { ring: Some(Duration::from_millis(8)), sampling: Some(Sampling::default()), ..Config::default() };
    let (mut rig, sandbox) = (Rig::new(0, Faults::default(), config), Sandbox::new());
    rig.kernel("at the start", 9000);
    for _ in 0..200 {
        (0..100).for_each(|_| rig.kernel("often", 2000));
        rig.thread.spend(500_000);
        rig.flush();
    }
    let end = dump(&rig, &sandbox.path(TRACE));
    assert!(end.totals.gpu_ops < 4000, "{end:?}");
    let whole = &sandbox.report(TRACE)["whole_run"];
    let kernels = whole["kernels"].as_array().unwrap().iter().map(|kernel| json!([kernel["name"], kernel["count"]]));
    assert_eq!(
        json!([whole["gpu_ops"], Vec::from_iter(kernels)]),
        json!([20_001, [["often", 20_000], ["at the start", 1]]])
    );
    assert!(whole["kernels"][0]["total_ns"].as_u64().unwrap().abs_diff(40_000_000) < 400_000, "{whole}");
}

#[test]
fn with_one_rank_stalled_one_dump_appears_and_holds_every_rank() {
    let sandbox = Sandbox::new();
    let script = r#"for rank in 0 1 2; do
          kernel=ncclDevKernel_AllReduce; [ $rank = 1 ] && kernel=gemm_mlp
          RANK=$rank WORLD_SIZE=3 "$GPUTRACE" simulate --kernels 10 --end hang --stuck-kernel $kernel &
        done; wait"#;
    let job = sandbox.write("job", script).watch("--dump-on stall:2s", "sh job");
    // A rank that starts late on a busy machine has a stall, and a dump, of its own.
    wait_until("a dump names the collective and the rank", || {
        let dumps = sandbox.files().into_iter().filter(|file| file.starts_with("gputrace.dump"));
        dumps.map(|dump| sandbox.report(&dump)).any(|report| {
            report["processes"].as_array().unwrap().len() == 3
                && report["stuck_collective"]["missing_ranks"] == json!([1])
        })
    });
    job.wait_for("because a stream or a call stood still");
}

#[test]
fn slow_steps_leave_dumps_for_a_stall() {
    let sandbox = Sandbox::new();
    let job = sandbox.watch("--max-dumps 2", &Gpu::Mock.scenario("steps", FOREVER));
    job.wait_for("the dumps that are left are kept for stalls");
    job.kill_program().says("and the usual is ");
    assert_eq!(sandbox.files(), ["err", "gputrace.dump1.pftrace", TRACE, "out", "pid"]);
}

#[test]
fn recover_finishes_a_watched_job_and_saves_the_dump_that_it_had_asked_for() {
    let sandbox = Sandbox::new();
    let program = format!("until test -e go; do sleep 0.02; done; exec {}", Gpu::Mock.scenario("steps", FOREVER));
    let job = sandbox.write("job", program).watch("--dump-on 'range:step 200>390ms'", "sh job");
    job.program();
    kill_process(job.recorder(), Signal::KILL).unwrap();
    sandbox.write("go", "");
    job.let_run(2010);
    wait_until("it has asked for a dump", || sandbox.shell("ls .gputrace-*/*.alarm").status == 0);
    job.kill_everything();
    sandbox.run("recover .").exits(0).says("wrote gputrace.dump1.pftrace");
    let report = sandbox.report(TRACE);
    assert!(report["timing"] == "sampled" && report["calls"].as_u64() >= Some(2000), "{report}");
}

#[test]
fn the_status_is_the_programs_even_if_it_cannot_be_watched() {
    let sandbox = Sandbox::new();
    sandbox.run("watch -- sh -c 'exit 7'").exits(7);
    sandbox
        .run("watch -o missing/t -- sh -c 'echo ran; exit 5'")
        .exits(5)
        .prints("ran")
        .says("runs unwatched: cannot write");
    sandbox.run("watch -o /dev/full -- \"$GPUTRACE\" simulate --kernels 5").exits(0).says("cannot write /dev/full");
    sandbox.run("watch -- no-such-program").exits(2).says("cannot run no-such-program");
}

#[test]
fn a_program_that_cannot_be_reached_runs_and_gets_the_remedy() {
    let sandbox = Sandbox::new();
    let Some(compiler) = program("cc") else { return };
    sandbox.write("three.c", "int main() { return 3; }");
    output_of(Command::new(compiler).args(["-static", "three.c", "-o", "three"]).current_dir(sandbox.path("")));
    sandbox.run("watch -- ./three").exits(3).says("./three is linked statically");
    sandbox.run("watch -- env -i ./three").exits(3).says("`env -i gputrace watch -- PROGRAM`");
    // Only root can give a file to another user.
    if sandbox.shell("chown 1 three && chmod u+s three").status == 0 {
        sandbox.run("watch -- ./three").exits(3).says("./three is setuid");
    }
    assert!(!sandbox.run("watch -- sh -c true").stderr.contains("watched"));
}
