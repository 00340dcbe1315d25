//! The name's id for each live module, by its address. Readers take no lock.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use crate::cache::mix;
use crate::raw::NO_ID;

const SLOTS: usize = 1 << 18;
const MAX_PROBES: usize = 64;
const ID_BITS: u32 = NO_ID.count_ones();

/// A slot holds an address and an id. It keeps its address for good, since Python soon uses that again.
pub struct Table(Box<[AtomicU64]>);

impl Table {
    #[allow(unsafe_code)]
    pub fn new() -> Self {
        // SAFETY: zero is a valid atomic. Memory asked for this way costs nothing until it is touched.
        Self(unsafe { Box::new_zeroed_slice(SLOTS).assume_init() })
    }

    #[inline]
    pub fn get(&self, address: usize) -> Option<u32> {
        let mut words = self.probes(address).map(|slot| slot.load(Acquire)).take_while(|&word| word != 0);
        let id = words.find(|&word| is_of(word, address))? as u32 & NO_ID;
        if id == NO_ID { None } else { Some(id) }
    }

    /// False if there is no room.
    pub fn set(&self, address: usize, id: u32) -> bool {
        let word = key(address) | u64::from(id);
        self.probes(address).any(|slot| match slot.compare_exchange(0, word, AcqRel, Acquire) {
            Ok(_) => true,
            Err(other) if is_of(other, address) => {
                slot.store(word, Release);
                true
            }
            Err(_) => false,
        })
    }

    pub fn remove(&self, address: usize) {
        self.set(address, NO_ID);
    }

    #[inline]
    fn probes(&self, address: usize) -> impl Iterator<Item = &AtomicU64> {
        let first = mix(address as u64) as usize % SLOTS;
        (first..first + MAX_PROBES).map(|index| &self.0[index % SLOTS])
    }
}

/// Objects are aligned to 8 bytes, and addresses have 48 bits.
#[inline]
fn key(address: usize) -> u64 {
    (address as u64 >> 3) << ID_BITS
}

#[inline]
fn is_of(word: u64, address: usize) -> bool {
    word & !u64::from(NO_ID) == key(address)
}
