//! Seeded jobs on the mock, with tensor, pipeline and data parallel groups on several hosts.

use fastrand::Rng;
use gputrace_backend_mock::jobs::{self, ParallelJob, Slowness};
use gputrace_core::CollectiveOp;
use gputrace_frameworks::nccl::{Communicators, Membership, Operation};
use gputrace_testkit::seeds;
use serde_json::{Value, json};

use crate::consumers::duckdb;
use crate::ranks::{collectives, column};
use crate::rig::Rig;
use crate::sandbox::Sandbox;

const RANKS_ON_A_HOST: u32 = 4;
/// Tensor, data and pipeline.
const SHAPES: [[u32; 3]; 6] = [[2, 2, 2], [2, 2, 3], [4, 2, 1], [1, 2, 4], [1, 1, 4], [1, 8, 1]];

fn job([tensor, data, pipeline]: [u32; 3], seed: u64, slow: Option<(u32, Slowness)>) -> ParallelJob {
    ParallelJob { tensor, data, pipeline, steps: 8, microbatches: 4, kernels: 4, jitter_percent: 5, seed, slow }
}

/// Each host's clock is 3 s further ahead.
fn rig(rank: u32, world_size: u32) -> Rig {
    let host = rank / RANKS_ON_A_HOST;
    Rig::for_rank(rank, world_size, &format!("node{host}"), u64::from(host) * 3_000_000_000)
}

fn record(job: &ParallelJob) -> Sandbox {
    record_first(job.ranks(), job)
}

fn record_first(ranks: u32, job: &ParallelJob) -> Sandbox {
    let sandbox = Sandbox::new();
    let timetable = job.timetable();
    for rank in 0..ranks {
        let mut rig = rig(rank, job.ranks());
        job.run(rank, &timetable, &*rig.gpu, &mut rig.thread, &mut || while rig.recorder.round(rig.gpu.now()) {});
        sandbox.write(&format!("job/{rank}.pftrace"), std::fs::read(&rig.finish().trace).unwrap());
    }
    sandbox
}

#[test]
fn the_planted_rank_is_named_with_its_reason_and_nobody_is_when_none_is() {
    let reasons =
        [(Slowness::Host, "host"), (Slowness::SlowerKernels, "slower_kernels"), (Slowness::MoreKernels, "more_work")];
    for (shape, seed) in SHAPES.into_iter().cycle().zip(0..SHAPES.len() as u64 * seeds()) {
        let even = job(shape, seed, None);
        let report = record(&even).report("job");
        assert_eq!(report["stragglers"], json!([]), "{even:?}");
        assert_eq!(column(&report["ranks"], "matched"), column(&report["ranks"], "collectives"), "{even:?}");
        let mut rng = Rng::with_seed(seed);
        for (slowness, reason) in reasons {
            let rank = rng.u32(..even.ranks());
            let planted = job(shape, seed, Some((rank, slowness)));
            let found = &record(&planted).report("job")["stragglers"];
            assert_eq!(
                [&column(found, "rank"), &found[0]["why"][0]["kind"]],
                [&json!([rank]), &json!(reason)],
                "{planted:?}"
            );
            assert!(slowness != Slowness::Host || found[0]["why"][0]["cause"]["name"] == "load batch", "{found}");
        }
    }
}

