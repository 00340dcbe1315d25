//! What the kernel says of a thread, without stopping it.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Read};

use gputrace_core::{ThreadId, ThreadState};
use libc::c_long;

use crate::native::Registers;

const IO_CALLS: [c_long; 27] = [
    libc::SYS_read,
    libc::SYS_write,
    libc::SYS_readv,
    libc::SYS_writev,
    libc::SYS_pread64,
    libc::SYS_pwrite64,
    libc::SYS_preadv,
    libc::SYS_pwritev,
    libc::SYS_openat,
    libc::SYS_close,
    libc::SYS_statx,
    libc::SYS_newfstatat,
    libc::SYS_getdents64,
    libc::SYS_fsync,
    libc::SYS_fdatasync,
    libc::SYS_msync,
    libc::SYS_connect,
    libc::SYS_accept4,
    libc::SYS_sendto,
    libc::SYS_recvfrom,
    libc::SYS_sendmsg,
    libc::SYS_recvmsg,
    libc::SYS_ppoll,
    libc::SYS_pselect6,
    libc::SYS_epoll_pwait,
    libc::SYS_io_getevents,
    libc::SYS_io_uring_enter,
];
/// Newer processors have only the calls that replaced these.
#[cfg(target_arch = "x86_64")]
const OLD_IO_CALLS: [c_long; 6] =
    [libc::SYS_select, libc::SYS_poll, libc::SYS_epoll_wait, libc::SYS_accept, libc::SYS_open, libc::SYS_stat];
#[cfg(not(target_arch = "x86_64"))]
const OLD_IO_CALLS: [c_long; 0] = [];

#[derive(Clone, Copy)]
pub enum Scheduling {
    /// On a processor, or waiting for one.
    Runnable,
    Blocked {
        state: ThreadState,
        /// The address of the lock that it waits for.
        futex: Option<usize>,
        /// Without the frame pointer.
        registers: Option<Registers>,
    },
}

/// `None` once the thread has ended.
pub fn cpu_ns(thread: ThreadId) -> Option<u64> {
    // As pthread_getcpuclockid makes it: of one thread, by the scheduler's count.
    let clock = (!(thread.0 as libc::clockid_t) << 3) | 6;
    let mut time = libc::timespec::default();
    // SAFETY: `time` is writable.
    let status = unsafe { libc::clock_gettime(clock, &mut time) };
    if status == 0 { Some(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64) } else { None }
}

/// With the system call that it is in. gVisor has no such file.
pub fn in_detail(thread: ThreadId) -> io::Result<Scheduling> {
    parse_call(&read(thread, "syscall")?).ok_or_else(|| io::ErrorKind::InvalidData.into())
}

pub fn in_brief(thread: ThreadId) -> io::Result<Scheduling> {
    let line = read(thread, "stat")?;
    // The thread's name may hold anything.
    match line.rsplit_once(") ").and_then(|(_, rest)| rest.chars().next()) {
        Some('R') => Ok(Scheduling::Runnable),
        Some(_) => Ok(Scheduling::Blocked { state: ThreadState::Waiting, futex: None, registers: None }),
        None => Err(io::ErrorKind::InvalidData.into()),
    }
}

/// No file is kept open: the descriptors are the program's, to count or to close.
fn read(thread: ThreadId, name: &str) -> io::Result<String> {
    let mut buffer = [0; 256];
    let len = File::open(format!("/proc/self/task/{}/{name}", thread.0))?.read(&mut buffer)?;
    Ok(String::from_utf8_lossy(&buffer[..len]).into_owned())
}

/// The call's number and its six arguments, or -1, and then the stack pointer and the program counter.
fn parse_call(line: &str) -> Option<Scheduling> {
    let (number, rest) = match line.trim_end().split_once(' ') {
        Some((number, rest)) => (number.parse::<c_long>().ok()?, rest),
        None => return if line.starts_with("running") { Some(Scheduling::Runnable) } else { None },
    };
    let words = rest.split(' ').map(|word| usize::from_str_radix(word.strip_prefix("0x")?, 16).ok());
    let words: Vec<usize> = words.collect::<Option<_>>()?;
    let &[sp, pc] = words.last_chunk()?;
    // Python before 3.11 sleeps by selecting among no files.
    let is_select = number == libc::SYS_pselect6 || OLD_IO_CALLS.first() == Some(&number);
    let state = match number {
        libc::SYS_nanosleep | libc::SYS_clock_nanosleep => ThreadState::Sleeping,
        _ if is_select && words[0] == 0 => ThreadState::Sleeping,
        _ if IO_CALLS.contains(&number) || OLD_IO_CALLS.contains(&number) => ThreadState::Io,
        _ => ThreadState::Waiting,
    };
    let futex = if number == libc::SYS_futex { Some(words[0]) } else { None };
    Some(Scheduling::Blocked { state, futex, registers: Some(Registers { pc, sp, fp: 0 }) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_is_known_by_the_call_that_it_is_in() {
        let parse = |line: String| match parse_call(&line)? {
            Scheduling::Runnable => Some((ThreadState::Running, None, 0)),
            Scheduling::Blocked { state, futex, registers } => Some((state, futex, registers?.sp)),
        };
        let call = |number, first: usize| parse(format!("{number} {first:#x} 0x1 0x2 0x3 0x4 0x5 0x70 0x90\n"));
        assert_eq!(parse("running\n".into()), Some((ThreadState::Running, None, 0)));
        assert_eq!(parse("-1 0x70 0x90\n".into()), Some((ThreadState::Waiting, None, 0x70)));
        assert_eq!(call(libc::SYS_futex, 0x40), Some((ThreadState::Waiting, Some(0x40), 0x70)));
        assert_eq!(call(libc::SYS_pselect6, 0), Some((ThreadState::Sleeping, None, 0x70)));
        assert_eq!(call(libc::SYS_pselect6, 4), Some((ThreadState::Io, None, 0x70)));
        assert_eq!(["", "7", "7 0x1", "x 0x1 0x2"].map(|line| parse(line.into())), [None; 4]);
    }
}
