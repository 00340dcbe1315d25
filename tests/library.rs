//! The Rust library, from an outside crate, with the mock as the program's GPU. A process has one recording at a time,
//! so these are not in the suite.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use gputrace::{Error, Event, GpuTracer, Options, Recording, Sink};
use gputrace_backend_mock::{Call, Driver, HostThread, Name, Setup, injection};
use gputrace_core::Queue;
use gputrace_process::guest::lock;

fn alone() -> (MutexGuard<'static, ()>, tempfile::TempDir) {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = lock(&TURN);
    gputrace::prepare().unwrap();
    (turn, tempfile::tempdir().unwrap())
}

fn call(call: &Call<'_>) {
    static GPU: OnceLock<&dyn Driver> = OnceLock::new();
    let gpu = GPU.get_or_init(|| Box::leak(injection::connect(Setup { gpus: 1, ..Setup::default() }).unwrap()));
    gpu.call(&mut HostThread::current(), call);
}

fn launch(kernel: &str, count: u32, duration_ns: u64) {
    for _ in 0..count {
        call(&Call::Launch { kernel: Name::new(kernel), queue: Queue { device: 0, stream: 7 }, duration_ns });
    }
}

fn counts(path: &Path, category: &str) -> Vec<(String, u32)> {
    let mut counts = BTreeMap::new();
    let mut count = |event: &Event| {
        if event.category() == category {
            *counts.entry(event.name().to_owned()).or_default() += 1;
        }
    };
    gputrace::read(path, &mut count).unwrap();
    counts.into_iter().collect()
}

#[test]
fn each_of_many_recordings_holds_its_own_work_alone() {
    let (_turn, folder) = alone();
    for number in 1..=30 {
        launch("between", 5, 100);
        drop(gputrace::range("between"));
        let path = folder.path().join(number.to_string());
        let name = format!("kernel {number}");
        let recording = Recording::start(&path).unwrap();
        launch(&name, number, 100);
        assert!(recording.stop().unwrap().complete);
        assert_eq!((counts(&path, "kernel"), counts(&path, "range")), (vec![(name, number)], vec![]));
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 30);
    assert_eq!(counts(folder.path(), "api"), [("mockLaunchKernel".into(), 465)]);
}

#[test]
fn a_recording_has_its_own_samples_of_the_host() {
    let (_turn, folder) = alone();
    let path = folder.path().join("trace");
    let mut sampled_recordings = 0;
    gputrace_testkit::wait_until("two recordings have samples", || {
        let recording = Recording::start(&path).unwrap();
        launch("first", 1, 100);
        std::thread::sleep(Duration::from_millis(10));
        recording.stop().unwrap();
        let mut starts = Vec::new();
        let mut keep = |event: &Event| starts.push((event.category(), event.start_ns()));
        gputrace::read(&path, &mut keep).unwrap();
        let first = |category| starts.iter().filter(|(own, _)| *own == category).map(|&(_, at)| at).min();
        if let Some(sampled_at) = first("host") {
            assert!(sampled_at >= first("api").unwrap());
            sampled_recordings += 1;
        }
        sampled_recordings == 2
    });
}

