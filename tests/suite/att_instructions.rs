//! The instructions of thread traces, as `att` and `report` show them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use gputrace_core::{Category, Detail, Owner, Slice, Track};
use gputrace_testkit::thread_trace::{Chip, ENTRY, Op, Tokens};
use gputrace_testkit::{TraceProcessor, public_data, tool};
use serde_json::{Value, json};

use crate::fake_gpu::{self, fake_gpu};
use crate::sandbox::{Sandbox, TRACE, batches_in, slices_in};

const SETS: [&str; 5] = ["gfx950_gemm", "gfx1100_gemm", "gfx1200_gemm", "gfx1100_plus", "gfx1200_plus"];
/// By AMD's numbers, from 1.
const CATEGORIES: [&str; 11] = [
    "scalar_memory",
    "scalar",
    "vector_memory",
    "flat",
    "lds",
    "vector",
    "branch_taken",
    "branch_not_taken",
    "immediate",
    "context",
    "message",
];
const BASE: u64 = 0x7f00_0000_0000;
const LOOP: [Op; 4] = [Op::VectorLoad, Op::Wait, Op::Branch(0), Op::End];

fn number(slice: &Slice, name: &str) -> u64 {
    slice.args.get(name).unwrap().as_u64().unwrap()
}

fn is_instruction(slice: &Slice) -> bool {
    matches!(&slice.detail, Detail::Range(range) if range.domain.as_deref() == Some("instruction"))
}

/// One wave goes round `LOOP`, which is the code object with that id.
fn looping(chip: Chip, id: u64, rounds: usize) -> Vec<u8> {
    let mut tokens = Tokens::new(chip);
    tokens.greet(100_000).mark_code(id, BASE).start(0, BASE + ENTRY);
    for _ in 1..rounds {
        tokens.issue(0, Op::VectorLoad).wait(500).issue_all(0, &LOOP[1..3]);
    }
    tokens.issue(0, Op::VectorLoad).wait(500).issue(0, Op::Wait).pass_branch(0).issue(0, Op::End).bytes()
}

fn comgrs_root() -> Option<PathBuf> {
    Some(tool("rocm")?.join("runtime"))
}

#[test]
fn all_1824_records_equal_those_of_amds_decoder() {
    let mut records = 0;
    for set in SETS {
        let Some(folder) = public_data(&format!("att/{set}")) else { return };
        let expected: Value = serde_json::from_slice(&std::fs::read(folder.join("expected.json")).unwrap()).unwrap();
        let mut theirs = Vec::new();
        let mut their_totals = BTreeMap::<u64, [u64; 3]>::new();
        for (file, trace) in expected["traces"].as_object().unwrap() {
            let engine = file.split('_').nth(4).unwrap();
            for wave in trace["amd_decoder"]["waves"].as_array().unwrap() {
                let row = format!("GPU 0 SE {engine} CU {} SIMD {} slot {}", wave["cu"], wave["simd"], wave["slot"]);
                for record in serde_json::from_value::<Vec<[u64; 5]>>(wave["insts"].clone()).unwrap() {
                    let [category, begin, stall, cycles, address] = record;
                    theirs.push((
                        row.clone(),
                        [begin, address, stall, cycles],
                        CATEGORIES[category as usize - 1].into(),
                    ));
                    let [hits, all_stalls, all_cycles] = *their_totals.entry(address).or_default();
                    their_totals.insert(address, [hits + 1, all_stalls + stall, all_cycles + cycles]);
                }
            }
        }

        let sandbox = Sandbox::new();
        let json = sandbox.run(&format!("att --json -o out {}", folder.display())).exits(0).json();
        let batches = batches_in(&sandbox.path("out"));
        let rows = BTreeMap::from_iter(batches.iter().flat_map(|batch| batch.names.clone()));
        let mut ours = Vec::new();
        for slice in batches.iter().flat_map(|batch| &batch.slices).filter(|slice| is_instruction(slice)) {
            let Track::Thread(thread) = slice.track else { panic!("{slice:?}") };
            let Some(gputrace_core::Value::Text(category)) = slice.args.get("issued_as") else { panic!("{slice:?}") };
            let numbers = ["begin_cycle", "address", "stall_cycles", "cycles"].map(|name| number(slice, name));
            ours.push((rows[&Owner::Thread(thread)].to_string(), numbers, category.to_string()));
        }
        ours.sort();
        theirs.sort();
        assert_eq!(ours, theirs, "{set}");
        records += ours.len();

        let mut our_totals = BTreeMap::new();
        for instruction in json["instructions"].as_array().unwrap() {
            assert!(expected["code_objects"].get(instruction["code_object"].as_str().unwrap()).is_some());
            let totals = ["hits", "stall_cycles", "cycles"].map(|key| instruction[key].as_u64().unwrap());
            our_totals.insert(instruction["address"].as_u64().unwrap(), totals);
        }
        assert_eq!(our_totals, their_totals, "{set}");
    }
    assert_eq!(records, 1824);
}