#[test]
fn waiting_is_followed_from_group_to_group_and_hosts_come_onto_one_clock() {
    let sandbox = record(&job([2, 2, 2], 1, Some((5, Slowness::SlowerKernels))));
    let report = sandbox.report("job");
    let group =
        |ranks: Value| report["groups"].as_array().unwrap().iter().find(|group| group["ranks"] == ranks).unwrap();
    assert_eq!([&group(json!([4, 6]))["waited_for"], &group(json!([4, 6]))["slowest_rank"]], [4, 5]);
    for rank in report["ranks"].as_array().unwrap() {
        assert!(rank["arrived_last"].as_u64() <= rank["matched"].as_u64(), "{rank}");
    }
    let rows = collectives(&report);
    for row in
        [json!(["all_reduce", [4, 5], jobs::TENSOR_BYTES, 64]), json!(["all_reduce", [5, 7], jobs::DATA_BYTES, 8])]
    {
        assert!(rows.as_array().unwrap().contains(&row), "{row} in {rows}");
    }
    sandbox.run("merge job -o all").prints("node1 (ranks 4-7): its clock was 3.00 s ahead");
    sandbox.run("report job/[0-5].pftrace").prints("no trace of ranks 6, 7 of the job's 8");
}

#[test]
fn ranks_that_wait_for_one_with_no_trace_are_not_slow() {
    for (shape, seed) in [[2, 2, 3], [1, 3, 4], [4, 2, 2]].into_iter().cycle().zip(0..seeds()) {
        let mut rng = Rng::with_seed(seed);
        let size = job(shape, seed, None).ranks();
        let stage = size / shape[2];
        for slow in [None, Some(rng.u32(..stage)), Some(rng.u32(size - stage..size))] {
            let planted = job(shape, seed, slow.map(|rank| (rank, Slowness::SlowerKernels)));
            let sandbox = record(&planted);
            let named = |ranks: &[u32]| {
                let files = Vec::from_iter(ranks.iter().map(|rank| format!("job/{rank}.pftrace")));
                column(&sandbox.report(&files.join(" "))["stragglers"], "rank")
            };
            // Whole stages are missing, at either end. Only a tensor parallel group is then sure to show the slow rank.
            for present in (1..shape[2]).flat_map(|cut| [0..cut * stage, cut * stage..size]) {
                let expected = json!(Vec::from_iter(slow.filter(|rank| present.contains(rank))));
                let found = named(&Vec::from_iter(present.clone()));
                assert!(
                    found == expected || found == json!([]) && shape[0] == 1,
                    "{found} among {present:?} of {planted:?}"
                );
            }
            let all_but_it = Vec::from_iter((0..size).filter(|&rank| Some(rank) != slow));
            let any_half = Vec::from_iter((0..size).filter(|&rank| rank == 0 || rng.bool()));
            for present in [all_but_it, any_half] {
                let found = named(&present);
                assert!(found == json!([]) || found == json!([slow]), "{found} among {present:?} of {planted:?}");
            }
        }
    }
}

#[test]
fn with_a_member_absent_the_bandwidth_is_only_a_bound() {
    let sandbox = record(&job([4, 1, 1], 1, Some((3, Slowness::SlowerKernels))));
    assert_eq!(sandbox.report("job/[0-2].pftrace")["collectives"][0]["bus_gb_per_s"], json!(null));
    sandbox.run("report job/[0-2].pftrace --by collective").prints("≤ ").prints("≥ ").prints("one of them may be slow");
}

/// The slow rank's extra kernels would give it a sample of its own, and the hosts' clocks are many steps apart.
#[test]
fn in_a_job_too_long_to_replay_whole_the_ranks_are_replayed_over_the_same_steps() {
    let gain_ns = |steps| {
        let planted = ParallelJob { steps, kernels: 100, ..job([1, 8, 1], 1, Some((5, Slowness::MoreKernels))) };
        let first = record(&planted).report("job")["findings"][0].clone();
        assert_eq!([&first["kind"], &first["rank"]], [&json!("slow_rank"), &json!(5)], "{steps} steps");
        first["gain_ns"].as_f64().unwrap()
    };
    let share = gain_ns(100) / gain_ns(12);
    assert!((0.9..1.1).contains(&share), "{share}");
}

