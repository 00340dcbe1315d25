//! The flight recorder, its dumps, and the limit on size.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use fastrand::Rng;
use gputrace_backend_mock::{Call, Faults, Name};
use gputrace_core::*;
use gputrace_testkit::{TraceProcessor, seeds, wait_until};
use gputrace_writer::{Generations, Interruption, Stretch, UnfinishedTrace, excerpt, salvage};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::background::sleep_ms;
use crate::deaths::assert_ring_accounted_for;
use crate::gpus::{FOREVER, Gpu, on_each_gpu};
use crate::rig::{QUEUE, Rig};
use crate::sandbox::{Sandbox, TRACE, batches_in, names, slices_in};

const SPAN_NS: u64 = 800_000;

on_each_gpu!(a_ring_that_keeps_wrapping_is_dumped_whole, a_slow_range_is_dumped_up_to_the_cap);

fn ring() -> Config {
    Config { ring: Some(Duration::from_nanos(SPAN_NS)), ..Config::default() }
}

pub fn dump(rig: &Rig, target: &Path) -> EndMarker {
    let (draft, at) = (target.with_extension("draft"), rig.gpu.now());
    Generations::open(&rig.path()).copy_to(&draft).unwrap();
    let interruption = Interruption::Dumped { at, reason: String::new() };
    salvage(
        &draft,
        UnfinishedTrace { process: Process::default(), interruption, spool: None, status: Default::default() },
        &ring(),
    )
    .unwrap();
    excerpt(&draft, Stretch { since: None, until: Some(at) }, Some(at), target).unwrap().summary.unwrap()
}

/// Asserts that each slice has its name and a named track, each arrow both ends, and that only `open` have no end.
fn assert_whole(trace: &Path, open: u64) {
    let arrows = slices_in(trace, Category::Kernel)
        .iter()
        .filter(|k| matches!(&k.detail, gputrace_core::Detail::Op(op) if op.arrow))
        .count();
    let sql = "select sum(s.name is null), sum(dur < 0) <= OPEN, (select count(*) from flow),
                      sum(coalesce(t.name, (select name from thread_track join thread using (utid) where thread_track.id = t.id)) is null)
               from slice s join track t on t.id = track_id";
    let Some(processor) = TraceProcessor::newest() else { return };
    let sql = sql.replace("OPEN", &open.to_string()).replace("select name", "select thread.name");
    assert_eq!(json!(processor.query(trace, [&sql])), json!([[[0, 1, arrows, 0]]]), "{}", trace.display());
}

#[test]
fn a_ring_that_has_wrapped_a_thousand_times_holds_one_to_two_spans_and_every_name() {
    let (mut rig, mut rng, sandbox) = (Rig::new(0, Faults::default(), ring()), Rng::with_seed(6), Sandbox::new());
    rig.call(Call::NameThread(Name::new("trainer")));
    rig.call(Call::NameStream(QUEUE.stream, Name::new("compute")));
    rig.call(Call::Allocate { device: 0, bytes: 4096 });
    rig.call(Call::Push(Name::new("epoch")));
    let began = rig.gpu.now();
    for number in 0..5 * seeds() {
        let wraps = if number == 0 { 1000 } else { rng.u64(1..4) };
        let until = rig.gpu.now().plus(wraps * SPAN_NS + rng.u64(..SPAN_NS));
        while rig.gpu.now() < until {
            rig.in_range("step", |rig| {
                (0..rng.u8(1..8)).for_each(|_| rig.kernel(&format!("kernel {}", rng.u8(..)), 900))
            });
            rig.thread.spend(rng.u64(..100_000));
            rig.flush();
        }
        let path = sandbox.path(&number.to_string());
        dump(&rig, &path);
        let kernels = slices_in(&path, Category::Kernel);
        let held_ns = kernels.last().unwrap().start.since(kernels[0].start);
        assert!((SPAN_NS..=2 * SPAN_NS).contains(&held_ns), "{held_ns}");
        assert_whole(&path, 1);
        let report = sandbox.report(&number.to_string());
        assert_eq!(json!([report["gaps"], report["devices"][0]["peak_memory_bytes"]]), json!([[], 4096]));
        assert!(
            slices_in(&path, Category::Range)
                .iter()
                .any(|range| &*range.name == "epoch" && range.start.since(began) < SPAN_NS)
        );
        assert!(rig.path().parent().unwrap().read_dir().unwrap().count() < 16);
    }
}

