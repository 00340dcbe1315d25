//! Whatever the disk or the program does, the program runs on and every loss is counted and drawn.

use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

use gputrace_core::{Category, Detail, LossReason, Totals};
use gputrace_testkit::{TraceProcessor, output_of, program, repository, seeds, wait_until};
use serde_json::json;

use crate::gpus::{FOREVER, Gpu, on_each_gpu};
use crate::sandbox::{Sandbox, TRACE, batches_in, names};

on_each_gpu!(
    a_full_disk_costs_what_did_not_fit,
    a_disk_that_does_not_answer_never_blocks_the_program,
    without_shared_memory_only_a_death_costs_anything,
    forks_during_flushes_harm_nobody,
    a_thousand_short_lived_threads_lose_nothing,
    memory_stays_flat_when_every_range_has_a_new_name,
);

/// What goes before a command to give it that fault of tests/faults/disk.cpp.
pub fn with_disk(fault: &str) -> Option<String> {
    static BUILT: OnceLock<Option<PathBuf>> = OnceLock::new();
    let build = || {
        let library = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("libdisk.so");
        let mut compiler = Command::new(program("c++")?);
        let source = repository().join("tests/faults/disk.cpp");
        output_of(
            compiler.args(["-Wall", "-Werror", "-shared", "-fPIC"]).arg(source).arg("-ldl").arg("-o").arg(&library),
        );
        Some(library)
    };
    Some(format!("env DISK={fault} LD_PRELOAD={}", BUILT.get_or_init(build).as_ref()?.display()))
}

/// Also asserts that the losses are drawn.
fn totals(sandbox: &Sandbox) -> Totals {
    let totals = batches_in(&sandbox.path(TRACE)).pop().unwrap().summary.unwrap().totals;
    let drawn = sandbox.slices(Category::Lost).into_iter().map(|slice| match slice.detail {
        Detail::Lost { count, .. } => count,
        other => panic!("{other:?}"),
    });
    assert_eq!(drawn.sum::<u64>(), totals.lost.total());
    totals
}

fn a_full_disk_costs_what_did_not_fit(gpu: Gpu, sandbox: &Sandbox) {
    let Some(disk) = with_disk("full") else { return };
    let recording =
        sandbox.start("--trace launch --kinds kernel", &format!("{disk} {}", gpu.scenario("steps", FOREVER)));
    recording.let_run(100);
    sandbox.run("dump -o /dev/null");
    sandbox.write("broken", "");
    let flushed = recording.wait_for("cannot write the trace").let_run(1000).progress();
    sandbox.run("dump -o /dev/null");
    // The file is never told of these losses, so they have to come from the spool.
    let outcome = recording.kill_program();
    let totals = totals(sandbox);
    let printed = outcome.stdout.lines().last().unwrap().parse::<u64>().unwrap();
    let accounted_for = totals.calls + totals.gpu_ops + totals.lost.total();
    assert!(totals.lost[&LossReason::WriteFailed] > 1000, "{totals:?}");
    // Only the kernels that were still on their way are in no count.
    assert!((printed + flushed..=2 * printed + 30).contains(&accounted_for), "{printed}: {totals:?}");
}

fn a_disk_that_does_not_answer_never_blocks_the_program(gpu: Gpu, sandbox: &Sandbox) {
    const LAUNCHES: u64 = 120_000;
    let Some(disk) = with_disk("slow") else { return };
    let program = format!("{disk} {}", gpu.scenario("flood", LAUNCHES));
    let recording = sandbox.write("broken", "").start("--trace launch --sync-before-stop", &program);
    wait_until("the program has launched everything", || recording.progress() == LAUNCHES);
    std::fs::remove_file(sandbox.path("broken")).unwrap();
    recording.wait().exits(0).says("came too fast to be written");
    // A launch is two events, and one that has only its entry is not written.
    let totals = totals(sandbox);
    assert_eq!(
        (totals.calls + totals.lost[&LossReason::SpoolFull].div_ceil(2), totals.gpu_ops),
        (LAUNCHES, LAUNCHES),
        "{totals:?}"
    );
    assert_eq!(sandbox.report(TRACE)["open_calls"], json!([]));
}

fn without_shared_memory_only_a_death_costs_anything(gpu: Gpu, sandbox: &Sandbox) {
    let Some(missing) = with_disk("no-shm") else { return };
    let Some(full) = with_disk("full-shm") else { return };
    sandbox.run(&format!("record -- {missing} {}", gpu.scenario("steps", 50))).is_complete().says("500 GPU operations");
    let recording = sandbox.start("", &format!("{full} {}", gpu.scenario("steps", FOREVER)));
    recording.let_run(2100);
    sandbox.run("dump").exits(0).says("wrote gputrace.dump1.pftrace");
    sandbox.run("stop").exits(2).says("cannot be reached").says("/dev/shm").says("40 MB free, and 7 MB more");
    recording.kill_program().exits(137).says("the last host events of process");
}

fn forks_during_flushes_harm_nobody(gpu: Gpu, sandbox: &Sandbox) {
    let forks = (100 * seeds()).min(900);
    sandbox
        .run(&format!("record --flush-period 1ms -- {}", gpu.scenario("forks", forks)))
        .is_complete()
        .says(&format!("from {} processes", forks + 1));
    assert_eq!(sandbox.report(TRACE)["gpu_ops"], 10 * forks);
    assert_eq!(names(&sandbox.slices(Category::Range)), ["parent", "child"].repeat(forks as usize));
}

fn a_thousand_short_lived_threads_lose_nothing(gpu: Gpu, sandbox: &Sandbox) {
    sandbox.run(&format!("record -- {}", gpu.scenario("threads", 1000))).is_complete();
    let Some(processor) = TraceProcessor::newest() else { return };
    let sql = "select sum(category = 'kernel'), sum(category = 'range'), (select count(*) from flow) from slice";
    assert_eq!(json!(processor.query(&sandbox.path(TRACE), [sql])), json!([[[1000, 1000, 1000]]]));
}

fn memory_stays_flat_when_every_range_has_a_new_name(gpu: Gpu, sandbox: &Sandbox) {
    let ranges = 1_000_000.max(500_000 * seeds());
    let outcome = sandbox.run(&format!("record -- {}", gpu.scenario("names", ranges)));
    let peaks_kib = Vec::from_iter(outcome.exits(0).stdout.lines().filter_map(|line| line.parse::<u64>().ok()));
    // A writer that was held up takes a whole spool at once. Linux's count is rough, so the peak may even fall.
    assert!(peaks_kib[1] < peaks_kib[0] + (48 << 10), "{peaks_kib:?}");
    let last = gputrace_importers::PerfettoReader::open(&sandbox.path(TRACE)).unwrap().last_batch().unwrap().unwrap();
    let totals = last.summary.unwrap().totals;
    let lost: u64 = totals.lost.total();
    assert!((totals.ranges + lost / 2..=totals.ranges + lost).contains(&ranges), "{totals:?}");
}