#[test]
fn in_a_job_too_large_to_replay_whole_the_slow_ranks_gain_is_still_right() {
    let shapes = [[6, 2, 3], [2, 18, 1], [3, 3, 4], [18, 1, 2], [1, 9, 4]];
    let mut shares = Vec::new();
    for (shape, seed) in shapes.into_iter().cycle().zip(0..2 * seeds()) {
        let even = job(shape, seed, None);
        let slowness = if seed % 2 == 0 { Slowness::SlowerKernels } else { Slowness::Host };
        let rank = Rng::with_seed(seed).u32(..even.ranks());
        let planted = job(shape, seed, Some((rank, slowness)));
        let step_ns = |job| record_first(1, job).report("job")["steps"][0]["mean_ns"].as_f64().unwrap();
        let report = record(&planted).report("job");
        let found = report["findings"].as_array().unwrap().iter().find(|one| one["kind"] == "slow_rank");
        assert!(found.is_none_or(|found| found["rank"] == rank), "{planted:?}");
        let gain_ns = found.map_or(0.0, |found| found["gain_ns"].as_f64().unwrap());
        let [slow_ns, even_ns] = [&planted, &even].map(step_ns);
        shares.push((shape, rank, (slow_ns - even_ns) / slow_ns, gain_ns / slow_ns));
    }
    // Both are shares of a step. A gain of under 5% is no finding.
    let is_right =
        |&(_, _, truth, gain): &(_, _, f64, f64)| (gain - truth).abs() < 0.015 || gain == 0.0 && truth < 0.055;
    assert!(shares.iter().all(is_right), "{shares:.3?}");
}

#[test]
fn the_query_in_the_docs_finds_a_fleets_stragglers() {
    let slow = record(&job([2, 4, 1], 1, Some((6, Slowness::Host))));
    slow.shell("mkdir fleet && $GPUTRACE export job --format parquet -o fleet/first").exits(0);
    let query = include_str!("../../docs/ranks.md").split("```sql").nth(1).unwrap().split("```").next().unwrap();
    let Some(answers) = duckdb(&slow, &[query]) else { return };
    assert_eq!([&answers[0][0][1], &answers[0][0][2]], [&json!("node1"), &json!(6)]);
}

#[test]
fn a_hang_names_the_collective_and_who_is_missing_or_elsewhere() {
    let sandbox = Sandbox::new();
    for rank in 0..5 {
        let mut rig = rig(rank, 6);
        let communicators = Communicators::default();
        communicators.add(0xa, Membership::Rank { rank, size: 6 });
        communicators.add(0xb + u64::from(rank / 3), Membership::Rank { rank: rank % 3, size: 3 });
        let mut all_reduce = |id: u64, duration_ns| {
            let call = Operation {
                op: CollectiveOp::AllReduce,
                communicator: Some(id),
                message_bytes: Some(1024),
                peer_or_root: None,
            };
            jobs::communicate(&communicators, &[call], &*rig.gpu, &mut rig.thread, duration_ns);
        };
        for id in [0xa, 0xb + u64::from(rank / 3)].repeat(3) {
            all_reduce(id, 1000);
        }
        match rank {
            0 | 1 => all_reduce(0xb, u64::MAX),
            2 => rig.kernel("spinning", u64::MAX),
            _ => all_reduce(0xa, u64::MAX),
        }
        rig.thread.spend(1_000_000_000);
        rig.launch(1);
        rig.flush();
        sandbox.write(&format!("job/{rank}.pftrace"), std::fs::read(&rig.finish().trace).unwrap());
    }
    sandbox
        .run("report job")
        .prints("ranks 0, 1 waited in all_reduce number 3 (1.00 KiB) of communicator 0x000000000000000b; missing from it: rank 2\n")
        .prints("  ranks 3, 4 waited in all_reduce number 3 (1.00 KiB) of communicator 0x000000000000000a\n");
    let stuck = &sandbox.report("job/[2-4].pftrace")["stuck_collective"];
    assert_eq!(json!([stuck["missing_ranks"], stuck["absent_ranks"]]), json!([[2], [0, 1, 5]]));
}
