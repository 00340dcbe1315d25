//! Causes and findings from samples of the host, on seeded programs. A gain is checked by running without the fault.

use std::sync::Arc;

use fastrand::Rng;
use gputrace_backend_mock::{Call, Driver, Faults, HostThread, Name};
use gputrace_core::{Config, Frame, HostSample, Place, Stack, ThreadId, ThreadState};
use serde_json::{Value, json};

use crate::findings::{assert_gain, finding, kinds};
use crate::rig::{BEGAN, QUEUE, Rig};
use crate::sampled::sampled;
use crate::sandbox::Sandbox;

const STEPS: u64 = 41;
const MS: u64 = 1_000_000;
const WORKERS: u64 = 4;
const LOADER: &str = "/env/site-packages/torch/utils/data/dataloader.py";

struct Ran {
    sandbox: Sandbox,
    report: Value,
    mean_step_ns: f64,
}

/// Under `<module>` at that line of train.py.
fn sample(state: ThreadState, line: u32, inner: &[(&str, &str, u32)]) -> HostSample {
    let frame = |&(function, file, line): &(&str, &str, u32)| {
        Arc::new(Frame { function: function.into(), file: file.into(), place: Place::Line(line) })
    };
    let frames = [("<module>", "/job/train.py", line)].iter().chain(inner).map(frame).collect();
    HostSample { state, stack: Some(Arc::new(Stack { frames, ..Stack::default() })), holder: None, holder_line: None }
}

fn plant(rig: &mut Rig, fault: &str, step: u64, ns: u64) {
    match fault {
        "gc" if step % 10 == 7 => rig.away(2 * ns, sample(ThreadState::Collecting, 20, &[])),
        "gil" => {
            let waiter = sample(ThreadState::WaitingForGil, 21, &[]);
            rig.away(ns, HostSample { holder: Some("log_all".into()), holder_line: Some("log.py:7".into()), ..waiter });
        }
        "io" => rig.away(ns, sample(ThreadState::Io, 22, &[("save", "/job/io.py", 5)])),
        "cpu_contention" => rig.away(ns, sample(ThreadState::WaitingForCpu, 23, &[])),
        // No line of the function has half of its time.
        "host_code" => {
            for (line, tenths) in [(11, 3), (12, 4), (13, 3)] {
                rig.away(ns * tenths / 10, sample(ThreadState::Running, 24, &[("tokenize", "/job/text.py", line)]));
            }
        }
        _ => {}
    }
}

/// A loop that waits for each step. Its loader's workers each take eight times as long as the GPU does for one.
fn run(config: Config, seed: u64, faults: &[&str], range: Option<&str>) -> Ran {
    let mut rng = Rng::with_seed(seed);
    let kernels = Vec::from_iter((0..rng.usize(20..40)).map(|_| rng.u64(200_000..600_000)));
    let gpu_ns: u64 = kernels.iter().sum();
    let mut rig = Rig::new(seed, Faults::default(), config);
    for step in 0..STEPS {
        let ready = BEGAN.plus(step / WORKERS * 2 * WORKERS * gpu_ns).since(rig.thread.simulated_time().unwrap());
        if faults.contains(&"data_loader") && ready > MS {
            rig.away(
                ready,
                sample(ThreadState::Io, 19, &[("_MultiProcessingDataLoaderIter._try_get_data", LOADER, 1)]),
            );
        }
        let plant_all = |rig: &mut Rig| faults.iter().for_each(|fault| plant(rig, fault, step, gpu_ns * 3 / 2));
        match range {
            Some(name) => rig.in_range(name, plant_all),
            None => plant_all(&mut rig),
        }
        for (index, &ns) in kernels.iter().enumerate() {
            rig.kernel(&format!("kernel_{index}"), ns);
        }
        rig.call(Call::Synchronize);
        rig.flush();
    }
    let mean_step_ns = rig.thread.simulated_time().unwrap().since(BEGAN) as f64 / (STEPS - 1) as f64;
    let sandbox = Sandbox::new();
    let report = sandbox.write("trace", std::fs::read(&rig.finish().trace).unwrap()).report("trace");
    Ran { sandbox, report, mean_step_ns }
}

