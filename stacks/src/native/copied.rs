//! Walks a copy of another thread's stack. Nothing in the copy is trusted.

use super::cpu::Registers;
use super::loaded::LoadedObject;
use super::rule::Rule;
use super::stack_memory::StackMemory;
use super::{NativeFrame, NativeFrames, Unwinder, loader};
use crate::frame::MAX_FRAMES;

const MAX_STEPS: usize = 4 * MAX_FRAMES;
const PROLOGUE_BYTES: usize = 48;
/// A call's own arguments may lie on the stack below the frame.
const PUSHED_WORDS: usize = 8;

impl Unwinder {
    /// Innermost first. `stack` is from `from.sp` up, and a frame pointer of zero is not known.
    pub fn frames_in_copy(&self, from: Registers, stack: &[u8]) -> Vec<NativeFrame> {
        let Some(stack) = StackMemory::copied(from.sp, stack) else { return Vec::new() };
        // The thread may have moved on, so only this keeps a library from being unloaded while its tables are read.
        let walked = loader::while_nothing_unloads(|| {
            let mut walk = NativeFrames::new(self, from, stack);
            let mut frames = Vec::new();
            while frames.len() < MAX_STEPS {
                if let Some(at) = &mut walk.next
                    && at.fp == 0
                {
                    at.fp = self.frame_pointer(*at, stack).unwrap_or(0);
                }
                let Some(frame) = walk.next() else { break };
                frames.push(frame);
            }
            frames
        });
        walked.unwrap_or_default()
    }

    /// The kernel does not tell a blocked thread's frame pointer. The function's prologue says how far above the stack
    /// pointer it is, and the return address beside it must follow a call.
    fn frame_pointer(&self, at: Registers, stack: StackMemory<'_>) -> Option<usize> {
        if !cfg!(target_arch = "x86_64") {
            return None;
        }
        let object = self.loader.object(at.pc)?;
        let (function, saved_bytes) = Rule::frame_with_pointer(&object, at.pc)?;
        let prologue = object.bytes_from(function)?;
        let prologue = &prologue[..prologue.len().min(PROLOGUE_BYTES).min(at.pc.saturating_sub(function))];
        let lowest = at.sp.checked_add(saved_bytes + reserved_bytes(prologue))?;
        let returns_from_a_call = |fp: &usize| {
            let address = stack.read(fp.wrapping_add(size_of::<usize>())).unwrap_or(0);
            self.loader.object(address).is_some_and(|caller| follows_a_call(&caller, address))
        };
        (0..=PUSHED_WORDS).map(|word| lowest.wrapping_add(word * size_of::<usize>())).find(returns_from_a_call)
    }
}

/// The sum of every `sub rsp, N`.
fn reserved_bytes(prologue: &[u8]) -> usize {
    let at = |start: usize| match prologue[start..] {
        [0x48, 0x83, 0xec, bytes @ ..0x80, ..] => usize::from(bytes),
        // Compilers spell 128 as `add rsp, -128`.
        [0x48, 0x83, 0xc4, 0x80, ..] => 128,
        [0x48, 0x81, 0xec, a, b, c, 0, ..] => u32::from_le_bytes([a, b, c, 0]) as usize,
        _ => 0,
    };
    (0..prologue.len()).map(at).sum()
}

fn follows_a_call(object: &LoadedObject<'_>, address: usize) -> bool {
    let start = address.wrapping_sub(7);
    let Some(before) = object.bytes_from(start).and_then(<[u8]>::first_chunk::<7>) else { return false };
    let is_indirect = |bytes: usize| before[7 - bytes] == 0xff && before[8 - bytes] & 0x38 == 0x10;
    object.is_code(start) && (before[2] == 0xe8 || [2, 3, 4, 6, 7].into_iter().any(is_indirect))
}
