//! One loaded ELF object, and the places in it that say where a function is: its imports, its symbols and its data.
#![allow(unsafe_code)]

use std::cell::OnceCell;
use std::ffi::{CStr, OsStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, Release};

use libc::{Elf64_Phdr, Elf64_Sym, PROT_EXEC, PROT_READ, PROT_WRITE, dl_phdr_info};

const DT_PLTRELSZ: usize = 2;
const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;
const DT_GNU_HASH: usize = 0x6fff_fef5;
const DT_RELACOUNT: usize = 0x6fff_fff9;
const STT_FUNC: u8 = 2;

/// The relocation types GLOB_DAT and JUMP_SLOT, both of which fill a slot with a function's address.
const IMPORT_RELOCATIONS: &[usize] = if cfg!(target_arch = "x86_64") {
    &[6, 7]
} else if cfg!(target_arch = "aarch64") {
    &[1025, 1026]
} else {
    &[]
};

/// How much of a data segment is searched. What lies beyond is a large array.
const MAX_SEARCHED_BYTES: usize = 32 << 20;

/// The process's private mappings and their protection, as of the first look.
#[derive(Default)]
pub struct Maps(OnceCell<Vec<(Range<usize>, c_int)>>);

impl Maps {
    fn all(&self) -> &[(Range<usize>, c_int)] {
        self.0.get_or_init(|| {
            let listing = std::fs::read("/proc/self/maps").unwrap_or_default();
            String::from_utf8_lossy(&listing).lines().filter_map(private_mapping).collect()
        })
    }

    fn protection(&self, address: usize) -> Option<c_int> {
        self.all().iter().find(|(range, _)| range.contains(&address)).map(|&(_, protection)| protection)
    }
}

fn private_mapping(line: &str) -> Option<(Range<usize>, c_int)> {
    let mut columns = line.split(' ');
    let (start, end) = columns.next()?.split_once('-')?;
    let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
    let protection = match columns.next()? {
        "r--p" => PROT_READ,
        "rw-p" => PROT_READ | PROT_WRITE,
        "r-xp" => PROT_READ | PROT_EXEC,
        _ => return None,
    };
    Some((range, protection))
}

pub struct Object<'a> {
    path: &'a Path,
    base: usize,
    /// None on a machine whose relocations we do not know.
    headers: &'a [Elf64_Phdr],
}

impl<'a> Object<'a> {
    /// # Safety
    /// `info` is what the loader passes to a callback that lasts for `'a`.
    pub(crate) unsafe fn new(info: &'a dl_phdr_info) -> Self {
        // SAFETY: the loader's names are terminated. It gives that many headers, which have 64 bits on the machines
        // listed above.
        unsafe {
            let headers = if IMPORT_RELOCATIONS.is_empty() || info.dlpi_phdr.is_null() {
                &[]
            } else {
                std::slice::from_raw_parts(info.dlpi_phdr.cast(), info.dlpi_phnum.into())
            };
            let path = Path::new(OsStr::from_bytes(crate::guest::c_bytes(info.dlpi_name)));
            Self { path, base: info.dlpi_addr as usize, headers }
        }
    }

    /// Empty for the executable.
    pub fn path(&self) -> &Path {
        self.path
    }

    /// Tells it from every other object that is loaded now.
    pub fn identity(&self) -> (usize, usize) {
        (self.base, self.path.as_os_str().as_bytes().as_ptr() as usize)
    }

    pub fn contains(&self, address: usize) -> bool {
        self.segment(address).is_some()
    }

    /// Sends its calls to each symbol to its replacement instead, and returns how many imports it changed.
    ///
    /// # Safety
    /// Each replacement has the signature of its symbol, does its job, and stays loaded.
    pub unsafe fn redirect_imports(&self, replacements: &[(&CStr, *const c_void)], maps: &Maps) -> usize {
        // SAFETY: by the caller's promise.
        unsafe { self.fill_slots(self.import_slots(replacements, false), maps) }
    }

    /// As [`Self::redirect_imports`], for functions that it defines itself and calls as if they were imports.
    ///
    /// # Safety
    /// As for that.
    pub unsafe fn redirect_own_calls(&self, replacements: &[(&CStr, *const c_void)], maps: &Maps) -> usize {
        // SAFETY: by the caller's promise.
        unsafe { self.fill_slots(self.import_slots(replacements, true), maps) }
    }