#[test]
fn a_writer_that_is_behind_does_not_push_out_recent_launches() {
    let (mut rig, sandbox) = (Rig::new(0, Faults::default(), ring()), Sandbox::new());
    rig.call(Call::LaunchGraph { graph: 1, kernel: Name::new("node"), nodes: 40_000, queue: QUEUE, node_ns: 1 });
    rig.call(Call::Synchronize);
    rig.flush_slowly(SPAN_NS);
    dump(&rig, &sandbox.path(TRACE));
    assert_eq!((sandbox.slices(Category::Api).len(), sandbox.slices(Category::Kernel).len()), (2, 40_000));
}

#[test]
fn a_kernel_that_hung_before_all_that_the_ring_holds_is_still_named() {
    let (mut rig, sandbox) = (Rig::new(0, Faults::default(), ring()), Sandbox::new());
    rig.in_range("backward", |rig| rig.kernel("stuck", u64::MAX));
    rig.launch(2);
    for _ in 0..100 {
        rig.thread.spend(SPAN_NS / 4);
        rig.call(Call::Allocate { device: 0, bytes: 1 });
        rig.flush();
    }
    let summary = dump(&rig, &sandbox.path(TRACE));
    assert!(!names(&sandbox.slices(Category::Api)).contains(&"mockLaunchKernel"));
    let [work] = &summary.unfinished[..] else { panic!("{summary:?}") };
    assert_eq!((&*work.name, work.range.as_deref(), work.behind), ("stuck", Some("backward"), 2));
}

#[test]
fn work_that_left_the_ring_before_its_call_returned_is_not_called_lost() {
    let (correlation, thread, sandbox) = (CorrelationId(1 << 40), ThreadId(5_000_001), Sandbox::new());
    let host = |rig: &Rig, what| rig.tracing.sinks.collector.record(&Event::Host { thread, at: rig.gpu.now(), what });
    let memset = |rig: &Rig| {
        let (kind, queue, now) = (OpKind::Memset { bytes: 1, value: 0 }, Queue { device: 1, stream: 9 }, rig.gpu.now());
        rig.tracing.sinks.collector.record(&Event::Op(GpuOp {
            name: b"",
            kind,
            queue,
            time: Some((now, now)),
            correlation,
            graph: None,
            counters: None,
            args: &[],
        }))
    };
    // The call has two operations: the first comes while it is open, the second when it returns or never.
    for (rounds_open, delivers_all) in [(1, true), (2, true), (5, true), (5, false)] {
        let mut rig = Rig::new(0, Faults::default(), ring());
        // The virtual clock starts with the first work.
        rig.launch(1);
        let (name, class) = (&b"slow"[..], CallClass::Launch);
        host(&rig, HostEvent::Enter(ApiCall { name, class, correlation, kernel: b"", queue: None, bytes: None }));
        memset(&rig);
        for round in 0..rounds_open + 20 {
            if round == rounds_open {
                let (status, work) = (ApiStatus::Success, ExpectedOps::Exactly(2));
                host(&rig, HostEvent::Exit(ApiReturn { correlation, status, work }));
                if delivers_all {
                    memset(&rig);
                }
            }
            rig.thread.spend(SPAN_NS / 8);
            rig.launch(1);
            rig.call(Call::Synchronize);
            rig.flush();
            let _ = std::fs::remove_file(sandbox.path(TRACE));
            let lost = dump(&rig, &sandbox.path(TRACE)).totals.lost.total();
            assert_eq!(lost, u64::from(!delivers_all && round >= rounds_open), "{rounds_open} {round}");
        }
        assert!(!names(&sandbox.slices(Category::Api)).contains(&"slow"), "the ring has not gone round");
    }
}