#[test]
fn the_hottest_instruction_comes_first_with_its_disassembly() {
    let Some(root) = comgrs_root() else { return };
    let hottest = ["s_waitcnt vmcnt(", "s_waitcnt vmcnt(", "s_wait_loadcnt"];
    for (set, text) in SETS.into_iter().zip(hottest) {
        let Some(folder) = public_data(&format!("att/{set}")) else { return };
        let sandbox = Sandbox::new().with("ROCM_PATH", &root);
        let screen = sandbox.run(&format!("att --top 100 {}", folder.display())).stdout;
        let table = Vec::from_iter(screen.lines().skip_while(|line| !line.contains("hottest instructions")));
        assert!(table[1].ends_with("r_32_32_16_2") && table[2].contains(text), "{screen}");
        assert!(screen.contains("global_load_") || screen.contains("flat_load_"), "{screen}");
        assert!(!screen.contains(" ALU [") && !screen.contains("note:"), "{screen}");
    }
}

#[test]
fn a_wrong_or_missing_code_object_gives_the_waves_and_says_why() {
    let Some(data) = public_data("att") else { return };
    let cases = [
        ("true", "set has no code object"),
        ("cp $DATA/gfx1100_plus/*.out set", "is not the code that they ran"),
        ("cp $DATA/gfx1200_gemm/*.out set", "is for gfx1201, and the trace is from gfx11"),
        ("head -c 3000 $DATA/gfx1100_gemm/*.out >set/cut.out", "cut.out is cut, corrupt or no code object"),
        ("echo __CLANG_OFFLOAD_BUNDLE__ >set/a.co", "a.co is a bundle"),
        ("cp /bin/sh set/a.out", "a.out is not for an AMD GPU"),
    ];
    for (prepare, why) in cases {
        let sandbox = Sandbox::new().with("DATA", &data);
        sandbox.shell(&format!("mkdir set && cp $DATA/gfx1100_gemm/*.att set && {prepare}")).exits(0);
        sandbox.run("att set -o out").exits(0).prints("1,024 waves").prints("for 10 of the traced waves").prints(why);
        let json = sandbox.run("att set --json").exits(0).json();
        assert_eq!([&json["instructions"], &json["complete"]], [&json!([]), &json!(false)]);
        assert!(json["waves"][1023].is_object() && json["problems"][0].as_str().unwrap().contains(why));
        sandbox.run("report --check out").exits(0).prints(why);
    }
}

#[test]
fn a_long_waves_instructions_nest_under_it_in_perfetto() {
    let chip = Chip::Gfx1201;
    let sandbox = Sandbox::new();
    sandbox.write("set/1_1_shader_engine_0_1.att", looping(chip, 1, 12_000));
    sandbox.write("set/gfx1201_code_object_id_1.out", chip.code_object(&LOOP));
    sandbox.run("att set -o few --max-instructions 7").says("left out 35,994 more instructions");
    assert_eq!(
        slices_in(&sandbox.path("few"), Category::Range).iter().filter(|slice| is_instruction(slice)).count(),
        7
    );

    sandbox.run("att set -o out --cycles").exits(0).says("wrote 1 wave and 36,001 instructions");
    let sql = "select t.name, s.depth, count(*), max(s.dur), sum(s.dur = extract_arg(s.arg_set_id, 'debug.cycles'))
               from slice s join thread_track k on k.id = s.track_id join thread t using (utid) where s.parent_id is not null";
    let Some(processor) = TraceProcessor::newest() else { return };
    let expected = json!([[["GPU 0 SE 0 CU 1 SIMD 0 slot 0", 1, 36_001, 504, 36_001]]]);
    assert_eq!(json!(processor.query(&sandbox.path("out"), [sql])), expected);
}

