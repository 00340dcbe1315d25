//! Asks the dynamic loader what is at an address. Nothing is asked of objects that no stack passes through.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int, c_void};
use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use gputrace_core::digest;
use gputrace_process::guest::{self, c_bytes};
use gputrace_process::listing;
use libc::dl_phdr_info;
use object::NativeEndian;
use object::read::elf::FileHeader as _;

use super::loaded::LoadedObject;
use crate::cache::mix;
use crate::elf::FileHeader;

const MIN_PAGE_BYTES: usize = 4096;

type FindObject = unsafe extern "C" fn(usize, *mut FoundObject) -> c_int;

#[repr(C)]
pub struct FoundObject {
    flags: u64,
    start: usize,
    end: usize,
    link_map: *const LinkMap,
    rest: [u64; 12],
}

#[repr(C)]
struct LinkMap {
    bias: usize,
    name: *const c_char,
}

/// Addresses that hold the same code for as long as they come with the same version.
#[derive(Clone, Copy, Default)]
pub struct Region {
    start: usize,
    len: usize,
    version: u64,
}

impl Region {
    #[inline]
    pub fn contains(&self, address: usize) -> bool {
        address.wrapping_sub(self.start) < self.len
    }

    #[inline]
    pub fn version(&self) -> u64 {
        self.version
    }
}

#[derive(Clone, Copy)]
pub enum Loader {
    /// `_dl_find_object`, which came with glibc 2.35.
    LockFree(FindObject),
    /// `dl_iterate_phdr`, which takes the loader's lock: once a stack, when warm.
    Locking,
}

impl Loader {
    pub fn best() -> Self {
        // SAFETY: the function has this signature. A failed look-up must leave no error for the program to find.
        let found = unsafe {
            let found = libc::dlsym(libc::RTLD_DEFAULT, c"_dl_find_object".as_ptr());
            libc::dlerror();
            std::mem::transmute::<*mut c_void, Option<FindObject>>(found)
        };
        match found {
            Some(find) => Self::LockFree(find),
            None => Self::Locking,
        }
    }

    pub fn region(self, address: usize) -> Option<Region> {
        match self {
            Self::LockFree(find) => {
                let found = FoundObject::at(find, address)?;
                Some(Region { start: found.start, len: found.end - found.start, version: found.version() })
            }
            Self::Locking => {
                let version = find_listed(|info| Some(digest([info.dlpi_adds, info.dlpi_subs])))?;
                Some(Region { start: 0, len: usize::MAX, version })
            }
        }
    }

    /// `address` is in a function that the calling thread is inside, or nothing can be unloaded.
    pub fn object<'a>(self, address: usize) -> Option<LoadedObject<'a>> {
        if let Self::LockFree(find) = self
            && let Some(object) = FoundObject::at(find, address)?.object()
        {
            return Some(object);
        }
        find_listed(|info| {
            // SAFETY: these are the loader's, and only the object that the thread is inside is kept.
            let object = unsafe {
                let segments = std::slice::from_raw_parts(info.dlpi_phdr.cast(), info.dlpi_phnum.into());
                LoadedObject::new(info.dlpi_addr as usize, c_bytes(info.dlpi_name), segments)
            };
            if object.contains(address) { Some(object) } else { None }
        })
    }
}

impl FoundObject {
    fn at(find: FindObject, address: usize) -> Option<Self> {
        let mut found = Self { flags: 0, start: 0, end: 0, link_map: std::ptr::null(), rest: [0; 12] };
        // SAFETY: `found` has room for all that the loader writes.
        let status = unsafe { find(address, &mut found) };
        if status == 0 && !found.link_map.is_null() { Some(found) } else { None }
    }

    fn name<'a>(&self) -> &'a [u8] {
        // SAFETY: the link map is that of an object that the thread is inside.
        unsafe { c_bytes((*self.link_map).name) }
    }

    fn first_page<'a>(&self) -> &'a [u8] {
        // SAFETY: the page at `start` is mapped for an object that the thread is inside.
        unsafe { std::slice::from_raw_parts(self.start as *const u8, MIN_PAGE_BYTES - self.start % MIN_PAGE_BYTES) }
    }

    /// None if the program headers are not in the first page, as may be after patchelf.
    fn object<'a>(&self) -> Option<LoadedObject<'a>> {
        let name = self.name();
        let segments = if name.is_empty() {
            // SAFETY: the auxiliary vector gives the executable's program headers, which stay mapped.
            unsafe {
                std::slice::from_raw_parts(libc::getauxval(libc::AT_PHDR) as _, libc::getauxval(libc::AT_PHNUM) as _)
            }
        } else {
            let page = self.first_page();
            FileHeader::parse(page).ok()?.program_headers(NativeEndian, page).ok()?
        };
        // SAFETY: all three belong to an object that the thread is inside.
        Some(unsafe { LoadedObject::new((*self.link_map).bias, name, segments) })
    }

    /// A library loaded where another was often gets its bounds and its link map too, so those are not enough.
    fn version(&self) -> u64 {
        let hash = |bytes: &[u8]| FixedState::default().hash_one(bytes);
        let start = self.start as u64;
        match self.object() {
            Some(object) => mix(start ^ object.build_hash()) ^ hash(object.name()),
            None => mix(start ^ hash(self.first_page())) ^ hash(self.name()),
        }
    }
}

/// The loader unmaps a library only under the lock that it holds while it lists them. `None` while another thread forks.
pub fn while_nothing_unloads<T>(body: impl FnOnce() -> T) -> Option<T> {
    let mut body = Some(body);
    // A panic must not unwind through the loader.
    find_listed(|_| body.take().map(|body| guest::entry(None, || Some(body())))).flatten()
}

/// Finds nothing while another thread forks.
fn find_listed<T>(mut test: impl FnMut(&dl_phdr_info) -> Option<T>) -> Option<T> {
    let mut found = None;
    listing::try_list(&mut |info| {
        found = test(info);
        found.is_some()
    });
    found
}
