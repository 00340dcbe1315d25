//! How to get from one call site's frame to its caller's: a row of `.eh_frame`, packed into two words.

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, Encoding, EndianSlice, NativeEndian, Operation, Pointer, Register,
    RegisterRule, UnwindContext, UnwindContextStorage, UnwindExpression, UnwindSection, UnwindTableRow,
};

use super::cpu::{self, Registers};
use super::loaded::LoadedObject;
use super::stack_memory::StackMemory;

type Section<'a> = EhFrame<EndianSlice<'a, NativeEndian>>;

/// What a location is counted from. The CFA is the caller's stack pointer.
const NOWHERE: u8 = 0;
const FROM_SP: u8 = 1;
const FROM_FP: u8 = 2;
const FROM_CFA: u8 = 3;

/// The CFA is stored at its location, as in a function that aligns its own stack.
const INDIRECT: u8 = 1;
/// The caller was interrupted by a signal, so its address is not one that follows a call.
const SIGNAL: u8 = 2;

#[derive(Clone, Copy, Default)]
struct Location {
    base: u8,
    offset: i32,
}

/// The default ends the walk.
#[derive(Clone, Copy, Default)]
pub struct Rule {
    cfa: Location,
    return_address: Location,
    /// Nowhere if the function leaves that register alone.
    fp: Location,
    flags: u8,
}

/// Where on the stack a frame keeps its caller's registers.
pub struct Places {
    pub caller_sp: Option<usize>,
    pub return_address: usize,
    pub fp: Option<usize>,
}

impl Rule {
    pub fn find(object: &LoadedObject, address: usize) -> Option<Self> {
        Self::find_with_frame(object, address).map(|(rule, _)| rule)
    }

    /// Where the function begins, and how many bytes of registers it has saved below its frame pointer. `None` unless
    /// the caller is found by that pointer.
    pub fn frame_with_pointer(object: &LoadedObject, address: usize) -> Option<(usize, usize)> {
        let (rule, frame) = Self::find_with_frame(object, address)?;
        if rule.cfa.base == FROM_FP && rule.flags == 0 { Some(frame) } else { None }
    }

