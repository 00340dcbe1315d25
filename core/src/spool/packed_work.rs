//! What a call's exit says of its work, as a number and a kind.

use crate::{Direction, ExpectedOps, Unsampled};

const EXACTLY: u8 = 0;
const AT_LEAST: u8 = 1;
const UNSAMPLED_KERNEL: u8 = 2;
const UNSAMPLED_COPY: u8 = 3;
const UNSAMPLED_PAGEABLE_COPY: u8 = 4;
const UNSAMPLED_MEMSET: u8 = 5;
const UNSAMPLED_REPLAY: u8 = 6;

#[derive(Clone, Copy)]
pub struct PackedWork {
    pub number: u32,
    pub kind: u8,
}

impl From<ExpectedOps> for PackedWork {
    #[inline(always)]
    fn from(work: ExpectedOps) -> Self {
        let (number, kind) = match work {
            ExpectedOps::Exactly(count) => (count, EXACTLY),
            ExpectedOps::AtLeast(count) => (count, AT_LEAST),
            ExpectedOps::Unsampled(Unsampled::Kernel { blocks }) => (blocks, UNSAMPLED_KERNEL),
            ExpectedOps::Unsampled(Unsampled::Memcpy { direction, pageable }) => {
                (direction as u32, if pageable { UNSAMPLED_PAGEABLE_COPY } else { UNSAMPLED_COPY })
            }
            ExpectedOps::Unsampled(Unsampled::Memset) => (0, UNSAMPLED_MEMSET),
            ExpectedOps::Unsampled(Unsampled::Replay { graph }) => (graph, UNSAMPLED_REPLAY),
        };
        Self { number, kind }
    }
}

impl PackedWork {
    #[inline(always)]
    pub fn unpack(self) -> Option<ExpectedOps> {
        let Self { number, kind } = self;
        Some(ExpectedOps::Unsampled(match kind {
            EXACTLY => return Some(ExpectedOps::Exactly(number)),
            AT_LEAST => return Some(ExpectedOps::AtLeast(number)),
            UNSAMPLED_KERNEL => Unsampled::Kernel { blocks: number },
            UNSAMPLED_COPY | UNSAMPLED_PAGEABLE_COPY => Unsampled::Memcpy {
                direction: *Direction::ALL.get(number as usize)?,
                pageable: kind == UNSAMPLED_PAGEABLE_COPY,
            },
            UNSAMPLED_MEMSET => Unsampled::Memset,
            UNSAMPLED_REPLAY => Unsampled::Replay { graph: number },
            _ => return None,
        }))
    }
}
