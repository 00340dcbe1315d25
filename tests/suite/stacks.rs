//! `record --stacks` on known call chains in C, Rust and Python, on the mock and through the real HIP.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, OnceLock};

use gputrace_backend_mock::{Call, Name};
use gputrace_core::{Category, Detail, Frame, Place, Slice, Stack};
use gputrace_testkit::{output_of, program, repository, tool, wait_until};
use serde_json::{Value, json};

use crate::attribution::columns;
use crate::rig::QUEUE;
use crate::sandbox::{Outcome, Sandbox, TRACE};

const LEFT_OUT: &str = "(deeper frames left out)";
const LIMIT: usize = 128;

fn source(name: &str) -> PathBuf {
    repository().join("tests/stacks").join(name)
}

/// The programs, and in `mock` under them the library that they launch through.
fn programs() -> Option<&'static PathBuf> {
    static BUILT: OnceLock<Option<PathBuf>> = OnceLock::new();
    let build = || {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("stacks");
        std::fs::create_dir_all(folder.join("mock")).unwrap();
        #[allow(unsafe_code)]
        // SAFETY: the enum's representation puts its tag first.
        let tag = |call: Call<'_>| unsafe { *std::ptr::from_ref(&call).cast::<u8>() };
        let launch = tag(Call::Launch { kernel: Name::new(""), queue: QUEUE, duration_ns: 0 });
        let tags = format!("-DLAUNCH={launch} -DSYNCHRONIZE={}", tag(Call::Synchronize));
        let c = "-O2 -fomit-frame-pointer -Wall -Werror";
        let commands = [
            ("c++", "gpu.cpp", format!("{c} {tags} -shared -fPIC -o mock/libgpu.so -ldl")),
            ("cc", "../../stacks/tests/programs/plugin.c", format!("{c} -DINNER=inner -shared -fPIC -o plugin.so")),
            ("cc", "chains.c", format!("{c} -pthread -o c -Lmock -lgpu -ldl")),
            ("cc", "chains.c", format!("{c} -pthread -o stripped -s -Lmock -lgpu -ldl")),
            ("c++", "operators.cpp", format!("{c} -shared -fPIC -o operators.so -Lmock -lgpu")),
            ("rustc", "chains.rs", "--edition=2024 -O -o rust -Lmock".into()),
        ];
        for (compiler, file, flags) in commands {
            output_of(Command::new(program(compiler)?).current_dir(&folder).arg(source(file)).args(flags.split(' ')));
        }
        Some(folder)
    };
    BUILT.get_or_init(build).as_ref()
}

/// Builds one of the sources in tests/stacks against HIP.
#[cfg(feature = "rocm")]
pub fn build_for_hip(file: &str, output: &Path, flags: &str) -> Option<()> {
    let rocm = crate::fake_gpu::folder()?;
    let mut compiler = gputrace_testkit::rocm_compiler("6.2")?;
    compiler.arg(source(file)).arg("-o").arg(output).arg("-L").arg(rocm.join("hip/lib"));
    compiler.arg(crate::fake_gpu::linker_flags()?);
    output_of(compiler.args(["-O2", "-lamdhip64"]).args(flags.split(' ')));
    Some(())
}

/// A place to record in, with `$ON` to put before a command.
pub fn on_mock() -> Option<Sandbox> {
    let folder = programs()?;
    Some(Sandbox::new().with("PROGRAMS", folder).with("GPU", folder.join("mock")).with("ON", "env"))
}