#[test]
fn work_whose_call_has_not_returned_has_one_whole_arrow() {
    let (correlation, thread) = (CorrelationId(1 << 40), ThreadId(5_000_001));
    // `(` enters a call, `)` leaves one that announces the kernel, `k` is the kernel and `.` a round.
    for (events, open) in [("(k.", 1), ("(.k..", 1), ("((k.", 2), ("(()k.", 1), ("((k.).", 1), ("(k.).", 0)] {
        let (mut rig, sandbox) = (Rig::new(0, Faults::default(), ring()), Sandbox::new());
        // The virtual clock starts with the first work.
        rig.launch(1);
        rig.call(Call::NameThread(Name::new("trainer")));
        let what = HostEvent::NameThread { thread, name: b"slow" };
        rig.tracing.sinks.collector.record(&Event::Host { thread, at: rig.gpu.now(), what });
        for event in events.chars() {
            rig.thread.spend(1000);
            rig.call(Call::Synchronize);
            let at = rig.gpu.now();
            let record = |event| rig.tracing.sinks.collector.record(&event);
            let host = |what| record(Event::Host { thread, at, what });
            let (name, class) = (&b"slow"[..], CallClass::Launch);
            let (status, work) = (ApiStatus::Success, ExpectedOps::Exactly(1));
            match event {
                '(' => {
                    host(HostEvent::Enter(ApiCall { name, class, correlation, kernel: b"", queue: None, bytes: None }))
                }
                ')' => host(HostEvent::Exit(ApiReturn { correlation, status, work })),
                'k' => record(Event::Op(GpuOp {
                    name: b"early",
                    kind: OpKind::Kernel(Default::default()),
                    queue: Queue { device: 1, stream: 9 },
                    time: Some((at, at.plus(100))),
                    correlation,
                    graph: None,
                    counters: None,
                    args: &[],
                })),
                _ => rig.flush(),
            }
        }
        let dumped = sandbox.path(TRACE);
        assert_eq!(dump(&rig, &dumped).totals.lost.total(), 0, "{events}");
        let finished = rig.finish();
        for trace in [&dumped, &finished.trace] {
            let calls = slices_in(trace, Category::Api);
            let starts = calls.iter().filter(|call| matches!(&call.detail, Detail::Call(call) if call.arrow));
            assert_eq!(starts.count(), 2, "{events}");
            assert_whole(trace, open);
        }
    }
}

fn a_ring_that_keeps_wrapping_is_dumped_whole(gpu: Gpu, sandbox: &Sandbox) {
    // In the full check, 20 ms go round well over a thousand times.
    let (recording, mut rng) =
        (sandbox.start("--ring 20ms --flush-period 2ms", &gpu.scenario("steps", FOREVER)), Rng::with_seed(6));
    recording.let_run(1000);
    for number in 1..=4 * seeds() {
        sleep_ms(rng.u64(..800));
        let name = format!("gputrace.dump{number}.pftrace");
        sandbox.run("dump").is_complete().says(&name);
        assert_whole(&sandbox.path(&name), 2);
        assert_ring_accounted_for(&sandbox.path(&name));
    }
    let printed = recording.progress();
    recording.kill_program().exits(137).says("was killed by SIGKILL");
    assert_whole(&sandbox.path(TRACE), 2);
    assert!((1..printed / 2).contains(&assert_ring_accounted_for(&sandbox.path(TRACE))));
}

#[test]
fn a_dump_that_waits_while_the_ring_goes_round_still_holds_work() {
    let sandbox = Sandbox::new();
    let recording = sandbox.start("--ring 20ms --flush-period 2ms", &Gpu::Mock.scenario("steps", FOREVER));
    recording.let_run(1000);
    // The turn is held for a second, as by another dump.
    let script = r#"cd .gputrace-* && exec 9>turn && cd .. && flock 9 && { sleep 1 & } && exec 9>&- "$GPUTRACE" dump"#;
    sandbox.shell(script).is_complete();
    assert!(assert_ring_accounted_for(&sandbox.path("gputrace.dump1.pftrace")) > 0);
}

#[test]
fn a_dump_of_a_stopped_program_is_not_called_complete() {
    let sandbox = Sandbox::new();
    let recording = sandbox.start("--ring 60s", &Gpu::Mock.scenario("steps", FOREVER));
    kill_process(recording.let_run(1000).program(), Signal::STOP).unwrap();
    let status = format!("/proc/{}/task/*/status", recording.program());
    wait_until("every thread has stopped", || {
        sandbox.shell(&format!("grep -L 'T (stopped)' {status}")).stdout.is_empty()
    });
    sandbox.run("dump").says("did not answer");
    assert_eq!(sandbox.report("gputrace.dump1.pftrace")["complete"], false);
}

