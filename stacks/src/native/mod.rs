//! Walks the calling thread's native frames. Where there is no unwind table the walk ends: it never guesses.

mod copied;
mod cpu;
mod loaded;
mod loader;
mod rule;
mod stack_memory;
mod trail;

use gputrace_core::{Error, digest};

pub use self::cpu::Registers;
use self::loaded::LoadedObject;
use self::loader::{Loader, Region};
use self::rule::Rule;
use self::stack_memory::StackMemory;
pub use self::trail::Trail;
use crate::cache::{Cache, mix};
use crate::hidden::{self, Role};
use crate::interner::Interner;
use crate::module::Module;
use crate::raw::{RawFrame, TAG_SHIFT};

const MAX_MODULES: usize = 16_384;
const CACHED_SITES: usize = 32_768;
const CACHED_MODULES: usize = 1024;
const REGIONS_PER_WALK: usize = 12;

/// A cached call site has an index into this in place of its frame's tag. Zero is for an address that is not code.
const ROLES: [Option<Role>; 4] = [None, Some(Role::Program), Some(Role::Interpreter), Some(Role::Hidden)];

pub struct Unwinder {
    loader: Loader,
    /// For each call site, its rule and its raw frame.
    call_sites: Cache<3>,
    /// For each build of an object, its module's id and role.
    objects: Cache<2>,
    modules: Interner<Module>,
}

#[derive(Clone, Copy)]
pub struct NativeFrame {
    /// A packed [`RawFrame`].
    pub word: u64,
    pub role: Role,
    /// The frame's variables lie below this address.
    pub stack_end: usize,
}

impl Unwinder {
    pub fn new() -> Self {
        Self::with(Loader::best())
    }

    fn with(loader: Loader) -> Self {
        Self {
            loader,
            call_sites: Cache::new(CACHED_SITES),
            objects: Cache::new(CACHED_MODULES),
            modules: Interner::new(MAX_MODULES),
        }
    }

    /// Innermost first, from a frame that outlives the walk.
    #[inline]
    pub fn frames(&self, from: Registers) -> Option<NativeFrames<'_>> {
        if !cpu::SUPPORTED {
            return None;
        }
        Some(NativeFrames::new(self, from, StackMemory::above(from.sp)?))
    }

    pub fn module(&self, id: u32) -> Option<&Module> {
        self.modules.get(id)
    }

    pub fn problem(&self) -> Option<Error> {
        if !cpu::SUPPORTED {
            let problem = format!("cannot take native stacks on {}", std::env::consts::ARCH);
            return Some(Error::new(problem, "Record on x86-64 or AArch64."));
        }
        if self.modules.overflowed() {
            let problem = "the program ran code from too many libraries, so later ones have no names in stacks";
            return Some(Error::new(problem, "Record a shorter part of the run."));
        }
        None
    }

    #[cold]
    fn read_call_site(&self, address: usize) -> Option<[u64; 3]> {
        let object = self.loader.object(address)?;
        if !object.is_code(address) {
            return Some([0; 3]);
        }
        let key = digest(object.name().iter().map(|&byte| byte.into()).chain([object.build_hash()]));
        let [module, role] = self.objects.get_or(key, || self.add_module(&object, address));
        let frame = RawFrame::Native { module: module as u32, offset: object.offset_of(address) };
        let [first, second] = Rule::find(&object, address).unwrap_or_default().words();
        Some([first, second, frame.word() | (role << TAG_SHIFT)])
    }

    /// Returns its id, and its role's index.
    fn add_module(&self, object: &LoadedObject, address: usize) -> [u64; 2] {
        let module = object.module(address);
        let is_ours = !object.name().is_empty() && object.contains(Self::read_call_site as *const () as usize);
        let role = if is_ours { Role::Hidden } else { hidden::role(&module.path) };
        let role_index = ROLES.iter().position(|&listed| listed == Some(role)).unwrap_or(0);
        let bytes = module.path.as_os_str().len();
        [self.modules.intern(module, bytes).into(), role_index as u64]
    }
}

pub struct NativeFrames<'a> {
    unwinder: &'a Unwinder,
    stack: StackMemory<'a>,
    next: Option<Registers>,
    region: Region,
    /// Stacks go back and forth between a few libraries.
    seen: [Region; REGIONS_PER_WALK],
    lookups: usize,
}

impl<'a> NativeFrames<'a> {
    #[inline]
    fn new(unwinder: &'a Unwinder, from: Registers, stack: StackMemory<'a>) -> Self {
        Self { unwinder, stack, next: Some(from), region: Region::default(), seen: Default::default(), lookups: 0 }
    }

    /// Of an address in the frame that came last.
    fn rule_of(&self, pc: usize) -> Option<Rule> {
        let [first, second, _] = self.unwinder.call_sites.try_get_or(self.key(pc), || None)?;
        Some(Rule::from_words([first, second]))
    }

    #[inline]
    fn key(&self, pc: usize) -> u64 {
        mix(self.region.version() ^ pc as u64)
    }

    fn region_of(&mut self, address: usize) -> Option<Region> {
        if let Some(region) = self.seen.iter().take(self.lookups).find(|region| region.contains(address)) {
            return Some(*region);
        }
        let region = self.unwinder.loader.region(address)?;
        self.seen[self.lookups % REGIONS_PER_WALK] = region;
        self.lookups += 1;
        Some(region)
    }
}

impl Iterator for NativeFrames<'_> {
    type Item = NativeFrame;

    #[inline(always)]
    fn next(&mut self) -> Option<NativeFrame> {
        let at = self.next.take()?;
        if !self.region.contains(at.pc) {
            self.region = self.region_of(at.pc)?;
        }
        let unwinder = self.unwinder;
        let [first, second, site] =
            unwinder.call_sites.try_get_or(self.key(at.pc), || unwinder.read_call_site(at.pc))?;
        let role = ROLES[(site >> TAG_SHIFT) as usize]?;
        self.next = Rule::from_words([first, second]).step(at, self.stack);
        let stack_end = self.next.map_or(at.sp, |caller| caller.sp);
        Some(NativeFrame { word: site & ((1 << TAG_SHIFT) - 1), role, stack_end })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[inline(never)]
    fn walk(unwinder: &Unwinder) -> Vec<(std::path::PathBuf, u64)> {
        let mut raw = Vec::new();
        for frame in unwinder.frames(Registers::here()).unwrap().skip(2) {
            raw.extend(frame.word.to_le_bytes());
        }
        let name = |frame| match frame {
            RawFrame::Native { module, offset } => (unwinder.module(module).unwrap().path.clone(), offset),
            other => panic!("{other:?}"),
        };
        crate::raw::frames(&raw).map(name).collect()
    }

    #[test]
    fn an_old_loader_gives_the_same_frames() {
        let old = Unwinder::with(Loader::Locking);
        let cold = walk(&old);
        let warm = walk(&old);
        let expected = walk(&Unwinder::new());
        assert!(expected.len() > 3, "{expected:?}");
        assert_eq!(cold, expected);
        assert_eq!(warm, expected);
    }

    #[test]
    #[allow(unsafe_code)]
    fn an_old_loader_notices_a_library_coming_and_going() {
        let version = || Loader::Locking.region(1).unwrap().version();
        let before = version();
        // SAFETY: the C library's resolver does nothing when it is loaded.
        let library = unsafe { libloading::Library::new("libresolv.so.2") }.unwrap();
        let during = version();
        drop(library);
        assert!(before != during && during != version() && before != version());
    }
}