fn first_cause(ran: &Ran) -> Value {
    let cause = &ran.report["causes"][0];
    json!([cause["cause"], cause["function"], cause["line"], cause["state"]])
}

#[test]
fn each_kind_comes_first_with_its_line_and_its_gain() {
    let cases = [
        ("data_loader", json!(["data_loader", "<module>", "train.py:19", "io"]), "in the data loader at train.py:19"),
        ("gc", json!(["gc", "<module>", "train.py:20", "gc"]), "Python collected garbage at train.py:20"),
        ("gil", json!(["gil", "log_all", "log.py:7", "waiting_for_gil"]), "which was held in log_all at log.py:7"),
        ("io", json!(["io", "save", "io.py:5", "io"]), "the host waited for I/O in save at io.py:5"),
        (
            "cpu_contention",
            json!(["host", "<module>", "train.py:23", "waiting_for_cpu"]),
            "waited for a processor at train.py:23",
        ),
        ("host_code", json!(["host", "tokenize", "text.py:12", "running"]), "was busy in tokenize at text.py:12"),
    ];
    for config in [Config::default(), sampled()] {
        for seed in 0..gputrace_testkit::seeds() {
            let sound = run(config.clone(), seed, &[], None);
            assert_eq!(kinds(&sound.report), [""; 0]);
            for (kind, cause, words) in &cases {
                let faulty = run(config.clone(), seed, &[kind], None);
                assert_eq!(kinds(&faulty.report), [*kind]);
                assert_gain(finding(&faulty.report, kind), faulty.mean_step_ns - sound.mean_step_ns);
                let line = if *kind == "cpu_contention" { &Value::Null } else { &cause[2] };
                assert_eq!(finding(&faulty.report, kind)["line"], *line);
                assert_eq!(first_cause(&faulty), *cause);
                faulty.sandbox.run("report trace").prints(words);
            }
        }
    }
}

#[test]
fn a_slow_loader_hides_what_a_collection_would_gain() {
    let [both, loader, gc, neither] = [&["data_loader", "gc"][..], &["data_loader"], &["gc"], &[]]
        .map(|faults| run(Config::default(), 1, faults, None));
    assert_eq!(kinds(&both.report), ["data_loader", "gc"]);
    assert_gain(finding(&both.report, "data_loader"), both.mean_step_ns - gc.mean_step_ns);
    assert!(both.mean_step_ns - loader.mean_step_ns < both.mean_step_ns / 100.0);
    assert_eq!(finding(&both.report, "gc")["gain_ns"], 0);
    both.sandbox.run("report trace").prints("only once the data loader");
    assert_eq!(gc.report["steps"][0]["slowest"][0]["grew"], "garbage collection");
    assert_gain(finding(&gc.report, "gc"), gc.mean_step_ns - neither.mean_step_ns);
}

#[test]
fn a_range_stays_the_cause_of_its_code_and_gains_its_line() {
    let code = run(Config::default(), 2, &["host_code"], Some("prepare"));
    assert_eq!(first_cause(&code), json!(["range", "tokenize", "text.py:12", "running"]));
    assert_eq!(finding(&code.report, "host_code")["line"], "text.py:12");
    code.sandbox.run("report trace").prints("in the range prepare, mostly in tokenize at text.py:12");
    assert_eq!(first_cause(&run(Config::default(), 2, &["gc"], Some("prepare")))[0], "gc");
}