#[test]
fn ranges_nest_for_each_thread_and_reach_their_kernels() {
    let (_turn, folder) = alone();
    let path = folder.path().join("trace");
    let recording = Recording::start(&path).unwrap();
    let outer = gputrace::range("outer");
    std::thread::spawn(|| {
        let _range = gputrace::range("other thread");
        launch("theirs", 1, 100);
    })
    .join()
    .unwrap();
    let inner = gputrace::range_with("inner", &[("batch", &32), ("id", &"007"), ("say \"", &-1.5)]);
    // Longer than a program that exits is given.
    launch("ours", 1, 800_000_000);
    drop(inner);
    drop(outer);
    drop(recording);

    let mut args = Vec::new();
    gputrace::read(&path, &mut |event: &Event| args.extend(event.args().map(str::to_owned))).unwrap();
    assert_eq!(args, [r#"{"batch":32,"id":"007","say \"":-1.5}"#; 2]);

    let mut times = BTreeMap::new();
    let mut keep = |event: &Event| {
        if event.stream().is_some() {
            times.insert(event.name().to_owned(), (event.start_ns(), event.end_ns()));
        }
    };
    assert!(gputrace::read(&path, &mut keep).unwrap().complete);
    assert_eq!(
        [times["outer"], times["inner"], times["other thread"]],
        [times["ours"], times["ours"], times["theirs"]]
    );
}

#[test]
fn a_second_recording_or_a_bad_path_is_refused_and_harms_nothing() {
    let (_turn, folder) = alone();
    let refusal = |path: &str| Recording::start(folder.path().join(path)).unwrap_err().to_string();
    assert!(refusal("missing/trace").contains("cannot write"));
    assert!(Options::new().ring(Duration::ZERO).start("unused").is_err());
    let recording = Recording::start(folder.path().join("first")).unwrap();
    assert!(refusal("second").contains("already being recorded"));
    launch("kernel", 3, 100);
    assert!(recording.stop().unwrap().complete);
    assert_eq!(counts(folder.path(), "kernel"), [("kernel".into(), 3)]);
}

#[test]
fn a_collector_and_a_hook_see_their_own_recording() {
    struct Hook(Arc<AtomicU64>);
    impl gputrace::DriverHook for Hook {
        fn enter(&self, call: &gputrace::Call<'_>) {
            if call.kernel().as_deref() == Some("seen") {
                self.0.fetch_add(1, Relaxed);
            }
        }
    }
    let (_turn, folder) = alone();
    let hooked = Arc::new(AtomicU64::new(0));
    let collected = Arc::new(AtomicU64::new(0));
    let counter = collected.clone();
    let collector = move |event: &Event| {
        if event.name() == "seen" {
            counter.fetch_add(1, Relaxed);
        }
    };
    let recording =
        Options::new().collector(collector).hook(Hook(hooked.clone())).start(folder.path().join("1")).unwrap();
    launch("seen", 7, 100);
    call(&Call::Synchronize);
    gputrace::flush().unwrap();
    assert_eq!([&hooked, &collected].map(|count| count.load(Relaxed)), [7, 7]);
    drop(recording);

    let recording = Recording::start(folder.path().join("2")).unwrap();
    launch("seen", 1, 100);
    drop(recording);
    assert_eq!([&hooked, &collected].map(|count| (count.load(Relaxed), Arc::strong_count(count))), [(7, 1); 2]);
}

#[test]
fn a_backends_losses_and_errors_make_only_its_own_trace_incomplete() {
    struct Failing;
    impl GpuTracer for Failing {
        fn start(&mut self, sink: Sink) -> gputrace::Result<()> {
            sink.lost(2);
            Ok(())
        }

        fn stop(&mut self) -> gputrace::Result<()> {
            Err(Error::new("the device went away", "Plug it in."))
        }
    }
    let (_turn, folder) = alone();
    let recording = Options::new().tracer(Failing).start(folder.path().join("1")).unwrap();
    launch("kernel", 1, 100);
    let summary = recording.stop().unwrap();
    assert!(
        !summary.complete && summary.lost == 2 && summary.problems.contains(&"the device went away".into()),
        "{summary:?}"
    );
    assert_eq!(gputrace::read(folder.path().join("1"), &mut |_: &Event| {}).unwrap(), summary);

    let recording = Recording::start(folder.path().join("2")).unwrap();
    launch("kernel", 1, 5_000_000);
    assert!(recording.stop().unwrap().complete);
    assert_eq!(counts(&folder.path().join("2"), "kernel"), [("kernel".into(), 1)]);
}

#[test]
fn a_ring_forgets_and_a_dump_does_not_end_it() {
    let (_turn, folder) = alone();
    let [path, dump] = ["trace", "dump"].map(|name| folder.path().join(name));
    let recording = Options::new().ring(Duration::from_millis(20)).start(&path).unwrap();
    for name in ["early", "late"] {
        for _ in 0..40 {
            launch(name, 1, 100);
            // Spreads the launches over several times the ring's length.
            std::thread::sleep(Duration::from_millis(2));
            gputrace::flush().unwrap();
        }
        assert!(gputrace::dump(&dump).unwrap());
        assert_eq!(counts(&dump, "kernel")[0].0, name);
    }
    assert!(recording.stop().unwrap().complete);
    assert!(matches!(&counts(&path, "kernel")[..], [(name, 1..30)] if name == "late"));
}

#[test]
fn under_record_a_range_a_flush_and_a_dump_act_on_that_recording() {
    let (_turn, folder) = alone();
    if std::env::var_os("IS_RECORDED").is_some() {
        assert!(Recording::start("refused").is_err());
        let range = gputrace::range("before");
        launch("early", 3, 100);
        drop(range);
        call(&Call::Synchronize);
        gputrace::flush().unwrap();
        assert!(gputrace::dump("dump").unwrap());
        launch("late", 2, 100);
        return;
    }
    let mut record = Command::new(env!("CARGO_BIN_EXE_gputrace"));
    record.args(["record", "-o", "trace", "--"]).arg(std::env::current_exe().unwrap());
    record.args(["--exact", std::thread::current().name().unwrap()]).env("IS_RECORDED", "1");
    let outcome = record.current_dir(&folder).output().unwrap();
    assert!(outcome.status.success(), "{outcome:?}");
    let [trace, dump] = ["trace", "dump"].map(|name| folder.path().join(name));
    assert_eq!(counts(&dump, "kernel"), [("early".into(), 3)]);
    assert_eq!(counts(&trace, "kernel"), [("early".into(), 3), ("late".into(), 2)]);
    assert_eq!(counts(&trace, "range"), [("before".into(), 1)]);
}
