//! Where each release of CPython keeps what we read, in a 64-bit build. Tests check it against the headers.

pub const OWNED_BY_GENERATOR: u8 = 1;
/// From 3.12, the owner of a dummy frame that each native call of the interpreter keeps on the native stack.
pub const OWNED_BY_C_STACK: u8 = 3;
/// From 3.14, a frame's references have flags in their lowest bits.
pub const REFERENCE_TAGS: usize = 3;
pub const THREAD_NEXT: usize = 8;
pub const THREAD_INTERPRETER: usize = 16;
pub const THREAD_ATTACHED: u32 = 1;
pub const THREAD_SUSPENDED: u32 = 2;
pub const COPIES_ENTRIES: usize = 8;
/// Where 3.13 and later say, in `_PyRuntime`, where an interpreter has its threads.
pub const TOLD_THREADS: usize = 72;

/// Offsets in bytes. A field that a release lacks is zero.
#[derive(Clone, Copy)]
pub struct Layout {
    pub minor: u32,
    pub is_free_threaded: bool,
    pub object_type: usize,
    /// Of both `bytes` and `str`.
    pub length: usize,
    /// The characters of a `bytes`, and the flags of a `str`.
    pub after_hash: usize,
    /// The bit of those flags at which the width of a character begins. Two more flags follow its three bits.
    pub str_width_bit: u32,
    pub ascii_data: usize,
    /// The characters of other compact strings, and a pointer to those of the rest.
    pub str_data: usize,

    /// The innermost frame: in the thread's state, but in its C frame in 3.11 and 3.12.
    pub current_frame: usize,
    /// Up to 3.12, each native call of the interpreter links a C frame, on the native stack, to the one before.
    pub thread_cframe: usize,
    pub cframe_previous: usize,
    pub frame_previous: usize,
    pub frame_code: usize,
    /// An index in 3.10, and then a pointer.
    pub frame_instruction: usize,
    pub frame_owner: usize,
    /// Its variables, of which the arguments come first.
    pub frame_locals: usize,
    /// From 3.14, threads that run without the GIL each have a copy of the instructions. This says which.
    pub frame_copy: usize,

    pub code_file: usize,
    /// 3.10 has no qualified name.
    pub code_name: usize,
    pub code_first_line: usize,
    pub code_lines: usize,
    pub code_version: usize,
    pub code_first_traceable: usize,
    pub code_instructions: usize,
    pub code_copies: usize,

    pub thread_pthread: usize,
    /// Only where it is free-threaded.
    pub thread_status: usize,
    pub interpreter_threads: usize,
    pub interpreter_collecting: usize,
    /// The GIL itself in `_PyRuntime` up to 3.11, and then a pointer in the interpreter.
    pub gil: usize,
    pub gil_holder: usize,
    pub gil_locked: usize,
    pub gil_bytes: usize,
    /// These four show whether a patch release has moved the collector. Up to 3.12 it points to its first generation.
    pub gc_generations: usize,
    pub gc_first_generation: usize,
    /// Later, `_PyRuntime` says here where the collector is, and where in that its flag.
    pub told_gc: usize,
    pub told_collecting: usize,
}

const V3_10: Layout = Layout {
    minor: 10,
    is_free_threaded: false,
    object_type: 8,
    length: 16,
    after_hash: 32,
    str_width_bit: 2,
    ascii_data: 48,
    str_data: 72,
    current_frame: 24,
    thread_cframe: 48,
    cframe_previous: 8,
    frame_previous: 24,
    frame_code: 32,
    frame_instruction: 96,
    frame_owner: 0,
    frame_locals: 352,
    frame_copy: 0,
    code_file: 104,
    code_name: 112,
    code_first_line: 40,
    code_lines: 120,
    code_version: 0,
    code_first_traceable: 0,
    code_instructions: 0,
    code_copies: 0,
    thread_pthread: 176,
    thread_status: 0,
    interpreter_threads: 8,
    interpreter_collecting: 816,
    gil: 352,
    gil_holder: 8,
    gil_locked: 16,
    gil_bytes: 208,
    gc_generations: 640,
    gc_first_generation: 712,
    told_gc: 0,
    told_collecting: 0,
};

const V3_11: Layout = Layout {
    minor: 11,
    current_frame: 8,
    thread_cframe: 56,
    cframe_previous: 16,
    frame_previous: 48,
    frame_instruction: 56,
    frame_owner: 69,
    frame_locals: 72,
    code_file: 112,
    code_name: 128,
    code_first_line: 72,
    code_lines: 136,
    code_first_traceable: 168,
    code_instructions: 184,
    thread_pthread: 152,
    interpreter_threads: 16,
    interpreter_collecting: 848,
    gil: 360,
    gc_generations: 672,
    gc_first_generation: 744,
    ..V3_10
};

