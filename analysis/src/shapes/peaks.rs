//! What GPUs can do at most, by their makers' data sheets, without sparsity.

/// Words of the name; TFLOP/s in fp64, fp32 (as TF32 where there is that), fp16, bf16 and fp8; TB/s. Zero if it has no
/// such unit. The first that fits counts. An MI250 or MI250X shows as two GPUs, and these are one's.
const GPUS: [(&str, [f64; 5], f64); 25] = [
    ("GB200", [40.0, 1250.0, 2500.0, 2500.0, 5000.0], 8.0),
    ("B200", [37.0, 1125.0, 2250.0, 2250.0, 4500.0], 7.7),
    ("GH200", [67.0, 494.0, 989.0, 989.0, 1979.0], 4.0),
    ("H200 NVL", [60.0, 417.0, 835.0, 835.0, 1670.0], 4.8),
    ("H200", [67.0, 494.0, 989.0, 989.0, 1979.0], 4.8),
    ("H100 NVL", [60.0, 417.0, 835.0, 835.0, 1670.0], 3.9),
    ("H100 PCIE", [51.0, 378.0, 756.0, 756.0, 1513.0], 2.0),
    ("H100", [67.0, 494.0, 989.0, 989.0, 1979.0], 3.35),
    ("A100 80GB", [19.5, 156.0, 312.0, 312.0, 0.0], 2.0),
    ("A100", [19.5, 156.0, 312.0, 312.0, 0.0], 1.555),
    ("A40", [0.0, 74.8, 149.7, 149.7, 0.0], 0.696),
    ("A30", [10.3, 82.0, 165.0, 165.0, 0.0], 0.933),
    ("A10", [0.0, 62.5, 125.0, 125.0, 0.0], 0.6),
    ("L40S", [0.0, 183.0, 362.0, 362.0, 733.0], 0.864),
    ("L4", [0.0, 60.0, 121.0, 121.0, 242.0], 0.3),
    ("V100 PCIE", [7.0, 14.0, 112.0, 0.0, 0.0], 0.9),
    ("V100", [7.8, 15.7, 125.0, 0.0, 0.0], 0.9),
    ("T4", [0.0, 8.1, 65.0, 0.0, 0.0], 0.32),
    ("MI355X", [78.6, 157.3, 2516.0, 2516.0, 5033.0], 8.0),
    ("MI325X", [163.4, 653.7, 1307.0, 1307.0, 2615.0], 6.0),
    ("MI300X", [163.4, 653.7, 1307.0, 1307.0, 2615.0], 5.3),
    ("MI300A", [122.6, 490.3, 980.6, 980.6, 1961.0], 5.3),
    ("MI250X", [47.9, 47.9, 191.5, 191.5, 0.0], 1.6),
    ("MI250", [45.3, 45.3, 181.0, 181.0, 0.0], 1.6),
    ("MI210", [45.3, 45.3, 181.0, 181.0, 0.0], 1.6),
];

/// Of one GPU, for one type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Peak {
    pub flops_per_ns: f64,
    pub bytes_per_ns: f64,
    pub element_bytes: u64,
}

impl Peak {
    /// `None` for a GPU or a type that is not listed, and for a part of a GPU.
    pub fn of(gpu: &str, dtype: &str) -> Option<Self> {
        let (column, element_bytes) = match dtype {
            "double" => (0, 8),
            "float" => (1, 4),
            "c10::Half" => (2, 2),
            "c10::BFloat16" => (3, 2),
            _ if dtype.starts_with("c10::Float8_") => (4, 1),
            _ => return None,
        };
        let gpu = gpu.to_ascii_uppercase();
        let has = |word: &str| gpu.split(|c: char| !c.is_ascii_alphanumeric()).any(|own| own == word);
        let (_, tflops, terabytes) = GPUS.iter().find(|(words, ..)| !has("MIG") && words.split(' ').all(has))?;
        let peak = Self { flops_per_ns: tflops[column] * 1e3, bytes_per_ns: terabytes * 1e3, element_bytes };
        if peak.flops_per_ns > 0.0 { Some(peak) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::Peak;

    #[test]
    fn a_gpu_is_known_by_whole_words() {
        let tflops = |gpu| Peak::of(gpu, "c10::BFloat16").map(|peak| peak.flops_per_ns / 1e3);
        let known = ["NVIDIA H100 80GB HBM3", "NVIDIA H100 PCIe", "NVIDIA A100-SXM4-80GB", "AMD Instinct MI300X"];
        assert_eq!(known.map(tflops), [989.0, 756.0, 312.0, 1307.0].map(Some));
        assert_eq!(
            ["NVIDIA A10G", "NVIDIA H100 80GB HBM3 MIG 1g.10gb", "Tesla V100-SXM2-16GB", ""].map(tflops),
            [None; 4]
        );
    }
}
