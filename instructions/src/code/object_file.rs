//! A code object: an ELF file of GPU code.

use std::ops::Range;
use std::path::{Path, PathBuf};

use gputrace_backend_rocprof::thread_trace::Generation;
use object::elf::SHF_EXECINSTR;
use object::read::elf::{ElfFile64, SectionHeader};
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, SymbolKind};

use super::isa::MAX_WORDS;

/// What `hipcc --genco` writes begins so, plain or compressed.
const BUNDLE_MARKS: [&[u8]; 2] = [b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB"];
const MACHINE_BYTE: usize = 18;
/// AMD's, and none at all, as tinygrad's assembler leaves it.
const GPU_MACHINES: [[u8; 2]; 2] = [[224, 0], [0, 0]];
/// The low byte of the header's flags.
const CHIP_BYTE: usize = 48;
const CHIPS: [(u8, &str); 22] = [
    (0x2c, "gfx900"),
    (0x2d, "gfx902"),
    (0x2e, "gfx904"),
    (0x2f, "gfx906"),
    (0x30, "gfx908"),
    (0x31, "gfx909"),
    (0x32, "gfx90c"),
    (0x3f, "gfx90a"),
    (0x40, "gfx940"),
    (0x4b, "gfx941"),
    (0x4c, "gfx942"),
    (0x4f, "gfx950"),
    (0x41, "gfx1100"),
    (0x46, "gfx1101"),
    (0x47, "gfx1102"),
    (0x44, "gfx1103"),
    (0x43, "gfx1150"),
    (0x4a, "gfx1151"),
    (0x55, "gfx1152"),
    (0x58, "gfx1153"),
    (0x48, "gfx1200"),
    (0x4e, "gfx1201"),
];

pub struct Function {
    /// Mangled.
    pub name: Box<[u8]>,
    pub address: u64,
}

pub struct CodeObject {
    pub path: PathBuf,
    /// Such as "gfx942", if the header or the file's name says.
    pub chip: Option<String>,
    /// By address.
    pub functions: Vec<Function>,
    /// Each section of code: its address, and where it lies in the file.
    code: Vec<(u64, Range<usize>)>,
    bytes: Vec<u8>,
}

impl CodeObject {
    /// The error completes a sentence about the file.
    pub fn read(path: &Path) -> Result<Self, String> {
        let mut bytes = std::fs::read(path).map_err(|error| format!("cannot be read: {error}"))?;
        if BUNDLE_MARKS.iter().any(|mark| bytes.starts_with(mark)) {
            return Err("is a bundle: take the code object out with `clang-offload-bundler --unbundle`".into());
        }
        complete_bare_header(&mut bytes);
        let elf = ElfFile64::<LittleEndian>::parse(&*bytes).map_err(|_| "is cut, corrupt or no code object")?;
        if !GPU_MACHINES.iter().any(|machine| bytes[MACHINE_BYTE..].starts_with(machine)) {
            return Err("is not for an AMD GPU".into());
        }
        let mut code = Vec::new();
        for section in elf.elf_section_table().iter() {
            if section.sh_flags(LittleEndian).contains(SHF_EXECINSTR)
                && let Some((start, _)) = section.file_range(LittleEndian)
                && let Ok(data) = section.data(LittleEndian, &*bytes)
            {
                code.push((section.sh_addr(LittleEndian), start as usize..start as usize + data.len()));
            }
        }
        if code.is_empty() {
            return Err("holds no code".into());
        }
        let mut functions = Vec::new();
        for symbol in elf.symbols().chain(elf.dynamic_symbols()) {
            if symbol.kind() == SymbolKind::Text && symbol.is_definition() {
                let name = symbol.name_bytes().unwrap_or_default().into();
                functions.push(Function { name, address: symbol.address() });
            }
        }
        functions.sort_by_key(|function| function.address);
        functions.dedup_by_key(|function| function.address);
        let stated = CHIPS.iter().find(|(number, _)| *number == bytes[CHIP_BYTE]).map(|(_, chip)| *chip);
        let chip = stated.or_else(|| chip_in_name(path)).map(String::from);
        Ok(Self { path: path.into(), chip, functions, code, bytes })
    }

    pub fn is_for(&self, generation: Generation) -> bool {
        self.chip.as_ref().is_none_or(|chip| chip.starts_with(generation.name()))
    }

    pub fn is_copy_of(&self, other: &Self) -> bool {
        self.bytes == other.bytes
    }

    /// Where its functions begin. With no symbols, the code is taken to be one.
    pub fn entry_points(&self) -> Vec<u64> {
        if self.functions.is_empty() {
            return vec![self.code[0].0];
        }
        self.functions.iter().map(|function| function.address).collect()
    }

    pub fn function_at(&self, address: u64) -> Option<&Function> {
        self.functions[..self.functions.partition_point(|function| function.address <= address)].last()
    }

    /// From that address to the end of its section.
    pub fn code_at(&self, address: u64) -> &[u8] {
        let rest = |(start, range): &(u64, Range<usize>)| {
            let offset = usize::try_from(address.checked_sub(*start)?).ok()?;
            self.bytes.get(range.clone())?.get(offset..).filter(|rest| !rest.is_empty())
        };
        self.code.iter().find_map(rest).unwrap_or_default()
    }

    /// With zeros beyond the code's end.
    pub fn words_at(&self, address: u64) -> [u32; MAX_WORDS] {
        let (words, _) = self.code_at(address).as_chunks();
        std::array::from_fn(|index| words.get(index).map_or(0, |word| u32::from_le_bytes(*word)))
    }

    /// Empty if there is none.
    pub fn section(&self, name: &str) -> &[u8] {
        let Ok(elf) = ElfFile64::<LittleEndian>::parse(&*self.bytes) else { return &[] };
        elf.section_by_name(name).and_then(|section| section.data().ok()).unwrap_or_default()
    }
}

/// tinygrad's assembler leaves out the byte order, the version and the size of a section's header.
fn complete_bare_header(bytes: &mut [u8]) {
    if let Some(header) = bytes.first_chunk_mut::<64>()
        && header.starts_with(b"\x7fELF\x02\0\0")
    {
        header[5..7].fill(1);
        header[58] = 64;
    }
}

fn chip_in_name(path: &Path) -> Option<&str> {
    path.file_stem()?.to_str()?.rsplit('_').find(|part| part.starts_with("gfx"))
}
