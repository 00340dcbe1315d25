//! An operator's inputs, as torch.profiler gives them.

use gputrace_core::{Text, Value};
use serde_json::Value as Json;

/// Each has an element for each input, and a list of tensors counts as that many inputs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Inputs {
    /// Empty for one that is no tensor.
    pub shapes: Vec<Vec<u64>>,
    /// Such as `float`, `c10::BFloat16` or `Scalar`. There are none if the trace does not say.
    pub dtypes: Vec<Text>,
    /// Such as `True` or `[1, 1]`, and empty for a tensor. There are none if the trace does not say.
    scalars: Vec<Text>,
}

impl Inputs {
    /// Each is a list, or that list's JSON.
    pub fn read(shapes: &Value, dtypes: Option<&Value>, scalars: Option<&Value>) -> Option<Self> {
        let texts =
            |list: Option<&Value>| Vec::from_iter(elements(list).iter().map(|one| one.as_str().unwrap_or("").into()));
        let dtypes: Vec<Text> = texts(dtypes);
        let mut inputs = Self { scalars: texts(scalars), ..Self::default() };
        for (index, shape) in elements(Some(shapes)).iter().enumerate() {
            let list = shape.as_array()?;
            let tensors = if list.first().is_some_and(Json::is_array) { list } else { std::slice::from_ref(shape) };
            for tensor in tensors {
                inputs.shapes.push(tensor.as_array()?.iter().map(Json::as_u64).collect::<Option<_>>()?);
                inputs.dtypes.extend(dtypes.get(index).cloned());
            }
        }
        if inputs.shapes.is_empty() { None } else { Some(inputs) }
    }

    pub fn tensors(&self) -> String {
        crate::wording::tensors(&self.shapes, &self.dtypes)
    }

    pub fn shape(&self, index: usize) -> Option<&[u64]> {
        self.shapes.get(index).map(Vec::as_slice)
    }

    /// An integer or a Boolean, or a list of them. It is empty for `None`.
    pub fn numbers(&self, index: usize) -> Option<Vec<i64>> {
        let words = self.scalars.get(index)?.split([' ', ',', '[', ']']).filter(|word| !word.is_empty());
        let number = |word: &str| match word {
            "True" | "true" => Some(1),
            "False" | "false" => Some(0),
            _ => word.parse().ok(),
        };
        words.map(number).collect()
    }

    pub fn number(&self, index: usize) -> Option<i64> {
        self.numbers(index)?.first().copied()
    }
}

fn elements(list: Option<&Value>) -> Vec<Json> {
    match list {
        Some(Value::Text(json)) => serde_json::from_str(json).unwrap_or_default(),
        Some(Value::List(values)) => values.iter().map(to_json).collect(),
        _ => Vec::new(),
    }
}

fn to_json(value: &Value) -> Json {
    match value {
        Value::List(values) => values.iter().map(to_json).collect(),
        Value::Text(text) => (**text).into(),
        _ => value.as_u64().into(),
    }
}
