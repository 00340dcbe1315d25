//! The records in a chunk: a tag, then fixed-width fields in the machine's byte order.
//!
//! A text is a length and either its bytes or the offset of equal bytes earlier in the chunk. So a chunk defines
//! the strings that it uses, and nothing grows when every range has a new name. Only a text that was put in the
//! string table is its offset there.

use super::packed_work::PackedWork;
use super::string_table::StringTable;
use crate::{ApiStatus, ArgsOf, HostEvent, Label, MAX_TEXT_BYTES, Payload, Queue, ThreadId, Timestamp};

pub const ENTER: u8 = 1;
pub const EXIT: u8 = 2;
pub const PUSH: u8 = 3;
pub const POP: u8 = 4;
pub const START: u8 = 5;
pub const END: u8 = 6;
pub const MARK: u8 = 7;
pub const RESOURCE: u8 = 8;
pub const NAME_THREAD: u8 = 9;
pub const NAME_STREAM: u8 = 10;
pub const GAP: u8 = 11;
pub const FRAGMENT: u8 = 12;
pub const STACK: u8 = 13;
pub const CAPTURED: u8 = 14;
pub const GRAPH: u8 = 15;
pub const CALL_ARGS: u8 = 16;
pub const RANGE_ARGS: u8 = 17;
pub const MARK_ARGS: u8 = 18;
/// These two are laid out in `known_call`.
pub const KNOWN_ENTER: u8 = 19;
pub const KNOWN_RETURN: u8 = 20;

pub const HAS_ARGS: u8 = 4;
/// A bit of a text's length.
pub const INTERNED: u32 = 1 << 31;
pub const INLINE: u16 = u16::MAX;
pub const NO_STREAM: u32 = u32::MAX;
pub const NO_BYTES: u64 = u64::MAX;

/// No record is larger than this and its texts.
pub const MAX_FIXED_BYTES: usize = 64;
pub const MAX_RECORD_BYTES: usize = MAX_FIXED_BYTES + 3 * (MAX_TEXT_BYTES + 1);

/// Guesses, by a text's address, where it already stands in the chunk. Each guess is checked against the bytes,
/// so the table never needs clearing, and a program may reuse a buffer for another name.
pub struct TextHints([u16; 256]);

impl TextHints {
    pub const fn new() -> Self {
        Self([0; 256])
    }

    #[inline]
    fn of(&mut self, text: &[u8]) -> &mut u16 {
        &mut self.0[((text.as_ptr() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as usize]
    }
}

/// Appends to `buffer` at `used`. Every method returns `None` when the buffer is too small.
pub struct Encoder<'a> {
    /// The chunk up to `buffer`. The writer may be reading it.
    pub earlier: &'a [u8],
    pub buffer: &'a mut [u8],
    pub used: usize,
    pub hints: &'a mut TextHints,
    pub strings: StringTable<'a>,
}

impl Encoder<'_> {
    #[inline(always)]
    pub fn event(&mut self, thread: ThreadId, at: Timestamp, event: &HostEvent<'_>) -> Option<()> {
        // One check, from which the compiler sees that every field before the first text fits.
        if self.used > self.buffer.len().checked_sub(MAX_FIXED_BYTES)? {
            std::hint::cold_path();
            return None;
        }
        match event {
            HostEvent::Enter(call) => {
                self.head(ENTER, thread, at, call.correlation.0)?;
                let Queue { device, stream } = call.queue.unwrap_or(Queue { device: 0, stream: NO_STREAM });
                self.put([call.class as u8])?;
                self.put(device.to_ne_bytes())?;
                self.put(stream.to_ne_bytes())?;
                self.put(call.bytes.unwrap_or(NO_BYTES).to_ne_bytes())?;
                self.name(call.name)?;
                self.name(call.kernel)
            }
            HostEvent::Exit(result) => {
                self.head(EXIT, thread, at, result.correlation.0)?;
                let work = PackedWork::from(result.work);
                self.put(work.number.to_ne_bytes())?;
                self.put([work.kind])?;
                let (status, error) = match result.status {
                    ApiStatus::Success => return self.put([0]),
                    ApiStatus::Failed(error) => (1, error),
                    ApiStatus::Faulted(error) => (2, error),
                };
                self.put([status])?;
                self.text(error)
            }
            HostEvent::Stack { correlation, stack } => {
                self.head(STACK, thread, at, correlation.0)?;
                self.put(stack.0.to_ne_bytes())
            }
            HostEvent::Args { of, args } => {
                match of {
                    ArgsOf::Call(correlation) => self.head(CALL_ARGS, thread, at, correlation.0)?,
                    ArgsOf::Range(id) => self.head(RANGE_ARGS, thread, at, id.0)?,
                    ArgsOf::Mark => self.head(MARK_ARGS, thread, at, 0)?,
                }
                self.text(args.0)
            }
            HostEvent::Captured { id, stack } => {
                self.head(CAPTURED, thread, at, id.0.into())?;
                self.put(stack.0.to_ne_bytes())
            }
            HostEvent::Graph { graph, nodes } => {
                self.head(GRAPH, thread, at, (*graph).into())?;
                self.text(nodes.0)
            }
            HostEvent::Push { id, depth, label } => {
                self.head(PUSH, thread, at, id.0)?;
                self.put(depth.to_ne_bytes())?;
                self.label(label)
            }
            HostEvent::Pop { id } => self.head(POP, thread, at, id.0),
            HostEvent::Start { id, label } => {
                self.head(START, thread, at, id.0)?;
                self.label(label)
            }
            HostEvent::End { id } => self.head(END, thread, at, id.0),
            HostEvent::Mark(label) => {
                self.head(MARK, thread, at, 0)?;
                self.label(label)
            }
            HostEvent::Resource { name, id } => {
                self.head(RESOURCE, thread, at, *id)?;
                self.text(name)
            }
            HostEvent::NameThread { thread: named, name } => {
                self.head(NAME_THREAD, thread, at, named.0.into())?;
                self.text(name)
            }
            HostEvent::NameStream { stream, name } => {
                self.head(NAME_STREAM, thread, at, (*stream).into())?;
                self.text(name)
            }
        }
    }

