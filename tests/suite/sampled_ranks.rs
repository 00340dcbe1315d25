//! Hangs and slow ranks in sampled traces.

use std::time::Duration;

use gputrace_backend_mock::jobs::{self, ParallelJob, Slowness};
use gputrace_backend_mock::{Call, Faults, GraphEdit, Name};
use gputrace_core::*;
use gputrace_frameworks::nccl::{self, Communicators, Membership, Operation};
use serde_json::{Value, json};

use crate::ranks::column;
use crate::rig::{BEGAN, QUEUE, Rig};
use crate::ring::dump;
use crate::sampled::sampled;
use crate::sandbox::{Sandbox, TRACE};

const ALL_REDUCE: Operation =
    Operation { op: CollectiveOp::AllReduce, communicator: Some(0xa), message_bytes: Some(1024), peer_or_root: None };

fn rank_of_three(rank: u32) -> (Rig, Communicators) {
    let communicators = Communicators::default();
    communicators.add(0xa, Membership::Rank { rank, size: 3 });
    (Rig::for_rank_with(sampled(), rank, 3, "node", 0), communicators)
}

/// So that few of the launches that follow are timed.
fn warm_up(rig: &mut Rig) {
    for name in ["kernel", "spinning"].repeat(600) {
        rig.kernel(name, 500);
    }
    rig.call(Call::Synchronize);
    rig.flush();
}

fn wait_a_second(rig: &mut Rig) {
    for _ in 0..10 {
        rig.thread.spend(100_000_000);
        rig.call(Call::Allocate { device: 0, bytes: 1 });
        rig.flush();
    }
}

fn save(sandbox: &Sandbox, rank: u32, rig: Rig) {
    sandbox.write(&format!("job/{rank}.pftrace"), std::fs::read(&rig.finish().trace).unwrap());
}

#[test]
fn a_stuck_kernel_is_among_a_few_launches_even_when_the_ring_has_lost_them() {
    let config = Config { ring: Some(Duration::from_millis(100)), ..sampled() };
    let (mut rig, sandbox) = (Rig::new(0, Faults::default(), config), Sandbox::new());
    warm_up(&mut rig);
    wait_a_second(&mut rig);
    rig.launch(3);
    assert_eq!(dump(&rig, &sandbox.path("healthy")).unfinished.iter().filter(|work| work.is_stuck()).count(), 0);
    rig.call(Call::Synchronize);
    rig.flush();
    rig.launch(2);
    rig.kernel("spinning", u64::MAX);
    rig.launch(4);
    wait_a_second(&mut rig);
    dump(&rig, &sandbox.path(TRACE));
    let among = json!([{"name": "kernel", "count": 6}, {"name": "spinning", "count": 1}]);
    assert_eq!(column(&sandbox.report(TRACE)["unfinished"], "among"), json!([among]));

    let finished = rig.finish();
    assert_eq!(finished.summary.totals.lost.total(), 0);
    assert!(finished.summary.unfinished[0].is_stuck());
}

#[test]
fn a_hang_names_the_collective_and_the_missing_rank() {
    let sandbox = Sandbox::new();
    for rank in 0..3 {
        let (mut rig, communicators) = rank_of_three(rank);
        warm_up(&mut rig);
        jobs::communicate(&communicators, &[ALL_REDUCE], &*rig.gpu, &mut rig.thread, 1000);
        // Another stream, which only waits for the collective, has older launches that were not seen to finish.
        for duration_ns in [500, u64::MAX].into_iter().filter(|_| rank == 0) {
            rig.call(Call::Launch { kernel: Name::new("kernel"), queue: Queue { stream: 9, ..QUEUE }, duration_ns });
        }
        rig.launch(5);
        if rank == 2 {
            rig.kernel("spinning", u64::MAX);
        } else {
            jobs::communicate(&communicators, &[ALL_REDUCE], &*rig.gpu, &mut rig.thread, u64::MAX);
        }
        wait_a_second(&mut rig);
        save(&sandbox, rank, rig);
    }
    sandbox
        .run("report job")
        .prints("ranks 0, 1 waited in all_reduce number 1 (1.00 KiB) of communicator 0x000000000000000a; missing from it: rank 2\n")
        .prints("of rank 2: one of 6 launches")
        .prints("    1 x spinning\n");
}

