//! Fits a name into a column. What tells kernels apart is seldom at the start: a library's variant comes at the end of
//! its name, and what a generic C++ kernel does stands among its template's arguments.

use gputrace_core::pytorch::AUTOGRAD_RANGE;

/// Template arguments that every one of PyTorch's elementwise kernels has.
const PLUMBING: [&str; 6] = ["array", "Array", "OffsetCalculator", "TrivialOffsetCalculator", "LoadWith", "StoreWith"];

/// What Nsight Systems writes, and what other tools have in its place.
const NSIGHT_SPELLINGS: [(&str, &str); 7] = [
    ("[lambda", "{lambda"),
    (")]", ")}"),
    ("operator (", "operator("),
    ("<unnamed>", "(anonymous namespace)"),
    ("(bool)0", "false"),
    ("(bool)1", "true"),
    (", void ", ", "),
];

/// In at most `width` characters. It gives up what tells least, and only as much as it must.
pub fn shortened(name: &str, width: usize) -> String {
    let fits = |name: &str| name.chars().nth(width).is_none();
    let is_cpp =
        name.starts_with("void ") || name.contains('(') && name.contains(['<', '*', ',', '&']) && is_call(name);
    let mut name = name.strip_prefix("void ").unwrap_or(name).to_owned();
    if is_cpp || name.contains('<') && name.contains("::") {
        for simplify in [without_parameters, without_namespaces, without_plumbing] {
            if !fits(&name) {
                name = simplify(&name);
            }
        }
    }
    if !fits(&name) {
        name = without_boilerplate(&name).into();
    }
    if fits(&name) {
        return name;
    }
    let characters = Vec::from_iter(name.chars());
    let head = width.saturating_sub(1) / 2;
    let tail = width.saturating_sub(1) - head;
    characters[..head].iter().chain(&['…']).chain(&characters[characters.len() - tail..]).collect()
}

/// Every autograd node's range begins alike, and every kernel of cuBLAS's and cuDNN's generator ends alike.
fn without_boilerplate(name: &str) -> &str {
    let name = name.strip_prefix(AUTOGRAD_RANGE).unwrap_or(name);
    name.split_once("_execute_").filter(|_| name.contains("xmma")).map_or(name, |(start, _)| start)
}

/// Whether it ends as a function's signature does, and not as "forward (model.py:12)".
fn is_call(name: &str) -> bool {
    name.ends_with(')') && name.split('(').next().is_some_and(|function| !function.ends_with(' '))
}

/// Also drops lambdas, which have only their parameters and a number for a name.
fn without_parameters(name: &str) -> String {
    let name = NSIGHT_SPELLINGS.iter().fold(name.to_owned(), |name, (theirs, usual)| name.replace(theirs, usual));
    let mut kept = String::new();
    let mut depth = 0usize;
    for c in name.chars() {
        match c {
            '(' | '{' => depth += 1,
            ')' | '}' => depth = depth.saturating_sub(1),
            _ if depth == 0 => kept.push(c),
            _ => {}
        }
    }
    let kept = kept.replace("::operator const", "").replace("::operator", "").replace(" >", ">");
    let parts = Vec::from_iter(kept.split("::").filter(|part| !part.is_empty()));
    parts.join("::").replace("::,", ",").replace("::>", ">").replace("<::", "<").replace(" ::", " ")
}

fn without_namespaces(name: &str) -> String {
    let mut kept = String::new();
    let mut parts = name.split("::").peekable();
    while let Some(part) = parts.next() {
        let is_last = parts.peek().is_none();
        kept += if is_last { part } else { part.trim_end_matches(|c: char| c.is_alphanumeric() || c == '_') };
        // A member of a template is no namespace.
        if !is_last && part.ends_with('>') {
            kept += "::";
        }
    }
    kept
}

/// Keeps the function, and each word and number of its template's arguments once.
fn without_plumbing(name: &str) -> String {
    let (function, arguments) = match name.strip_prefix("enable_if<").and_then(|rest| rest.split_once("::type ")) {
        Some((_, rest)) => rest.split_once('<').unwrap_or((rest, "")),
        None => name.split_once('<').unwrap_or((name, "")),
    };
    let mut words = Vec::new();
    let mut skipped_depth = 0usize;
    for piece in arguments.split_inclusive(['<', '>', ',']) {
        let word = piece.trim_end_matches(['<', '>', ',']).trim_start_matches(':').trim();
        let is_plumbing = skipped_depth > 0 || PLUMBING.iter().any(|start| word.starts_with(start));
        if is_plumbing && piece.ends_with('<') {
            skipped_depth += 1;
        } else if piece.ends_with('>') {
            skipped_depth = skipped_depth.saturating_sub(1);
        }
        if !is_plumbing
            && !word.is_empty()
            && (word.starts_with(|c: char| c.is_ascii_digit()) || !words.contains(&word))
        {
            words.push(word);
        }
    }
    if words.is_empty() { function.into() } else { format!("{function}<{}>", words.join(", ")) }
}

#[cfg(test)]
mod tests {
    use super::shortened;

    #[test]
    fn what_tells_kernels_apart_is_kept() {
        let gelu = "void at::native::vectorized_elementwise_kernel<4, at::native::GeluBackwardCUDAKernelImpl(\
            at::TensorIteratorBase&, at::native::GeluType)::{lambda()#2}::operator()() const::{lambda(float, float)#1}, \
            std::array<char*, 3ul> >(int, std::array<char*, 3ul>)";
        let simt = "void cutlass::Kernel2<cutlass_80_simt_sgemm_256x128_8x4_nt_align1>(cutlass_80_simt::Params)";
        let nsight = "void at::native::vectorized_elementwise_kernel<(int)4, void at::native::<unnamed>::Gelu(\
            at::TensorIteratorBase &)::[lambda() (instance 2)]::operator ()() const::[lambda(float) (instance 1)], \
            std::array<char *, (unsigned long)3>>(int, T3)";
        for (name, width, expected) in [
            (nsight, 40, "vectorized_elementwise_kernel<4, Gelu>"),
            (gelu, 62, "vectorized_elementwise_kernel<4, GeluBackwardCUDAKernelImpl>"),
            (simt, 62, "cutlass::Kernel2<cutlass_80_simt_sgemm_256x128_8x4_nt_align1>"),
            ("ncclDevKernel_AllReduce_Sum(ncclDevKernelArgsStorage<4096ul>)", 30, "ncclDevKernel_AllReduce_Sum"),
            ("triton_poi_fused__scaled_dot_product_attention_17", 21, "triton_poi…tention_17"),
            ("execute_context_1(888)_generation_0(7)", 16, "execute…ion_0(7)"),
            ("void éééééé", 4, "é…éé"),
            ("gemm(int, int)", 14, "gemm(int, int)"),
        ] {
            assert_eq!(shortened(name, width), expected);
        }
    }
}
