//! Where each release of PyTorch keeps what we read, on x86-64. Tests check it against the headers in its wheels.

use std::ops::RangeInclusive;

/// The releases 2.x that have been checked.
pub const MINORS: RangeInclusive<u32> = 4..=16;

/// `at::RecordScope`.
pub const SCOPE_OPERATOR: u8 = 0;
pub const SCOPE_BACKWARD: u8 = 1;
pub const SCOPE_USER: u8 = 7;
pub const SCOPE_COUNT: usize = 10;

/// `c10::IValue::Tag`, as far as all releases agree.
pub const TAG_TENSOR: u32 = 1;
pub const TAG_DOUBLE: u32 = 3;
pub const TAG_INT: u32 = 5;
/// In a `c10::detail::ListImpl`, the vector of its elements.
pub const LIST_ELEMENTS: usize = 16;
/// A tensor with more dimensions has a pointer to its sizes in their place.
pub const INLINE_DIMENSIONS: usize = 5;

/// `c10::DeviceType`. PyTorch for ROCm calls its GPUs CUDA too.
pub const GPU_DEVICE_TYPES: [i8; 2] = [1, 6];

/// As torch.profiler names them, by `c10::ScalarType`. Those with no name are not in use.
pub const DTYPES: [&str; 46] = {
    let mut names = [""; 46];
    let known = [
        (0, "unsigned char"),
        (1, "signed char"),
        (2, "short int"),
        (3, "int"),
        (4, "long int"),
        (5, "c10::Half"),
        (6, "float"),
        (7, "double"),
        (8, "c10::complex<c10::Half>"),
        (9, "c10::complex<float>"),
        (10, "c10::complex<double>"),
        (11, "bool"),
        (12, "c10::qint8"),
        (13, "c10::quint8"),
        (14, "c10::qint32"),
        (15, "c10::BFloat16"),
        (23, "c10::Float8_e5m2"),
        (24, "c10::Float8_e4m3fn"),
        (25, "c10::Float8_e5m2fnuz"),
        (26, "c10::Float8_e4m3fnuz"),
        (27, "short unsigned int"),
        (28, "unsigned int"),
        (29, "long unsigned int"),
        (44, "c10::Float8_e8m0fnu"),
        (45, "c10::Float4_e2m1fn_x2"),
    ];
    let mut index = 0;
    while index < known.len() {
        names[known[index].0] = known[index].1;
        index += 1;
    }
    names
};

/// Offsets in bytes, and tags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// These three are in an `at::RecordFunction`.
    pub sequence_number: usize,
    pub inputs: usize,
    pub forward_thread: usize,
    /// These two are in a `c10::TensorImpl`. The number of dimensions comes first, and then the sizes.
    pub dimensions: usize,
    pub dtype: usize,
    /// The scalars' tags run from [`TAG_DOUBLE`] to this.
    pub tag_bool: u32,
    pub tag_list: u32,
}

impl Layout {
    /// The wheels up to 2.6 have libstdc++'s old strings, which are shorter.
    pub fn of(minor: u32, has_old_strings: bool) -> Option<Self> {
        if !MINORS.contains(&minor) || !cfg!(target_arch = "x86_64") {
            return None;
        }
        let sequence_number = if has_old_strings { 176 } else { 200 };
        let dimensions = if minor < 13 { 64 } else { 56 };
        let tag_bool = if minor < 9 { 9 } else { 10 };
        Some(Self {
            sequence_number,
            inputs: sequence_number + 8,
            forward_thread: sequence_number + 104,
            dimensions,
            dtype: dimensions + 104,
            tag_bool,
            tag_list: tag_bool + 4,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use gputrace_testkit::{output_of, program, pytorch_releases};

    use super::*;

    #[test]
    fn offsets_are_those_of_the_headers() {
        let Some(compiler) = program("c++") else { return };
        for (minor, folder) in pytorch_releases() {
            for has_old_strings in [false, true].into_iter().filter(|&is_old| !is_old || minor < 7) {
                let layout = Layout::of(minor, has_old_strings).unwrap();
                macro_rules! defines {
                    ($($field:ident)*; $($constant:ident)*) => {[
                        $(format!("-DOUR_{}={}", stringify!($field).to_uppercase(), layout.$field),)*
                        $(format!("-DOUR_{}={}", stringify!($constant), $constant),)*
                    ]};
                }
                let defines = defines!(
                    sequence_number inputs forward_thread dimensions dtype tag_bool tag_list;
                    SCOPE_OPERATOR SCOPE_BACKWARD SCOPE_USER SCOPE_COUNT TAG_TENSOR TAG_DOUBLE TAG_INT LIST_ELEMENTS
                    INLINE_DIMENSIONS
                );
                let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/layout.cpp");
                let mut command = Command::new(&compiler);
                command.args(["-std=c++20", "-w", "-fsyntax-only", "-fno-access-control", "-DNDEBUG", source]);
                command.arg(format!("-D_GLIBCXX_USE_CXX11_ABI={}", u8::from(!has_old_strings)));
                output_of(
                    command.arg(format!("-DMINOR={minor}")).arg("-I").arg(folder.join("torch/include")).args(defines),
                );
            }
        }
    }
}
