//! Thread traces from real AMD GPUs, against what AMD's decoder found in them.

use std::collections::HashSet;

use gputrace_testkit::{TraceProcessor, public_data};
use serde_json::{Value, json};

use crate::sandbox::Sandbox;

const SETS: [(&str, u64); 5] =
    [("gfx950_gemm", 1024), ("gfx1100_gemm", 1024), ("gfx1200_gemm", 1024), ("gfx1100_plus", 1), ("gfx1200_plus", 1)];

#[test]
fn every_set_has_amds_wave_starts_and_each_of_its_listed_waves() {
    for (set, starts) in SETS {
        let Some(folder) = public_data(&format!("att/{set}")) else { return };
        let ours = Sandbox::new().run(&format!("att --json {}", folder.display())).exits(0).json();
        assert_eq!([&ours["wave_starts"], &ours["problems"]], [&json!(starts), &json!([])], "{set}");
        let row = |se: &Value, wave: &Value| {
            json!([se, wave["cu"], wave["simd"], wave["slot"], wave["begin"], wave["end"]]).to_string()
        };
        let found: HashSet<_> = ours["waves"].as_array().unwrap().iter().map(|wave| row(&wave["se"], wave)).collect();
        let expected: Value = serde_json::from_slice(&std::fs::read(folder.join("expected.json")).unwrap()).unwrap();
        let mut listed = 0;
        for engine in ours["engines"].as_array().unwrap() {
            let theirs =
                &expected["traces"][engine["file"].as_str().unwrap().rsplit('/').next().unwrap()]["amd_decoder"];
            assert_eq!(engine["wave_starts"], theirs["wave_starts"]);
            assert!(engine["occupancy"].as_array().unwrap().last().is_none_or(|last| last[1] == 0));
            for wave in theirs["waves"].as_array().unwrap() {
                assert!(found.contains(&row(&engine["se"], wave)), "{set}: {}", row(&engine["se"], wave));
                listed += 1;
            }
        }
        assert!(listed > 0 && found.len() as u64 == starts);
    }
}

#[test]
fn the_waves_open_in_perfetto_at_a_believable_clock() {
    for (set, starts) in &SETS[..3] {
        let Some(folder) = public_data(&format!("att/{set}")) else { return };
        let Some(processors) = TraceProcessor::both() else { return };
        let sandbox = Sandbox::new();
        let outcome = sandbox.run(&format!("att {} -o waves", folder.display()));
        assert_eq!(outcome.exits(0).prints("1,024 waves").stderr.contains("assume 2000 MHz"), *set == "gfx950_gemm");
        let sql = "select count(*), 1000 * sum(extract_arg(arg_set_id, 'debug.cycles')) / sum(dur) between 500 and 3500
                   from slice s join track t on t.id = track_id where category = 'wave' and t.name like 'SE % CU %'";
        for processor in processors {
            assert_eq!(json!(processor.query(&sandbox.path("waves"), [sql])), json!([[[starts, 1]]]));
        }
        sandbox.run("report --check waves").exits(0);
    }
}

#[test]
fn a_cut_file_gives_the_waves_before_the_cut_and_says_so() {
    let Some(whole) = public_data("att/gfx1200_gemm/1_1_shader_engine_2_1.att") else { return };
    let sandbox = Sandbox::new();
    let bytes = std::fs::read(&whole).unwrap();
    let all = sandbox.run(&format!("att --json {}", whole.display())).exits(0).json();
    let part =
        sandbox.write("cut/1_1_shader_engine_2_1.att", &bytes[..2001]).run("att --json cut -o out").exits(0).json();
    let all = all["waves"].as_array().unwrap();
    let kept = part["waves"].as_array().unwrap();
    assert!((1..all.len()).contains(&kept.len()) && kept.iter().all(|wave| all.contains(wave)), "{}", kept.len());
    sandbox.run("att cut").exits(0).prints("the file is cut short");
    sandbox.run("report --check out").exits(1);
}

#[test]
fn links_and_the_files_that_macos_adds_change_nothing() {
    let Some(data) = public_data("att/gfx1100_gemm") else { return };
    let sandbox = Sandbox::new().with("DATA", &data);
    sandbox.shell("mkdir -p runs/first && cp $DATA/* runs/first").exits(0);
    let clean = sandbox.run("att runs --json").exits(0).json();
    sandbox.shell("cd runs && ln -s first latest && cd first && for f in *; do echo Mac OS X >._$f; done").exits(0);
    assert_eq!(sandbox.run("att runs --json").exits(0).json(), clean);
}

#[test]
fn a_folder_with_no_thread_trace_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.run("att .").exits(2).says("holds no .att file");
    sandbox.write("a.att", "some other kind of file").run("att .").exits(2).says("does not begin as a thread trace");
}
