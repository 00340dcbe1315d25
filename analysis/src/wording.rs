//! Figures and names for people to read.

pub fn count(number: u64) -> String {
    let digits = number.to_string().into_bytes();
    digits.rchunks(3).rev().map(String::from_utf8_lossy).collect::<Vec<_>>().join(",")
}

/// Such as "1 kernel" and "2,000 kernels".
pub fn counted(number: u64, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", count(number))
}

pub fn duration(ns: u64) -> String {
    scaled(ns, 1000.0, &["ns", "µs", "ms", "s"])
}

pub fn bytes(bytes: u64) -> String {
    scaled(bytes, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB"])
}

pub fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole.max(1) as f64)
}

/// Such as "bf16[8, 64], bf16[64]". Inputs with no dimensions are left out.
pub fn tensors(shapes: &[Vec<u64>], dtypes: &[gputrace_core::Text]) -> String {
    let mut tensors = Vec::new();
    for (index, shape) in shapes.iter().enumerate().filter(|(_, shape)| !shape.is_empty()) {
        let dtype = match dtypes.get(index).map_or("", |dtype| dtype) {
            "TensorList" => "",
            "double" => "f64",
            "float" => "f32",
            "c10::Half" => "f16",
            "c10::BFloat16" => "bf16",
            "long int" | "long" => "i64",
            "long unsigned int" => "u64",
            "int" => "i32",
            "signed char" => "i8",
            "unsigned char" => "u8",
            other => other.trim_start_matches("c10::"),
        };
        tensors.push(format!("{dtype}{shape:?}"));
    }
    tensors.join(", ")
}

fn scaled(amount: u64, step: f64, units: &[&str]) -> String {
    let power = (1..units.len()).take_while(|&power| amount as f64 >= step.powi(power as i32)).count();
    let value = amount as f64 / step.powi(power as i32);
    let decimals = if power == 0 || value >= 100.0 {
        0
    } else if value >= 10.0 {
        1
    } else {
        2
    };
    format!("{value:.decimals$} {}", units[power])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_read_at_a_glance() {
        assert_eq!([duration(999), duration(1_500), duration(42_420_000)], ["999 ns", "1.50 µs", "42.4 ms"]);
        assert_eq!(
            [bytes(3 << 30), counted(1_234_567, "kernel"), counted(2, "process")],
            ["3.00 GiB", "1,234,567 kernels", "2 processes"]
        );
    }
}