/// As where NVIDIA's streams share one queue, and so nothing can be timed.
#[test]
fn collectives_that_are_not_timed_are_still_counted_and_named_in_a_hang() {
    let sandbox = Sandbox::new();
    for rank in 0..3 {
        let (mut rig, communicators) = rank_of_three(rank);
        let sinks = rig.tracing.sinks.clone();
        let report = |launch, has_finished| {
            let progress = StreamProgress { queue: QUEUE, launch: CorrelationId(launch), at: BEGAN, has_finished };
            sinks.collector.record(&Event::Progress(progress));
        };
        for id in 1000..if rank == 2 { 1003 } else { 1004 } {
            let (correlation, kernel, queue) = (CorrelationId(id), b"ncclDevKernel_AllReduce", Some(QUEUE));
            let call = ApiCall { name: b"launch", class: CallClass::Launch, correlation, kernel, queue, bytes: None };
            let work = ExpectedOps::Unsampled(Unsampled::Kernel { blocks: 1 });
            nccl::enter(&communicators, nccl::Call::Operation(ALL_REDUCE));
            sinks.hook.enter(rig.thread.id, BEGAN.plus(id), &call);
            sinks.hook.exit(
                rig.thread.id,
                BEGAN.plus(id),
                &ApiReturn { correlation, status: ApiStatus::Success, work },
            );
            nccl::leave();
            report(id, id < 1003);
        }
        wait_a_second(&mut rig);
        save(&sandbox, rank, rig);
    }
    let rows = ["op", "bytes", "count", "total_ns"].map(|key| column(&sandbox.report("job")["collectives"], key));
    assert_eq!(json!(rows), json!([["all_reduce"], [1024], [4], [null]]));
    let hang = "ranks 0, 1 waited in all_reduce number 3 (1.00 KiB) of communicator 0x000000000000000a; missing from it: rank 2";
    sandbox.run("report job").prints(hang);
}

#[test]
fn replays_stand_for_their_collectives() {
    let sandbox = Sandbox::new();
    for rank in 0..3 {
        let (mut rig, communicators) = rank_of_three(rank);
        for _ in 0..2 {
            nccl::enter(&communicators, nccl::Call::Operation(ALL_REDUCE));
            rig.call(Call::EditGraph(4, GraphEdit::Capture));
            nccl::leave();
        }
        let replay =
            |node_ns| Call::LaunchGraph { graph: 4, kernel: Name::new("node"), nodes: 1, queue: QUEUE, node_ns };
        for _ in 0..20 {
            rig.thread.spend(if rank == 1 { 5_000_000 } else { 0 });
            rig.call(replay(if rank == 1 { 3_000_000 } else { 8_000_000 }));
            rig.call(Call::Synchronize);
            rig.flush();
        }
        if rank != 1 {
            rig.call(replay(u64::MAX));
        }
        wait_a_second(&mut rig);
        save(&sandbox, rank, rig);
    }
    let report = sandbox.report("job");
    let rows = ["op", "graph", "bytes", "count", "wait_ns"].map(|key| column(&report["collectives"], key));
    let expected = json!([["unknown", "all_reduce"], ["Graph 4", null], [null, 1024], [20, 40], [200_000_000, null]]);
    assert_eq!(json!(rows), expected);
    assert_eq!(report["slowest_rank"], 1);
    sandbox
        .run("report job")
        .prints("ranks 0, 2 waited in Graph 4 of communicator 0x000000000000000a; missing from it: rank 1\n");
}

#[test]
fn the_planted_rank_is_named_with_its_reason_and_nobody_is_when_none_is() {
    let planted =
        [(Slowness::Host, "host"), (Slowness::SlowerKernels, "slower_kernels"), (Slowness::MoreKernels, "more_work")];
    for (slow, seed) in planted.map(Some).into_iter().chain([None]).zip(0..) {
        let job = ParallelJob {
            tensor: 2,
            data: 2,
            pipeline: 1,
            steps: 12,
            microbatches: 4,
            kernels: 16,
            jitter_percent: 5,
            seed,
            slow: slow.map(|(how, _)| (3, how)),
        };
        let (sandbox, timetable) = (Sandbox::new(), job.timetable());
        for rank in 0..job.ranks() {
            let mut rig = Rig::for_rank_with(sampled(), rank, job.ranks(), "node", 0);
            job.run(rank, &timetable, &*rig.gpu, &mut rig.thread, &mut || {});
            save(&sandbox, rank, rig);
        }
        let report = sandbox.report("job");
        let found = &report["stragglers"];
        let expected = slow.map_or(json!([[], Value::Null]), |(_, reason)| json!([[3], reason]));
        assert_eq!(json!([column(found, "rank"), found[0]["why"][0]["kind"]]), expected, "{found}");
        assert_eq!(column(&report["ranks"], "matched"), column(&report["ranks"], "collectives"));
        sandbox.run("merge job -o all").exits(0);
        assert_eq!(sandbox.report("all")["kernels"], report["kernels"]);
    }
}
