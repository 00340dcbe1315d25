//! Which frames say nothing about the program: ours, the GPU driver's, and the Python interpreter's.

use std::path::Path;

use crate::frame::{FrameKind, ResolvedFrame};

const LIBRARIES: [&str; 6] =
    ["libcuda", "libcupti", "libcudart", "libamdhip64", "libhsa-runtime64", "libgputrace-preload"];

/// Programs have their own functions named `cudaSomething`, so only the runtime's families count.
const RUNTIME_FUNCTIONS: [&str; 15] = [
    "cudaLaunch",
    "cudaMem",
    "cudaMalloc",
    "cudaFree",
    "cudaHost",
    "cudaStream",
    "cudaEvent",
    "cudaGraph",
    "cudaDevice",
    "cudaThread",
    "__cudart",
    "__cudaLaunch",
    "libcudart_static_",
    "_ZN6cudart",
    "_ZNK6cudart",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Program,
    /// Shown only in a stack that has no Python frames.
    Interpreter,
    Hidden,
}

pub fn role(module: &Path) -> Role {
    let name = module.file_name().unwrap_or_default().to_string_lossy();
    // Wheels rename what they bundle, as in libcudart-1a2b3c4d.so.12.
    for library in LIBRARIES {
        if name.strip_prefix(library).is_some_and(|rest| rest.starts_with(['.', '-'])) {
            return Role::Hidden;
        }
    }
    let version = name.strip_prefix("lib").unwrap_or(&name).strip_prefix("python");
    if version.is_some_and(|rest| rest.is_empty() || rest.starts_with('3')) { Role::Interpreter } else { Role::Program }
}

/// Removes the frames that can be told only by their functions' names. They come innermost first.
pub fn remove_by_name(frames: &mut Vec<ResolvedFrame>) {
    let in_python = frames.iter().any(|frame| frame.kind == FrameKind::Python);
    frames.retain(|frame| {
        let hidden = is_ours(&frame.function) || (in_python && is_interpreter(&frame.function));
        frame.kind == FrameKind::Python || !hidden
    });
    frames.drain(..runtime_frames(frames));
    let symbols: Vec<_> = frames.iter().map(|frame| &*frame.function).collect();
    let stubs = launch_stubs(&symbols);
    frames.drain(..stubs);
}

/// How many of the innermost frames belong to a CUDA runtime that is linked statically.
fn runtime_frames(frames: &[ResolvedFrame]) -> usize {
    let mut count = 0;
    for (index, frame) in frames.iter().enumerate() {
        // The runtime's inner functions may have lost their names.
        if frame.kind == FrameKind::Native && is_cuda_runtime(&frame.function) {
            count = index + 1;
        } else if !frame.function.is_empty() {
            break;
        }
    }
    count
}

/// A function of a CUDA runtime that is linked statically, or one of the header's templates around those.
fn is_cuda_runtime(symbol: &str) -> bool {
    let name = header_function(symbol).unwrap_or(symbol);
    RUNTIME_FUNCTIONS.iter().any(|prefix| name.starts_with(prefix))
}

/// The plain name in a mangled one, if it is a template's or one that CUDA reserves.
fn header_function(symbol: &str) -> Option<&str> {
    let rest = symbol.strip_prefix("_Z")?.trim_start_matches('L');
    let (digits, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit())?);
    let (name, after) = rest.split_at_checked(digits.parse().ok()?)?;
    if after.starts_with('I') || name.starts_with("__cuda") { Some(name) } else { None }
}

/// How many of these functions, innermost first, a compiler made for `kernel<<<...>>>()`. nvcc's stubs are called by a
/// host function with the kernel's own name.
fn launch_stubs(symbols: &[&str]) -> usize {
    let stubs = symbols.iter().take_while(|symbol| symbol.contains("__device_stub_")).count();
    if let Some(caller) = symbols.get(stubs)
        && caller.starts_with("_Z")
        && symbols[..stubs].iter().any(|stub| stub.contains(caller))
    {
        return stubs + 1;
    }
    stubs
}

/// For when gputrace is linked into the executable, and has no module of its own to leave out.
fn is_ours(symbol: &str) -> bool {
    (symbol.starts_with("_ZN") || symbol.starts_with("_R")) && symbol.contains("gputrace_")
}

/// For when the interpreter is linked into a larger program.
fn is_interpreter(symbol: &str) -> bool {
    const FAMILIES: [&str; 8] =
        ["_Py", "PyEval_", "PyObject_", "PyVectorcall_", "PyRun_", "cfunction_", "method_vectorcall", "slot_tp_"];
    FAMILIES.iter().any(|prefix| symbol.starts_with(prefix))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modules_are_known_by_name() {
        for (names, expected) in [
            (["/lib/libcuda.so.1", "libcudart-1a2b3c4d.so.12", "libhsa-runtime64.so.1"], Role::Hidden),
            (["libgputrace-preload-52acf0f6.so", "libcupti.so.13", "libamdhip64.so.6"], Role::Hidden),
            (["/bin/python", "/bin/python3.12", "libpython3.10.so.1.0"], Role::Interpreter),
            (["libcuda_ops.so", "libtorch_python.so", "/python3/python_ext.so"], Role::Program),
        ] {
            assert_eq!(names.map(|name| role(Path::new(name))), [expected; 3]);
        }
    }

    #[test]
    fn the_static_runtime_is_known_by_its_functions() {
        let theirs =
            ["cudaMemcpyAsync", "__cudart512", "_ZL16cudaLaunchKernelIcE9cudaErrorPKT_4dim3S4_PPvmP11CUstream_st"];
        assert_eq!(theirs.map(is_cuda_runtime), [true; 3]);
        assert_eq!(["cudaSolve", "cudnnConvolutionForward", "_Z11cudaMemTestv"].map(is_cuda_runtime), [false; 3]);
        assert!(is_cuda_runtime("_ZL10cudaMallocIfE9cudaErrorPPT_m"));
    }

    #[test]
    fn a_launchs_stubs_are_not_its_caller() {
        let nvcc = ["_Z25__device_stub__Z5scalePfPf", "_Z5scalePf", "main"];
        let inlined = [nvcc[0], "_Z4stepv", "main"];
        let clang = ["_Z20__device_stub__scalePf", "_Z4stepv", "main"];
        assert_eq!([&nvcc[..], &inlined, &clang, &nvcc[1..], &[]].map(launch_stubs), [2, 1, 1, 0, 0]);
    }
}
