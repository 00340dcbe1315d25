//! Ranks on hosts whose clocks disagree, and whose pids and correlations are all the same.

use gputrace_testkit::TraceProcessor;
use serde_json::json;

use crate::sandbox::Sandbox;
use crate::torch::{self, BASE_NS, Torch};

#[test]
fn hosts_come_onto_one_clock_with_every_arrow_in_its_own_process() {
    let sandbox = Sandbox::new();
    let mut ranks = torch::data_parallel(4, 200, |rank, step| f64::from((rank * 7 + step) % 5) * 300.0);
    ranks[1].facts["baseTimeNanoseconds"] = (BASE_NS + 37_000_000).into();
    ranks[2].facts["baseTimeNanoseconds"] = (BASE_NS - 90_000_000_000).into();
    for event in &mut ranks[3].events {
        for key in ["ts", "dur"] {
            event[key] = (event[key].as_f64().unwrap() * 1.000_05).into();
        }
    }
    for (rank, torch) in ranks.iter().enumerate() {
        sandbox.write(&format!("job/{rank}.json"), torch.text());
    }
    let outcome = sandbox.run("merge job -o all");
    outcome
        .exits(0)
        .prints("node0 (rank 0): the reference clock")
        .prints("node1 (rank 1): its clock was 37.0 ms ahead");
    outcome.prints("90.0 s behind; remaining error").prints("over 200 collectives");
    let ppm: f64 = outcome.stdout.split("drifting ").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap();
    assert!((49.0..51.0).contains(&ppm), "{ppm}");

    let arrows =
        "select count(*), count(distinct thread.upid), sum(gpu.upid = thread.upid), min(b.ts - a.ts) > 0 from flow
                  join slice a on a.id = slice_out join thread_track t on t.id = a.track_id join thread using (utid)
                  join slice b on b.id = slice_in join track stream on stream.id = b.track_id
                  join process_track gpu on gpu.id = stream.parent_id";
    let spread = "select max(spread) < 8000, count(*) from (select max(ts + dur) - min(ts + dur) spread from slice
                  where name like 'nccl%' group by extract_arg(arg_set_id, 'debug.correlation'))";
    for processor in TraceProcessor::both().into_iter().flatten() {
        assert_eq!(
            json!(processor.query(&sandbox.path("all"), [arrows, spread])),
            json!([[[1600, 4, 1600, 1]], [[1, 200]]])
        );
    }
    sandbox.run("report --check all").exits(0).prints("1,600 GPU operations");
    sandbox.run("merge job -o all.json").exits(0);
    assert!(std::fs::read_to_string(sandbox.path("all.json")).unwrap().contains("traceEvents"));
    sandbox.run("merge job -o all.svg").exits(2).says("no timeline");
}

#[test]
fn without_collectives_the_error_is_called_unknown_and_one_host_has_none() {
    let sandbox = Sandbox::new();
    let mut other = Torch::small_job("relu");
    other.facts["distributedInfo"]["rank"] = 1.into();
    sandbox.write("a", Torch::small_job("relu").text()).write("b", other.text());
    sandbox.run("merge a b -o out").exits(0).prints("node (ranks 0, 1): one host and one clock");
    other.facts["host_name"] = "far".into();
    sandbox.write("b", other.text()).run("merge a b a -o out").exits(0).prints("remaining error is unknown");
    assert_eq!(sandbox.report("out")["gpu_ops"], 24);
}

#[test]
fn separate_recordings_of_one_host_share_its_clock() {
    let sandbox = Sandbox::new();
    for run in 0..6 {
        sandbox.simulate(&format!("-o {run}.pftrace"), "--kernels 10").is_complete();
    }
    sandbox.run("merge ?.pftrace -o all").exits(0);
    let kernels = "select count(*) from slice where category = 'kernel'";
    let boot = "select count(distinct clock_value) from clock_snapshot where clock_name = 'BOOTTIME'";
    for processor in TraceProcessor::both().into_iter().flatten() {
        assert_eq!(json!(processor.query(&sandbox.path("all"), [kernels, boot])), json!([[[60]], [[1]]]));
    }
}
