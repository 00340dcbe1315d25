//! Reads a code object. What is read here never changes, so it needs no GIL.

use std::borrow::Cow;
use std::hash::{BuildHasher, Hasher};

use foldhash::fast::FixedState;

use super::layout::{COPIES_ENTRIES, Layout};
use super::lines;
use crate::cache::mix;
use crate::memory::Memory;

const MAX_NAME_CHARS: usize = 1024;
const MAX_TABLE_BYTES: usize = 4 << 20;
/// Generated code has line tables of hundreds of kilobytes, so only this much of each end goes into a key.
const SAMPLED_BYTES: usize = 256;

#[derive(PartialEq, Eq, Hash)]
pub struct Function {
    pub name: String,
    pub file: String,
}

pub struct Code<'a, M> {
    pub address: usize,
    pub layout: &'a Layout,
    pub memory: &'a M,
}

impl<M: Memory> Code<'_, M> {
    /// Differs from that of an earlier object at the same address, unless both would give the same frames.
    #[inline(always)]
    pub fn identity(&self) -> u64 {
        let layout = self.layout;
        let version = if layout.minor >= 12 { self.number(layout.code_version) } else { 0 };
        let numbers = (u64::from(version) << 32) | u64::from(self.number(layout.code_first_line));
        if version != 0 {
            // The interpreter numbers its code objects. Importing may still rename one's file.
            return mix(mix(self.address as u64) ^ numbers) ^ mix(self.pointer(layout.code_file) as u64);
        }
        self.identity_by_content(numbers)
    }

    #[inline(never)]
    fn identity_by_content(&self, numbers: u64) -> u64 {
        let layout = self.layout;
        let (table, len) = self.line_table();
        let start_len = len.min(SAMPLED_BYTES);
        let end_len = (len - start_len).min(SAMPLED_BYTES);
        let mut hasher = FixedState::with_seed(numbers).build_hasher();
        hasher.write(&characters(self.memory, layout, self.pointer(layout.code_name)).0);
        hasher.write(&characters(self.memory, layout, self.pointer(layout.code_file)).0);
        hasher.write(&self.memory.bytes(table, start_len));
        hasher.write(&self.memory.bytes(table.wrapping_add(len - end_len), end_len));
        mix(mix(self.address as u64) ^ len as u64) ^ hasher.finish()
    }

    pub fn function(&self) -> Function {
        let text = |offset| text(self.memory, self.layout, self.pointer(offset));
        Function { name: text(self.layout.code_name), file: text(self.layout.code_file) }
    }

    /// `name` and `file` are how its own two end.
    #[inline(always)]
    pub fn is(&self, name: &str, file: &str) -> bool {
        self.ends_with(self.layout.code_name, name) && self.ends_with(self.layout.code_file, file)
    }

    /// Inlined, it compares with a constant and calls nothing.
    #[inline(always)]
    fn ends_with(&self, offset: usize, end: &str) -> bool {
        let (bytes, width) = characters(self.memory, self.layout, self.pointer(offset));
        // A folder's name may take wider characters.
        if width == 1 {
            bytes.ends_with(end.as_bytes())
        } else {
            text(self.memory, self.layout, self.pointer(offset)).ends_with(end)
        }
    }

    pub fn line(&self, instruction: usize) -> Option<u32> {
        let decode = if self.layout.minor == 10 { lines::from_pairs } else { lines::from_locations };
        let first_line = i64::from(self.number(self.layout.code_first_line));
        let (table, len) = self.line_table();
        u32::try_from(first_line + decode(&self.memory.bytes(table, len), instruction)?).ok()
    }

    /// The instructions before this one still set the frame up.
    pub fn first_traceable(&self) -> usize {
        self.number(self.layout.code_first_traceable) as usize
    }

    /// The address of that copy of them. The first is the code object's own.
    #[inline]
    pub fn instructions(&self, copy: u32) -> usize {
        if copy == 0 {
            return self.address.wrapping_add(self.layout.code_instructions);
        }
        self.memory.word(self.pointer(self.layout.code_copies), COPIES_ENTRIES + copy as usize * size_of::<usize>())
    }

    fn number(&self, offset: usize) -> u32 {
        self.memory.int(self.address, offset)
    }

    fn pointer(&self, offset: usize) -> usize {
        self.memory.word(self.address, offset)
    }

    /// Its address and its length.
    fn line_table(&self) -> (usize, usize) {
        let bytes = self.pointer(self.layout.code_lines);
        (bytes.wrapping_add(self.layout.after_hash), self.memory.word(bytes, self.layout.length).min(MAX_TABLE_BYTES))
    }
}

/// Those of a `str`, and the bytes that each takes.
#[inline(always)]
fn characters<'a>(memory: &'a impl Memory, layout: &Layout, string: usize) -> (Cow<'a, [u8]>, usize) {
    let flags = memory.int(string, layout.after_hash) >> layout.str_width_bit;
    let width = (flags & 7) as usize;
    let compact = flags & 8 != 0;
    let ascii = flags & 16 != 0;
    let data = match (compact, ascii) {
        (true, true) => string.wrapping_add(layout.ascii_data),
        (true, false) => string.wrapping_add(layout.str_data),
        (false, _) => memory.word(string, layout.str_data),
    };
    if data == 0 || !matches!(width, 1 | 2 | 4) {
        return (Cow::Borrowed(&[]), 1);
    }
    (memory.bytes(data, memory.word(string, layout.length).min(MAX_NAME_CHARS) * width), width)
}

pub fn text(memory: &impl Memory, layout: &Layout, string: usize) -> String {
    let (bytes, width) = characters(memory, layout, string);
    let mut text = String::with_capacity(bytes.len() / width);
    for unit in bytes.chunks(width) {
        let code_point = unit.iter().rev().fold(0, |point, &byte| (point << 8) | u32::from(byte));
        text.push(char::from_u32(code_point).unwrap_or(char::REPLACEMENT_CHARACTER));
    }
    text
}
