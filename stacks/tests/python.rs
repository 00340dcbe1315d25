//! Call chains in real interpreters, checked against what each says of its own frames.

mod common;

use std::path::Path;
use std::process::Command;

use common::{Compiler, Report, Stack, probe, run, source};
use gputrace_stacks::{LEFT_OUT, MAX_FRAMES};
use gputrace_testkit::tool;

const RELEASES: [&str; 8] = ["3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t", "3.15"];

fn in_releases(releases: &[&str], chain: &str, without: &str, check: impl Fn(Report)) {
    let Some(pythons) = tool("pythons") else { return };
    let Some(compiler) = Compiler::new() else { return };
    let plugin = compiler.plugin("plugin.so", "inner", &[]);
    for release in releases {
        eprintln!("Python {release}");
        let mut python = Command::new(pythons.join(release).join("bin/python3"));
        python.args(["-I", "-Xutf8"]).args([&source("chains.py"), &probe(), &plugin, Path::new(chain)]);
        check(run(python.env("PROBE_WITHOUT", without)));
    }
}

/// As chains.py prints a stack.
fn python_view(stack: &Stack) -> String {
    let python = stack.frames.iter().filter(|frame| frame.python);
    python.map(|frame| format!("{} {}:{}", frame.function, frame.file, frame.place)).collect::<Vec<_>>().join("|")
}

/// 3.10 knows only the last part of a name.
fn short_names(stack: &Stack) -> String {
    stack.names().iter().map(|name| name.rsplit('.').next().unwrap()).collect::<Vec<_>>().join(" ")
}

fn agrees_with_python(chain: &str, launches: usize) {
    in_releases(&RELEASES, chain, "", |mut report| {
        let mut ours: Vec<_> = report.stacks.iter().map(python_view).collect();
        if chain == "threads" {
            ours.sort();
            report.printed.sort();
        }
        assert_eq!((ours.len(), report.printed.len(), report.problems), (launches, launches, vec![]));
        for (ours, theirs) in ours.iter().zip(&report.printed) {
            assert_eq!(ours, theirs);
        }
    });
}

#[test]
fn methods_and_specialised_calls_with_and_without_the_gil() {
    agrees_with_python("calls", 300);
}

#[test]
fn generators_and_coroutines() {
    agrees_with_python("generators", 3);
}

#[test]
fn names_in_every_width_of_string() {
    agrees_with_python("names", 4);
}

#[test]
fn lines_far_apart_and_backwards() {
    agrees_with_python("lines", 303);
}

#[test]
fn code_objects_freed_and_their_addresses_used_again() {
    agrees_with_python("reuse", 300);
}

#[test]
fn finalisers_in_the_middle_of_calls() {
    agrees_with_python("collections", 200);
}

#[test]
fn threads_have_their_own_frames() {
    agrees_with_python("threads", 200);
}

#[test]
fn python_frames_stand_among_the_native_ones_in_place_of_the_interpreters() {
    in_releases(&RELEASES, "mixed", "", |report| {
        let expected = "<module> mixed through_c enter inner called_back <lambda> innermost enter inner";
        assert_eq!(short_names(&report.stacks[0]), expected);
        assert_eq!(report.stacks.iter().map(|stack| &stack.raw).collect::<Vec<_>>(), [&report.stacks[0].raw; 100]);
    });
}

#[test]
fn either_kind_can_be_had_alone() {
    in_releases(&RELEASES, "mixed", "native", |report| {
        assert_eq!(short_names(&report.stacks[0]), "<module> mixed through_c called_back <lambda> innermost");
        assert!(report.stacks[0].frames.iter().all(|frame| frame.python));
    });
    in_releases(&RELEASES, "mixed", "python", |report| assert_native_only(&report.stacks[0]));
}

fn assert_native_only(stack: &Stack) {
    assert!(stack.frames.iter().all(|frame| !frame.python));
    assert!(stack.names().contains(&"Py_BytesMain") && stack.names().ends_with(&["enter", "inner"]), "{stack:#?}");
}

#[test]
fn recursion_keeps_the_innermost_frames() {
    in_releases(&RELEASES, "recursion", "", |report| {
        assert_eq!(report.stacks[0].names(), [&[LEFT_OUT][..], &["recursion"; MAX_FRAMES - 1], &["launch"]].concat());
    });
}

#[test]
fn python_frames_go_on_where_native_ones_reach_the_limit() {
    in_releases(&RELEASES, "native_recursion", "", |report| {
        let stack = &report.stacks[0];
        assert_eq!(python_view(stack), report.printed[0]);
        let native: Vec<_> = stack.frames.iter().filter(|frame| !frame.python).collect();
        assert_eq!((native.len(), &*native[0].function), (MAX_FRAMES + 1, LEFT_OUT));
    });
}

#[test]
fn a_thread_that_python_does_not_know_has_native_frames() {
    in_releases(&RELEASES, "native_thread", "", |report| assert_eq!(report.stacks[0].names(), ["enter", "inner"]));
}

#[test]
fn launches_before_and_after_the_interpreter_ends() {
    in_releases(&RELEASES, "exiting", "", |report| {
        assert_eq!(report.stacks.iter().map(python_view).collect::<Vec<_>>(), [&report.printed[0], ""]);
        assert!(report.stacks[1].frames.iter().any(|frame| frame.function == "exit"), "{report:#?}");
    });
}

#[test]
fn other_pythons_give_native_stacks_and_say_so() {
    in_releases(&["3.9"], "mixed", "", |report| {
        assert_native_only(&report.stacks[0]);
        let [problem] = &report.problems[..] else { panic!("{:?}", report.problems) };
        assert!(problem.starts_with("cannot read the frames of Python 3.9."), "{problem}");
        assert!(problem.contains("Use CPython 3.10 to 3.15"), "{problem}");
    });
}

#[test]
fn a_libpython_loaded_late_and_privately_is_found() {
    let Some(pythons) = tool("pythons") else { return };
    let Some(compiler) = Compiler::new() else { return };
    let embed = compiler.build("embed.c", "embed", &[]);
    // conda-forge's 3.15 has no shared library.
    for release in RELEASES.into_iter().filter(|&release| release != "3.15") {
        let home = pythons.join(release);
        let report =
            run(Command::new(&embed).arg(home.join(format!("lib/libpython{release}.so"))).env("PYTHONHOME", home));
        let stacks: Vec<_> = report.stacks.iter().map(short_names).collect();
        assert_eq!(stacks, ["_start main", "_start main run_script <module> step builtin"], "{release}");
    }
}

#[test]
fn modules_have_their_names_and_never_that_of_one_that_was_freed() {
    let Some(pythons) = tool("pythons") else { return };
    let named = ["none", "Net.blocks.größe", "Net#2.blocks.größe", "Net.late", "Net.Loss", "Net"];
    for release in RELEASES {
        let mut python = Command::new(pythons.join(release).join("bin/python3"));
        let report = run(python.args(["-I", "-Xutf8"]).args([source("modules.py"), probe()]));
        assert_eq!(report.printed, [&named[..], &["Loss", "Net"].repeat(100)].concat(), "{release}");
    }
}