    pub fn gap(&mut self, thread: ThreadId) -> Option<()> {
        self.put([GAP])?;
        self.put(thread.0.to_ne_bytes())
    }

    pub fn fragment(&mut self, thread: ThreadId, first: bool, last: bool, bytes: &[u8]) -> Option<()> {
        self.put([FRAGMENT])?;
        self.put(thread.0.to_ne_bytes())?;
        self.put([first.into(), last.into()])?;
        self.text(bytes)
    }

    #[inline(always)]
    fn head(&mut self, tag: u8, thread: ThreadId, at: Timestamp, id: u64) -> Option<()> {
        let bytes = self.reserve::<21>()?;
        bytes[0] = tag;
        bytes[1..5].copy_from_slice(&thread.0.to_ne_bytes());
        bytes[5..13].copy_from_slice(&at.0.to_ne_bytes());
        bytes[13..].copy_from_slice(&id.to_ne_bytes());
        Some(())
    }

    #[inline(always)]
    fn label(&mut self, label: &Label<'_>) -> Option<()> {
        let (kind, bits) = match label.payload {
            None => (0, 0),
            Some(Payload::Unsigned(value)) => (1, value),
            Some(Payload::Signed(value)) => (2, value as u64),
            Some(Payload::Float(bits)) => (3, bits),
        };
        self.put([kind | if label.args.is_empty() { 0 } else { HAS_ARGS }])?;
        if kind != 0 {
            self.put(bits.to_ne_bytes())?;
        }
        self.text(label.name)?;
        self.text(label.domain)?;
        if label.args.is_empty() { Some(()) } else { self.text(label.args) }
    }

    /// A text that is usually interned.
    #[inline(always)]
    fn name(&mut self, name: &[u8]) -> Option<()> {
        if let Some(offset) = self.strings.offset_of(name) {
            return self.interned(offset, name.len());
        }
        std::hint::cold_path();
        self.text(name)
    }

    #[inline(always)]
    fn interned(&mut self, offset: usize, len: usize) -> Option<()> {
        let (first, second) = self.reserve::<8>()?.split_at_mut(4);
        first.copy_from_slice(&(len as u32 | INTERNED).to_ne_bytes());
        second.copy_from_slice(&(offset as u32).to_ne_bytes());
        Some(())
    }

    #[inline(always)]
    fn text(&mut self, text: &[u8]) -> Option<()> {
        if let Some(offset) = self.strings.offset_of(text) {
            return self.interned(offset, text.len());
        }
        let text = &text[..text.len().min(MAX_TEXT_BYTES + 1)];
        self.put((text.len() as u32).to_ne_bytes())?;
        if text.is_empty() {
            return Some(());
        }
        let hint = *self.hints.of(text);
        if self.earlier.get(hint.into()..usize::from(hint) + text.len()).is_some_and(|old| same(old, text)) {
            return self.put(hint.to_ne_bytes());
        }
        self.put(INLINE.to_ne_bytes())?;
        self.buffer.get_mut(self.used..self.used + text.len())?.copy_from_slice(text);
        *self.hints.of(text) = (self.earlier.len() + self.used).min(usize::from(INLINE) - 1) as u16;
        self.used += text.len();
        Some(())
    }

    #[inline(always)]
    fn put<const N: usize>(&mut self, bytes: [u8; N]) -> Option<()> {
        *self.reserve()? = bytes;
        Some(())
    }

    #[inline(always)]
    fn reserve<const N: usize>(&mut self) -> Option<&mut [u8; N]> {
        let Some(bytes) = self.buffer.get_mut(self.used..).and_then(<[u8]>::first_chunk_mut) else {
            std::hint::cold_path();
            return None;
        };
        self.used += N;
        Some(bytes)
    }
}

/// For texts of one length. Most calls' names are short, and then this spares a call to memcmp.
#[inline(always)]
fn same(a: &[u8], b: &[u8]) -> bool {
    match a.len() {
        8..=16 => a.first_chunk::<8>() == b.first_chunk() && a.last_chunk::<8>() == b.last_chunk(),
        17..=32 => a.first_chunk::<16>() == b.first_chunk() && a.last_chunk::<16>() == b.last_chunk(),
        _ => a == b,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn texts_that_differ_in_any_byte_are_not_the_same() {
        for (len, index) in (1..40).flat_map(|len| (0..len).map(move |index| (len, index))) {
            let text = vec![1; len];
            let mut other = vec![1; len];
            assert!(super::same(&text, &other));
            other[index] = 2;
            assert!(!super::same(&text, &other), "byte {index} of {len}");
        }
    }
}
