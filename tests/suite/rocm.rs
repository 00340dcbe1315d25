//! Recording on the real ROCr and HIP.

use std::process::Command;

use gputrace_core::{Category, Detail, Ending, MemoryKind, Op, OpKind, Slice};
use gputrace_testkit::{TraceProcessor, output_of, repository};
use serde_json::{Value, json};

use crate::fake_gpu::{self, fake_gpu};
use crate::sandbox::{GPUTRACE, Sandbox, TRACE, batches_in, names};

fn rows(slices: Vec<Slice>) -> Vec<String> {
    slices.iter().map(|slice| row(slice).to_string().replace('"', "")).collect()
}

fn row(slice: &Slice) -> Value {
    match &slice.detail {
        Detail::Call(call) => {
            json!([slice.name, call.queue.map(|queue| queue.stream), call.kernel, call.bytes, call.ops, call.error])
        }
        Detail::Op(op) => {
            let stream = slice.track.queue().unwrap().stream;
            match op.kind {
                OpKind::Memcpy(copy) => json!([slice.name, stream, copy.bytes, copy.source, op.arrow]),
                OpKind::Memset { bytes, value } => json!([stream, bytes, value, op.arrow]),
                _ => json!([slice.name, stream, op.graph.map(|node| node.node), op.arrow]),
            }
        }
        _ => Value::Null,
    }
}

fn sorted(mut rows: Vec<String>) -> Vec<String> {
    rows.sort();
    rows
}

#[test]
fn calls_kernels_copies_and_ranges_are_recorded() {
    let sandbox = fake_gpu!();
    sandbox.record_hip("", "calls").is_complete();
    let failure = if fake_gpu::is_rocm_6() { "hipErrorInvalidValue" } else { "null" };
    let calls = [
        "[hipMalloc,null,null,16777216,0,null]",
        "[hipHostMalloc,null,null,1048576,0,null]",
        "[hipModuleLaunchKernel,1,roomy,null,1,null]",
        "[hipLaunchKernel,0,plain,null,1,null]",
        &format!("[hipModuleLaunchKernel,1,plain,null,0,{failure}]"),
        "[hipMemcpy,0,null,8388608,1,null]",
        "[hipMemcpyAsync,1,null,1048576,1,null]",
        "[hipMemcpyDtoDAsync,1,null,1000,1,null]",
        "[hipMemcpyAsync,1,null,0,0,null]",
        "[hipMemsetD32Async,1,null,100,1,null]",
        "[hipStreamSynchronize,1,null,null,0,null]",
        "[hipModuleLaunchKernel,2,other(Task),null,1,null]",
        "[hipModuleLaunchKernel,3,other(Task),null,1,null]",
        "[hipDeviceSynchronize,null,null,null,0,null]",
        "[hipFree,null,null,null,0,null]",
    ];
    assert_eq!(rows(sandbox.slices(Category::Api)), calls);
    let kernels =
        ["[other(Task),2,null,true]", "[other(Task),3,null,true]", "[plain,0,null,true]", "[roomy,1,null,true]"];
    assert_eq!(sorted(rows(sandbox.slices(Category::Kernel))), kernels);
    let copies = [
        "[Memcpy HtoD,0,8388608,pageable,true]",
        "[Memcpy DtoH,1,1048576,device,true]",
        "[Memcpy DtoD,1,1000,device,true]",
    ];
    assert_eq!(rows(sandbox.in_launch_order(Category::Memcpy)), copies);
    let is_pinned = |op: &Op| matches!(op.kind, OpKind::Memcpy(copy) if copy.destination == MemoryKind::Pinned);
    assert!(matches!(&sandbox.in_launch_order(Category::Memcpy)[1].detail, Detail::Op(op) if is_pinned(op)));
    assert_eq!(rows(sandbox.slices(Category::Memset)), [format!("[1,100,{},true]", 0x1234567)]);
    assert_eq!(names(&sandbox.slices(Category::Range)), ["span", "launches"]);
    assert_eq!(names(&sandbox.slices(Category::Mark)), ["mark"]);
    assert_eq!(sandbox.slices(Category::GpuRange).len(), 4);

    let peak = sandbox.report(TRACE)["devices"][0]["peak_memory_bytes"].as_u64().unwrap();
    let batches = batches_in(&sandbox.path(TRACE));
    let last_held = batches.iter().flat_map(|batch| &batch.samples).last().unwrap().value as u64;
    assert_eq!(peak - last_held, 16 << 20);
    let process = &batches.last().unwrap().process;
    assert_eq!(
        json!([process.devices[0].architecture, process.libraries[0].name, process.libraries[1].name]),
        json!(["gfx90a", "ROCr", "HIP"])
    );
    assert_eq!(sandbox.signals()[1], 0);
}