#[test]
fn a_dump_that_the_ring_leaves_behind_is_not_called_complete() {
    let sandbox = Sandbox::new();
    let recording = sandbox.start("--ring 200ms --flush-period 10ms", &Gpu::Mock.scenario("steps", FOREVER));
    let go_round = || {
        let files = sandbox.shell("ls .gputrace-*/*.part").stdout;
        wait_until("the ring has gone round", || !files.lines().any(|file| sandbox.path(file).exists()));
    };
    wait_until("the ring overtakes a dump", || {
        // The dump waits some seconds for a stopped program. In that time, the two change places.
        kill_process(recording.let_run(1000).program(), Signal::STOP).unwrap();
        let mut dump = sandbox.command(r#"exec "$GPUTRACE" dump -o late"#).stderr(Stdio::piped()).spawn().unwrap();
        let pid = Pid::from_child(&dump);
        let is_holding = || sandbox.shell(&format!("ls -l /proc/{pid}/fd")).stdout.contains(".part");
        wait_until("the dump has opened a file or ended", || is_holding() || dump.try_wait().unwrap().is_some());
        let is_held_up = dump.try_wait().unwrap().is_none() && kill_process(pid, Signal::STOP).is_ok();
        kill_process(recording.program(), Signal::CONT).unwrap();
        if is_held_up {
            (0..2).for_each(|_| go_round());
            kill_process(pid, Signal::CONT).unwrap();
        }
        String::from_utf8(dump.wait_with_output().unwrap().stderr).unwrap().contains("went round its ring")
    });
    assert_eq!(sandbox.report("late")["complete"], false);
}

#[test]
fn a_folder_with_dumps_counts_each_event_once() {
    let sandbox = Sandbox::new();
    let recording = sandbox.write("traces/notes", "").start("-o 'traces/t.%p'", &Gpu::Mock.scenario("steps", FOREVER));
    for _ in 0..2 {
        recording.let_run(500);
        sandbox.run("dump").is_complete();
    }
    let (own, calls) =
        (format!("traces/t.{}", recording.let_run(100).program()), |path: &str| sandbox.report(path)["calls"].clone());
    assert_eq!(calls("traces"), calls("traces/*dump2*"));
    recording.kill_program();
    assert_eq!(calls("traces"), calls(&own));
    assert_eq!(sandbox.run("report traces").stderr.matches("is an earlier copy").count(), 2);
}

#[test]
fn at_exit_the_ring_is_a_complete_trace_of_the_end() {
    let sandbox = Sandbox::new();
    sandbox.simulate("--ring 500ms", "--kernels 30000 --rate 10000").is_complete();
    let report = sandbox.report(TRACE);
    assert!(report["complete"] == true && (2000..20000).contains(&report["gpu_ops"].as_u64().unwrap()), "{report}");
    assert_eq!(sandbox.slices(Category::Api).last().unwrap().name.as_ref(), "mockDeviceSynchronize");
    assert_eq!(sandbox.files(), [TRACE]);
}

#[test]
fn a_ring_forgets_the_oldest_workers_but_not_one_that_died() {
    let sandbox = Sandbox::new();
    let job = r#""$GPUTRACE" simulate --kernels 1 --end sigkill
        for worker in $(seq 6); do "$GPUTRACE" simulate --kernels 1000; done
        for worker in $(seq 64); do "$GPUTRACE" simulate --kernels 2; done
        echo 1; until test -e enough; do sleep 0.05; done"#;
    let recording = sandbox.write("job", job).start("--ring 1s", "sh job");
    wait_until("every worker has ended", || recording.progress() == 1);
    wait_until("65 processes are left", || {
        sandbox.shell("ls .gputrace-*/ | grep -o '^[0-9a-f]\\{16\\}' | uniq | wc -l").stdout.trim() == "65"
    });
    sandbox.write("enough", "");
    recording.wait().exits(0).says("died without finishing");
    let report = sandbox.report(TRACE);
    assert_eq!(report["processes"].as_array().unwrap().len(), 65);
    assert!((128..=129).contains(&report["gpu_ops"].as_u64().unwrap()), "{report}");
}

fn a_slow_range_is_dumped_up_to_the_cap(gpu: Gpu, sandbox: &Sandbox) {
    let recording =
        sandbox.start("--ring 60s --dump-on 'range:step>390ms' --max-dumps 2", &gpu.scenario("steps", FOREVER));
    recording.wait_for("Raise --max-dumps");
    let stderr = recording.kill_program().stderr;
    assert_eq!(stderr.matches(", because step ").count(), 2, "{stderr}");
    for name in ["gputrace.dump1.pftrace", "gputrace.dump2.pftrace"] {
        assert!(slices_in(&sandbox.path(name), Category::Range).iter().any(|step| step.duration_ns() > 390_000_000));
        sandbox.run(&format!("report --check {name}")).exits(0).prints("saved while the program ran on: step ");
    }
    assert!(!sandbox.path("gputrace.dump3.pftrace").exists());
}

#[test]
fn a_dump_holds_its_cause_in_every_process_however_late_it_is_written() {
    let sandbox = Sandbox::new();
    let job = r#""$GPUTRACE" simulate --kernels 100000000 --rate 5000 & echo $! >other
        until test -e go; do sleep 0.02; done; exec "$GPUTRACE" simulate --scenario steps --kernels 1000000"#;
    let options = "--ring 200ms --flush-period 10ms --dump-on 'range:step 200>390ms'";
    let recording = sandbox.write("job", job).start(options, "sh job");
    let files = |pattern: &str| sandbox.shell(&format!("ls .gputrace-*/{pattern}")).stdout;
    wait_until("the other process is well into its ring", || !files("*.??*.part").is_empty());
    kill_process(recording.recorder(), Signal::STOP).unwrap();
    // So that its ring cannot go round before a busy machine has let the alarm be raised.
    sandbox.shell("until test -s other; do sleep 0.01; done; kill -STOP $(cat other); touch go").exits(0);
    wait_until("the alarm is raised", || !files("*.alarm").is_empty());
    sandbox.shell("kill -CONT $(cat other)").exits(0);
    let kept_until = Clock::start().began.plus(2_000_000_000);
    wait_until("all that is kept for it lies in the past", || Clock::start().began > kept_until);
    for _ in 0..2 {
        let ring = files("*.part");
        wait_until("the rings have gone round", || !ring.lines().any(|file| sandbox.path(file).exists()));
    }
    kill_process(recording.recorder(), Signal::CONT).unwrap();
    recording.wait_for("because step 200 took");
    let ranges = slices_in(&sandbox.path("gputrace.dump1.pftrace"), Category::Range);
    let slow = ranges.iter().find(|range| &*range.name == "step 200").unwrap();
    assert!(ranges.iter().any(|other| &*other.name == "step" && Some(other.start) < slow.end));
    assert!(ranges.iter().all(|range| range.start.since(slow.end.unwrap()) <= 500_000_000));
    wait_until("what was kept for it has gone", || files("*.kept").is_empty());
}

#[test]
fn a_stall_between_windows_is_dumped_and_no_other_call_from_there() {
    let sandbox = Sandbox::new();
    let recording = sandbox.start("--paused --dump-on stall:300ms", r#""$GPUTRACE" simulate --kernels 50 --end hang"#);
    recording.wait_for("stood still").wait_for_report("the program waits for its GPU", |report| {
        report["open_calls"][0]["call"] == "mockDeviceSynchronize" && report["calls"] == 1
    });
}

#[test]
fn a_stall_is_dumped_once_and_what_led_to_it_outlasts_the_ring() {
    let sandbox = Sandbox::new();
    let recording =
        sandbox.start("--ring 300ms --dump-on stall:300ms", r#""$GPUTRACE" simulate --kernels 1000 --end hang"#);
    wait_until("the stall is dumped", || sandbox.path("gputrace.dump1.pftrace").exists());
    recording.wait_for_report("the stall has lasted five times as long as the ring", |report| {
        report["unfinished"][0]["stuck_ns"].as_u64() > Some(1_500_000_000)
    });
    recording.kill_program().says("because a stream or a call stood still");
    for report in [TRACE, "gputrace.dump1.pftrace"].map(|trace| sandbox.report(trace)) {
        assert_eq!(json!([report["gpu_ops"], report["unfinished"][0]["name"]]), json!([1000, "stuck_kernel"]));
    }
    let screen = sandbox.run("report gputrace.dump1.pftrace").stdout;
    assert!(screen.starts_with("STUCK: stuck_kernel, for ") && screen.contains("\nINCOMPLETE"), "{screen}");
}

#[test]
fn a_trace_stays_within_its_size_and_counts_the_rest() {
    let sandbox = Sandbox::new();
    for is_killed in [false, true] {
        let program = Gpu::Mock.scenario("flood", 20_000) + if is_killed { " --end hang" } else { "" };
        let recording = sandbox.start("--max-size 200K --trace launch", &program);
        let outcome = if is_killed {
            wait_until("the program has launched everything", || recording.progress() > 0);
            recording.wait_for_report("every event is written or counted", |report| {
                ["calls", "gpu_ops", "lost"].map(|key| report[key].as_u64().unwrap()).iter().sum::<u64>() >= 40_001
            });
            recording.kill_program()
        } else {
            recording.wait()
        };
        outcome.says("beyond --max-size");
        assert!((100 << 10..=200 << 10).contains(&sandbox.read(TRACE).len()));
        let totals = batches_in(&sandbox.path(TRACE)).pop().unwrap().summary.unwrap().totals;
        assert_eq!(totals.calls + totals.gpu_ops + totals.lost.total(), 40_000 + u64::from(is_killed), "{totals:?}");
        assert!(totals.lost[&LossReason::SizeCap] > 0 && !sandbox.slices(Category::Lost).is_empty());
    }
    sandbox.simulate("--max-size 200K --ring 1h --flush-period 10ms", "--kernels 30000 --rate 20000").is_complete();
    assert!(sandbox.read(TRACE).len() <= 200 << 10);
}