    /// # Safety
    /// Each pair is an import's slot, and a function that can stand in for that import.
    unsafe fn fill_slots(&self, slots: Vec<(usize, usize)>, maps: &Maps) -> usize {
        let mut changed = 0;
        for (slot, replacement) in slots {
            // The loader seals these pages after relocating them. One not yet sealed is still another thread's dlopen's.
            let expected = if self.is_sealed(slot) { PROT_READ } else { PROT_READ | PROT_WRITE };
            let is_data = self.segment(slot).is_some_and(|segment| segment.p_flags & libc::PF_W != 0);
            // SAFETY: an import's slot is an aligned word, and the caller vouches for its new value.
            if is_data && maps.protection(slot) == Some(expected) && unsafe { overwrite(slot, replacement, maps) } {
                changed += 1;
            }
        }
        changed
    }

    /// The functions that it defines, each with the address that the loader hands out for it.
    pub fn functions(&self) -> Vec<(&'a CStr, usize)> {
        // SAFETY: each place is a symbol's value.
        let address = |place: usize| self.base.wrapping_add(unsafe { AtomicUsize::from_ptr(place as _) }.load(Relaxed));
        self.function_symbols().into_iter().map(|(name, place)| (name, address(place))).collect()
    }

    /// Has the loader hand out other addresses for its functions from now on, to `dlsym`, to lazy binding and to objects
    /// that are loaded later. Addresses that it has handed out already are for [`Self::replace_addresses`].
    ///
    /// # Safety
    /// Each replacement has the signature of the function that it is given for, does its job, and stays loaded.
    pub unsafe fn redirect_functions(&self, replacement: &dyn Fn(&CStr) -> Option<usize>, maps: &Maps) {
        for (name, place) in self.function_symbols() {
            if let Some(address) = replacement(name) {
                // SAFETY: a symbol's value is an aligned word, to which the loader adds the base.
                unsafe { overwrite(place, address.wrapping_sub(self.base), maps) };
            }
        }
    }

    /// Replaces the first of each pair by the second in its imports and its static variables. The pairs are in order.
    ///
    /// # Safety
    /// Each pair is of two functions, of which the second can stand in for the first.
    pub unsafe fn replace_addresses(&self, pairs: &[(usize, usize)], maps: &Maps) {
        let (Some(&(lowest, _)), Some(&(highest, _))) = (pairs.first(), pairs.last()) else { return };
        for words in self.data(maps) {
            for word in words {
                let value = word.load(Relaxed);
                if (lowest..=highest).contains(&value)
                    && let Ok(index) = pairs.binary_search_by_key(&value, |&(old, _)| old)
                {
                    // SAFETY: by the caller's promise.
                    unsafe { overwrite(word.as_ptr() as usize, pairs[index].1, maps) };
                }
            }
        }
    }

