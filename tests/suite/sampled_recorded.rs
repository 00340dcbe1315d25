//! Recordings of real programs, thinned to what `watch` would have timed, against the whole of them.

use std::collections::HashMap;
use std::path::Path;

use gputrace_core::*;
use gputrace_exporters::PerfettoEncoder;
use gputrace_testkit::public_data;
use serde_json::Value;

use crate::findings::kinds;
use crate::sandbox::{Sandbox, batches_in};

/// The launches to leave untimed, and the weights of the others. Graphs' nodes and collectives are all kept.
fn choose(batches: &[Batch]) -> HashMap<CorrelationId, (Slice, Option<u32>)> {
    let slices = || batches.iter().flat_map(|batch| &batch.slices);
    let mut calls = HashMap::<_, Vec<_>>::new();
    for slice in slices() {
        if let Detail::Call(call) = &slice.detail {
            calls.entry(call.correlation).or_default().push((call.class, call.ops));
        }
    }
    let sampler = Sampler::new(Sampling::default(), 0);
    let mut chosen = HashMap::new();
    for slice in slices() {
        let Detail::Op(op @ Op { kind: OpKind::Kernel(shape), .. }) = &slice.detail else { continue };
        if calls.get(&op.correlation).is_some_and(|calls| *calls == [(CallClass::Launch, 1)])
            && !slice.is_communication()
        {
            let key = SampleKey::kernel(digest(slice.name.bytes().map(u64::from)), blocks(shape.grid));
            let weight = sampler.choose(key, op.correlation, slice.start);
            if let Some(weight) = weight {
                sampler.observe(key, weight, slice.duration_ns());
            }
            chosen.insert(op.correlation, (slice.clone(), weight));
        }
    }
    chosen
}

fn thinned(trace: &Path) -> Vec<u8> {
    let mut batches = batches_in(trace);
    batches.sort_by_key(|batch| batch.process.key);
    batches.chunk_by_mut(|a, b| a.process.key == b.process.key).flat_map(thinned_process).collect()
}

fn thinned_process(batches: &mut [Batch]) -> Vec<u8> {
    let chosen = choose(batches);
    let (mut encoder, mut bytes) = (PerfettoEncoder::default(), Vec::new());
    for batch in batches {
        batch.process.sampled_one_in = Some(Sampling::default().one_in);
        batch.slices.retain_mut(|slice| match &mut slice.detail {
            Detail::Call(call) => {
                if let Some((Slice { name, detail: Detail::Op(op), .. }, None)) = chosen.get(&call.correlation) {
                    let unsampled = Some(Unsampled::like(op.kind, None));
                    *call = Call { ops: 0, arrow: false, kernel: Some(name.clone()), unsampled, ..call.clone() };
                }
                true
            }
            Detail::Op(op) => {
                let weight = chosen.get(&op.correlation).map_or(Some(1), |(_, weight)| *weight);
                let (name, value) = sample_weight(weight.unwrap_or(1));
                slice.args.set(name.into(), value);
                weight.is_some()
            }
            _ => true,
        });
        bytes.extend(encoder.encode(batch));
    }
    bytes
}

#[test]
fn real_programs_keep_their_steps_their_first_finding_and_their_kernels_times() {
    let number = |value: &Value| value.as_f64().unwrap();
    for name in ["vision", "slow-host-30", "ddp-late-1"] {
        let Some(full) = public_data(&format!("recorded/{name}.pftrace")) else { return };
        let sandbox = Sandbox::new();
        let ours = sandbox.write("thinned", thinned(&full)).report("thinned");
        let truth = sandbox.report(full.to_str().unwrap());
        assert!(number(&ours["samples"]) < number(&ours["gpu_ops"]) * 0.8, "{name}");
        assert_eq!(kinds(&ours)[0], kinds(&truth)[0], "{name}");
        assert_eq!(ours["steps"][0]["count"], truth["steps"][0]["count"], "{name}");
        for figure in ["/steps/0/mean_ns", "/findings/0/gain_ns", "/gpu_ns", "/steady/devices/0/idle_ns"] {
            let [ours, truth] = [&ours, &truth].map(|report| number(report.pointer(figure).unwrap()));
            assert!((ours / truth - 1.0).abs() < 0.1, "{name}: {figure} is {ours} for {truth}");
        }
        let [ours, truth] = [&ours, &truth].map(|report| report["kernels"].as_array().unwrap());
        let is_covered = |kernel: &&Value| {
            let real = truth.iter().find(|real| real["name"] == kernel["name"]).unwrap();
            assert_eq!(kernel["count"], real["count"]);
            (number(&kernel["total_ns"]) - number(&real["total_ns"])).abs() <= number(&kernel["error_ns"])
        };
        let covered = ours.iter().filter(is_covered).count();
        assert!(covered * 10 >= truth.len() * 9, "{name}: {covered} of {}", truth.len());
    }
}