#[test]
fn gfx9s_clock_marks_give_the_time_at_the_stated_rate() {
    // 1,000 cycles take 20 ticks of 40 ns, across a carry into the clock's high half.
    let mut tokens = Tokens::new(Chip::Gfx942);
    tokens.greet(25_000).mark_clock((1 << 32) - 20).start(0, BASE).wait(996).issue(0, Op::End).mark_clock(1 << 32);
    let sandbox = Sandbox::new();
    let outcome = sandbox.write("1_1_shader_engine_0_1.att", tokens.bytes()).run("att . -o out");
    assert!(!outcome.exits(0).stderr.contains("assume"), "{outcome:#?}");
    let [wave] = &slices_in(&sandbox.path("out"), Category::Wave)[..] else { panic!() };
    assert_eq!((number(wave, "cycles"), wave.duration_ns()), (1000, 800));
}

#[test]
fn code_that_was_compiled_with_g_gives_source_lines() {
    let sandbox = fake_gpu!().with("HIPRTC_COMPILE_OPTIONS_APPEND", "-g");
    let symbols = sandbox.shell(r#""$ROCM/compile" gfx1100 gfx1100_code_object_id_1.out && nm *.out"#);
    let plain = symbols.exits(0).stdout.lines().find_map(|line| line.strip_suffix(" T plain")).unwrap();
    let mut tokens = Tokens::new(Chip::Gfx1100);
    tokens.greet(100_000).mark_code(1, BASE).start(0, BASE + u64::from_str_radix(plain, 16).unwrap());
    // Whether the kernel begins with a clause or with a load, this suits it.
    sandbox.write("1_1_shader_engine_0_1.att", tokens.issue(0, Op::Wait).bytes());
    let first = &sandbox.run("att . --json").json()["instructions"][0];
    let line = first["source"].as_str().unwrap().rsplit('/').next().unwrap();
    assert!(first["function"] == "plain" && line.starts_with("kernels.hip:"), "{first}");
    sandbox.run("att .").prints(line);
}

#[test]
fn report_shows_the_instructions_of_its_own_recording() {
    let chip = Chip::Gfx1100;
    let sandbox = fake_gpu!(chip.name()).with("ATT_REPLAY", "replay");
    let sandbox = sandbox.with("LD_LIBRARY_PATH", fake_gpu::folder().unwrap().join("aqlprofile"));
    sandbox.write("replay/0.att", looping(chip, 2, 5)).write("loop", chip.code_object(&LOOP));
    sandbox.record_hip("--att --launch-count 2", "storm 4 1 0").is_complete();
    // The fake GPU runs no code, so these tokens are not the program's.
    sandbox.run(&format!("report --check {TRACE}")).exits(0).prints("code_object_id_2.out is not the code");

    sandbox.shell("cp loop gputrace_att/*/*_id_2.out").exits(0);
    sandbox.run(&format!("report {TRACE}")).prints("hottest instructions of 2 traced waves").prints("s_waitcnt");
    // Another run had the same pid.
    sandbox.write("other.att", looping(chip, 2, 6));
    sandbox
        .shell("cd gputrace_att && p=$(ls) && cp -r $p $p-1 && for f in $p-1/*.att; do cp ../other.att $f; done")
        .exits(0);
    let hottest = &sandbox.report(TRACE)["instructions"][0];
    assert_eq!(
        json!([hottest["address"], hottest["hits"], hottest["cycles"]]),
        json!([chip.address_of(&LOOP, 1), 10, 5040])
    );

    sandbox.shell("rm -r gputrace_att");
    sandbox.run(&format!("report {TRACE}")).exits(0).prints("the files are not in gputrace_att");
}