    /// Its imports and static variables, as far as they can be read.
    pub fn data(&self, maps: &Maps) -> Vec<&'a [AtomicUsize]> {
        let mut pieces = Vec::new();
        for header in self.headers {
            if header.p_type != libc::PT_LOAD || header.p_flags & libc::PF_W == 0 {
                continue;
            }
            let segment = self.addresses(header);
            for (mapped, _) in maps.all() {
                let start = segment.start.max(mapped.start).next_multiple_of(size_of::<usize>());
                let end = segment.end.min(mapped.end).min(start.saturating_add(MAX_SEARCHED_BYTES));
                if start < end {
                    // SAFETY: the words are aligned and readable, and stay mapped during the visit.
                    pieces.push(unsafe { std::slice::from_raw_parts(start as _, (end - start) / size_of::<usize>()) });
                }
            }
        }
        pieces
    }

    fn addresses(&self, header: &Elf64_Phdr) -> Range<usize> {
        let start = self.base.wrapping_add(header.p_vaddr as usize);
        start..start + header.p_memsz as usize
    }

    fn header(&self, kind: u32) -> Option<&Elf64_Phdr> {
        self.headers.iter().find(|header| header.p_type == kind)
    }

    fn segment(&self, address: usize) -> Option<&Elf64_Phdr> {
        self.headers.iter().find(|header| header.p_type == libc::PT_LOAD && self.addresses(header).contains(&address))
    }

    fn is_sealed(&self, address: usize) -> bool {
        let relro = self.header(libc::PT_GNU_RELRO).map(|header| self.addresses(header));
        relro.is_some_and(|relro| (page_of(relro.start)..page_of(relro.end)).contains(&address))
    }

    fn dynamic_value(&self, tag: usize) -> Option<usize> {
        let dynamic = self.addresses(self.header(libc::PT_DYNAMIC)?);
        // SAFETY: the dynamic section is a mapped array of tag and value pairs.
        let entries = unsafe { std::slice::from_raw_parts(dynamic.start as *const [usize; 2], dynamic.len() / 16) };
        entries.iter().take_while(|entry| entry[0] != 0).find(|entry| entry[0] == tag).map(|entry| entry[1])
    }

    /// glibc rewrites these to addresses; other loaders leave them as offsets.
    fn dynamic_table(&self, tag: usize) -> Option<usize> {
        let value = self.dynamic_value(tag)?;
        [value, self.base.wrapping_add(value)].into_iter().find(|&address| self.contains(address))
    }

    fn import_slots(&self, replacements: &[(&CStr, *const c_void)], are_own: bool) -> Vec<(usize, usize)> {
        let (Some(strings), Some(symbols)) = (self.dynamic_table(DT_STRTAB), self.dynamic_table(DT_SYMTAB)) else {
            return vec![];
        };
        let replacement_for = |info: usize| {
            if !IMPORT_RELOCATIONS.contains(&(info & 0xffff_ffff)) {
                return None;
            }
            // SAFETY: the loader has already resolved this relocation through the same two tables.
            unsafe {
                let entry = Some(&*(symbols as *const Elf64_Sym).add(info >> 32))
                    .filter(|entry| (entry.st_shndx != 0) == are_own)?;
                let name = (strings + entry.st_name as usize) as _;
                let found = replacements.iter().find(|(symbol, _)| libc::strcmp(name, symbol.as_ptr()) == 0)?;
                Some(found.1 as usize)
            }
        };
        // The relative relocations come first, name no symbol, and run to millions in PyTorch.
        [(DT_JMPREL, DT_PLTRELSZ, 0), (DT_RELA, DT_RELASZ, self.dynamic_value(DT_RELACOUNT).unwrap_or(0))]
            .into_iter()
            .filter_map(|(table, size, skip)| {
                Some((self.dynamic_table(table)? + skip * 24, self.dynamic_value(size)?.checked_sub(skip * 24)?))
            })
            // SAFETY: each table is a mapped array of offset, info and addend.
            .flat_map(|(table, bytes)| unsafe { std::slice::from_raw_parts(table as *const [usize; 3], bytes / 24) })
            .filter_map(|relocation| Some((self.base.wrapping_add(relocation[0]), replacement_for(relocation[1])?)))
            .collect()
    }

    /// Each one's name, and the place of its value.
    fn function_symbols(&self) -> Vec<(&'a CStr, usize)> {
        let (Some(strings), Some(symbols)) = (self.dynamic_table(DT_STRTAB), self.dynamic_table(DT_SYMTAB)) else {
            return vec![];
        };
        let mut functions = Vec::new();
        for index in 0..self.symbol_count().unwrap_or(0) {
            // SAFETY: the table has that many symbols, and their names are terminated.
            unsafe {
                let symbol = (symbols as *const Elf64_Sym).add(index);
                if (*symbol).st_shndx != 0 && (*symbol).st_info & 0xf == STT_FUNC {
                    let name = CStr::from_ptr((strings + (*symbol).st_name as usize) as _);
                    functions.push((name, (&raw const (*symbol).st_value) as usize));
                }
            }
        }
        functions
    }

    /// Only the hash tables say it.
    fn symbol_count(&self) -> Option<usize> {
        // SAFETY: the tables are laid out as the loader reads them.
        unsafe {
            if let Some(table) = self.dynamic_table(DT_HASH) {
                return Some(*(table as *const u32).add(1) as usize);
            }
            let table = self.dynamic_table(DT_GNU_HASH)? as *const u32;
            let [bucket_count, first_symbol, filter_words] = (*table.cast::<[u32; 3]>()).map(|value| value as usize);
            let buckets = std::slice::from_raw_parts(table.add(4 + 2 * filter_words), bucket_count);
            let chains = table.add(4 + 2 * filter_words + bucket_count);
            let mut last = *buckets.iter().max()? as usize;
            // The lowest bit ends a chain.
            while *chains.add(last.checked_sub(first_symbol)?) & 1 == 0 {
                last += 1;
            }
            Some(last + 1)
        }
    }
}

fn page_of(address: usize) -> usize {
    // SAFETY: sysconf only reads a constant.
    address & !(unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize - 1)
}

/// Other threads may read the word, or run code on its page, meanwhile.
///
/// # Safety
/// `place` is an aligned word of a loaded object, which may hold `value`.
unsafe fn overwrite(place: usize, value: usize, maps: &Maps) -> bool {
    let Some(protection) = maps.protection(place) else { return false };
    let is_writable = protection & PROT_WRITE != 0;
    // SAFETY: by the caller's promise. The page gets back the protection that it had.
    unsafe {
        let protect = |protection| libc::mprotect(page_of(place) as _, 1, protection) == 0;
        if !is_writable && !protect(protection | PROT_WRITE) {
            return false;
        }
        AtomicUsize::from_ptr(place as _).store(value, Release);
        is_writable || protect(protection)
    }
}
