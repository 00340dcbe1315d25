//! Samples of the host in real programs, on the mock and through the real HIP.
//!
//! Which moments are sampled depends on the machine. So a test records again until it has seen all that it looks for,
//! and holds every sample to what must be true whenever it is taken.

use std::collections::BTreeSet;
use std::path::PathBuf;

use gputrace_core::{Category, Detail, HOST_SAMPLES_VARIABLE, HostKind, HostSample, Place, Slice, ThreadState};
use gputrace_testkit::{TraceProcessor, output_of, program, repository, tool, wait_until};
use serde_json::json;

use crate::sandbox::{Outcome, Sandbox, TRACE, batches_in};
use crate::stacks::{on_each_gpu, on_mock};

const RELEASES: [&str; 8] = ["3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t", "3.15"];

fn source(name: &str) -> PathBuf {
    repository().join("tests/host").join(name)
}

fn python(release: &str, script: &str, argument: &str) -> Option<String> {
    let python = tool("pythons")?.join(release).join("bin/python3");
    let [python, packages, script] =
        [python, source("site-packages"), source(script)].map(|path| path.display().to_string());
    Some(format!(r#"env PYTHONPATH={packages} {python} -B -Wignore {script} "$GPU/libgpu.so" {argument}"#))
}

fn compile(sandbox: &Sandbox, file: &str, flags: &str) -> Option<()> {
    let script = format!("{} {} {flags}", program("cc")?.display(), source(file).display());
    output_of(&mut sandbox.command(&script));
    Some(())
}

/// With the defaults, unless `command` has options.
fn run(sandbox: &Sandbox, command: &str, program: &str) -> (Outcome, Vec<HostSample>) {
    let launcher = format!(r#"env -u {HOST_SAMPLES_VARIABLE} "$GPUTRACE" {command}"#);
    let outcome = sandbox.shell(&format!(r#"{launcher} -- timeout 120 $ON LD_LIBRARY_PATH="$GPU" {program}"#));
    outcome.exits(0);
    let sample = |detail| if let Detail::Host(sample) = detail { Some(sample) } else { None };
    (outcome, sandbox.slices(Category::Host).into_iter().filter_map(|slice| sample(slice.detail)).collect())
}

fn line(sample: &HostSample) -> String {
    sample.stack.as_ref().and_then(|stack| stack.line()).as_deref().unwrap_or_default().into()
}

fn functions(sample: &HostSample, file: &str) -> String {
    let frames = sample.stack.iter().flat_map(|stack| &stack.frames).filter(|frame| frame.file_name() == file);
    Vec::from_iter(frames.map(|frame| &*frame.function)).join(" ")
}

fn planted(what: &str) -> String {
    let script = std::fs::read_to_string(source("planted.py")).unwrap();
    format!("planted.py:{}", 1 + script.lines().position(|line| line.contains(&format!("planted: {what}"))).unwrap())
}

/// Records until each planted cause has been seen at its line.
fn sees_what_is_planted(sandbox: &Sandbox, command: &str, release: &str) {
    let Some(program) = python(release, "planted.py", "1") else { return };
    let mut unseen = BTreeSet::from(["sleeping", "running", "gc", "io", "data_loader", "gil"]);
    if release.ends_with('t') {
        unseen.remove("gil");
    }
    wait_until(&format!("Python {release} has shown all that is planted"), || {
        let (outcome, samples) = run(sandbox, command, &program);
        assert!(!outcome.stderr.contains("warning"), "{outcome:#?}");
        for sample in &samples {
            let (what, at) = match sample.kind() {
                HostKind::Gil => ("gil", sample.holder_line.as_deref().unwrap_or_default().into()),
                HostKind::Code => (sample.state.name(), line(sample)),
                kind => (kind.name(), line(sample)),
            };
            if unseen.contains(what) && at == planted(what) {
                unseen.remove(what);
            }
            let chain = functions(sample, "planted.py");
            match sample.state {
                _ if !chain.starts_with("train ") => {}
                ThreadState::Sleeping => assert!(["train nap", "train share"].contains(&&*chain), "{sample:#?}"),
                ThreadState::Io => assert_eq!(chain, "train read"),
                ThreadState::Collecting => assert_eq!(chain, "train collect"),
                _ => {}
            }
        }
        eprintln!("Python {release} has yet to show {unseen:?}");
        unseen.is_empty()
    });
}

#[test]
fn planted_sleeps_loops_collections_and_gil_holders_have_their_lines() {
    for (sandbox, releases) in on_each_gpu().into_iter().zip([&RELEASES[..], &["3.12"]]) {
        for release in releases {
            sees_what_is_planted(&sandbox, "record", release);
        }
    }
}

#[test]
fn watch_samples_the_host_too() {
    for sandbox in on_each_gpu() {
        sees_what_is_planted(&sandbox, "watch --max-dumps 0", "3.12");
    }
}

#[test]
fn perfetto_shows_samples_under_their_thread_with_their_stacks() {
    let (Some(sandbox), Some(program)) = (on_mock(), python("3.12", "planted.py", "1")) else { return };
    let Some(processor) = TraceProcessor::newest() else { return };
    wait_until("a sleep is sampled", || {
        run(&sandbox, "record", &program)
            .1
            .iter()
            .any(|sample| line(sample) == planted("sleeping") && sample.state == ThreadState::Sleeping)
    });
    let [rows] = processor.query(
        &sandbox.path(TRACE),
        ["select distinct own.name, extract_arg(slice.arg_set_id, 'debug.line'),
            own.utid in (select utid from slice call join thread_track t on t.id = call.track_id where category = 'api'),
            slice.id in (select slice_id from __intrinsic_track_event_callstacks)
          from slice join thread_track own on own.id = slice.track_id
          where slice.name = 'nap' and extract_arg(slice.arg_set_id, 'debug.state') = 'sleeping'"],
    );
    assert_eq!(json!(rows), json!([["Away from the GPU", planted("sleeping"), 1, 1]]));
}

#[test]
fn a_program_that_churns_is_not_harmed_at_a_hundred_times_the_rate() {
    let Some(sandbox) = on_mock() else { return };
    let mut results = BTreeSet::new();
    for release in ["3.10", "3.11", "3.12", "3.14t", "3.15"] {
        let Some(program) = python(release, "churn.py", r#""$PROGRAMS/plugin.so""#) else { return };
        if results.is_empty() {
            results.insert(run(&sandbox, "record --host-samples off", &program).0.stdout);
        }
        wait_until(&format!("generated code is sampled in Python {release}"), || {
            let (outcome, samples) = run(&sandbox, "record --host-samples 10us", &program);
            results.insert(outcome.is_complete().stdout.clone());
            let frames = samples.iter().flat_map(|sample| &sample.stack).flat_map(|stack| &stack.frames);
            let mut has_seen_some = false;
            for frame in frames.filter(|frame| frame.file.starts_with("gen_") && frame.function.starts_with("f_")) {
                let number: u32 = frame.function[2..].parse().unwrap();
                assert_eq!(*frame.file, format!("gen_{number}.py"));
                // The first is its line while it starts, and none is known while it is torn.
                assert!([0, 1, 2 + number % 7].map(Place::Line).contains(&frame.place), "{frame:?}");
                has_seen_some = true;
            }
            has_seen_some
        });
    }
    assert_eq!(results.len(), 1, "{results:?}");
}

#[test]
fn native_code_is_named_asleep_and_running_with_frame_pointers_and_without() {
    let Some(sandbox) = on_mock() else { return };
    for flags in ["-O0", "-O2 -fomit-frame-pointer", "-O2 -fno-omit-frame-pointer"] {
        let flags = format!(r#"{flags} -fno-optimize-sibling-calls -o native -L"$GPU" -lgpu"#);
        let Some(()) = compile(&sandbox, "native.c", &flags) else { return };
        let mut seen = BTreeSet::new();
        wait_until(&format!("both functions are named with {flags}"), || {
            let (outcome, samples) = run(&sandbox, "record", "./native");
            for sample in &samples {
                let chain = functions(sample, "native");
                if sample.state == ThreadState::Sleeping && chain.contains("step") {
                    assert_eq!(chain, "_start main step nap");
                }
                seen.insert(chain);
            }
            seen.contains("_start main step nap")
                && (seen.contains("_start main step crunch") || outcome.stdout == "perf=0\n")
        });
    }
}

#[test]
fn a_python_programs_native_thread_is_not_interrupted_at_its_first_sample() {
    let Some(sandbox) = on_mock() else { return };
    // Symbolic, since libc has a `step` too.
    let flags = r#"-shared -fPIC -Wl,-Bsymbolic -o native -L"$GPU" -lgpu"#;
    let Some(()) = compile(&sandbox, "native.c", flags) else { return };
    let Some(program) = python("3.12", "helper_thread.py", "") else { return };
    wait_until("what the thread computes is named", || {
        let (outcome, _) = run(&sandbox, "record", &program);
        let slices = sandbox.slices(Category::Host);
        let named = Vec::from_iter(slices.iter().filter(
            |slice| matches!(&slice.detail, Detail::Host(sample) if functions(sample, "native").ends_with("crunch")),
        ));
        for slice in &named {
            let is_just_before = |other: &Slice| other.track == slice.track && other.end == Some(slice.start);
            assert!(slices.iter().any(is_just_before), "{slice:#?}");
        }
        !named.is_empty() || outcome.stdout == "perf=0\n"
    });
}

#[test]
fn a_forked_child_has_samples_of_its_own() {
    let Some(sandbox) = on_mock() else { return };
    let Some(()) = compile(&sandbox, "native.c", r#"-o native -L"$GPU" -lgpu"#) else { return };
    wait_until("both processes are sampled", || {
        run(&sandbox, "record", "./native fork").0.is_complete();
        let mut sampled = BTreeSet::new();
        for batch in batches_in(&sandbox.path(TRACE)) {
            for slice in batch.slices.iter().filter(|slice| slice.category() == Category::Host) {
                assert_eq!(slice.track.thread().unwrap().0, batch.process.pid);
                sampled.insert(batch.process.pid);
            }
        }
        sampled.len() == 2
    });
}

#[test]
fn a_sandbox_costs_what_it_forbids_and_one_line_says_so() {
    let (Some(sandbox), Some(program)) = (on_mock(), python("3.12", "planted.py", "1")) else { return };
    let Some(()) = compile(&sandbox, "confine.c", "-shared -fPIC -o confine.so") else { return };
    let Some(()) = compile(&sandbox, "native.c", r#"-o native -L"$GPU" -lgpu"#) else { return };
    let confined = |limit: &str, program: &str| {
        let (outcome, samples) = run(&sandbox, "record", &format!("CONFINE={limit} LD_PRELOAD=./confine.so {program}"));
        outcome.is_complete();
        (outcome, samples)
    };
    wait_until("the refusal is told", || {
        let (outcome, samples) = confined("memory", "./native");
        assert_eq!(samples, []);
        outcome.stderr.matches("the host is not sampled, because process_vm_readv failed").count() == 1
    });
    wait_until("running code is sampled under a filter that kills", || {
        confined("perf", "./native").1.iter().any(|sample| sample.state == ThreadState::Running)
    });
    let mut unseen = vec![(ThreadState::Waiting, planted("sleeping")), (ThreadState::Collecting, planted("gc"))];
    wait_until("Python's lines are seen without /proc's help", || {
        let (outcome, samples) = confined("proc", &program);
        unseen.retain(|(state, at)| !samples.iter().any(|sample| sample.state == *state && line(sample) == *at));
        if !samples.is_empty() {
            outcome.says("do not tell the GIL or I/O from other waits");
        }
        unseen.is_empty()
    });
}

#[test]
fn an_unknown_python_has_native_samples_and_one_line_says_so() {
    let (Some(sandbox), Some(program)) = (on_mock(), python("3.9", "planted.py", "1")) else { return };
    wait_until("a sleep is sampled", || {
        let (outcome, samples) = run(&sandbox, "record", &program);
        assert!(samples.iter().all(|sample| functions(sample, "planted.py").is_empty()));
        let has_slept = samples.iter().any(|sample| sample.state == ThreadState::Sleeping && sample.stack.is_some());
        if has_slept {
            outcome.is_complete().says("cannot read the frames of Python 3.9");
        }
        has_slept
    });
}

#[test]
fn the_flag_or_the_variable_keeps_every_name_out_of_the_trace() {
    let (Some(sandbox), Some(program)) = (on_mock(), python("3.12", "planted.py", "1")) else { return };
    for command in ["record --host-samples off", "watch --max-dumps 0 --host-samples off"] {
        assert_eq!(run(&sandbox, command, &program).1, []);
    }
    sandbox
        .shell(&format!(r#"{HOST_SAMPLES_VARIABLE}=off LD_LIBRARY_PATH="$GPU" "$GPUTRACE" record -- {program}"#))
        .is_complete();
    assert_eq!(sandbox.slices(Category::Host), []);
    sandbox.run("record --host-samples 1ns -- true").exits(2).says("give off, or a time from 10us to 1s");
    sandbox.shell(&format!(r#"{HOST_SAMPLES_VARIABLE}=no "$GPUTRACE" record -- true"#)).says("Set it to on or off.");
}
