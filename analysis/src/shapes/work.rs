//! The arithmetic of matrix products, convolutions and attention. A multiplication and an addition count as two.

use gputrace_core::Text;

use super::{Inputs, Peak};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkKind {
    Product,
    Convolution,
    Attention,
}

/// Of one call of an operator.
#[derive(Clone, Debug, PartialEq)]
pub struct Work {
    pub kind: WorkKind,
    pub flops: f64,
    /// Those that it must read or write at least once.
    pub elements: f64,
    /// The sizes that its fast kernels need to be aligned.
    pub widths: Vec<u64>,
    pub dtype: Option<Text>,
}

/// Where an attention operator has its inputs. The key and the value follow the query.
struct Attention {
    query: usize,
    /// Otherwise the positions come before the heads.
    has_heads_first: bool,
    is_causal: usize,
    /// An input that is a tensor if the sequences are packed, and one that is a window's size.
    packing: Option<usize>,
    window: Option<usize>,
}

impl Work {
    /// `None` for other operators, and where the inputs leave it open.
    pub fn of(operator: &str, inputs: &Inputs) -> Option<Self> {
        let attention = |query, has_heads_first, is_causal, packing, window| {
            Attention { query, has_heads_first, is_causal, packing, window }.work(inputs)
        };
        match operator.strip_prefix("aten::").unwrap_or(operator) {
            "mm" | "bmm" | "mv" | "_int_mm" | "_scaled_mm" | "_scaled_mm_v2" => product(inputs, 0),
            "addmm" | "addmm_" | "_addmm_activation" | "baddbmm" | "baddbmm_" | "addmv" | "addmv_" => {
                product(inputs, 1)
            }
            "cudnn_convolution" => convolution(inputs, [3, 2, 4]),
            "miopen_convolution" | "miopen_depthwise_convolution" => convolution(inputs, [4, 3, 5]),
            "cudnn_convolution_relu" | "miopen_convolution_relu" => convolution(inputs, [3, 4, 5]),
            "cudnn_convolution_add_relu" | "miopen_convolution_add_relu" => convolution(inputs, [5, 6, 7]),
            "_conv_depthwise2d" | "conv_depthwise3d" => convolution(inputs, [4, 5, 6]),
            "cudnn_convolution_transpose" | "miopen_convolution_transpose" => {
                filtering(inputs, inputs.shape(0)?, inputs.shape(1)?, 0.0)
            }
            "convolution_backward" => convolution_backward(inputs),
            "_flash_attention_forward" => attention(0, false, 8, Some(3), Some(11)),
            "_flash_attention_backward" => attention(1, false, 11, Some(6), Some(15)),
            "_efficient_attention_forward" => attention(0, false, 9, Some(4), None),
            "_efficient_attention_backward" => attention(1, false, 14, Some(6), None),
            "_scaled_dot_product_cudnn_attention" => attention(0, true, 6, None, None),
            "_cudnn_attention_forward" => attention(0, true, 10, Some(4), None),
            "_scaled_dot_product_cudnn_attention_backward" | "_cudnn_attention_backward" => {
                attention(1, true, 14, Some(9), None)
            }
            "flash_attn::_flash_attn_forward" => attention(0, false, 5, None, Some(6)),
            "flash_attn::_flash_attn_backward" => attention(1, false, 11, None, Some(12)),
            _ => None,
        }
    }

    pub fn peak(&self, gpu: &str) -> Option<Peak> {
        Peak::of(gpu, self.dtype.as_ref()?)
    }

    /// The least time that the GPU's arithmetic and its memory allow.
    pub fn least_ns(&self, peak: Peak) -> f64 {
        (self.flops / peak.flops_per_ns).max(self.elements * peak.element_bytes as f64 / peak.bytes_per_ns)
    }
}

fn count(shape: &[u64]) -> f64 {
    shape.iter().map(|&size| size as f64).product()
}

/// `left` is the first factor's place. Anything before it is added to the result.
fn product(inputs: &Inputs, left: usize) -> Option<Work> {
    let (a, b) = (inputs.shape(left)?, inputs.shape(left + 1)?);
    let dtype = inputs.dtypes.get(left).cloned();
    let (&depth, rows) = a.split_last()?;
    let columns = match *b {
        [inner] if inner == depth => 1,
        [.., inner, columns] if inner == depth => columns,
        _ => return None,
    };
    let results = count(rows) * columns as f64;
    // One element holds two numbers.
    let packed = if dtype.as_deref().is_some_and(|dtype| dtype.ends_with("_x2")) { 2.0 } else { 1.0 };
    Some(Work {
        kind: WorkKind::Product,
        flops: results * (2.0 * packed * depth as f64 + left as f64),
        elements: count(a) + count(b) + results,
        widths: vec![depth, columns, *rows.last()?],
        dtype,
    })
}

/// The input and the weight come first. `places` are those of the stride, the padding and the dilation.
fn convolution(inputs: &Inputs, places: [usize; 3]) -> Option<Work> {
    let (input, weight) = (inputs.shape(0)?, inputs.shape(1)?);
    let [stride, padding, dilation] = places.map(|place| inputs.numbers(place));
    let mut output = vec![*input.first()?, *weight.first()?];
    for (axis, (&size, &filter)) in input.get(2..)?.iter().zip(weight.get(2..)?).enumerate() {
        let on_axis = |list: &Option<Vec<i64>>| list.as_ref()?.get(axis).or(list.as_ref()?.first()).map(|&n| n as f64);
        let room = size as f64 + 2.0 * on_axis(&padding)? - on_axis(&dilation)? * (filter as f64 - 1.0) - 1.0;
        output.push((room / on_axis(&stride)?.max(1.0) + 1.0) as u64);
    }
    filtering(inputs, &output, weight, count(input))
}

