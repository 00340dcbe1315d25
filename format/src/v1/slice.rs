//! An open slice, as a header restates it. A slice that has ended is a pair of events instead.

use std::sync::Arc;

use gputrace_core::{self as model, CorrelationId, Text, Timestamp};
use serde::{Deserialize, Serialize};

use super::names::{CallClass, Category, LossReason};
use super::op::Op;
use super::stack::Stack;
use super::track::{Queue, Track};
use crate::v2;

#[derive(Serialize, Deserialize)]
pub struct Slice {
    track: Track,
    name: Text,
    start: u64,
    end: Option<u64>,
    detail: Detail,
    /// Since version 2.
    #[serde(default, skip_serializing_if = "v2::Args::is_empty")]
    args: v2::Args,
}

impl From<&model::Slice> for Slice {
    fn from(slice: &model::Slice) -> Self {
        Self {
            track: slice.track.into(),
            name: slice.name.clone(),
            start: slice.start.0,
            end: slice.end.map(|end| end.0),
            detail: (&slice.detail).into(),
            args: (&slice.args).into(),
        }
    }
}

impl From<Slice> for model::Slice {
    fn from(stored: Slice) -> Self {
        let mut args = Vec::new();
        if let Detail::Other { args: numbers, .. } = &stored.detail {
            for (name, number) in numbers {
                args.push((name.clone(), model::Value::Unsigned(*number)));
            }
        }
        args.extend(stored.args.into_model());
        Self {
            track: stored.track.into(),
            name: stored.name,
            start: Timestamp(stored.start),
            end: stored.end.map(Timestamp),
            detail: stored.detail.into(),
            args: args.into_iter().collect(),
        }
    }
}

#[derive(Serialize, Deserialize)]
enum Detail {
    Op(Op),
    Call(Call),
    Range(Annotation),
    GpuRange(Annotation),
    Mark(Annotation),
    Lost {
        reason: LossReason,
        count: u64,
    },
    Other {
        category: Category,
        /// Read, but written empty: the slice's own `args` hold more than unsigned numbers.
        args: Vec<(Text, u64)>,
    },
}

impl From<&model::Detail> for Detail {
    fn from(detail: &model::Detail) -> Self {
        match detail {
            model::Detail::Op(op) => Self::Op(op.into()),
            model::Detail::Call(call) => Self::Call(call.into()),
            model::Detail::Range(annotation) => Self::Range(annotation.into()),
            model::Detail::GpuRange(annotation) => Self::GpuRange(annotation.into()),
            model::Detail::Mark(annotation) => Self::Mark(annotation.into()),
            model::Detail::Lost { reason, count } => Self::Lost { reason: (*reason).into(), count: *count },
            // A sample is never open.
            model::Detail::Host(_) => Self::Other { category: Category::Host, args: Vec::new() },
            model::Detail::Other { category } => Self::Other { category: (*category).into(), args: Vec::new() },
        }
    }
}

impl From<Detail> for model::Detail {
    fn from(stored: Detail) -> Self {
        match stored {
            Detail::Op(op) => Self::Op(op.into()),
            Detail::Call(call) => Self::Call(call.into()),
            Detail::Range(annotation) => Self::Range(annotation.into()),
            Detail::GpuRange(annotation) => Self::GpuRange(annotation.into()),
            Detail::Mark(annotation) => Self::Mark(annotation.into()),
            Detail::Lost { reason, count } => Self::Lost { reason: reason.into(), count },
            Detail::Other { category, .. } => Self::Other { category: category.into() },
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Call {
    class: CallClass,
    correlation: u64,
    kernel: Option<Text>,
    queue: Option<Queue>,
    bytes: Option<u64>,
    error: Option<Text>,
    ops: u32,
    arrow: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    stack: Option<Stack>,
}

impl From<&model::Call> for Call {
    fn from(call: &model::Call) -> Self {
        Self {
            class: call.class.into(),
            correlation: call.correlation.0,
            kernel: call.kernel.clone(),
            queue: call.queue.map(Into::into),
            bytes: call.bytes,
            error: call.error.clone(),
            ops: call.ops,
            arrow: call.arrow,
            stack: call.stack.as_deref().map(Into::into),
        }
    }
}

impl From<Call> for model::Call {
    fn from(stored: Call) -> Self {
        Self {
            class: stored.class.into(),
            correlation: CorrelationId(stored.correlation),
            kernel: stored.kernel,
            queue: stored.queue.map(Into::into),
            bytes: stored.bytes,
            error: stored.error,
            ops: stored.ops,
            // A call says so only when it returns.
            unsampled: None,
            arrow: stored.arrow,
            stack: stored.stack.map(|shared| Arc::new(shared.into())),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Annotation {
    domain: Option<Text>,
    payload: Option<Payload>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    args: Option<Text>,
}

impl From<&model::Annotation> for Annotation {
    fn from(annotation: &model::Annotation) -> Self {
        Self {
            domain: annotation.domain.clone(),
            payload: annotation.payload.map(Into::into),
            args: annotation.args.clone(),
        }
    }
}

impl From<Annotation> for model::Annotation {
    fn from(stored: Annotation) -> Self {
        Self { domain: stored.domain, payload: stored.payload.map(Into::into), args: stored.args }
    }
}

#[derive(Serialize, Deserialize)]
enum Payload {
    Unsigned(u64),
    Signed(i64),
    /// The bits of an `f64`, because JSON has no NaN.
    Float(u64),
}

impl From<model::Payload> for Payload {
    fn from(payload: model::Payload) -> Self {
        match payload {
            model::Payload::Unsigned(number) => Self::Unsigned(number),
            model::Payload::Signed(number) => Self::Signed(number),
            model::Payload::Float(bits) => Self::Float(bits),
        }
    }
}

impl From<Payload> for model::Payload {
    fn from(stored: Payload) -> Self {
        match stored {
            Payload::Unsigned(number) => Self::Unsigned(number),
            Payload::Signed(number) => Self::Signed(number),
            Payload::Float(bits) => Self::Float(bits),
        }
    }
}
