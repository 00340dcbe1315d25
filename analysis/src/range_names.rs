//! What the name of a range says: which of its numbers are counts, and whether it means a step.

pub const PROFILER_STEP: &str = "ProfilerStep#N";
/// SGLang's `step[DECODE bs=8]` and `step[EXTEND bs=1 toks=512]` are steps of one loop.
const SGLANG_STEP: &str = "step[…]";
/// Each number of a list costs a look at the whole list.
const LONGEST_NAME_WITH_SHAPES: usize = 16 << 10;
/// A number after one of these and `=` is a size.
const SIZE_KEYS: [&str; 7] = ["m", "n", "k", "dim", "size", "shape", "hidden"];

/// The name with N for each number in it that is not part of a shape.
pub fn without_counts(name: &str) -> String {
    let mut plain = String::new();
    let mut end = 0;
    for run in name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
        let start = end;
        end += run.len();
        let is_count = run[0].is_ascii_digit()
            && (name.len() > LONGEST_NAME_WITH_SHAPES || !is_part_of_a_shape(&name[..start], &name[end..]));
        plain += if is_count { "N" } else { &name[start..end] };
    }
    plain
}

/// As in `128x256`, `[[2, 3], [4]]`, `(2, 3)` and `k=64`.
fn is_part_of_a_shape(before: &str, after: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    let is_factor = before.strip_suffix(['x', '×']).is_some_and(|rest| rest.ends_with(is_digit))
        || after.strip_prefix(['x', '×']).is_some_and(|rest| rest.starts_with(is_digit));
    let in_list = |c: char| is_digit(c) || ", ".contains(c);
    let opening = before.trim_end_matches(in_list);
    let closing = after.trim_start_matches(in_list);
    let has_company = opening.len() < before.len() || closing.len() < after.len();
    let is_listed = opening.ends_with(['[', '(']) && closing.starts_with([']', ')']);
    let is_nested = opening.ends_with("[[") || opening.ends_with("], [");
    let key = before.trim_end().strip_suffix('=').map(str::trim_end);
    let key = key.and_then(|key| key.rsplit(|c: char| !c.is_ascii_alphabetic()).next());
    let is_size = key.is_some_and(|key| SIZE_KEYS.iter().any(|known| known.eq_ignore_ascii_case(key)));
    is_factor || is_listed && (has_company || is_nested) || is_size
}

/// What the names of one loop's steps have in common.
pub fn family(name: &str) -> String {
    if name.starts_with("step[") && name.contains(" bs=") { SGLANG_STEP.into() } else { without_counts(name) }
}

/// torch.profiler, vLLM and SGLang give these to a step, and to nothing else.
pub fn always_means_a_step(family: &str) -> bool {
    let is_vllms = family.starts_with("execute_") && (family.contains("_context_") || family.contains("_cached_"));
    family == PROFILER_STEP || family == SGLANG_STEP || is_vllms
}

pub fn is_called_a_step(family: &str) -> bool {
    // After ":#", XLA's own ranges name the function that it compiles or runs.
    let name = family.split(":#").next().unwrap_or_default().to_lowercase();
    (name.contains("step") || name.contains("iter")) && !name.starts_with("optimizer.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_go_and_shapes_stay() {
        for (name, plain) in [
            ("step 12", "step N"),
            ("batch[7] größe", "batch[N] größe"),
            ("execute_context_0(0)_generation_8(8)", "execute_context_N(N)_generation_N(N)"),
            ("aten::mm, seq = 5, sizes = [[2, 3], [4]]", "aten::mm, seq = N, sizes = [[2, 3], [4]]"),
            ("gemm 3: 128x256x64 (8, 16) K=64 rank=2", "gemm N: 128x256x64 (8, 16) K=64 rank=N"),
        ] {
            assert_eq!(without_counts(name), plain);
        }
    }
}
