//! The records in a chunk: a tag, then fixed-width fields in the machine's byte order.
//!
//! A text is a length and either its bytes or the offset of equal bytes earlier in the chunk. So a chunk defines
//! the strings that it uses, and nothing grows when every range has a new name. Only a text that was put in the
//! string table is its offset there.

use super::known_call::{Interned, KnownCall};
use super::packed_work::{pack_work, unpack_work};
use super::string_table::StringTable;
use crate::{
    ApiCall, ApiReturn, ApiStatus, ArgsOf, CallClass, CaptureId, CorrelationId, HostEvent, Label, MAX_TEXT_BYTES,
    NodeCaptures, PackedArgs, Payload, Queue, RangeId, StackId, ThreadId, Timestamp,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Record<'a> {
    Event(ThreadId, Timestamp, HostEvent<'a>),
    /// The thread dropped events just before this point.
    Gap(ThreadId),
    /// A piece of an encoded record that is too large for a chunk.
    Fragment {
        thread: ThreadId,
        first: bool,
        last: bool,
        bytes: &'a [u8],
    },
}

const ENTER: u8 = 1;
const EXIT: u8 = 2;
const PUSH: u8 = 3;
const POP: u8 = 4;
const START: u8 = 5;
const END: u8 = 6;
const MARK: u8 = 7;
const RESOURCE: u8 = 8;
const NAME_THREAD: u8 = 9;
const NAME_STREAM: u8 = 10;
const GAP: u8 = 11;
const FRAGMENT: u8 = 12;
const STACK: u8 = 13;
const CAPTURED: u8 = 14;
const GRAPH: u8 = 15;
const CALL_ARGS: u8 = 16;
const RANGE_ARGS: u8 = 17;
const MARK_ARGS: u8 = 18;

const HAS_ARGS: u8 = 4;
/// A bit of a text's length.
const INTERNED: u32 = 1 << 31;
const INLINE: u16 = u16::MAX;
const NO_STREAM: u32 = u32::MAX;
const NO_BYTES: u64 = u64::MAX;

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
                self.entry(thread, at, call.class, call.correlation, call.queue, call.bytes)?;
                self.name(call.name)?;
                self.name(call.kernel)
            }
            HostEvent::Exit(result) => {
                self.head(EXIT, thread, at, result.correlation.0)?;
                let (number, kind) = pack_work(result.work);
                self.put(number.to_ne_bytes())?;
                self.put([kind])?;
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

    /// The record of [`HostEvent::Enter`].
    #[inline(always)]
    pub fn known_call(&mut self, thread: ThreadId, at: Timestamp, call: KnownCall) -> Option<()> {
        self.entry(thread, at, call.class, call.correlation, Some(call.queue), call.bytes)?;
        self.interned(call.name)?;
        self.interned(call.kernel)
    }

    #[inline(always)]
    fn entry(
        &mut self,
        thread: ThreadId,
        at: Timestamp,
        class: CallClass,
        correlation: CorrelationId,
        queue: Option<Queue>,
        bytes: Option<u64>,
    ) -> Option<()> {
        self.head(ENTER, thread, at, correlation.0)?;
        let Queue { device, stream } = queue.unwrap_or(Queue { device: 0, stream: NO_STREAM });
        self.put([class as u8])?;
        self.put(device.to_ne_bytes())?;
        self.put(stream.to_ne_bytes())?;
        self.put(bytes.unwrap_or(NO_BYTES).to_ne_bytes())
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
        if let Some(interned) = self.strings.place_of(name) {
            return self.interned(interned);
        }
        std::hint::cold_path();
        self.text(name)
    }

    #[inline(always)]
    fn interned(&mut self, text: Interned) -> Option<()> {
        let (len, place) = self.reserve::<8>()?.split_at_mut(4);
        len.copy_from_slice(&(text.len | INTERNED).to_ne_bytes());
        place.copy_from_slice(&text.offset.to_ne_bytes());
        Some(())
    }

    #[inline(always)]
    fn text(&mut self, text: &[u8]) -> Option<()> {
        if let Some(interned) = self.strings.place_of(text) {
            return self.interned(interned);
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

/// Reads any bytes safely: a dying program may have scribbled on them.
pub struct Decoder<'a> {
    chunk: &'a [u8],
    rest: &'a [u8],
    strings: StringTable<'a>,
}

impl<'a> Decoder<'a> {
    pub fn new(chunk: &'a [u8], strings: StringTable<'a>) -> Self {
        Self { chunk, rest: chunk, strings }
    }

    /// Passes over the records in so many bytes.
    pub fn after(self, bytes: usize) -> Self {
        Self { rest: self.chunk.get(bytes..).unwrap_or_default(), ..self }
    }

    pub fn is_done(&self) -> bool {
        self.rest.is_empty()
    }

    /// `None` if the bytes are no record.
    #[inline(always)]
    pub fn record(&mut self) -> Option<Record<'a>> {
        let tag = self.u8()?;
        let thread = ThreadId(self.u32()?);
        match tag {
            GAP => return Some(Record::Gap(thread)),
            FRAGMENT => {
                return Some(Record::Fragment { thread, first: self.flag()?, last: self.flag()?, bytes: self.text()? });
            }
            _ => {}
        }
        let at = Timestamp(self.u64()?);
        let id = self.u64()?;
        let event = match tag {
            ENTER => HostEvent::Enter(ApiCall {
                correlation: CorrelationId(id),
                class: *CallClass::ALL.get(usize::from(self.u8()?))?,
                queue: Some(Queue { device: self.u32()?, stream: self.u32()? }).filter(|q| q.stream != NO_STREAM),
                bytes: Some(self.u64()?).filter(|&bytes| bytes != NO_BYTES),
                name: self.text()?,
                kernel: self.text()?,
            }),
            EXIT => HostEvent::Exit(ApiReturn {
                correlation: CorrelationId(id),
                work: unpack_work(self.u32()?, self.u8()?)?,
                status: match self.u8()? {
                    0 => ApiStatus::Success,
                    1 => ApiStatus::Failed(self.text()?),
                    _ => ApiStatus::Faulted(self.text()?),
                },
            }),
            STACK => HostEvent::Stack { correlation: CorrelationId(id), stack: StackId(self.u32()?) },
            CALL_ARGS => HostEvent::Args { of: ArgsOf::Call(CorrelationId(id)), args: PackedArgs(self.text()?) },
            RANGE_ARGS => HostEvent::Args { of: ArgsOf::Range(RangeId(id)), args: PackedArgs(self.text()?) },
            MARK_ARGS => HostEvent::Args { of: ArgsOf::Mark, args: PackedArgs(self.text()?) },
            CAPTURED => HostEvent::Captured { id: CaptureId(id as u32), stack: StackId(self.u32()?) },
            GRAPH => HostEvent::Graph { graph: id as u32, nodes: NodeCaptures(self.text()?) },
            PUSH => HostEvent::Push { id: RangeId(id), depth: self.u32()?, label: self.label()? },
            POP => HostEvent::Pop { id: RangeId(id) },
            START => HostEvent::Start { id: RangeId(id), label: self.label()? },
            END => HostEvent::End { id: RangeId(id) },
            MARK => HostEvent::Mark(self.label()?),
            RESOURCE => HostEvent::Resource { id, name: self.text()? },
            NAME_THREAD => HostEvent::NameThread { thread: ThreadId(id as u32), name: self.text()? },
            NAME_STREAM => HostEvent::NameStream { stream: id as u32, name: self.text()? },
            _ => return None,
        };
        Some(Record::Event(thread, at, event))
    }

    fn label(&mut self) -> Option<Label<'a>> {
        let kind = self.u8()?;
        let payload = match kind & !HAS_ARGS {
            0 => None,
            1 => Some(Payload::Unsigned(self.u64()?)),
            2 => Some(Payload::Signed(self.u64()? as i64)),
            3 => Some(Payload::Float(self.u64()?)),
            _ => return None,
        };
        let name = self.text()?;
        let domain = self.text()?;
        Some(Label { payload, name, domain, args: if kind & HAS_ARGS == 0 { &[] } else { self.text()? } })
    }

    #[inline]
    fn text(&mut self) -> Option<&'a [u8]> {
        let len = match self.u32()? {
            0 => return Some(&[]),
            len if len & INTERNED != 0 => return self.strings.get(self.u32()? as usize, (len & !INTERNED) as usize),
            len => len as usize,
        };
        match u16::from_ne_bytes(self.take()?) {
            INLINE => self.rest.split_off(..len),
            offset => self.chunk.get(offset.into()..)?.get(..len),
        }
    }

    #[inline]
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (bytes, rest) = self.rest.split_first_chunk()?;
        self.rest = rest;
        Some(*bytes)
    }

    fn flag(&mut self) -> Option<bool> {
        self.u8().map(|byte| byte != 0)
    }

    fn u8(&mut self) -> Option<u8> {
        self.take().map(u8::from_ne_bytes)
    }

    fn u32(&mut self) -> Option<u32> {
        self.take().map(u32::from_ne_bytes)
    }

    fn u64(&mut self) -> Option<u64> {
        self.take().map(u64::from_ne_bytes)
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
