//! Two ways to read the program's memory: straight, for what the calling thread owns, and through the kernel, for what
//! another thread may change or free at any moment.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::cell::RefCell;
use std::io;

/// It divides the size of a page, so a block is readable as a whole or not at all.
const BLOCK_BYTES: usize = 1024;
const BLOCKS: usize = 64;
const PAGE_BYTES: usize = 4096;

pub trait Memory {
    /// Whether what is read may be half changed, or no longer what it was.
    const RACES: bool;

    /// Zeros where nothing can be read.
    fn array<const N: usize>(&self, address: usize) -> [u8; N];

    /// Shorter where nothing can be read.
    fn bytes(&self, address: usize, len: usize) -> Cow<'_, [u8]>;

    /// What is read next is read anew.
    fn forget(&self) {}

    #[inline(always)]
    fn word(&self, object: usize, offset: usize) -> usize {
        usize::from_ne_bytes(self.array(object.wrapping_add(offset)))
    }

    #[inline(always)]
    fn int(&self, object: usize, offset: usize) -> u32 {
        u32::from_ne_bytes(self.array(object.wrapping_add(offset)))
    }

    #[inline(always)]
    fn byte(&self, object: usize, offset: usize) -> u8 {
        u8::from_ne_bytes(self.array(object.wrapping_add(offset)))
    }
}

pub struct Direct(());

impl Direct {
    /// # Safety
    /// Only fields of structures that stay alive and unchanged are read through it.
    #[inline(always)]
    pub unsafe fn new() -> &'static Self {
        &Self(())
    }
}

impl Memory for Direct {
    const RACES: bool = false;

    #[inline(always)]
    fn array<const N: usize>(&self, address: usize) -> [u8; N] {
        // SAFETY: by the promise made to `new`.
        unsafe { (address as *const [u8; N]).read() }
    }

    #[inline(always)]
    fn bytes(&self, address: usize, len: usize) -> Cow<'_, [u8]> {
        // SAFETY: by the promise made to `new`.
        Cow::Borrowed(unsafe { std::slice::from_raw_parts(address as *const u8, len) })
    }
}

/// Any address is safe to read. It keeps what it has read until told to [forget](Memory::forget).
pub struct Checked {
    pid: libc::pid_t,
    blocks: RefCell<Box<[Block]>>,
}

#[derive(Clone)]
struct Block {
    start: Option<usize>,
    bytes: [u8; BLOCK_BYTES],
}

impl Checked {
    /// Fails where a sandbox refuses the system call.
    pub fn new() -> io::Result<Self> {
        let blocks = vec![Block { start: None, bytes: [0; BLOCK_BYTES] }; BLOCKS];
        // Any of the process's threads will do, and the first may have ended.
        let memory =
            Self { pid: gputrace_process::guest::gettid() as libc::pid_t, blocks: RefCell::new(blocks.into()) };
        match memory.copy(&raw const memory as usize, &mut [0]) {
            0 => Err(io::Error::last_os_error()),
            _ => Ok(memory),
        }
    }

    /// Returns how many bytes could be read.
    fn copy(&self, address: usize, into: &mut [u8]) -> usize {
        // A read stops early only between two of these.
        let mut pages = Vec::new();
        let mut start = address;
        let Some(end) = address.checked_add(into.len()) else { return 0 };
        while start < end {
            let len = (PAGE_BYTES - start % PAGE_BYTES).min(end - start);
            pages.push(libc::iovec { iov_base: start as _, iov_len: len });
            start += len;
        }
        let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
        // SAFETY: the kernel writes only into `into`, and checks every address that it reads.
        let read = unsafe { libc::process_vm_readv(self.pid, &local, 1, pages.as_ptr(), pages.len() as _, 0) };
        read.max(0) as usize
    }
}

impl Memory for Checked {
    const RACES: bool = true;

    fn forget(&self) {
        for block in self.blocks.borrow_mut().iter_mut() {
            block.start = None;
        }
    }

    fn array<const N: usize>(&self, address: usize) -> [u8; N] {
        let offset = address % BLOCK_BYTES;
        let start = address - offset;
        let block = &mut self.blocks.borrow_mut()[start / BLOCK_BYTES % BLOCKS];
        if block.start != Some(start) {
            block.start = Some(start);
            let read = self.copy(start, &mut block.bytes);
            block.bytes[read..].fill(0);
        }
        // Only a field at a wrong address lies across two blocks.
        block.bytes[offset..].first_chunk().copied().unwrap_or([0; N])
    }

    fn bytes(&self, address: usize, len: usize) -> Cow<'_, [u8]> {
        let mut bytes = vec![0; len];
        let read = self.copy(address, &mut bytes);
        bytes.truncate(read);
        Cow::Owned(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wild_addresses_read_as_nothing() {
        let memory = Checked::new().unwrap();
        for address in [0, 8, 1 << 47, usize::MAX - 7, usize::MAX] {
            assert_eq!(memory.word(address, 16), 0);
            assert!(memory.bytes(address, 100).is_empty());
        }
    }

    #[test]
    fn a_change_shows_once_the_old_value_is_forgotten() {
        let memory = Checked::new().unwrap();
        let word = std::sync::atomic::AtomicUsize::new(5);
        assert_eq!(memory.word(word.as_ptr() as usize, 0), 5);
        word.store(6, std::sync::atomic::Ordering::SeqCst);
        assert_eq!(memory.word(word.as_ptr() as usize, 0), 5);
        memory.forget();
        assert_eq!(memory.word(word.as_ptr() as usize, 0), 6);
    }
}
