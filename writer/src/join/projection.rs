//! Draws a range over the GPU work that was launched inside it.
//!
//! Reference counts say when that is known. A launch holds the [`Scope`] that it was made in, and a scope holds a
//! [`Projection`] for each range that was open. When the range has ended and the last launch has had its work, the
//! last holder writes the slices.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use gputrace_core::{Annotation, Args, Detail, Queue, Slice, Text, Timestamp, Track, Value};

use super::output::Output;

#[derive(Default)]
struct Extents(RefCell<Vec<(Queue, Timestamp, Timestamp)>>);

impl Extents {
    #[inline]
    fn cover(&self, queue: Queue, start: Timestamp, end: Timestamp) {
        let mut extents = self.0.borrow_mut();
        match extents.iter_mut().find(|extent| extent.0 == queue) {
            Some(extent) => *extent = (queue, extent.1.min(start), extent.2.max(end)),
            None => extents.push((queue, start, end)),
        }
    }
}

pub struct Projection {
    name: Text,
    annotation: Annotation,
    args: Args,
    depth: u32,
    extents: Extents,
    has_unsampled_work: Cell<bool>,
    /// The range's end was lost, so it may have taken in work that came after it.
    pub void: Cell<bool>,
    /// Launches from then on are outside it, although their thread's events may have been read first.
    pub ended_by_another_thread: Cell<Option<Timestamp>>,
}

impl Projection {
    pub fn new(range: &Slice, depth: u32) -> Rc<Self> {
        let annotation =
            if let Detail::Range(annotation) = &range.detail { annotation.clone() } else { Annotation::default() };
        Rc::new(Self {
            name: range.name.clone(),
            annotation,
            args: range.args.clone(),
            depth,
            extents: Extents::default(),
            has_unsampled_work: Cell::new(false),
            void: Cell::new(false),
            ended_by_another_thread: Cell::new(None),
        })
    }

    pub fn release(projection: Rc<Self>, out: &mut Output) {
        let Some(mut last) = Rc::into_inner(projection).filter(|last| !last.void.get()) else { return };
        if last.has_unsampled_work.get() && !last.extents.0.borrow().is_empty() {
            last.args.set("timed_work_only".into(), Value::Bool(true));
        }
        out.slices.extend(last.extents.0.into_inner().into_iter().map(|(queue, start, end)| Slice {
            track: Track::StreamRanges(queue, last.depth),
            name: last.name.clone(),
            start,
            end: Some(end),
            detail: Detail::GpuRange(last.annotation.clone()),
            args: last.args.clone(),
        }));
    }
}

/// The ranges open on a thread between two changes, so that an operation updates one extent however many they are.
pub struct Scope {
    /// Of its first launch.
    at: Timestamp,
    ranges: Vec<Rc<Projection>>,
    extents: Extents,
    pub has_unsampled_work: Cell<bool>,
}

impl Scope {
    pub fn new(at: Timestamp, ranges: Vec<Rc<Projection>>) -> Rc<Self> {
        Rc::new(Self { at, ranges, extents: Extents::default(), has_unsampled_work: Cell::new(false) })
    }

    pub fn innermost(&self) -> Option<Text> {
        self.ranges.iter().rev().max_by_key(|range| range.depth).map(|range| range.name.clone())
    }

    #[inline]
    pub fn cover(&self, queue: Queue, start: Timestamp, end: Timestamp) {
        self.extents.cover(queue, start, end);
    }

    #[inline]
    pub fn release(scope: Rc<Self>, out: &mut Output) {
        let Some(Self { at, ranges, extents, has_unsampled_work }) = Rc::into_inner(scope) else { return };
        for range in ranges {
            if range.ended_by_another_thread.get().is_none_or(|ended| at < ended) {
                range.has_unsampled_work.update(|before| before || has_unsampled_work.get());
                for &(queue, start, end) in extents.0.borrow().iter() {
                    range.extents.cover(queue, start, end);
                }
            }
            Projection::release(range, out);
        }
    }
}