/// The compiler states the counts in the code object's notes, which gputrace does not read.
#[test]
fn a_kernels_shape_agrees_with_its_launch_and_its_compiler() {
    for chip in ["gfx90a", "gfx1100"] {
        let sandbox = fake_gpu!(chip);
        sandbox.record_hip("", "calls").is_complete();
        let roomy = sandbox.slices(Category::Kernel).into_iter().find(|kernel| &*kernel.name == "roomy").unwrap();
        let Detail::Op(Op { kind: OpKind::Kernel(shape), .. }) = roomy.detail else { panic!() };
        assert_eq!([shape.grid, shape.block], [[5, 3, 2], [64, 2, 1]]);
        assert_eq!([shape.static_shared_bytes, shape.dynamic_shared_bytes], [1024, 512]);
        let code = std::fs::read(fake_gpu::folder().unwrap().join(format!("{chip}.co"))).unwrap();
        let after = |bytes: &[u8], key: &[u8]| bytes.windows(key.len()).position(|w| w == key).unwrap() + key.len();
        let notes = &code[after(&code, b".name\xa5roomy")..];
        let noted = |key: &str| match notes[after(notes, key.as_bytes())..] {
            [0xcc, byte, ..] | [byte @ ..0x80, ..] => u32::from(byte),
            [0xcd, high, low, ..] => u16::from_be_bytes([high, low]).into(),
            _ => panic!("{key}"),
        };
        assert_eq!(shape.registers, noted(".vgpr_count").next_multiple_of(8), "{chip}");
        assert_eq!(
            shape.scalar_registers,
            if chip == "gfx90a" { noted(".sgpr_count").next_multiple_of(16) } else { 128 }
        );
        assert!(shape.local_bytes >= 256 && shape.local_bytes == noted(".private_segment_fixed_size"));
    }
}

/// Eight streams share HIP's four queues. On one queue with slow kernels, the threads wait for its slots.
#[test]
fn twenty_thousand_dispatches_each_have_the_arrow_from_their_own_call() {
    for (queues, size, microseconds) in [("4", "16384", 0), ("1", "64", 1)] {
        let sandbox = fake_gpu!().with("GPU_MAX_HW_QUEUES", queues).with("ROC_AQL_QUEUE_SIZE", size);
        sandbox.record_hip("", &format!("storm 20000 4 {microseconds}")).is_complete();
        let Some(processors) = TraceProcessor::both() else { return };
        let kernels = "select count(*), count(distinct extract_arg(arg_set_id, 'debug.correlation')) from slice where category = 'kernel'";
        // A kernel's grid says which thread launched it, and its name on which of that thread's streams.
        let arrows = "select count(*), count(distinct c.track_id || extract_arg(k.arg_set_id, 'debug.grid')),
                             count(distinct t.name), count(distinct t.name || c.track_id || k.name)
                      from flow join slice c on c.id = slice_out join slice k on k.id = slice_in join track t on t.id = k.track_id
                      where k.name = extract_arg(c.arg_set_id, 'debug.kernel') and k.ts > c.ts";
        for processor in processors {
            assert_eq!(
                json!(processor.query(&sandbox.path(TRACE), [kernels, arrows])),
                json!([[[20000, 20000]], [[20000, 4, 8, 8]]])
            );
        }
        assert!(matches!(sandbox.signals(), [1..=20000, 0]), "{:?}", sandbox.signals());
    }
}

#[test]
fn hips_own_timing_agrees_with_the_trace() {
    let sandbox = fake_gpu!();
    let outcome = sandbox.record_hip("", "events");
    let measured: Vec<u64> = outcome.is_complete().stdout.lines().filter_map(|ns| ns.parse().ok()).collect();
    let traced: Vec<_> = sandbox.slices(Category::Kernel).iter().map(Slice::duration_ns).collect();
    assert_eq!((measured.len(), traced.len()), (4, 4));
    for (measured, traced) in measured.iter().zip(&traced).take(3) {
        fake_gpu::assert_hip_measured(*measured, *traced);
    }
    assert!(traced[3] >= 199_900_000 && measured[3] + 20_000 >= traced[3], "{measured:?} and {traced:?}");
    assert_eq!(sandbox.signals()[1], 0);
}

