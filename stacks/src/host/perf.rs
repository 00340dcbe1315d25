//! The registers and the stack of a thread that is running. Only the kernel can see them, at a timer's interrupt.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use gputrace_core::ThreadId;

use crate::native::Registers;

const STACK_BYTES: usize = 32 << 10;
/// A power of two, and whole pages of any size.
const RING_BYTES: usize = 64 << 10;
const TIMER_NS: u64 = 20_000;
/// The timer's interrupts are passed over while the thread is in the kernel.
const PATIENCE: libc::timespec = libc::timespec { tv_sec: 0, tv_nsec: 300_000 };

// From linux/perf_event.h.
const TYPE_SOFTWARE: u32 = 1;
const TASK_CLOCK: u64 = 1;
const SAMPLE_REGS_AND_STACK: u64 = 1 << 12 | 1 << 13;
const DISABLED_AND_USER_ONLY: u64 = 1 | 1 << 5 | 1 << 6;
const FLAG_FD_CLOEXEC: libc::c_ulong = 8;
const IOC_DISABLE: libc::Ioctl = 0x2401;
const IOC_REFRESH: libc::Ioctl = 0x2402;
const RECORD_SAMPLE: u32 = 9;
/// The frame pointer, the stack pointer and the program counter, which come in that order.
const REGISTERS: u64 = if cfg!(target_arch = "aarch64") { 1 << 29 | 1 << 31 | 1 << 32 } else { 7 << 6 };

#[derive(Default)]
#[repr(C)]
struct Attributes {
    kind: u32,
    size: u32,
    config: u64,
    sample_period: u64,
    sample_type: u64,
    read_format: u64,
    flags: u64,
    wakeup_events: u32,
    breakpoint_type: u32,
    unused: [u64; 3],
    sample_regs_user: u64,
    sample_stack_user: u32,
    clock: i32,
}

#[repr(C)]
struct Record {
    kind: u32,
    misc_and_size: u32,
    abi: u64,
    fp: u64,
    sp: u64,
    pc: u64,
    stack_bytes: u64,
    stack: [u8; STACK_BYTES],
    stack_bytes_read: u64,
}

/// A filter may answer a call that it does not know by killing the process, as systemd's does by default.
pub fn is_safe_to_try() -> bool {
    let status = std::fs::read_to_string("/proc/thread-self/status").unwrap_or_default();
    status.lines().any(|line| line.strip_prefix("Seccomp:").is_some_and(|mode| mode.trim() == "0"))
}

/// The stack is from its pointer up. An error if the system refuses, and `None` if the thread did not run meanwhile.
pub fn snapshot(thread: ThreadId) -> std::io::Result<Option<(Registers, Vec<u8>)>> {
    let event = open(thread)?;
    let fd = event.as_raw_fd();
    // SAFETY: the ring is read only within its mapping, once the kernel has stopped writing to it.
    unsafe {
        let page_bytes = libc::sysconf(libc::_SC_PAGESIZE) as usize;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let ring = libc::mmap(std::ptr::null_mut(), page_bytes + RING_BYTES, access, libc::MAP_SHARED, fd, 0);
        if ring == libc::MAP_FAILED {
            return Err(std::io::Error::last_os_error());
        }
        libc::ioctl(fd, IOC_REFRESH, 1);
        libc::ppoll(&mut libc::pollfd { fd, events: libc::POLLIN, revents: 0 }, 1, &PATIENCE, std::ptr::null());
        // Closing is not enough: a child that was forked meanwhile has the descriptor too.
        libc::ioctl(fd, IOC_DISABLE, 0);
        let snapshot = decode(&*ring.byte_add(page_bytes).cast());
        libc::munmap(ring, page_bytes + RING_BYTES);
        Ok(snapshot)
    }
}

fn open(thread: ThreadId) -> std::io::Result<OwnedFd> {
    let attributes = Attributes {
        kind: TYPE_SOFTWARE,
        size: size_of::<Attributes>() as u32,
        config: TASK_CLOCK,
        sample_period: TIMER_NS,
        sample_type: SAMPLE_REGS_AND_STACK,
        flags: DISABLED_AND_USER_ONLY,
        wakeup_events: 1,
        sample_regs_user: REGISTERS,
        sample_stack_user: STACK_BYTES as u32,
        ..Attributes::default()
    };
    // SAFETY: the attributes have the kernel's layout, and the descriptor is new.
    unsafe {
        match libc::syscall(libc::SYS_perf_event_open, &attributes, thread.0, -1, -1, FLAG_FD_CLOEXEC) {
            -1 => Err(std::io::Error::last_os_error()),
            fd => Ok(OwnedFd::from_raw_fd(fd as _)),
        }
    }
}

fn decode(record: &Record) -> Option<(Registers, Vec<u8>)> {
    if record.kind != RECORD_SAMPLE || record.abi == 0 || record.stack_bytes != STACK_BYTES as u64 {
        return None;
    }
    let registers = Registers { pc: record.pc as usize, sp: record.sp as usize, fp: record.fp as usize };
    Some((registers, record.stack.get(..record.stack_bytes_read as usize)?.to_vec()))
}
