//! Copies the shapes and types of an operator's inputs as it starts, and spells them if it launches something.

use std::fmt::Write;

use gputrace_core::Value;

use super::layout::{DTYPES, INLINE_DIMENSIONS, LIST_ELEMENTS, TAG_DOUBLE, TAG_INT, TAG_TENSOR};
use super::sys::{IValue, Library, field};

/// torch.profiler leaves out the elements of a longer list too.
const MAX_LIST: usize = 30;
const MAX_INPUTS: usize = 256;
const MAX_DIMENSIONS: usize = 64;

/// Each input begins with one of these, or with a tensor's type. A tensor goes on with its number of dimensions and its
/// sizes, and a list of tensors with its length and each one's dimensions and sizes.
const OTHER: i64 = -1;
const SCALAR: i64 = -2;
const SCALAR_LIST: i64 = -3;
const TENSOR_LIST: i64 = -4;

/// Those of all the operators that a thread is in, the innermost last.
#[derive(Default)]
pub struct InputStack {
    words: Vec<i64>,
    scalars: Vec<Scalar>,
}

/// One operator's.
#[derive(Clone, Copy, Hash)]
pub struct Inputs<'a> {
    /// Equal for equal shapes and types.
    pub words: &'a [i64],
    scalars: &'a [Scalar],
}

/// Where an operator's begin or end.
#[derive(Clone, Copy, Default)]
pub struct Position {
    words: usize,
    scalars: usize,
}

/// An integer or a Boolean. No operator's work depends on a float.
#[derive(Clone, Copy, Hash)]
struct Scalar {
    input: usize,
    is_in_list: bool,
    is_bool: bool,
    value: i64,
}

impl InputStack {
    #[inline]
    pub fn position(&self) -> Position {
        Position { words: self.words.len(), scalars: self.scalars.len() }
    }

    #[inline]
    pub fn truncate(&mut self, to: Position) {
        self.words.truncate(to.words);
        self.scalars.truncate(to.scalars);
    }

    #[inline]
    pub fn push(&mut self, torch: &Library, inputs: &[IValue]) {
        for (index, input) in inputs.iter().enumerate().take(MAX_INPUTS) {
            if input.tag == TAG_TENSOR && input.payload != torch.undefined_tensor {
                // SAFETY: the payload is a `TensorImpl`.
                self.words.push(unsafe { field::<u16>(input.payload, torch.layout.dtype) }.into());
                self.push_sizes(torch, input);
            } else if is_scalar(torch, input) {
                self.words.push(SCALAR);
                self.push_scalar(torch, input, index, false);
            } else if input.tag == torch.layout.tag_list {
                self.push_list(torch, input, index);
            } else {
                self.words.push(OTHER);
            }
        }
    }

    #[inline]
    pub fn between(&self, [from, to]: [Position; 2]) -> Inputs<'_> {
        Inputs { words: &self.words[from.words..to.words], scalars: &self.scalars[from.scalars..to.scalars] }
    }

    fn push_list(&mut self, torch: &Library, list: &IValue, index: usize) {
        // SAFETY: the payload is a `ListImpl`, whose vector begins with its first and its last address.
        let elements = unsafe {
            let [first, end]: [usize; 2] = field(list.payload, LIST_ELEMENTS);
            let len = (end - first) / size_of::<IValue>();
            if len == 0 { &[] } else { std::slice::from_raw_parts(first as *const IValue, len) }
        };
        let shown = if elements.len() > MAX_LIST { &[] } else { elements };
        let has_scalars = elements.first().is_some_and(|first| is_scalar(torch, first));
        if !has_scalars && (torch.is_tensor_list)(list) {
            self.words.extend([TENSOR_LIST, shown.len() as i64]);
            for tensor in shown {
                self.push_sizes(torch, tensor);
            }
        } else if elements.is_empty() || has_scalars && !shown.is_empty() {
            self.words.push(SCALAR_LIST);
            for element in shown {
                self.push_scalar(torch, element, index, true);
            }
        } else {
            self.words.push(OTHER);
        }
    }

    #[inline]
    fn push_sizes(&mut self, torch: &Library, tensor: &IValue) {
        let mut sizes: &[i64] = &[];
        if tensor.tag == TAG_TENSOR && tensor.payload != torch.undefined_tensor {
            // SAFETY: the payload is a `TensorImpl`, which has so many sizes in one of the two places.
            sizes = unsafe {
                let count: usize = field(tensor.payload, torch.layout.dimensions);
                let inline = tensor.payload + torch.layout.dimensions + size_of::<usize>();
                let first = if count <= INLINE_DIMENSIONS { inline } else { field(inline, 0) };
                std::slice::from_raw_parts(first as *const i64, count.min(MAX_DIMENSIONS))
            };
        }
        self.words.push(sizes.len() as i64);
        self.words.extend_from_slice(sizes);
    }

    #[inline]
    fn push_scalar(&mut self, torch: &Library, scalar: &IValue, input: usize, is_in_list: bool) {
        let is_bool = scalar.tag == torch.layout.tag_bool;
        if is_bool || scalar.tag == TAG_INT {
            let value = if is_bool { (scalar.payload as u8).into() } else { scalar.payload as i64 };
            self.scalars.push(Scalar { input, is_in_list, is_bool, value });
        }
    }
}

impl Inputs<'_> {
    /// The shapes and the types, as JSON.
    pub fn spell(self) -> [Value; 2] {
        let (shapes, dtypes) = decode(self.words);
        [format!("[{}]", shapes.join(", ")), format!("{dtypes:?}")].map(|json| Value::Text(json.into()))
    }

    /// As JSON, up to the last input that is one.
    pub fn spell_scalars(self) -> Value {
        let mut texts = Vec::new();
        for input in self.scalars.chunk_by(|a, b| a.input == b.input) {
            let mut text = String::new();
            for (scalar, separator) in input.iter().zip(std::iter::once("").chain(std::iter::repeat(", "))) {
                let _ = match (scalar.is_bool, scalar.value) {
                    (true, 0) => write!(text, "{separator}False"),
                    (true, _) => write!(text, "{separator}True"),
                    (false, value) => write!(text, "{separator}{value}"),
                };
            }
            texts.resize(input[0].input, String::new());
            texts.push(if input[0].is_in_list { format!("[{text}]") } else { text });
        }
        Value::Text(format!("{texts:?}").into())
    }
}

#[inline]
fn is_scalar(torch: &Library, value: &IValue) -> bool {
    (TAG_DOUBLE..=torch.layout.tag_bool).contains(&value.tag)
}

fn decode(mut words: &[i64]) -> (Vec<String>, Vec<&'static str>) {
    fn count(words: &mut &[i64]) -> usize {
        words.split_off_first().map_or(0, |&count| count as usize)
    }
    fn sizes<'a>(words: &mut &'a [i64]) -> &'a [i64] {
        let len = count(words);
        words.split_off(..len).unwrap_or_default()
    }
    let mut inputs = Vec::new();
    while let Some(&kind) = words.split_off_first() {
        inputs.push(match kind {
            OTHER => ("[]".into(), ""),
            SCALAR => ("[]".into(), "Scalar"),
            SCALAR_LIST => ("[]".into(), "ScalarList"),
            TENSOR_LIST => {
                (format!("{:?}", Vec::from_iter((0..count(&mut words)).map(|_| sizes(&mut words)))), "TensorList")
            }
            dtype => (format!("{:?}", sizes(&mut words)), DTYPES.get(dtype as usize).copied().unwrap_or_default()),
        });
    }
    inputs.into_iter().unzip()
}
