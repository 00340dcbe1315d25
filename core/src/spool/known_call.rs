//! A launch whose texts are all in the string table. Its records are a few words, made with next to no code.
//!
//! The entry is six words. If nothing comes between, the return is one more, and the rest is read from the entry.

use std::num::NonZeroU64;

use super::codec::{KNOWN_ENTER, KNOWN_RETURN};
use super::string_table::{LONGEST_TEXT_BYTES, StringTable, TABLE_BYTES};
use crate::{
    ApiCall, ApiReturn, ApiStatus, CallClass, CorrelationId, Direction, ExpectedOps, Queue, ThreadId, Timestamp,
    Unsampled,
};

pub type EntryWords = [[u8; 8]; 6];

const OFFSET_BITS: u32 = TABLE_BYTES.ilog2();
const NAME_BITS: u32 = 8;
const KERNEL_BITS: u32 = LONGEST_TEXT_BYTES.ilog2() + 1;
const WORK_BITS: u32 = 2;
const FIELD_BITS: [u32; 5] = [WORK_BITS, OFFSET_BITS, NAME_BITS, OFFSET_BITS, KERNEL_BITS];
const _: () = assert!(WORK_BITS + 2 * OFFSET_BITS + NAME_BITS + KERNEL_BITS < u64::BITS);

/// What such a call gives its GPU, if it succeeds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KnownWork {
    TimedKernel,
    /// Its size is in blocks.
    Kernel,
    /// The size of these two is in bytes.
    Memset,
    CopyWithinGpu,
}

impl KnownWork {
    pub const ALL: [Self; 1 << WORK_BITS] = [Self::TimedKernel, Self::Kernel, Self::Memset, Self::CopyWithinGpu];

    pub fn expected(self, size: u64) -> ExpectedOps {
        ExpectedOps::Unsampled(match self {
            Self::TimedKernel => return ExpectedOps::Exactly(1),
            Self::Kernel => Unsampled::Kernel { blocks: size.try_into().unwrap_or(u32::MAX) },
            Self::Memset => Unsampled::Memset,
            Self::CopyWithinGpu => Unsampled::Memcpy { direction: Direction::DeviceToDevice, pageable: false },
        })
    }
}

/// A call's work, its name and its kernel's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KnownCall(NonZeroU64);

impl Default for KnownCall {
    fn default() -> Self {
        Self(NonZeroU64::MIN)
    }
}

impl KnownCall {
    /// `None` unless each text is empty or in the table.
    pub(super) fn new(strings: StringTable<'_>, work: KnownWork, name: &[u8], kernel: &[u8]) -> Option<Self> {
        let offset_of = |text: &[u8]| if text.is_empty() { Some(0) } else { strings.offset_of(text) };
        let fields = [work as usize, offset_of(name)?, name.len(), offset_of(kernel)?, kernel.len()];
        let add = |word: u64, (field, bits): (usize, u32)| (field >> bits == 0).then(|| word << bits | field as u64);
        fields.into_iter().zip(FIELD_BITS).rev().try_fold(1, add).and_then(NonZeroU64::new).map(Self)
    }

    #[inline(always)]
    pub fn work(self) -> KnownWork {
        KnownWork::ALL[self.0.get() as usize % KnownWork::ALL.len()]
    }

    fn texts(self, strings: StringTable<'_>) -> Option<[&[u8]; 2]> {
        let mut rest = self.0.get();
        let [_, name, name_len, kernel, kernel_len] = FIELD_BITS.map(|bits| {
            let field = rest % (1 << bits);
            rest >>= bits;
            field as usize
        });
        Some([strings.get(name, name_len)?, strings.get(kernel, kernel_len)?])
    }
}

#[derive(Clone, Copy)]
pub struct KnownEntry {
    pub call: KnownCall,
    pub queue: Queue,
    pub size: u64,
    pub correlation: CorrelationId,
    pub at: Timestamp,
}

impl KnownEntry {
    #[inline(always)]
    pub(super) fn encode(self, thread: ThreadId) -> EntryWords {
        let head = u64::from(KNOWN_ENTER) | u64::from(thread.0) << 32;
        let queue = u64::from(self.queue.device) | u64::from(self.queue.stream) << 32;
        [head, queue, self.call.0.get(), self.size, self.correlation.0, self.at.0].map(u64::to_le_bytes)
    }

    #[inline]
    pub(super) fn decode(bytes: &[u8]) -> Option<(ThreadId, Self)> {
        let words: &EntryWords = bytes.as_chunks().0.first_chunk()?;
        let [head, queue, call, size, correlation, at] = words.map(u64::from_le_bytes);
        let queue = Queue { device: queue as u32, stream: (queue >> 32) as u32 };
        let (call, correlation, at) = (KnownCall(NonZeroU64::new(call)?), CorrelationId(correlation), Timestamp(at));
        let entry = Self { call, queue, size, correlation, at };
        (head as u32 == KNOWN_ENTER.into()).then_some((ThreadId((head >> 32) as u32), entry))
    }

    #[inline]
    pub(super) fn api_call(self, strings: StringTable<'_>) -> Option<ApiCall<'_>> {
        let (class, bytes) = match self.call.work() {
            KnownWork::TimedKernel | KnownWork::Kernel => (CallClass::Launch, None),
            KnownWork::Memset => (CallClass::Memset, Some(self.size)),
            KnownWork::CopyWithinGpu => (CallClass::Memcpy, Some(self.size)),
        };
        let [name, kernel] = self.call.texts(strings)?;
        Some(ApiCall { name, class, correlation: self.correlation, kernel, queue: Some(self.queue), bytes })
    }

    /// `word` is from [`encode_return`].
    #[inline]
    pub(super) fn decode_return(self, word: [u8; 8]) -> (Timestamp, ApiReturn<'static>) {
        let since = (u64::from_le_bytes(word) & !0xff).wrapping_sub(self.at.0 << 8) as i64 >> 8;
        let work = self.call.work().expected(self.size);
        let result = ApiReturn { correlation: self.correlation, status: ApiStatus::Success, work };
        (Timestamp(self.at.0.wrapping_add_signed(since)), result)
    }
}

/// The time loses its top byte, so a call may last a year.
#[inline(always)]
pub(super) fn encode_return(at: Timestamp) -> [u8; 8] {
    (at.0 << 8 | u64::from(KNOWN_RETURN)).to_le_bytes()
}
