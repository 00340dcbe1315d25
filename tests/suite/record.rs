//! `gputrace record` and `report`, with `gputrace simulate` as the program.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;

use gputrace_core::Category;
use gputrace_testkit::{TraceProcessor, wait_until};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::sandbox::{Sandbox, TRACE, batches_in};

#[test]
fn every_kernel_reaches_perfetto_in_a_small_file() {
    let sandbox = Sandbox::new();
    let outcome = sandbox.simulate("", "--kernels 20001 --threads 3 --gpus 2 --faults overlap,late,wrap,skew");
    outcome.is_complete().says("wrote gputrace.pftrace").says("20,001 GPU operations").says("GPU 1 was busy");
    assert_eq!((outcome.stdout.as_str(), sandbox.files()), ("", vec![TRACE.to_owned()]));
    assert!(sandbox.path(TRACE).metadata().unwrap().len() < 60 * 20_001);
    for processor in TraceProcessor::both().into_iter().flatten() {
        let sql = "select sum(category = 'kernel'), sum(name = 'mockLaunchKernel'), sum(dur < 0), (select count(*) from flow) from slice";
        assert_eq!(json!(processor.query(&sandbox.path(TRACE), [sql])), json!([[[20_001, 20_001, 0, 20_001]]]));
    }
}

#[test]
fn the_report_has_the_promised_keys() {
    let sandbox = Sandbox::new().with("RANK", "3");
    sandbox.simulate("", "--kernels 1000").is_complete();
    let report = sandbox.report(TRACE);
    assert_eq!(
        json!(["complete", "lost", "gpu_ops", "unfinished"].map(|key| &report[key])),
        json!([true, 0, 1000, []])
    );
    let sum = |key: &str| {
        report["kernels"].as_array().unwrap().iter().map(|kernel| kernel[key].as_u64().unwrap()).sum::<u64>()
    };
    let device = |key: &str| report["devices"][0][key].as_f64().unwrap() as u64;
    assert_eq!(
        [sum("count"), device("rank"), device("busy_ns"), device("compute_ns")],
        [1000, 3, sum("total_ns"), sum("total_ns")]
    );
    assert_eq!(device("busy_ns") + device("idle_ns"), device("span_ns"));
    assert_eq!(["exposed_comm_ns", "exposed_copy_ns", "comm_overlap_pct"].map(device), [0; 3]);
    sandbox.run("report --check gputrace.pftrace").exits(0);
}

