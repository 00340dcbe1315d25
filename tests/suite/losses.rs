//! Whatever is lost is counted, once, and what remains is right.

use std::collections::BTreeMap;

use gputrace_backend_mock::{Call, Faults, Name};
use gputrace_core::{Category, Config, Detail, LossReason, MAX_RANGE_DEPTH};

use crate::rig::{Finished, QUEUE, Rig};
use crate::sandbox::{names, slices_in};

/// Also checks that the timeline shows the same counts as the end marker.
fn lost(run: &Finished) -> Vec<(LossReason, u64)> {
    let mut drawn = BTreeMap::new();
    for slice in slices_in(&run.trace, Category::Lost) {
        let Detail::Lost { reason, count } = slice.detail else { panic!("{slice:?}") };
        *drawn.entry(reason).or_default() += count;
    }
    assert_eq!(drawn, *run.summary.totals.lost);
    drawn.into_iter().collect()
}

#[test]
fn dropped_buffers_count_once() {
    let mut rig = Rig::new(1, Faults { drop_one_in: 5, ..Faults::default() }, Config::default());
    for _ in 0..10 {
        rig.launch(500);
        rig.flush();
    }
    let run = rig.finish();
    assert_eq!(lost(&run), [(LossReason::VendorDropped, 5000 - run.summary.totals.gpu_ops)]);
}

#[test]
fn a_full_spool_loses_no_gpu_work_and_invents_no_range() {
    let mut rig = Rig::plain();
    rig.call(Call::Push(Name::new("its pop is lost")));
    rig.launch(90_000);
    rig.call(Call::Pop);
    rig.drain();
    rig.call(Call::Push(Name::new("after")));
    rig.launch(1);
    rig.call(Call::Pop);
    let run = rig.finish();
    let totals = &run.summary.totals;
    let [(LossReason::SpoolFull, dropped)] = lost(&run)[..] else { panic!("{totals:?}") };
    // A call is two events, and the last one to fit may have lost only its exit.
    assert_eq!(((dropped - 1).div_ceil(2) + totals.calls, totals.gpu_ops), (90_002, 90_001));
    for category in [Category::Range, Category::GpuRange] {
        assert_eq!(names(&slices_in(&run.trace, category)), ["after"]);
    }
}

#[test]
fn launches_beyond_the_table_are_counted() {
    let mut rig = Rig::plain();
    for _ in 0..7 {
        rig.launch(40_000);
        rig.drain();
    }
    let run = rig.finish();
    assert_eq!(lost(&run), [(LossReason::LaunchEvicted, run.summary.unmatched_ops)]);
    assert_eq!(run.summary.totals.gpu_ops, 280_000);
}

#[test]
fn a_kernel_that_never_ends_is_named() {
    let mut rig = Rig::plain();
    rig.call(Call::Launch { kernel: Name::new("stuck"), queue: QUEUE, duration_ns: u64::MAX });
    rig.launch(2);
    let run = rig.finish();
    assert_eq!(lost(&run), [(LossReason::Untimed, 3)]);
    let [oldest] = &run.summary.unfinished[..] else { panic!("{:?}", run.summary) };
    assert_eq!((&*oldest.name, oldest.behind, &*oldest.queued[0].name), ("stuck", 2, "kernel"));
}

#[test]
fn ranges_that_are_never_popped_do_not_pile_up() {
    let mut rig = Rig::plain();
    for _ in 0..300 {
        rig.call(Call::Push(Name::new("leak")));
    }
    assert_eq!(lost(&rig.finish()), [(LossReason::RangeEvicted, 300 - MAX_RANGE_DEPTH as u64)]);
}

#[test]
fn the_cap_on_events_counts_the_rest() {
    let mut rig = Rig::new(0, Faults::default(), Config { max_events: Some(150), ..Config::default() });
    rig.launch(100);
    let run = rig.finish();
    assert_eq!(
        (lost(&run), run.summary.totals.calls + run.summary.totals.gpu_ops),
        (vec![(LossReason::EventCap, 51)], 150)
    );
}

#[test]
fn the_cap_on_strings_keeps_the_ranges_and_the_first_names() {
    let mut rig = Rig::new(0, Faults::default(), Config { max_strings: Some(2), ..Config::default() });
    for name in ["a", "b", "c", "a"] {
        rig.call(Call::Mark(Name::new(name)));
        rig.launch(1);
    }
    let run = rig.finish();
    assert_eq!(names(&slices_in(&run.trace, Category::Mark)), ["a", "b", "(beyond --max-strings)", "a"]);
    assert_eq!(lost(&run), [(LossReason::StringCap, 1)]);
}

/// A dump is cut once the writer has answered up to its moment, and calls whatever it then lacks lost.
#[test]
fn work_that_the_vendor_holds_back_is_waited_for_though_later_work_has_come() {
    let mut rig = Rig::new(1, Faults { late: true, ..Faults::default() }, Config::default());
    let mut rounds_with_all = 0;
    for round in 1..=20 {
        rig.launch(100);
        rig.call(Call::Synchronize);
        rig.flush();
        let answered_until = rig.recorder.writer.answered_until();
        let answered = slices_in(&rig.path(), Category::Api).into_iter().filter(|call| call.start < answered_until);
        let launches = answered.filter(|call| matches!(&call.detail, Detail::Call(call) if call.ops > 0)).count();
        let kernels = slices_in(&rig.path(), Category::Kernel).len();
        assert!(launches <= kernels, "{launches} launches are said to be answered, by {kernels} kernels");
        assert_eq!(launches == 100 * round, kernels == 100 * round);
        rounds_with_all += u32::from(kernels == 100 * round);
    }
    assert!((1..20).contains(&rounds_with_all), "{rounds_with_all}");
}
