//! Gives instructions their text, their function and their source lines.

use foldhash::HashMap;
use gputrace_core::{Text, demangle};
use serde::Serialize;

use crate::code::comgr::{Comgr, Disassembler};
use crate::code::object_file::CodeObject;
use crate::code::program::{Decoded, InstructionId, Program};
use crate::code::source::SourceLines;
use crate::locate::file_name;

/// The field names are the keys of its JSON.
#[derive(Clone, Debug, Serialize)]
pub struct Instruction {
    /// The file's name, and below its path.
    pub code_object: Text,
    pub file: Text,
    /// As in the code object.
    pub address: u64,
    pub text: Text,
    #[serde(flatten)]
    pub totals: Totals,
    pub function: Option<Text>,
    /// As `file:line`.
    pub source: Option<String>,
    /// The inlined calls that led there, innermost first.
    pub inlined_at: Vec<String>,
}

/// Over all its executions, in shader cycles.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Totals {
    pub hits: u64,
    pub stall_cycles: u64,
    /// With the stalls.
    pub cycles: u64,
    /// Between the instruction before and this one.
    pub idle_cycles: u64,
}

/// What one object's instructions share.
struct Describer<'a> {
    object: &'a CodeObject,
    name: Text,
    file: Text,
    disassembler: Option<Disassembler>,
    lines: Option<SourceLines<'a>>,
    /// Demangled, by address.
    functions: HashMap<u64, Text>,
}

/// Also says why, if some object could not be disassembled.
pub fn describe(
    program: &Program,
    chosen: impl ExactSizeIterator<Item = (InstructionId, Totals)>,
) -> (Vec<Instruction>, Option<String>) {
    // It holds all of LLVM, so it is not loaded for nothing.
    if chosen.len() == 0 {
        return (Vec::new(), None);
    }
    let found = Comgr::find();
    let comgr = found.as_ref().ok().copied();
    let mut describers = HashMap::default();
    let mut instructions = Vec::new();
    for (id, totals) in chosen {
        let decoded = &program.instructions[id];
        let object = decoded.position.object;
        let describer = describers.entry(object).or_insert_with(|| Describer::new(&program.objects[object], comgr));
        instructions.push(describer.describe(decoded, totals));
    }
    let lacking = describers.values().filter(|describer| describer.disassembler.is_none());
    let problem = lacking.map(|describer| &describer.object.chip).min().map(|chip| match (found, chip) {
        (Err(why), _) => format!("there is no disassembly {why}"),
        (_, Some(chip)) => {
            format!("there is no disassembly: this comgr does not know {chip}. Set ROCM_PATH to a newer ROCm.")
        }
        (_, None) => {
            "there is no disassembly: the code object names no chip. Begin its name with one, as in gfx942_.".into()
        }
    });
    (instructions, problem)
}

impl<'a> Describer<'a> {
    fn new(object: &'a CodeObject, comgr: Option<Comgr>) -> Self {
        let mut disassembler = None;
        if let (Some(comgr), Some(chip)) = (comgr, &object.chip) {
            disassembler = comgr.disassembler(chip);
            // ROCm 6.3 is older than gfx950, which keeps gfx942's encodings and adds some.
            if disassembler.is_none() && chip == "gfx950" {
                disassembler = comgr.disassembler("gfx942");
            }
        }
        Self {
            object,
            name: file_name(&object.path).into(),
            file: object.path.display().to_string().into(),
            disassembler,
            lines: SourceLines::of(object),
            functions: HashMap::default(),
        }
    }

    fn describe(&mut self, decoded: &Decoded, totals: Totals) -> Instruction {
        let address = decoded.position.address;
        let function = self.object.function_at(address);
        let function =
            function.map(|found| self.functions.entry(found.address).or_insert_with(|| demangle(&found.name)).clone());
        let mut lines = self.lines.as_ref().map(|lines| lines.at(address)).unwrap_or_default().into_iter();
        Instruction {
            code_object: self.name.clone(),
            file: self.file.clone(),
            address,
            text: self.text(decoded).into(),
            totals,
            function,
            source: lines.next(),
            inlined_at: lines.collect(),
        }
    }

    /// Without comgr, it is what sort of instruction this is, and its words.
    fn text(&self, decoded: &Decoded) -> String {
        let address = decoded.position.address;
        let code = &self.object.code_at(address)[..decoded.size()];
        if let Some((text, size)) = self.disassembler.as_ref().and_then(|disassembler| disassembler.first_in(code))
            && size == code.len()
        {
            return text;
        }
        let words = &self.object.words_at(address)[..decoded.encoding.words.into()];
        format!(
            "{} [{}]",
            decoded.encoding.name,
            Vec::from_iter(words.iter().map(|word| format!("{word:08x}"))).join(" ")
        )
    }
}
