//! What a track stands for.

use gputrace_core::{self as model, Text, ThreadId};
use serde::{Deserialize, Serialize};

use super::names::Category;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Queue {
    device: u32,
    stream: u32,
}

impl From<model::Queue> for Queue {
    fn from(queue: model::Queue) -> Self {
        Self { device: queue.device, stream: queue.stream }
    }
}

impl From<Queue> for model::Queue {
    fn from(stored: Queue) -> Self {
        Self { device: stored.device, stream: stored.stream }
    }
}

#[derive(Serialize, Deserialize)]
pub enum Track {
    Thread(u32),
    Spans(u32),
    Stream(Queue),
    StreamRanges(Queue, u32),
    Device(u32, Category),
    Process(Category),
    ComputeUnit { device: u32, engine: u32, unit: u32 },
    Samples(u32),
}

impl From<model::Track> for Track {
    fn from(track: model::Track) -> Self {
        match track {
            model::Track::Thread(thread) => Self::Thread(thread.0),
            model::Track::Spans(thread) => Self::Spans(thread.0),
            model::Track::Samples(thread) => Self::Samples(thread.0),
            model::Track::Stream(queue) => Self::Stream(queue.into()),
            model::Track::StreamRanges(queue, depth) => Self::StreamRanges(queue.into(), depth),
            model::Track::Device(device, category) => Self::Device(device, category.into()),
            model::Track::Process(category) => Self::Process(category.into()),
            model::Track::ComputeUnit { device, engine, unit } => Self::ComputeUnit { device, engine, unit },
        }
    }
}

impl From<Track> for model::Track {
    fn from(stored: Track) -> Self {
        match stored {
            Track::Thread(thread) => Self::Thread(ThreadId(thread)),
            Track::Spans(thread) => Self::Spans(ThreadId(thread)),
            Track::Samples(thread) => Self::Samples(ThreadId(thread)),
            Track::Stream(queue) => Self::Stream(queue.into()),
            Track::StreamRanges(queue, depth) => Self::StreamRanges(queue.into(), depth),
            Track::Device(device, category) => Self::Device(device, category.into()),
            Track::Process(category) => Self::Process(category.into()),
            Track::ComputeUnit { device, engine, unit } => Self::ComputeUnit { device, engine, unit },
        }
    }
}

#[derive(Serialize, Deserialize)]
pub enum Gauge {
    Memory,
    Named(Text),
}

impl From<&model::Gauge> for Gauge {
    fn from(gauge: &model::Gauge) -> Self {
        match gauge {
            model::Gauge::Memory => Self::Memory,
            model::Gauge::Named(name) => Self::Named(name.clone()),
        }
    }
}

impl From<Gauge> for model::Gauge {
    fn from(stored: Gauge) -> Self {
        match stored {
            Gauge::Memory => Self::Memory,
            Gauge::Named(name) => Self::Named(name),
        }
    }
}
