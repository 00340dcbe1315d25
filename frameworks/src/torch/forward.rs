//! Remembers where the forward pass made each autograd node, for the thread that later runs it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use gputrace_core::{StackId, digest};
use gputrace_stacks::ModuleId;

/// A node is forgotten once about so many more have been made.
pub const NODES_KEPT: u64 = 1 << 18;
const NOTHING: u32 = u32::MAX;

/// A place in the program.
#[derive(Clone, Copy, Default)]
pub struct Site {
    /// Of Python's frames.
    pub stack: Option<StackId>,
    pub module: Option<ModuleId>,
}

/// A slot has a site, and that mixed with its node. So it takes no lock, and a torn one is just a miss.
pub struct ForwardSites(Box<[[AtomicU64; 2]]>);

impl ForwardSites {
    pub fn new() -> Self {
        // SAFETY: zero is a valid atomic. Memory asked for this way costs nothing until it is touched.
        Self(unsafe { Box::new_zeroed_slice(NODES_KEPT as usize).assume_init() })
    }

    /// A node is known by PyTorch's number for its thread, and its own number there.
    #[inline]
    pub fn set(&self, node: (u64, u64), site: Site) {
        let word =
            u64::from(site.stack.map_or(NOTHING, |id| id.0)) << 32 | u64::from(site.module.map_or(NOTHING, |id| id.0));
        let [value, check] = self.slot(node);
        value.store(word, Release);
        check.store(digest([node.0, node.1, word]), Release);
    }

    #[inline]
    pub fn get(&self, node: (u64, u64)) -> Option<Site> {
        let [word, check] = self.slot(node).each_ref().map(|word| word.load(Acquire));
        let [stack, module] = [(word >> 32) as u32, word as u32].map(|id| Some(id).filter(|&id| id != NOTHING));
        (check == digest([node.0, node.1, word]))
            .then(|| Site { stack: stack.map(StackId), module: module.map(ModuleId) })
    }

    #[inline]
    fn slot(&self, (thread, number): (u64, u64)) -> &[AtomicU64; 2] {
        &self.0[(digest([thread]).wrapping_add(number) % NODES_KEPT) as usize]
    }
}