#[test]
fn a_graph_is_recorded_when_it_is_replayed_and_not_when_it_is_captured() {
    let sandbox = fake_gpu!();
    sandbox.record_hip("", "graph 0").is_complete();
    let replay = ["[plain,1,1,true]", "[other(Task),1,2,false]", "[other(Task),1,3,false]"];
    assert_eq!(rows(sandbox.in_launch_order(Category::Kernel)), [replay, replay].concat());
    let mut launches = rows(sandbox.slices(Category::Api));
    launches.retain(|call| call.contains("Launch"));
    assert_eq!(
        launches[2..],
        [
            "[hipModuleLaunchKernel,1,other(Task),null,0,null]",
            "[hipGraphLaunch,1,null,null,3,null]",
            "[hipGraphLaunch,1,null,null,3,null]"
        ]
    );

    sandbox.record_hip("", "graph 1").is_complete();
    // HIP 7 replays the copy as a kernel.
    let expected = if fake_gpu::is_rocm_6() { (10, 2) } else { (12, 0) };
    assert_eq!((sandbox.slices(Category::Kernel).len(), sandbox.slices(Category::Memcpy).len()), expected);
    assert_eq!(sandbox.signals()[1], 0);
}

#[test]
fn work_that_is_pending_at_exit_is_waited_for() {
    let sandbox = fake_gpu!();
    sandbox.record_hip("", "pending 10 50").is_complete();
    assert_eq!((sandbox.slices(Category::Kernel).len(), sandbox.signals()[1]), (13, 0));
    sandbox.record_hip("--trace none", "pending 10 50").says("complete, though 13 GPU operations had no traced");
    assert_eq!((sandbox.slices(Category::Kernel).len(), sandbox.slices(Category::Api).len()), (13, 0));
    sandbox.record_hip("--sync-before-stop", "pending 10 1500").is_complete();
}