const V3_12: Layout = Layout {
    minor: 12,
    ascii_data: 40,
    str_data: 56,
    current_frame: 0,
    cframe_previous: 8,
    frame_previous: 8,
    frame_code: 0,
    frame_owner: 70,
    code_first_line: 68,
    code_version: 92,
    code_first_traceable: 176,
    code_instructions: 192,
    thread_pthread: 136,
    interpreter_threads: 72,
    interpreter_collecting: 312,
    gil: 384,
    gc_generations: 136,
    gc_first_generation: 208,
    ..V3_11
};

const V3_13: Layout = Layout {
    minor: 13,
    current_frame: 72,
    thread_cframe: 0,
    cframe_previous: 0,
    code_first_traceable: 184,
    code_instructions: 200,
    thread_pthread: 152,
    interpreter_threads: 7344,
    interpreter_collecting: 7600,
    gil: 16,
    gc_generations: 0,
    gc_first_generation: 0,
    told_gc: 80,
    told_collecting: 576,
    ..V3_12
};

const V3_14: Layout = Layout {
    minor: 14,
    frame_owner: 74,
    frame_locals: 80,
    code_first_traceable: 192,
    code_instructions: 208,
    told_gc: 88,
    told_collecting: 656,
    ..V3_13
};

const V3_15: Layout = Layout {
    minor: 15,
    thread_pthread: 176,
    interpreter_threads: 7336,
    interpreter_collecting: 7512,
    told_collecting: 760,
    ..V3_14
};

const V3_13T: Layout = Layout { thread_status: 40, ..free_threaded(V3_13) };

const V3_14T: Layout = Layout {
    str_width_bit: 8,
    frame_owner: 78,
    frame_copy: 72,
    code_instructions: 232,
    code_copies: 224,
    thread_status: 44,
    ..free_threaded(V3_14)
};

/// Every object's head is longer there, and the GIL begins with whether it is in use.
const fn free_threaded(usual: Layout) -> Layout {
    const HEAD: usize = 16;
    Layout {
        is_free_threaded: true,
        object_type: usual.object_type + HEAD,
        length: usual.length + HEAD,
        after_hash: usual.after_hash + HEAD,
        ascii_data: usual.ascii_data + HEAD,
        str_data: usual.str_data + HEAD,
        code_file: usual.code_file + HEAD,
        code_name: usual.code_name + HEAD,
        code_first_line: usual.code_first_line + HEAD,
        code_lines: usual.code_lines + HEAD,
        code_version: usual.code_version + HEAD,
        code_first_traceable: usual.code_first_traceable + HEAD,
        code_instructions: usual.code_instructions + HEAD,
        gil_holder: usual.gil_holder + 8,
        gil_locked: usual.gil_locked + 8,
        gil_bytes: usual.gil_bytes + 8,
        ..usual
    }
}

pub const LAYOUTS: [Layout; 8] = [V3_10, V3_11, V3_12, V3_13, V3_14, V3_15, V3_13T, V3_14T];

#[cfg(test)]
mod tests {
    use std::process::Command;

    use gputrace_testkit::{output_of, program, tool};

    use super::*;

    #[test]
    fn offsets_are_those_of_the_headers() {
        let Some(pythons) = tool("pythons") else { return };
        let Some(cc) = program("cc") else { return };
        for layout in LAYOUTS {
            macro_rules! defines {
                ($($field:ident)*; $($constant:ident)*) => {[
                    $(format!("-DOUR_{}={}", stringify!($field).to_uppercase(), layout.$field),)*
                    $(format!("-DOUR_{}={}", stringify!($constant), $constant),)*
                ]};
            }
            let defines = defines!(
                minor object_type length after_hash ascii_data str_data current_frame thread_cframe cframe_previous
                frame_previous frame_code frame_instruction frame_owner frame_locals frame_copy code_file code_name
                code_first_line
                code_lines code_version code_first_traceable code_instructions code_copies thread_pthread thread_status
                interpreter_threads interpreter_collecting gil gil_holder gil_locked gil_bytes gc_generations
                gc_first_generation told_gc told_collecting;
                OWNED_BY_GENERATOR OWNED_BY_C_STACK REFERENCE_TAGS THREAD_NEXT THREAD_INTERPRETER THREAD_ATTACHED
                THREAD_SUSPENDED COPIES_ENTRIES TOLD_THREADS
            );
            let release = format!("3.{}{}", layout.minor, if layout.is_free_threaded { "t" } else { "" });
            let headers = pythons.join(format!("{release}/include/python{release}"));
            let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/layout.c");
            output_of(Command::new(&cc).args(["-fsyntax-only", source, "-I"]).arg(headers).args(defines));
        }
    }
}
