//! Reads back the records that `codec` writes.

use super::codec::*;
use super::known_call::{EntryWords, KnownEntry};
use super::packed_work::PackedWork;
use super::string_table::StringTable;
use crate::{
    ApiCall, ApiReturn, ApiStatus, ArgsOf, CallClass, CaptureId, CorrelationId, HostEvent, Label, NodeCaptures,
    PackedArgs, Payload, Queue, RangeId, StackId, ThreadId, Timestamp,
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
        match *self.rest.first()? {
            KNOWN_ENTER => return self.known_entry(),
            KNOWN_RETURN => return self.known_return(),
            _ => {}
        }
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
                work: PackedWork { number: self.u32()?, kind: self.u8()? }.unpack()?,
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

    #[inline]
    fn known_entry(&mut self) -> Option<Record<'a>> {
        let (thread, entry) = KnownEntry::decode(self.rest.split_off(..size_of::<EntryWords>())?)?;
        Some(Record::Event(thread, entry.at, HostEvent::Enter(entry.api_call(self.strings)?)))
    }

    #[inline]
    fn known_return(&mut self) -> Option<Record<'a>> {
        let entry_at = (self.chunk.len() - self.rest.len()).checked_sub(size_of::<EntryWords>())?;
        let (thread, entry) = KnownEntry::decode(&self.chunk[entry_at..])?;
        let (at, result) = entry.decode_return(self.take()?);
        Some(Record::Event(thread, at, HostEvent::Exit(result)))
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
