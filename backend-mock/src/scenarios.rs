//! Programs that are hard on a tracer. tests/rocm/program.cpp has the same ones for HIP.

use std::io::Write;

use gputrace_core::Queue;

use crate::{Call, Driver, HostThread, Name};

const QUEUE: Queue = Queue { device: 0, stream: 7 };
const MILLISECOND: u64 = 1_000_000;

pub type Scenario = fn(&dyn Driver, u64);

pub const ALL: [(&str, Scenario); 7] = [
    ("steps", steps),
    ("flood", flood),
    ("threads", threads),
    ("names", names),
    ("forks", forks),
    ("unmarked", unmarked),
    ("odd-kernels", odd_kernels),
];

fn step(driver: &dyn Driver, thread: &mut HostThread, name: &str, kernels: u64, pause_ns: u64) {
    driver.call(thread, &Call::Push(Name::new(name)));
    for _ in 0..kernels {
        driver.call(thread, &Call::Launch { kernel: Name::new("plain"), queue: QUEUE, duration_ns: 100 });
    }
    if pause_ns > 0 {
        thread.spend(pause_ns);
    }
    driver.call(thread, &Call::Pop);
}

fn print(number: impl std::fmt::Display) {
    let _ = writeln!(std::io::stdout(), "{number}");
}

/// Steps of 10 kernels, of which every 200th is slow. After each it prints how many kernels it has launched.
fn steps(driver: &dyn Driver, count: u64) {
    let thread = &mut HostThread::current();
    for number in 1..=count {
        let pause_ms = if number % 200 == 0 { 400 } else { 1 };
        step(driver, thread, &format!("step {number}"), 10, pause_ms * MILLISECOND);
        print(number * 10);
    }
}

/// Prints the count once they have all been launched.
fn flood(driver: &dyn Driver, count: u64) {
    step(driver, &mut HostThread::current(), "flood", count, 0);
    print(count);
}

/// About that many kernels, in steps of 50 layers that no range marks.
fn unmarked(driver: &dyn Driver, count: u64) {
    let thread = &mut HostThread::current();
    let step = [&["embed"][..], &["norm", "gemm", "attention", "gemm"].repeat(50), &["sample"]].concat();
    for _ in 0..count.div_ceil(step.len() as u64) {
        for kernel in &step {
            driver.call(thread, &Call::Launch { kernel: Name::new(kernel), queue: QUEUE, duration_ns: 3000 });
        }
        driver.call(thread, &Call::Synchronize);
    }
}

/// Each has a stream of its own, and a name that would break out of quotes. Then it sleeps until it is killed.
fn odd_kernels(driver: &dyn Driver, count: u64) {
    let thread = &mut HostThread::current();
    for stream in 0..count as u32 {
        let name = format!("a\"}} 1\nforged{{b=\"\\ é {stream}");
        driver.call(
            thread,
            &Call::Launch { kernel: Name::new(&name), queue: Queue { device: 0, stream }, duration_ns: 100 },
        );
    }
    thread.spend(u64::MAX);
}

fn threads(driver: &dyn Driver, count: u64) {
    for _ in 0..count {
        std::thread::scope(|scope| {
            scope.spawn(|| step(driver, &mut HostThread::current(), "brief", 1, 100_000));
        });
    }
}

/// Prints its peak memory in KiB, a quarter of the way and at the end.
fn names(driver: &dyn Driver, count: u64) {
    let thread = &mut HostThread::current();
    for number in 1..=count {
        let pause_ns = if number % 500 == 0 { MILLISECOND } else { 0 };
        let kernels = if number == 1 { 1 } else { 0 };
        step(driver, thread, &format!("request {number} of a server that names each one"), kernels, pause_ns);
        if number == count / 4 || number == count {
            let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
            if let Some(peak_kib) = status.split("VmHWM:").nth(1).and_then(|rest| rest.split_whitespace().next()) {
                print(peak_kib);
            }
        }
    }
}

/// Each child makes a range and runs its exit handlers.
#[allow(unsafe_code)]
fn forks(driver: &dyn Driver, count: u64) {
    let thread = &mut HostThread::current();
    for _ in 0..count {
        step(driver, thread, "parent", 10, 0);
        let mut status = 0;
        // SAFETY: the child calls only the driver, whose conduct after a fork is what is being tested.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                step(driver, thread, "child", 0, 0);
                libc::exit(0);
            }
            libc::waitpid(child, &mut status, 0);
        }
        assert_eq!(status, 0, "a forked child came to harm");
    }
}
