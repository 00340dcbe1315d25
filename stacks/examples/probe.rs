//! Stands in for the agent in the tests' C and Python programs.
#![allow(unsafe_code, clippy::print_stdout)]

use std::cell::RefCell;
use std::sync::{Mutex, OnceLock};

use gputrace_stacks::{Capturer, Context, Modules, Options, StackMemo};

static CAPTURER: OnceLock<Capturer> = OnceLock::new();
static STACKS: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

/// Takes every kind of frame but the one that `PROBE_WITHOUT` names.
fn capturer() -> &'static Capturer {
    CAPTURER.get_or_init(|| {
        let without = std::env::var("PROBE_WITHOUT").unwrap_or_default();
        Capturer::new(Options { native: without != "native", python: without != "python" })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn launch() {
    capturer().capture(|raw| STACKS.lock().unwrap().push(raw.to_vec()));
    // Other threads may have the smallest stack, which has no room for this, nor for any of PyTorch's operators.
    if gputrace_process::guest::gettid() == std::process::id() {
        check_memo();
    }
}

/// What the thread recognises must be what it would find by walking, which an empty memo does.
fn check_memo() {
    thread_local!(static MEMO: RefCell<StackMemo> = RefCell::default());
    let take = |memo: &mut StackMemo| (memo.take_in(capturer(), Context::default()), memo.take_python(capturer()));
    let _ = MEMO.try_with(|memo| assert_eq!(take(&mut memo.borrow_mut()), take(&mut StackMemo::default())));
}

#[unsafe(no_mangle)]
pub extern "C" fn launch_and_forget() -> usize {
    capturer().capture(|raw| raw.len())
}

/// Prints the stacks taken since the last report, and then the problems.
#[unsafe(no_mangle)]
pub extern "C" fn report() {
    let mut resolver = capturer().resolver();
    for raw in STACKS.lock().unwrap().drain(..) {
        println!("stack\t{}", raw.iter().map(|byte| format!("{byte:02x}")).collect::<String>());
        for frame in resolver.resolve(&raw) {
            let place = frame.offset.or(frame.line.map(u64::from)).unwrap_or(0);
            println!("{:?}\t{}\t{}\t{place}", frame.kind, frame.function, frame.file);
        }
    }
    for problem in capturer().problems() {
        println!("problem\t{problem}");
    }
}

/// Prints the name of the PyTorch module that the thread is in.
#[unsafe(no_mangle)]
pub extern "C" fn print_module() {
    let modules = Modules::new(capturer().clone()).unwrap();
    // SAFETY: Python calls this through ctypes.
    println!("{}", unsafe { modules.name_current() }.map_or("none", |id| modules.name(id)));
}
