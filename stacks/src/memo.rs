//! One thread's earlier stacks. A model repeats a few hundred deep ones, and recognising one is far quicker than walking it.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::FixedState;
use gputrace_core::StackId;

use crate::capture::Capturer;
use crate::derived::Context;
use crate::native::{Registers, Trail};
use crate::python::PythonFrames;

/// They only save work, so they are simply forgotten at this many. A trail takes about a kilobyte.
const MAX_KNOWN: usize = 4096;
/// So many stacks may differ only in their native frames.
const WAYS: u64 = 8;

/// Its keys hold the capturer, since a forked child has the thread's memo but makes a capturer of its own.
#[derive(Default)]
pub struct StackMemo {
    /// By the digest of their frames.
    python: HashMap<u64, Option<StackId>>,
    /// By that digest, their context, their depth and their way. There is no trail without native frames.
    whole: HashMap<u64, (StackId, Option<Trail>)>,
    call: Option<NativeCall>,
}

/// A call from Python that has not returned. The frames that lead to it stay as they are.
struct NativeCall {
    position: Option<(usize, usize)>,
    digest: Option<u64>,
}

impl StackMemo {
    /// The innermost Python frame stays in its present call until [`Self::end_call`].
    #[inline]
    pub fn begin_call(&mut self, capturer: &Capturer) {
        self.call = capturer.python_frames().map(|frames| NativeCall { position: frames.position(), digest: None });
    }

    #[inline]
    pub fn end_call(&mut self) {
        self.call = None;
    }

    /// Only Python's frames. `None` if there are none.
    pub fn take_python(&mut self, capturer: &Capturer) -> Option<StackId> {
        let digest = self.digest(capturer.python_frames()?) ^ capturer.identity();
        if self.python.len() == MAX_KNOWN {
            self.python.clear();
        }
        *self.python.entry(digest).or_insert_with(|| capturer.take_python())
    }

    /// As [`Capturer::take`], with what PyTorch says of the call.
    #[inline(never)]
    pub fn take_in(&mut self, capturer: &Capturer, context: Context<'_>) -> StackId {
        let here = Registers::here();
        let digest = capturer.python_frames().map_or(0, |frames| self.digest(frames));
        let first = FixedState::default().hash_one((capturer.identity(), digest, context, here.sp));
        let unwinder = capturer.unwinder();
        let mut free = None;
        for key in (0..WAYS).map(|way| first.wrapping_add(way)) {
            let Some((id, trail)) = self.whole.get(&key) else {
                free = Some(key);
                break;
            };
            let Some((unwinder, trail)) = unwinder.zip(trail.as_ref()) else { return *id };
            if trail.has_the_words_at(here) {
                if unwinder.has_the_libraries_of(trail) {
                    return *id;
                }
                free = Some(key);
                break;
            }
        }
        match free {
            Some(key) => self.take_and_remember(capturer, context, key, here),
            None => capturer.take_in(context),
        }
    }

    #[cold]
    fn take_and_remember(&mut self, capturer: &Capturer, context: Context<'_>, key: u64, here: Registers) -> StackId {
        // Before and after: while another thread forks, a walk may find no frames.
        let trail = || capturer.unwinder()?.trail(here);
        let before = trail();
        let id = capturer.take_in(context);
        let trail = before.and_then(|_| trail());
        if trail.is_some() || capturer.unwinder().is_none() {
            if self.whole.len() == MAX_KNOWN {
                self.whole.clear();
            }
            self.whole.insert(key, (id, trail));
        }
        id
    }

    #[inline]
    fn digest(&mut self, frames: PythonFrames<'_>) -> u64 {
        match &mut self.call {
            // Otherwise the call has led to more Python, as a tensor's subclass does.
            Some(call) if call.position == frames.position() => *call.digest.get_or_insert_with(|| frames.digest()),
            _ => frames.digest(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;
    use crate::Options;

    /// The two have frames of one size, so only their return addresses differ.
    #[inline(never)]
    fn side<const SIDE: u32>(path: u32, depth: u32, leaf: &mut dyn FnMut()) -> u32 {
        match (depth, path % 2) {
            (0, _) => leaf(),
            (_, 0) => _ = black_box(side::<0> as fn(u32, u32, &mut dyn FnMut()) -> u32)(path / 2, depth - 1, leaf),
            (_, _) => _ = black_box(side::<1> as fn(u32, u32, &mut dyn FnMut()) -> u32)(path / 2, depth - 1, leaf),
        }
        black_box(SIDE)
    }

    #[test]
    fn stacks_of_one_depth_are_told_apart_and_recognised() {
        let capturer = Capturer::new(Options { native: true, python: false });
        let mut memo = StackMemo::default();
        let mut ids = Vec::new();
        for path in 0..black_box(48) {
            side::<0>(path % 16, 4, &mut || ids.push(memo.take_in(&capturer, Context::default()).0));
        }
        assert_eq!(std::collections::BTreeSet::from_iter(&ids[..16]).len(), 16);
        assert_eq!(ids, ids[..16].repeat(3));
        assert!((WAYS as usize..=16).contains(&memo.whole.len()));
    }

    #[test]
    fn another_capturer_gets_ids_of_its_own() {
        let capturers = [(); 2].map(|()| Capturer::new(Options { native: true, python: false }));
        let mut memo = StackMemo::default();
        for capturer in black_box(&capturers[..]) {
            let id = memo.take_in(capturer, Context::default());
            assert!(capturer.derived(id).is_some());
        }
    }
}