    fn find_with_frame(object: &LoadedObject, address: usize) -> Option<(Self, (usize, usize))> {
        let index = object.eh_frame_hdr()?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(index.as_ptr() as u64);
        let index = EhFrameHdr::new(index, NativeEndian).parse(&bases, 8).ok()?;
        let Pointer::Direct(start) = index.eh_frame_ptr() else { return None };
        let bases = bases.set_eh_frame(start);
        let mut section = EhFrame::new(object.bytes_from(start as usize)?, NativeEndian);
        section.set_vendor(cpu::VENDOR);
        let entry = index.table()?.fde_for_address(&section, &bases, address as u64, EhFrame::cie_from_offset).ok()?;
        let mut context = UnwindContext::<_, OnHeap>::new_in();
        let row = entry.unwind_info_for_address(&section, &bases, &mut context, address as u64).ok()?;

        let evaluate = |expression| register_plus_offset(expression, &section, entry.cie().encoding());
        let (cfa, indirect) = match *row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => (Location::new(register, offset)?, false),
            CfaRule::Expression(expression) => evaluate(expression)?,
        };
        let saved = |register| match row.register(register) {
            None | Some(RegisterRule::Undefined | RegisterRule::SameValue) => Some(Location::default()),
            Some(RegisterRule::Offset(offset)) => Some(Location { base: FROM_CFA, offset: offset.try_into().ok()? }),
            Some(RegisterRule::Expression(expression)) => {
                let (location, indirect) = evaluate(expression)?;
                if indirect { None } else { Some(location) }
            }
            Some(_) => None,
        };
        let mut flags = 0;
        if indirect {
            flags |= INDIRECT;
        }
        if entry.is_signal_trampoline() {
            flags |= SIGNAL;
        }
        let return_address = saved(entry.cie().return_address_register())?;
        let lowest_saved = row.registers().filter_map(|(_, rule)| match *rule {
            RegisterRule::Offset(offset) => offset.checked_add(cfa.offset.into()),
            _ => None,
        });
        let saved_bytes = lowest_saved.min().unwrap_or(0).clamp(i32::MIN.into(), 0).unsigned_abs() as usize;
        let rule = Self { cfa, return_address, fp: saved(cpu::FP)?, flags };
        Some((rule, (entry.initial_address() as usize, saved_bytes)))
    }

    /// The caller's registers, with its `pc` inside the call. Each step goes up the stack, so every walk ends.
    #[inline]
    pub fn step(self, from: Registers, stack: StackMemory<'_>) -> Option<Registers> {
        let cfa = self.cfa.address(from, 0);
        let sp = if self.flags & INDIRECT == 0 { cfa } else { stack.read(cfa)? };
        let pc = cpu::without_signature(stack.read(self.return_address.address(from, sp))?);
        let fp = if self.fp.base == NOWHERE { from.fp } else { stack.read(self.fp.address(from, sp))? };
        if sp <= from.sp || pc == 0 {
            return None;
        }
        let pc = if self.flags & SIGNAL == 0 { pc - 1 } else { pc };
        Some(Registers { pc, sp, fp })
    }

    /// Whether it ends every walk.
    pub fn is_last(self) -> bool {
        self.return_address.base == NOWHERE
    }

    pub fn needs_fp(self) -> bool {
        [self.cfa, self.return_address, self.fp].iter().any(|location| location.base == FROM_FP)
    }

    /// Those that [`Self::step`] read to find this caller.
    pub fn places(self, from: Registers, caller_sp: usize) -> Places {
        Places {
            caller_sp: (self.flags & INDIRECT != 0).then(|| self.cfa.address(from, 0)),
            return_address: self.return_address.address(from, caller_sp),
            fp: (self.fp.base != NOWHERE).then(|| self.fp.address(from, caller_sp)),
        }
    }

    pub fn words(self) -> [u64; 2] {
        let pair = |low: i32, high: i32| u64::from(low as u32) | (u64::from(high as u32) << 32);
        let bases_and_flags = i32::from_le_bytes([self.cfa.base, self.return_address.base, self.fp.base, self.flags]);
        [pair(self.cfa.offset, self.return_address.offset), pair(self.fp.offset, bases_and_flags)]
    }

    #[inline]
    pub fn from_words([first, second]: [u64; 2]) -> Self {
        let [.., cfa, return_address, fp, flags] = second.to_le_bytes();
        Self {
            cfa: Location { base: cfa, offset: first as i32 },
            return_address: Location { base: return_address, offset: (first >> 32) as i32 },
            fp: Location { base: fp, offset: second as i32 },
            flags,
        }
    }
}

impl Location {
    /// Nowhere is address zero, which is not on the stack.
    #[inline(always)]
    fn address(self, from: Registers, cfa: usize) -> usize {
        [0, from.sp, from.fp, cfa][usize::from(self.base & 3)].wrapping_add_signed(self.offset as isize)
    }

    fn new(register: Register, offset: i64) -> Option<Self> {
        let base = match register {
            cpu::SP => FROM_SP,
            cpu::FP => FROM_FP,
            _ => return None,
        };
        Some(Self { base, offset: offset.try_into().ok()? })
    }
}

/// The one form of expression that compilers use at a call, and whether it goes on to read from that location.
fn register_plus_offset(
    expression: UnwindExpression<usize>,
    section: &Section,
    encoding: Encoding,
) -> Option<(Location, bool)> {
    let mut operations = expression.get(section).ok()?.operations(encoding);
    let Operation::RegisterOffset { register, offset, .. } = operations.next().ok()?? else { return None };
    match (operations.next().ok()?, operations.next().ok()?) {
        (None, _) => Some((Location::new(register, offset)?, false)),
        (Some(Operation::Deref { size: 8, .. }), None) => Some((Location::new(register, offset)?, true)),
        _ => None,
    }
}

/// By default gimli moves rows of several kilobytes through the stack, which is the program's.
struct OnHeap;

impl UnwindContextStorage<usize> for OnHeap {
    type Rules = Vec<(Register, RegisterRule<usize>)>;
    type Stack = Vec<UnwindTableRow<usize, Self>>;
}
