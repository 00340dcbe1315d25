//! A thread's table of the launches that it repeats, each with how many more of them go untimed.
//!
//! It is no `HashMap`, whose look-up reads two cache lines, one after the other. Neither would be in the cache.

use gputrace_core::spool::KnownCall;

const FIRST_PAIRS: usize = 64;
const MAX_PAIRS: usize = 4096;

/// No key is all zeros.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct SiteKey {
    what: u64,
    hash: u64,
}

impl SiteKey {
    /// `how` is not zero. The hash can be undone, so it stands in for that.
    #[inline(always)]
    pub fn new(what: u64, how: u64) -> Self {
        Self { what, hash: (what ^ how).wrapping_mul(0x9e37_79b9_7f4a_7c15) }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Site {
    key: SiteKey,
    pub call: KnownCall,
    /// The launch after so many is timed, with this weight.
    pub skips: u32,
    pub weight: u32,
}

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Pair([Site; 2]);

/// A site is in its own pair, or in the first after it that had room.
pub struct Sites {
    pairs: Vec<Pair>,
    len: usize,
}

impl Sites {
    pub const fn new() -> Self {
        Self { pairs: Vec::new(), len: 0 }
    }

    #[inline(always)]
    fn home(&self, key: SiteKey) -> usize {
        (key.hash >> 52) as usize & self.pairs.len().wrapping_sub(1)
    }

    #[inline(always)]
    pub fn get(&mut self, key: SiteKey) -> Option<&mut Site> {
        let home = self.home(key);
        if let Some(Pair(pair)) = self.pairs.get(home) {
            // With no branch, which would be mispredicted.
            let side = usize::from(pair[1].key.hash == key.hash);
            if pair[side].key == key {
                return Some(&mut self.pairs[home].0[side]);
            }
        }
        self.place_of(key).filter(|site| site.key == key)
    }

    /// The site, or the free place for it.
    #[cold]
    #[inline(never)]
    fn place_of(&mut self, key: SiteKey) -> Option<&mut Site> {
        let home = self.home(key);
        let (before, after) = self.pairs.split_at_mut_checked(home)?;
        let mut sites = after.iter_mut().chain(before).flat_map(|pair| &mut pair.0);
        sites.find(|site| site.key == key || site.key == SiteKey::default())
    }

    /// A new site's fields are all zero. It may forget the others.
    pub fn insert(&mut self, key: SiteKey) -> Option<&mut Site> {
        if self.len * 4 >= self.pairs.len() * 3 {
            self.pairs = vec![Pair::default(); (self.pairs.len() * 2).clamp(FIRST_PAIRS, MAX_PAIRS)];
            self.len = 0;
        }
        self.len += 1;
        let site = self.place_of(key)?;
        *site = Site { key, ..Site::default() };
        Some(site)
    }

    pub fn clear(&mut self) {
        if std::mem::take(&mut self.len) > 0 {
            self.pairs.fill(Pair::default());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_comes_to_find_each_of_its_sites_and_no_other() {
        let mut sites = Sites::new();
        let key = |number: u32| SiteKey::new(u64::from(number / 3) << 8, u64::from(number % 3 + 1) << 32);
        let misses = [(); 4].map(|()| {
            let is_missed = |&number: &u32| match sites.get(key(number)) {
                Some(site) => {
                    assert_eq!(site.weight, number);
                    false
                }
                None => {
                    sites.insert(key(number)).unwrap().weight = number;
                    true
                }
            };
            (0..2000).filter(is_missed).count()
        });
        assert_eq!([misses[0], misses[3]], [2000, 0]);
        sites.clear();
        assert!(sites.get(key(1999)).is_none());
    }

    #[test]
    fn it_does_not_grow_with_a_program_that_never_repeats_itself() {
        let mut sites = Sites::new();
        assert!((1..100_000).all(|number| sites.insert(SiteKey::new(number, 1)).is_some()));
        assert_eq!(sites.pairs.len(), MAX_PAIRS);
    }
}
