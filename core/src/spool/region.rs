//! The spool's memory: a file on tmpfs where one can be had, otherwise private pages.
#![allow(unsafe_code)]

use std::fs::{File, OpenOptions};
use std::io;
use std::mem::{MaybeUninit, size_of};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::gap_notes::{GapNotes, NoteSlot};
use super::protocol::{ChunkStates, Header, Slot};
use super::string_table::{self, StringTable};
use super::{CHUNK_BYTES, CHUNKS, ControlBlock, GAP_NOTES};

/// "gtspool" and the version of the format.
const MAGIC: u64 = u64::from_le_bytes(*b"gtspool6");

/// All zeros is an empty spool.
#[repr(C)]
struct Layout {
    magic: AtomicU64,
    control_block: ControlBlock,
    header: Header,
    gap_notes: [NoteSlot; GAP_NOTES],
    slots: [Slot; CHUNKS],
    chunks: [[u8; CHUNK_BYTES]; CHUNKS],
    strings: string_table::Storage,
}

/// A handle. Its copies share one mapping.
#[derive(Clone)]
pub struct Spool {
    layout: NonNull<Layout>,
    mapping: Arc<Mapping>,
}

struct Mapping {
    address: usize,
    /// Kept only for another process's spool, to ask about its lock.
    file: Option<File>,
}

// SAFETY: the mapping is reached only through atomics, the string table, and chunks that the protocol lends to one side.
unsafe impl Send for Spool {}
// SAFETY: as above.
unsafe impl Sync for Spool {}

impl Spool {
    pub const BYTES: usize = size_of::<Layout>();

    /// A shared spool is made only where this much is free.
    const ROOM_NEEDED: u64 = 40 << 20;

    /// What a tmpfs must have, in the words of a remedy.
    pub fn room_needed() -> String {
        format!("{} MB free, and {} MB more for each process", Self::ROOM_NEEDED >> 20, Self::BYTES.div_ceil(1 << 20))
    }

    fn new(layout: NonNull<Layout>, file: Option<File>) -> Self {
        Self { layout, mapping: Arc::new(Mapping { address: layout.as_ptr() as usize, file }) }
    }

    /// A spool that dies with the process.
    pub fn anonymous() -> io::Result<Self> {
        Ok(Self::new(map(libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1)?, None))
    }

    /// A spool in a new file that only this user can read, locked for as long as this process lives.
    pub fn create(path: &Path) -> io::Result<Self> {
        let file = OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(path)?;
        // An fcntl lock, because a forked child would keep an flock held.
        let _ = lock(&file, libc::F_SETLK);
        let layout = reserve(&file).and_then(|()| map(libc::MAP_SHARED, file.as_raw_fd())).inspect_err(|_| {
            let _ = std::fs::remove_file(path);
        })?;
        // Never closed: that would drop the lock, and the program may by then have reused the number.
        std::mem::forget(file);
        let spool = Self::new(layout, None);
        spool.magic().store(MAGIC, Relaxed);
        Ok(spool)
    }

