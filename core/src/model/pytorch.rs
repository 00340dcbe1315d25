//! The names under which a trace holds what PyTorch did. Where torch.profiler has a name for something, it is that one.

/// Of the ranges that `record_function` makes.
pub const DOMAIN: &str = "pytorch";
/// How the range of each call of compiled code begins.
pub const COMPILED_REGION: &str = "Torch-Compiled Region";
/// How the operator around each autograd node begins.
pub const AUTOGRAD_RANGE: &str = "autograd::engine::evaluate_function: ";

/// The gauges of the caching allocator.
pub const ALLOCATED: &str = "PyTorch allocated (bytes)";
pub const RESERVED: &str = "PyTorch reserved (bytes)";

/// The mark of a request that the allocator could not meet, and its arguments.
pub mod out_of_memory {
    pub const NAME: &str = "[OutOfMemory]";
    pub const BYTES: &str = "Bytes";
    pub const ALLOCATED: &str = "Total Allocated";
    pub const RESERVED: &str = "Total Reserved";
    pub const DEVICE: &str = "Device Id";
}

/// The instants that say which lines hold the allocator's memory, and their arguments.
pub mod holders {
    pub const AT_A_PEAK: &str = "memory held at a peak";
    pub const AT_A_FAILURE: &str = "memory held at a failure";
    pub const ALLOCATED: &str = "allocated_bytes";
    /// Of the request that failed.
    pub const LINE: &str = "line";
    /// A list of lists: bytes, the program's line, and perhaps the line in a library that it led to.
    pub const LINES: &str = "lines";
}

/// The arguments that say where in a model a launch comes from. The writer moves them to the launch's GPU work.
pub mod origin {
    pub const OPERATOR: &str = "operator";
    /// Such as `Llama.layers.5.mlp`.
    pub const MODULE: &str = "module";
    pub const LINE: &str = "line";
    /// These three are JSON, with an element for each input of the operator. Scalars are spelt as Python spells them.
    pub const SHAPES: &str = "shapes";
    pub const DTYPES: &str = "dtypes";
    pub const SCALARS: &str = "scalars";
    /// True if that call of the operator has launched something before.
    pub const CONTINUES: &str = "continues_operator";
    /// The nodes of the traced graph from which torch.compile made the kernel.
    pub const SOURCE_NODES: &str = "source_nodes";
    /// XLA's, such as `jit(step)/jvp(Net)/Dense_0/dot_general`.
    pub const SCOPE: &str = "scope";

    pub const ALL: [&str; 9] = [OPERATOR, MODULE, LINE, SHAPES, DTYPES, SCALARS, CONTINUES, SOURCE_NODES, SCOPE];
}

/// Whether the operator's work depends on its scalar inputs, such as a stride or whether attention is causal.
pub fn needs_scalars(operator: &str) -> bool {
    ["conv", "attention", "attn"].iter().any(|word| operator.contains(word))
}

/// Whether PyTorch itself makes a range of that name, so that it says nothing of how the program divides its work.
pub fn is_own_range(name: &str) -> bool {
    const STARTS: [&str; 8] = [
        "enumerate(Data",
        "Optimizer.",
        COMPILED_REGION,
        "DistributedDataParallel.",
        "FullyShardedDataParallel.",
        "FSDP::",
        "nccl:",
        "gloo:",
    ];
    STARTS.iter().any(|start| name.starts_with(start)) || name.ends_with("(dynamo_timed)")
}

const FIELDS: [&str; 4] = [", seq = ", ", op_id = ", ", sizes = ", ", input_op_ids = "];
/// Operators that have no namespace.
const BARE_OPERATORS: [&str; 3] = ["record_param_comms", "detach_", "triton_"];

/// A range that PyTorch makes under `emit_nvtx`, such as `aten::mm, seq = 5, op_id = 12, sizes = [[2, 3], [3, 4]]`.
#[derive(Debug, PartialEq, Eq)]
pub struct NvtxLabel<'a> {
    /// Without the serial numbers, which would make every range a name of its own.
    pub name: &'a str,
    /// The program's own `record_function` ranges come the same way.
    pub is_operator: bool,
    /// As JSON.
    pub sizes: Option<&'a str>,
}

/// Any other text is a name as it stands.
#[inline]
pub fn parse_nvtx(text: &str) -> NvtxLabel<'_> {
    let mut commas = text.match_indices(',').map(|(at, _)| at);
    let Some(at) = commas.find(|&at| FIELDS.iter().any(|field| text[at..].starts_with(field))) else {
        return NvtxLabel { name: text, is_operator: false, sizes: None };
    };
    let (name, fields) = text.split_at(at);
    let is_namespace = |word: &str| word.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
    let is_operator = fields.starts_with(FIELDS[0])
        || name.split_once(':').is_some_and(|(namespace, rest)| rest.starts_with(':') && is_namespace(namespace))
        || BARE_OPERATORS.iter().any(|bare| name.starts_with(bare));
    let sizes = if fields.ends_with(']') { fields.split_once(FIELDS[2]) } else { None };
    NvtxLabel { name, is_operator, sizes: sizes.and_then(|(_, sizes)| sizes.split(FIELDS[3]).next()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operators_are_told_from_the_programs_ranges() {
        let cases = [
            (
                "aten::mm, op_id = 12, sizes = [[2, 3], []], input_op_ids = [(1,0)]",
                "aten::mm",
                true,
                Some("[[2, 3], []]"),
            ),
            ("FlashAttnFunc, seq = 4, op_id = 9", "FlashAttnFunc", true, None),
            ("FSDP::pre_forward (a, b), op_id = 9", "FSDP::pre_forward (a, b)", false, None),
            ("nccl:all_to_all, op_id = 9", "nccl:all_to_all", false, None),
            ("solver::step, first half", "solver::step, first half", false, None),
        ];
        for (text, name, is_operator, sizes) in cases {
            assert_eq!(parse_nvtx(text), NvtxLabel { name, is_operator, sizes });
        }
    }
}
