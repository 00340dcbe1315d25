//! A stack together with what PyTorch says that the thread is doing, which no frame shows.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use gputrace_core::StackId;

use crate::cache::Cache;
use crate::interner::Interner;
use crate::raw::NO_ID;

const MAX_DERIVED: usize = 65_536;
/// Tells their ids from those of plain stacks.
const DERIVED: u32 = 1 << 31;

/// Names are empty where there is none.
#[derive(Clone, Copy, Debug, Default, Hash)]
pub struct Context<'a> {
    pub operator: &'a [u8],
    pub autograd_node: &'a [u8],
    /// Where the forward pass made that node.
    pub forward: Option<StackId>,
}

#[derive(PartialEq, Eq, Hash)]
pub struct Derived {
    pub own: StackId,
    pub operator: Box<[u8]>,
    pub autograd_node: Box<[u8]>,
    pub forward: Option<StackId>,
}

pub struct DerivedStacks {
    all: Interner<Derived>,
    ids_by_hash: Cache<1>,
}

impl DerivedStacks {
    pub fn new() -> Self {
        Self { all: Interner::new(MAX_DERIVED), ids_by_hash: Cache::new(MAX_DERIVED) }
    }

    /// `own` itself, if there is no more room.
    #[inline]
    pub fn id_of(&self, own: StackId, context: Context<'_>) -> StackId {
        let [id] = self.ids_by_hash.get_or(FixedState::default().hash_one((own, context)), || {
            let Context { operator, autograd_node, forward } = context;
            let derived = Derived { own, operator: operator.into(), autograd_node: autograd_node.into(), forward };
            [self.all.intern(derived, operator.len() + autograd_node.len()).into()]
        });
        if id as u32 == NO_ID { own } else { StackId(id as u32 | DERIVED) }
    }

    /// `None` for a plain stack.
    pub fn get(&self, id: StackId) -> Option<&Derived> {
        self.all.get(id.0.checked_sub(DERIVED)?)
    }

    pub fn overflowed(&self) -> bool {
        self.all.overflowed()
    }
}