fn convolution_backward(inputs: &Inputs) -> Option<Work> {
    let (output, input, weight) = (inputs.shape(0)?, inputs.shape(1)?, inputs.shape(2)?);
    let (filtered, other) = if inputs.number(7)? == 0 { (output, input) } else { (input, output) };
    // That of the input and that of the weight each take as much as the forward pass.
    let gradients = inputs.numbers(10)?.get(..2)?.iter().filter(|&&is_wanted| is_wanted != 0).count() as f64;
    let one = filtering(inputs, filtered, weight, count(other))?;
    Some(Work { flops: one.flops * gradients, elements: one.elements * gradients, ..one })
}

/// Each element of `filtered` meets one of the weight's filters.
fn filtering(inputs: &Inputs, filtered: &[u64], weight: &[u64], other_elements: f64) -> Option<Work> {
    Some(Work {
        kind: WorkKind::Convolution,
        flops: 2.0 * count(filtered) * count(weight.get(1..)?),
        elements: count(filtered) + count(weight) + other_elements,
        widths: weight.get(..2)?.to_vec(),
        dtype: inputs.dtypes.first().cloned(),
    })
}

impl Attention {
    /// As FlashAttention counts it: half if it is causal, and 2.5 times as much backward.
    fn work(&self, inputs: &Inputs) -> Option<Work> {
        let [query, key, value] = [0, 1, 2].map(|index| <[u64; 4]>::try_from(inputs.shape(self.query + index)?).ok());
        let (query, key, value) = (query?, key?, value?);
        let positions = if self.has_heads_first { 2 } else { 1 };
        let is_packed = self.packing.and_then(|place| inputs.shape(place)).is_some_and(|shape| !shape.is_empty());
        let has_window = self.window.and_then(|place| inputs.number(place)).is_some_and(|size| size >= 0);
        let is_causal = inputs.number(self.is_causal)? != 0;
        // A mask that is not square may lie in either corner.
        if is_packed || has_window || is_causal && query[positions] != key[positions] {
            return None;
        }
        let is_backward = self.query > 0;
        let scores = count(&query[..3]) * key[positions] as f64 * if is_causal { 0.5 } else { 1.0 };
        Some(Work {
            kind: WorkKind::Attention,
            flops: 2.0 * scores * (query[3] as f64 + value[3] as f64) * if is_backward { 2.5 } else { 1.0 },
            elements: (2.0 * count(&query) + count(&key) + count(&value)) * if is_backward { 2.0 } else { 1.0 },
            widths: vec![query[3], value[3]],
            dtype: inputs.dtypes.get(self.query).cloned(),
        })
    }
}

#[cfg(test)]
mod tests {
    use gputrace_core::Value;

    use super::*;

    /// `scalars` are divided by bars.
    fn flops(operator: &str, shapes: &str, scalars: &str) -> Option<f64> {
        let scalars = Value::List(scalars.split('|').map(|scalar| Value::Text(scalar.into())).collect());
        Some(Work::of(operator, &Inputs::read(&Value::Text(shapes.into()), None, Some(&scalars))?)?.flops)
    }

    #[test]
    fn products() {
        assert_eq!(flops("aten::mm", "[[2, 3], [3, 5]]", ""), Some(60.0));
        assert_eq!(flops("aten::addmm", "[[5], [2, 3], [3, 5], [], []]", ""), Some(70.0));
        assert_eq!(flops("aten::bmm", "[[7, 2, 3], [7, 3, 5]]", ""), Some(420.0));
        assert_eq!(flops("aten::mv", "[[2, 3], [3]]", ""), Some(12.0));
        for shapes in ["[[2, 3], [4, 5]]", "[[], []]", "[[2, 3]]", "[[-1, 3], [3, 5]]", "[", "[1]"] {
            assert_eq!(flops("aten::mm", shapes, ""), None, "{shapes}");
        }
    }

    #[test]
    fn convolutions() {
        // ResNet's first layer has 118,013,952 multiplications for each image.
        let shapes = "[[1, 3, 224, 224], [64, 3, 7, 7]]";
        assert_eq!(flops("aten::cudnn_convolution", shapes, "||[3, 3]|[2, 2]|[1, 1]|1"), Some(236_027_904.0));
        assert_eq!(flops("aten::miopen_convolution", shapes, "|||[3]|[2]|[1]|1"), Some(236_027_904.0));
        assert_eq!(flops("aten::cudnn_convolution", shapes, ""), None);
        let shapes = "[[1, 64, 112, 112], [1, 3, 224, 224], [64, 3, 7, 7]]";
        let backward = |mask| flops("aten::convolution_backward", shapes, &format!("|||||||False||1|{mask}"));
        assert_eq!(
            ["[False, True, False]", "[True, True, True]"].map(backward),
            [236_027_904.0, 472_055_808.0].map(Some)
        );
    }

    #[test]
    fn attention() {
        let flash = |keys: u64, scalars: &str| {
            let shapes = format!("[[2, 128, 4, 64], [2, {keys}, 2, 64], [2, {keys}, 2, 64], [], []]");
            flops("aten::_flash_attention_forward", &shapes, &format!("|||||128|128|0.|{scalars}"))
        };
        let full = 4.0 * 2.0 * 4.0 * 128.0 * 128.0 * 64.0;
        assert_eq!(
            [flash(128, "False"), flash(128, "True"), flash(256, "False")],
            [full, full / 2.0, full * 2.0].map(Some)
        );
        assert_eq!([flash(256, "True"), flash(128, "True|False||32"), flash(128, "")], [None; 3]);
    }
}