#[test]
fn a_watched_job_times_few_dispatches_and_still_names_the_one_that_hangs() {
    let sandbox = fake_gpu!();
    let watched = sandbox.watch("--max-dumps 0", r#""$ROCM/on" $CHIP "$ROCM/program" hang 3000 100000000"#);
    watched.wait_for_report("the last three launches stand still", |report| {
        report["unfinished"][0]["behind"] == 2 && report["unfinished"][0]["stuck_ns"].as_u64() > Some(200_000_000)
    });
    watched.kill_program().exits(137);
    let report = sandbox.report(TRACE);
    let (plain, stuck) = (&report["kernels"][0], &report["unfinished"][0]);
    assert_eq!(json!([report["timing"], plain["name"], stuck["name"]]), json!(["sampled", "plain", "other(Task)"]));
    // The two behind it count unless they were to be timed, and then they are lost like the one that hangs.
    assert_eq!(plain["count"].as_u64().unwrap() + report["lost"].as_u64().unwrap(), 3003);
    assert!((1..1500).contains(&plain["samples"].as_u64().unwrap()), "{plain}");
}

#[test]
fn a_kernel_that_never_ends_is_named_and_the_program_exits() {
    let sandbox = fake_gpu!();
    sandbox.record_hip("", "pending 10 100000000").says("3 GPU operations with no times");
    let report = sandbox.report(TRACE);
    assert_eq!(
        json!([report["gpu_ops"], report["lost"], report["unfinished"][0]["name"]]),
        json!([10, 3, "other(Task)"])
    );
    assert_eq!(sandbox.signals()[1], 0);
}

#[test]
fn a_stop_in_mid_run_leaves_the_program_running() {
    let sandbox = fake_gpu!();
    let script = r#"
        "$GPUTRACE" record -- sh -c '"$ROCM/on" $CHIP timeout -s KILL 100 "$ROCM/program" steady >out 2>&1 & until [ -e started -o -s out ]; do sleep .1; done'
        touch enough; for try in $(seq 1000); do [ -s out ] || sleep .1; done; cat out"#;
    sandbox.shell(script).exits(0).says("runs on, no longer traced").prints("done\n");
    let batches = batches_in(&sandbox.path(TRACE));
    let summary = batches.last().unwrap().summary.as_ref().unwrap();
    assert!(
        summary.ending == Ending::Stopped && summary.totals.gpu_ops >= 8 && summary.totals.lost.is_empty(),
        "{summary:?}"
    );
}

#[test]
fn a_callback_that_holds_the_runtimes_thread_does_not_hold_the_programs_signals() {
    fake_gpu!().record_hip("", "blocked-handler").is_complete();
}

#[test]
fn the_runtimes_handlers_are_done_before_hips_teardown() {
    assert_eq!(fake_gpu!().record_hip("", "slow-handler").stdout, "done\n");
}

#[test]
fn a_program_on_hsa_alone_is_traced_each_time_that_it_starts_the_runtime() {
    // On the fake driver, later releases cannot start a second time even untraced.
    let rounds = if fake_gpu::release() == "6.3" { 2 } else { 1 };
    for queue in ["plain", "described"] {
        let sandbox = fake_gpu!().with("SHIM", queue);
        let outcome = sandbox.record_on_rocm("", &format!("hsa-program {queue} {rounds}"));
        outcome.exits(0).says(&format!("complete, though {}", 10 * rounds)).prints("done");
        let kernels = sandbox.slices(Category::Kernel);
        assert_eq!(names(&kernels), vec!["plain"; 10 * rounds], "{queue}");
        assert!(
            kernels
                .iter()
                .all(|kernel| kernel.duration_ns() > 99_000 && kernel.track.queue().unwrap().stream >= 1_000_000)
        );
        assert_eq!(sandbox.signals()[1], 0);
    }
}

#[test]
fn gpus_are_numbered_as_the_program_numbers_them() {
    let sandbox = fake_gpu!("gfx90a-twice").with("HIP_VISIBLE_DEVICES", "1,0");
    sandbox.record_hip("", "two-gpus").is_complete();
    let launches = sandbox.slices(Category::Api).into_iter().filter_map(|call| match call.detail {
        Detail::Call(call) if call.ops == 1 => call.queue,
        _ => None,
    });
    let ran_on = sandbox.slices(Category::Kernel).into_iter().filter_map(|kernel| kernel.track.queue());
    assert_eq!(
        Vec::from_iter(launches.zip(ran_on).map(|(asked, ran)| [asked.device, ran.device])),
        [[1, 1], [0, 0], [1, 1]]
    );
    let devices = batches_in(&sandbox.path(TRACE)).pop().unwrap().process.devices;
    assert_eq!(devices.iter().find(|device| device.id == 0).unwrap().uuid, "GPU-0000000000000002");
}

#[test]
fn the_sdks_roctx_is_recorded_too() {
    let sandbox = fake_gpu!();
    sandbox.record_on_rocm("", "program-sdk-roctx calls").is_complete();
    let ranges = sandbox.slices(Category::Range);
    assert!(names(&ranges) == ["span", "launches"] && ranges.iter().all(|range| range.end.is_some()));
}

#[test]
fn calls_and_kinds_can_be_chosen() {
    let sandbox = fake_gpu!();
    let outcome = sandbox.record_hip("--trace hipGetLastError,hipLunch --kinds kernel,sync --graphs whole", "calls");
    outcome
        .says("hipLunch, which HIP does not know")
        .says("--kinds sync has no effect")
        .says("--graphs whole has no effect");
    assert_eq!(names(&sandbox.slices(Category::Api)), ["hipGetLastError"; 2]);
    assert_eq!(sandbox.report(TRACE)["gpu_ops"], 4);
}

#[test]
fn kernels_that_another_thread_submits_are_kept_with_a_warning() {
    let sandbox = fake_gpu!().with("AMD_DIRECT_DISPATCH", "0");
    sandbox.record_hip("", "storm 100 2 0").says("leave AMD_DIRECT_DISPATCH on");
    assert_eq!(sandbox.slices(Category::Kernel).len(), 100);
}

#[test]
fn a_rust_program_on_hip_sys_is_traced() {
    let sandbox = fake_gpu!();
    let folder = fake_gpu::folder().unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .args(["build", "--locked", "--examples", "--target-dir"])
        .arg(folder.join("rust"))
        .env("HIP_PATH", folder.join("hip"));
    output_of(cargo.current_dir(repository().join("tests/rocm/hip-sys")));
    let workload = sandbox.adopt(&folder.join("rust/debug/examples/workload"));
    let sandbox = sandbox.with("WORKLOAD", workload).with("LIBRARIES", fake_gpu::prefix().join("lib"));
    let script =
        r#"timeout -s KILL 120 "$GPUTRACE" record -- "$ROCM/on" $CHIP env LD_LIBRARY_PATH="$LIBRARIES" "$WORKLOAD""#;
    sandbox.shell(script).is_complete().prints("done");
    assert_eq!(
        (names(&sandbox.slices(Category::Kernel)), sandbox.slices(Category::Memset).len()),
        (vec!["plain"; 500], 1)
    );
}

#[test]
fn a_c_program_records_itself() {
    let sandbox = fake_gpu!();
    sandbox.run("library lib").exits(0);
    let sandbox = sandbox.with("SOURCE", repository().join("tests/rocm/library.c"));
    let build = r#"cc -Wall -Werror -D__HIP_PLATFORM_AMD__ -isystem "$ROCM/hip/include" -Ilib "$SOURCE" -o program \
                   -Llib -lgputrace -L"$ROCM/hip/lib" -lamdhip64 -Wl,-rpath,"$PWD/lib" $(cat "$ROCM/ldflags")"#;
    output_of(&mut sandbox.command(build));
    sandbox.shell(r#"timeout -s KILL 120 "$ROCM/on" $CHIP ./program"#).exits(0).prints("done");
    let report = sandbox.report(TRACE);
    assert_eq!(json!([report["complete"], report["gpu_ops"], report["by_range"][0]["name"]]), json!([true, 3, "step"]));
}

#[test]
fn tables_that_we_do_not_know_are_left_alone() {
    for (release, message) in [("version", "core table has version 9"), ("short", "a layout without hsa_amd_")] {
        let sandbox = fake_gpu!().with("SHIM", release);
        sandbox.record_hip("", "calls").says(message).says("Use ROCm 6 or later").says("no trace was written");
    }
}

pub fn with_rocm_installed(sandbox: Sandbox) -> Sandbox {
    let gputrace = sandbox.adopt(GPUTRACE.as_ref());
    sandbox.with("ROCM_PATH", fake_gpu::prefix()).with("GPUTRACE", gputrace)
}

#[test]
fn a_tool_that_was_never_loaded_is_explained() {
    let script = r#""$ROCM/on" $CHIP "$GPUTRACE" record -- env -u HSA_TOOLS_LIB "$ROCM/program" calls"#;
    with_rocm_installed(fake_gpu!()).shell(script).exits(0).prints("done").says("must pass on HSA_TOOLS_LIB");
}

#[test]
fn doctor_names_the_runtime_the_gpus_and_what_is_missing() {
    let sandbox = with_rocm_installed(fake_gpu!());
    let doctor = |rest: &str| sandbox.shell(&format!(r#""$ROCM/on" gfx90a-twice "$GPUTRACE" doctor {rest}"#));
    let release = fake_gpu::release();
    let runtime = match &*release {
        "6.3" => "1.14",
        "6.4" => "1.15",
        _ => "1.18",
    };
    doctor("")
        .exits(0)
        .prints(&format!("runtime {runtime}.0 at"))
        .prints("1: Fake GPU (gfx90a)")
        .prints("Install ROCm's package hsa-amd-aqlprofile");
    doctor(r#"-- "$ROCM/program" calls"#)
        .exits(0)
        .prints(&format!("HIP       {release}."))
        .prints("8 GPU operations recorded");
    if !std::path::Path::new("/dev/kfd").exists() {
        sandbox.run("doctor").prints("the runtime cannot start").prints("Load the amdgpu driver");
    }
}

#[test]
fn a_machine_with_no_rocm_is_told_so() {
    if ["/dev/kfd", "/opt/rocm", "/dev/nvidiactl"].iter().all(|path| !std::path::Path::new(path).exists()) {
        let sandbox = Sandbox::new().with("ROCM_PATH", "/nowhere");
        sandbox.run("doctor").exits(1).prints("no ROCm either").prints("install ROCm 6 or later");
        sandbox.simulate("--att", "--kernels 5").exits(0).says("the program did not use ROCm");
        sandbox.run("record -- true").exits(0).says("no ROCm either");
    }
}