#[test]
fn a_helper_that_waits_for_work_is_charged_to_the_program() {
    let mut rig = Rig::plain();
    let mut helper = HostThread::simulated(ThreadId(5_000_001), BEGAN);
    for _ in 0..STEPS {
        rig.kernel("forward", MS);
        rig.away(20 * MS, sample(ThreadState::Running, 30, &[("match_boxes", "/job/loss.py", 8)]));
        let [since, now] = [&helper, &rig.thread].map(|thread| thread.simulated_time().unwrap());
        helper.spend(now.since(since));
        rig.add_sample(HostSample { stack: None, ..sample(ThreadState::Waiting, 0, &[]) }.slice(helper.id, since, now));
        rig.gpu.call(&mut helper, &Call::Launch { kernel: Name::new("backward"), queue: QUEUE, duration_ns: MS });
        rig.thread.spend(50_000);
        rig.call(Call::Synchronize);
        rig.flush();
    }
    let report = Sandbox::new().report(rig.finish().trace.to_str().unwrap());
    assert_eq!([&report["causes"][0]["line"], &finding(&report, "host_code")["line"]], ["loss.py:8"; 2]);
    assert_gain(finding(&report, "host_code"), 19e6);
}

#[test]
fn the_flame_graph_of_idle_time_adds_up_to_the_causes() {
    let Ran { sandbox, report, .. } = run(Config::default(), 3, &["gil", "host_code"], None);
    let folded = sandbox.run("export trace --idle --format folded -o /dev/stdout");
    folded.prints("<module> (train.py:24);tokenize (text.py:12) ");
    folded.prints("<module> (train.py:21);[waiting for the GIL];[held by log_all (log.py:7)] ");
    let drawn_ns: u64 =
        folded.stdout.lines().map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum();
    let is_steady = |cause: &&Value| cause["cause"] != "startup" && cause["cause"] != "shutdown";
    let causes = report["causes"].as_array().unwrap().iter().filter(is_steady);
    assert_eq!(drawn_ns, causes.map(|cause| cause["total_ns"].as_u64().unwrap()).sum::<u64>());
    sandbox.run("export trace --idle -o idle.svg").exits(0);
    assert!(sandbox.text("idle.svg").contains("GPU idle time"));
    sandbox.run("export trace --idle -o idle.json").says("--idle is only for a flame graph");
}

#[test]
fn samples_survive_an_export_and_need_version_3() {
    let ran = run(Config::default(), 4, &["gil"], None);
    ran.sandbox.run("export trace -o again.pftrace").exits(0);
    assert_eq!(ran.sandbox.report("again.pftrace")["causes"], ran.report["causes"]);
    assert_eq!(crate::released::newest_version(&ran.sandbox.read("trace")), 3);
    for (format, output) in [("chrome", "trace.json"), ("parquet", "tables"), ("otlp", "trace.otlp")] {
        ran.sandbox.run(&format!("export trace --format {format} -o {output}")).exits(0);
    }
    assert_eq!(ran.sandbox.report("trace.json")["ranges"], 0);
}

/// The text of the findings for a loop in which `pause` decides how each step begins.
fn findings_of_pauses(pause: impl Fn(&mut Rig, u64)) -> String {
    let mut rig = Rig::plain();
    for step in 0..120 {
        pause(&mut rig, step);
        for name in ["first", "second", "third"] {
            rig.kernel(name, 20_000);
        }
        rig.call(Call::Synchronize);
        rig.flush();
    }
    let sandbox = Sandbox::new();
    sandbox.write("trace", std::fs::read(&rig.finish().trace).unwrap()).report("trace")["findings"].to_string()
}

#[test]
fn a_pause_that_is_sampled_only_by_chance_is_not_said_to_come_in_bursts() {
    let read = |rig: &mut Rig| rig.away(1_100_000, sample(ThreadState::Io, 22, &[]));
    let rare = findings_of_pauses(|rig, step| {
        if step % 6 == 0 {
            read(rig)
        }
    });
    assert!(rare.contains("It comes in bursts of 1.10 ms, once every 6 steps"), "{rare}");
    for sampled_in_six in [1, 5] {
        let constant = findings_of_pauses(|rig, step| match step % 6 < sampled_in_six {
            true => read(rig),
            false => rig.thread.spend(1_100_000),
        });
        assert!(constant.contains("train.py:22") && !constant.contains("in bursts of"), "{constant}");
    }
}