#[cfg(feature = "rocm")]
fn on_hip() -> Option<Sandbox> {
    static BUILT: OnceLock<Option<()>> = OnceLock::new();
    let folder = programs()?;
    let sandbox = crate::fake_gpu::sandbox("gfx90a")?;
    let gpu = folder.join(format!("hip-{}", crate::fake_gpu::release()));
    std::fs::create_dir_all(&gpu).unwrap();
    (*BUILT.get_or_init(|| build_for_hip("gpu.cpp", &gpu.join("libgpu.so"), "-shared -fPIC")))?;
    let on = format!("{}/on gfx90a env", crate::fake_gpu::folder()?.display());
    let [_, _, plugin] = ["c", "rust", "plugin.so"].map(|name| sandbox.adopt(&folder.join(name)));
    Some(sandbox.with("PROGRAMS", plugin.parent()?).with("GPU", gpu).with("ON", on))
}

pub fn on_each_gpu() -> Vec<Sandbox> {
    let sandboxes = [
        on_mock(),
        #[cfg(feature = "rocm")]
        on_hip(),
    ];
    sandboxes.into_iter().flatten().collect()
}

/// Returns each call's stack.
fn record(sandbox: &Sandbox, options: &str, command: &str) -> (Outcome, Vec<Option<Arc<Stack>>>) {
    let outcome = sandbox.run(&format!(r#"record {options} -- timeout 120 $ON LD_LIBRARY_PATH="$GPU" {command}"#));
    outcome.is_complete();
    let stack = |detail| if let Detail::Call(call) = detail { call.stack } else { None };
    (outcome, sandbox.slices(Category::Api).into_iter().map(|call| stack(call.detail)).collect())
}

fn python(release: &str) -> Option<String> {
    let python = tool("pythons")?.join(release).join("bin/python3");
    let script = source("chains.py");
    Some(format!(r#"{} -I {} "$GPU/libgpu.so" "$PROGRAMS/plugin.so""#, python.display(), script.display()))
}

fn names(stack: &Option<Arc<Stack>>, keeps: impl Fn(&Frame) -> bool) -> String {
    let Some(stack) = stack else { return String::new() };
    let frames = stack.frames.iter().filter(|frame| keeps(frame));
    frames.map(|frame| &*frame.function).collect::<Vec<_>>().join(" ")
}

/// The frames of the C library and of ctypes differ between machines.
fn is_fixed(frame: &Frame) -> bool {
    !["libc.so", "libffi", "_ctypes"].iter().any(|name| frame.file_name().starts_with(name))
}

#[test]
fn c_chains_come_back_exactly() {
    for sandbox in on_each_gpu() {
        let (_, stacks) = record(&sandbox, "--stacks native", r#""$PROGRAMS/c" "$PROGRAMS/plugin.so""#);
        let worker = "worker outer leaf launch";
        let deep = format!("{LEFT_OUT} {}leaf launch", "recurse ".repeat(LIMIT - 2));
        let expected = [
            "_start main enter inner leaf launch",
            "_start main outer leaf launch",
            worker,
            worker,
            worker,
            &deep,
            "_start main synchronize",
        ];
        assert_eq!(Vec::from_iter(stacks.iter().map(|stack| names(stack, is_fixed))), expected);
        assert_eq!(names(&stacks[0], |frame| frame.file_name() == "plugin.so"), "enter inner");
        let folded = sandbox.run(&format!("export {TRACE} --format folded -o /dev/stdout"));
        folded.prints(";main;outer;leaf;launch;plain ").prints(";worker;outer;leaf;launch;plain ");
    }
}

#[test]
fn rust_chains_come_back_exactly() {
    for sandbox in on_each_gpu() {
        let (_, stacks) = record(&sandbox, "--stacks all", r#""$PROGRAMS/rust""#);
        // Rust's newer mangling also names our functions in the type arguments of the standard library's.
        let own = ["chains::", "<chains::", "launch", LEFT_OUT];
        let is_own = |frame: &Frame| own.iter().any(|name| frame.function.starts_with(name));
        let found = stacks.iter().map(|stack| names(stack, is_own).replace("chains::", "").replace(['<', '>'], ""));
        let deep = format!("{LEFT_OUT} {}Model::forward launch", "recurse ".repeat(LIMIT - 2));
        let expected = ["main recurse Model::forward launch", "worker recurse recurse Model::forward launch", &deep];
        assert_eq!(Vec::from_iter(found), expected);
    }
}

#[test]
fn python_chains_are_pythons_own_with_the_native_frames_between() {
    for (sandbox, releases) in on_each_gpu().into_iter().zip([&["3.10", "3.12", "3.14t", "3.15"][..], &["3.12"]]) {
        for command in releases.iter().filter_map(|release| python(release)) {
            let (outcome, mut stacks) = record(&sandbox, "--stacks all", &command);
            let synchronize = stacks.remove(3).unwrap();
            for (stack, theirs) in stacks.iter().zip(outcome.stdout.lines()) {
                let ours = stack.as_ref().unwrap().frames.iter().filter_map(|frame| match frame.place {
                    Place::Line(line @ 1..) => Some(format!("{}:{line}", frame.function.rsplit('.').next()?)),
                    _ => None,
                });
                let theirs: Vec<_> = theirs.split(' ').skip(1).collect();
                assert_eq!(Vec::from_iter(ours), theirs[theirs.len().saturating_sub(LIMIT)..]);
            }
            assert_eq!((stacks.len(), outcome.stdout.lines().count()), (4, 4));
            assert_eq!(names(&stacks[0], is_fixed), "<module> through_c enter inner called_back launch launch");
            assert_eq!(&*stacks[2].as_ref().unwrap().frames[0].function, LEFT_OUT);
            let script = std::fs::read_to_string(source("chains.py")).unwrap();
            let line = 1 + script.lines().position(|line| line.contains("gpu.synchronize()")).unwrap();
            assert_eq!(synchronize.line().as_deref(), Some(&*format!("chains.py:{line}")));
        }
    }
}

#[test]
fn operators_and_phases_come_from_the_frames() {
    let Some(sandbox) = on_mock() else { return };
    let Some(pythons) = tool("pythons") else { return };
    let script = "import ctypes, os, torch.optim.sgd
library = ctypes.CDLL(os.environ['PROGRAMS'] + '/operators.so')
library.start()
library.forward()
library.backward()
torch.optim.sgd.step(library)
library.launch()";
    sandbox.write("train.py", script).write("torch/optim/sgd.py", "def step(library): library.update()");
    let operators = |options| {
        record(&sandbox, options, &format!("{}/3.12/bin/python3 train.py", pythons.display()));
        let row =
            |operator: &Value| json!([operator["name"], columns(&operator["parts"], &["phase", "autograd_node"])]);
        Value::from_iter(sandbox.report(TRACE)["by_op"].as_array().unwrap().iter().map(row))
    };
    let expected = |forward, optimizer| {
        let addmm = json!(["aten::addmm", [[forward, null], ["backward", "AddmmBackward0"]]]);
        json!([addmm, [null, [[null, null]]], ["aten::add_", [[optimizer, null]]]])
    };
    assert_eq!(operators("--stacks all"), expected(Some("forward"), Some("optimizer")));
    assert_eq!(operators("--stacks native"), expected(None, None));
}

#[test]
fn each_mode_has_only_its_frames() {
    let Some(sandbox) = on_mock() else { return };
    let Some(command) = python("3.12") else { return };
    let first = |options| record(&sandbox, options, &command).1.remove(0);
    assert_eq!(names(&first("--stacks python"), |_| true), "<module> through_c called_back launch");
    let native = first("--stacks native");
    assert_eq!(names(&native, |frame| frame.line().is_some() || frame.file.ends_with("plugin.so")), "enter inner");
    assert_eq!(first(""), None);
    sandbox.run("record --stacks some -- true").exits(2).says("native, python, all");
}

#[test]
fn an_unknown_python_gives_native_stacks_and_says_so() {
    let Some(sandbox) = on_mock() else { return };
    let Some(command) = python("3.9") else { return };
    for options in ["--stacks all", "--stacks python"] {
        let (outcome, stacks) = record(&sandbox, options, &command);
        outcome.says("cannot read the frames of Python 3.9");
        assert_eq!(
            names(&stacks[0], |frame| frame.line().is_some() || frame.file.ends_with("plugin.so")),
            "enter inner"
        );
    }
    record(&sandbox, "--stacks python", r#""$PROGRAMS/rust""#).0.says("the program has no CPython");
}

#[test]
fn a_stripped_program_has_its_module_and_offsets() {
    let Some(sandbox) = on_mock() else { return };
    let [whole, stripped] = ["c", "stripped"].map(|name| {
        record(&sandbox, "--stacks all", &format!(r#""$PROGRAMS/{name}" "$PROGRAMS/plugin.so""#)).1.remove(1)
    });
    let own = whole.as_ref().unwrap().frames.iter().filter(|frame| frame.file_name() == "c");
    let offset = |frame: &Arc<Frame>| if let Place::Offset(offset) = frame.place { offset } else { 0 };
    let expected: Vec<_> = own.map(|frame| format!("stripped+{:#x}", offset(frame))).chain(["launch".into()]).collect();
    assert_eq!((names(&stripped, is_fixed), expected.len()), (expected.join(" "), 5));
}

#[test]
fn a_killed_program_keeps_the_stack_of_the_call_that_it_hung_in() {
    let has_the_stack = |sandbox: &Sandbox| {
        let last = sandbox.slices(Category::Api).pop();
        let Some(Slice { end: None, detail: Detail::Call(call), .. }) = last else { return false };
        names(&call.stack, |_| true).contains("gputrace::main")
    };
    let sandbox = Sandbox::new();
    let recording = sandbox.start("--stacks native", r#""$GPUTRACE" simulate --kernels 10 --end hang"#);
    // The writer must have named the frames before the kill. A dump shows when it has.
    let dump = format!("dump {} -o {TRACE}", recording.program());
    wait_until("a dump has the stack of the call that hangs", || {
        sandbox.run(&dump);
        sandbox.path(TRACE).exists() && has_the_stack(&sandbox)
    });
    std::fs::remove_file(sandbox.path(TRACE)).unwrap();
    recording.kill_program();
    assert!(has_the_stack(&sandbox));
}

#[test]
fn a_compiled_kernel_has_its_source_nodes_and_the_programs_line() {
    let Some((sandbox, pythons)) = on_mock().zip(tool("pythons")) else { return };
    let name = format!("c{}", "a2".repeat(26).split_at(51).0);
    let generated = "from triton.jit import Kernel
def call():
    # Topologically Sorted Source Nodes: [linear_39, silu_5], Original ATen: [aten.mm, aten.silu]
    Kernel().run()";
    let triton = "import ctypes, os
gpu = ctypes.CDLL(os.environ['GPU'] + '/libgpu.so')
gpu.start()
class Kernel:
    def run(self): gpu.launch()";
    sandbox.write(&format!("{name}.py"), generated).write("site-packages/triton/jit.py", triton);
    sandbox.write("train.py", format!("import {name} as compiled\ncompiled.call()"));
    record(
        &sandbox,
        "--stacks all",
        &format!("PYTHONPATH=site-packages {}/3.12/bin/python3 train.py", pythons.display()),
    );
    let args = [("operator", "plain"), ("line", "train.py:2"), ("source_nodes", "linear_39, silu_5")];
    let args = args.map(|(name, text)| (name.into(), gputrace_core::Value::Text(text.into())));
    assert_eq!(sandbox.slices(Category::Kernel)[0].args, args.into_iter().collect());
    sandbox.run(&format!("report {TRACE} --by module")).prints("compiled from linear_39, silu_5");
    sandbox.run(&format!("report {TRACE} --by stack")).prints("compiled from linear_39, silu_5");
}