    /// Opens another process's spool.
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = OpenOptions::new().read(true).write(true).custom_flags(libc::O_NOFOLLOW).open(path)?;
        let foreign = || io::Error::new(io::ErrorKind::InvalidData, "not a spool of this version");
        if file.metadata()?.len() != Self::BYTES as u64 {
            return Err(foreign());
        }
        let layout = map(libc::MAP_SHARED, file.as_raw_fd())?;
        let spool = Self::new(layout, Some(file));
        if spool.magic().load(Relaxed) == MAGIC { Ok(spool) } else { Err(foreign()) }
    }

    /// Whether the file's maker died before it had made a spool of it.
    pub fn was_never_finished(path: &Path) -> bool {
        let Ok(file) = OpenOptions::new().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)
        else {
            return false;
        };
        let mut magic = [0; 8];
        file.read_at(&mut magic, 0).is_ok() && magic == [0; 8] && !is_locked(&file)
    }

    /// Whether another process made this spool and still runs.
    pub fn owner_lives(&self) -> bool {
        self.mapping.file.as_ref().is_some_and(is_locked)
    }

    pub fn control_block(&self) -> &ControlBlock {
        // SAFETY: as in `magic`.
        unsafe { &(*self.layout.as_ptr()).control_block }
    }

    /// How many events have found no room, ever.
    pub fn dropped(&self) -> u64 {
        self.states().header.dropped.load(Relaxed)
    }

    fn magic(&self) -> &AtomicU64 {
        // SAFETY: the mapping lives as long as `self`, and the reference covers an atomic alone.
        unsafe { &(*self.layout.as_ptr()).magic }
    }

    #[inline]
    pub(super) fn states(&self) -> ChunkStates<'_> {
        let layout = self.layout.as_ptr();
        // SAFETY: as in `magic`.
        unsafe { ChunkStates { header: &(*layout).header, slots: &(*layout).slots } }
    }

    pub(super) fn gap_notes(&self) -> GapNotes<'_> {
        // SAFETY: as in `magic`.
        GapNotes(unsafe { &(*self.layout.as_ptr()).gap_notes })
    }

    #[inline]
    pub(super) fn strings(&self) -> StringTable<'_> {
        // SAFETY: the mapping lives as long as `self`, and nothing else reaches this part of it.
        unsafe { StringTable::new(&raw mut (*self.layout.as_ptr()).strings) }
    }

    /// The protocol says when the chunk may be read or written.
    #[inline]
    pub(super) fn chunk(&self, index: usize) -> *mut [u8; CHUNK_BYTES] {
        // SAFETY: the index is checked, and no reference is made.
        unsafe { &raw mut (*self.layout.as_ptr()).chunks[index] }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: nothing borrows the mapping any more.
        unsafe { libc::munmap(self.address as *mut _, Spool::BYTES) };
    }
}

/// Allocates every page now. A sparse file on a full tmpfs would kill the program with SIGBUS later.
fn reserve(file: &File) -> io::Result<()> {
    let mut system = MaybeUninit::<libc::statfs>::zeroed();
    let mut limit = MaybeUninit::<libc::rlimit>::zeroed();
    // SAFETY: both structs are plain data, valid when zeroed, and filled by the calls.
    let (system, limit) = unsafe {
        libc::fstatfs(file.as_raw_fd(), system.as_mut_ptr());
        libc::getrlimit(libc::RLIMIT_FSIZE, limit.as_mut_ptr());
        (system.assume_init(), limit.assume_init())
    };
    if system.f_type != libc::TMPFS_MAGIC as _ {
        return Err(io::Error::other("not on tmpfs"));
    }
    // A container's /dev/shm is 64 MB, and NCCL and data loaders need it more than we do.
    #[allow(clippy::unnecessary_cast, reason = "they are narrower on 32-bit targets")]
    if (system.f_bavail as u64).saturating_mul(system.f_bsize as u64) < Spool::ROOM_NEEDED {
        return Err(io::ErrorKind::StorageFull.into());
    }
    // Going past the limit would raise SIGXFSZ.
    if limit.rlim_cur < Spool::BYTES as _ {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    // SAFETY: the descriptor is open.
    match unsafe { libc::posix_fallocate(file.as_raw_fd(), 0, Spool::BYTES as _) } {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(code)),
    }
}

/// Maps with every page present, because a page fault costs as much as twenty events.
fn map(flags: i32, descriptor: i32) -> io::Result<NonNull<Layout>> {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: a new mapping at an address of the kernel's choice.
    let address =
        unsafe { libc::mmap(std::ptr::null_mut(), Spool::BYTES, access, flags | libc::MAP_POPULATE, descriptor, 0) };
    NonNull::new(address.cast()).filter(|_| address != libc::MAP_FAILED).ok_or_else(io::Error::last_os_error)
}

fn is_locked(file: &File) -> bool {
    lock(file, libc::F_GETLK).is_ok_and(|lock| i32::from(lock.l_type) != libc::F_UNLCK)
}

fn lock(file: &File, command: i32) -> io::Result<libc::flock> {
    // SAFETY: a zeroed flock is valid and covers the whole file.
    unsafe {
        let mut lock = libc::flock { l_type: libc::F_WRLCK as _, ..std::mem::zeroed() };
        if libc::fcntl(file.as_raw_fd(), command, &mut lock) == 0 { Ok(lock) } else { Err(io::Error::last_os_error()) }
    }
}