#[test]
fn a_cut_file_is_never_called_complete() {
    let sandbox = Sandbox::new();
    sandbox.simulate("", "--kernels 1000").is_complete();
    let outcome = sandbox.shell(r#"head -c -10 gputrace.pftrace > cut && "$GPUTRACE" report --check cut"#);
    assert!(outcome.exits(1).stdout.contains("cut short") && outcome.stdout.contains("no end marker"), "{outcome:?}");
    assert_eq!(sandbox.report("cut")["gpu_ops"], 1000);
    sandbox.run("report missing").exits(2).says("cannot read missing");
}

#[test]
fn children_land_in_one_file_or_in_one_each() {
    let two = r#"sh -c 'RANK=0 "$GPUTRACE" simulate --kernels 100 & RANK=1 "$GPUTRACE" simulate --kernels 200; wait'"#;
    let sandbox = Sandbox::new();
    sandbox.run(&format!("record -- {two}")).is_complete().says("300 GPU operations");
    sandbox.run(&format!("record -o 'rank%q{{RANK}}/t' -- {two}")).is_complete();
    assert_eq!([TRACE, "rank0/t", "rank1/t"].map(|trace| sandbox.report(trace)["gpu_ops"].clone()), [300, 100, 200]);
}

#[test]
fn a_child_that_lives_on_has_its_trace_finished() {
    let sandbox = Sandbox::new();
    let job = r#""$GPUTRACE" simulate --kernels 100 --end hang >/dev/null 2>&1 & echo $! >pid; cat"#;
    let script = format!(r#""$GPUTRACE" record -- sh -c '{job}'; kill $(cat pid)"#);
    let outcome = sandbox.shell_until(&script, "the child hangs", || {
        sandbox.shell(r#"test -s pid && "$GPUTRACE" dump $(cat pid) -o dump"#).stderr.contains("stream 7: stuck_kernel")
    });
    outcome.exits(0).says("runs on, no longer traced").says("not seen to finish on GPU 0, stream 7: stuck_kernel");
}

#[test]
fn a_dead_program_leaves_every_launch_and_its_status() {
    for (end, status, cause) in [("sigkill", 137, "was killed by SIGKILL"), ("segv", 139, "was killed by SIGSEGV")] {
        let sandbox = Sandbox::new();
        sandbox
            .simulate("", &format!("--kernels 5000 --rate 30000 --end {end}"))
            .exits(status)
            .says("INCOMPLETE")
            .says(cause);
        let report = sandbox.report(TRACE);
        assert_eq!(report["gpu_ops"].as_u64().unwrap() + report["lost"].as_u64().unwrap(), 5000);
        assert_eq!(sandbox.slices(Category::Api).len(), 5001);
        let spools = format!("gputrace-{}-", batches_in(&sandbox.path(TRACE))[0].process.pid);
        assert!(!sandbox.shell("ls /dev/shm").stdout.contains(&spools));
        if let Some(processor) = TraceProcessor::newest() {
            processor.query(&sandbox.path(TRACE), []);
        }
    }
}

#[test]
fn an_exit_that_skips_the_handlers_loses_nothing() {
    Sandbox::new().simulate("", "--kernels 1000 --end _exit").is_complete().says("1,000 GPU operations");
}

fn has_handler(process: Pid, signal: Signal) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:")).unwrap();
    u64::from_str_radix(caught.trim(), 16).unwrap() & (1 << (signal.as_raw() - 1)) != 0
}

#[test]
fn a_signal_to_gputrace_reaches_the_program() {
    let sandbox = Sandbox::new();
    let recording = sandbox.write("job", "trap 'exit 7' TERM; echo 1; while sleep 0.1; do :; done").start("", "sh job");
    wait_until("the program has set its trap", || recording.progress() == 1);
    // Of the signals that it passes on, this one's handler is installed last.
    wait_until("record handles signals", || has_handler(recording.recorder(), Signal::USR2));
    kill_process(recording.recorder(), Signal::TERM).unwrap();
    recording.wait().exits(7);
}

#[test]
fn the_programs_input_output_and_status_are_its_own() {
    let outcome = Sandbox::new().shell(r#"echo hello | "$GPUTRACE" record -- sh -c 'cat; exit 42'"#);
    assert_eq!(outcome.exits(42).stdout, "hello\n");
}

#[test]
fn each_line_is_written_whole_so_that_ranks_can_share_a_log() {
    // Each write is a datagram.
    let (log, stderr) = UnixDatagram::pair().unwrap();
    let sandbox = Sandbox::new();
    assert!(sandbox.command(r#""$GPUTRACE" record -- true"#).stderr(OwnedFd::from(stderr)).status().unwrap().success());
    let mut first = [0; 1024];
    let length = log.recv(&mut first).unwrap();
    let first = str::from_utf8(&first[..length]).unwrap();
    assert!(first.starts_with("gputrace: warning: ") && first.ends_with('\n'), "{first:?}");
}

#[test]
fn a_run_that_records_nothing_warns_and_spares_the_earlier_trace() {
    let sandbox = Sandbox::new();
    std::fs::write(sandbox.path(TRACE), "earlier").unwrap();
    sandbox.run("record -- true").exits(0).says("warning: no GPU work was recorded").says("no trace was written");
    sandbox.run("record -- no-such-program").exits(2).says("cannot run no-such-program").says("PATH");
    assert_eq!(std::fs::read(sandbox.path(TRACE)).unwrap(), b"earlier");
    assert_eq!(sandbox.files(), [TRACE]);
}

#[test]
fn bad_options_are_refused_before_the_program_starts() {
    let sandbox = Sandbox::new();
    let refusals = [
        ("-o missing/t", "cannot write missing/t"),
        ("-o .", "is a directory"),
        ("-o /proc/t", "cannot write /proc/t"),
        ("-o 50%", "%% for a percent sign"),
        ("--trace lunch", "neither a group nor a call"),
        ("--kinds +kernels", "not a kind of activity"),
        ("--flush-period 0s", "from 1ms to 1h"),
    ];
    for (options, message) in refusals {
        sandbox.run(&format!("record {options} -- touch started")).exits(2).says(message);
    }
    assert!(sandbox.files().is_empty());
}

#[test]
fn a_link_or_a_pipe_as_the_output_stays_what_it_is() {
    let sandbox = Sandbox::new();
    sandbox.shell("touch target; ln -s target link; mkfifo pipe").exits(0);
    sandbox.simulate("-o link", "--kernels 10").is_complete();
    sandbox
        .shell(r#"cat pipe > piped & "$GPUTRACE" record -o pipe -- "$GPUTRACE" simulate --kernels 20; wait"#)
        .is_complete();
    sandbox.shell("test -L link && test -p pipe").exits(0);
    assert_eq!(["target", "piped"].map(|trace| sandbox.report(trace)["gpu_ops"].clone()), [10, 20]);
}

#[test]
fn a_file_that_cannot_grow_does_not_harm_the_program() {
    let sandbox = Sandbox::new();
    let outcome = sandbox.run(r#"record -- sh -c 'ulimit -f 64; exec "$GPUTRACE" simulate --kernels 20000'"#);
    outcome.exits(0).says("warning: cannot write the trace");
    assert!(outcome.stderr.contains("could not be written to the file"), "{outcome:#?}");
}

#[test]
fn the_selections_reach_the_mock() {
    let sandbox = Sandbox::new();
    sandbox.simulate("--graphs whole --trace=-range,-sync", "--kernels 1000 --graph-nodes 100").is_complete();
    let report = sandbox.report(TRACE);
    assert_eq!(["gpu_ops", "graphs", "calls", "ranges"].map(|key| &report[key]), [0, 10, 10, 0]);
    sandbox.simulate("--trace none", "--kernels 10").exits(0).says("10 GPU operations had no traced launch");
}

#[test]
fn a_program_that_launches_faster_than_the_gpu_runs_is_held_back() {
    let sandbox = Sandbox::new();
    sandbox.simulate("", "--kernels 300000 --graph-nodes 1000 --rate 0").is_complete();
    let delay_ns = sandbox.report(TRACE)["devices"][0]["launch_delay_p99_ns"].as_u64().unwrap();
    assert!(delay_ns < 60_000_000, "{delay_ns}");
}
