//! Where in a model each GPU operation comes from: its module, its operator and that one's inputs.
//!
//! A recording has them on the operation. Other tools have them on ranges around its launch.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use gputrace_core::pytorch::{self, origin};
use gputrace_core::{Args, Phase, Slice, Text, ThreadId, Value, xla};

use crate::module_path::ModulePath;
use crate::shapes::Inputs;

/// How torch.profiler names the frame of a module.
const MODULE_FRAME: &str = "nn.Module: ";
const MAX_MODULE_DEPTH: usize = 64;

/// Counts from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct OriginIndex(u32);

pub struct Origin {
    pub operator: Option<Text>,
    pub module: Option<ModulePath>,
    pub inputs: Option<Inputs>,
    /// As its scope tells it.
    pub phase: Option<Phase>,
    /// That call of the operator has launched something before.
    pub continues: bool,
}

#[derive(Default)]
pub struct OriginTable(Vec<Origin>);

impl OriginTable {
    #[inline]
    pub fn get(&self, index: OriginIndex) -> Option<&Origin> {
        self.0.get(index.0.checked_sub(1)? as usize)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// An origin as a trace spells it.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Spelling {
    operator: Option<Text>,
    module: Option<Text>,
    scope: Option<Text>,
    source_nodes: Option<Text>,
    shapes: Option<Value>,
    dtypes: Option<Value>,
    scalars: Option<Value>,
    continues: bool,
}

impl Spelling {
    #[inline]
    fn of(args: &Args) -> Self {
        let mut found = Self::default();
        for (name, value) in args.iter() {
            let text = || if let Value::Text(text) = value { Some(text.clone()) } else { None };
            match &**name {
                origin::OPERATOR => found.operator = text(),
                origin::MODULE => found.module = text(),
                origin::SCOPE => found.scope = text(),
                origin::SOURCE_NODES => found.source_nodes = text(),
                origin::SHAPES | "Input Dims" | "Input dims" => found.shapes = Some(value.clone()),
                origin::DTYPES | "Input type" => found.dtypes = Some(value.clone()),
                origin::SCALARS | "Concrete Inputs" => found.scalars = Some(value.clone()),
                origin::CONTINUES => found.continues = *value == Value::Bool(true),
                _ => {}
            }
        }
        found
    }

    fn read(&self) -> Origin {
        let inputs = |shapes| Inputs::read(shapes, self.dtypes.as_ref(), self.scalars.as_ref());
        Origin {
            operator: self.operator.clone(),
            module: ModulePath::new(self.module.as_deref(), self.scope.as_deref(), self.source_nodes.as_deref()),
            inputs: self.shapes.as_ref().and_then(inputs),
            phase: self.scope.as_deref().and_then(xla::phase),
            continues: self.continues,
        }
    }
}

/// An operator's or a module's range.
struct Call<T> {
    start: u64,
    end: u64,
    what: T,
    /// The place of the one around it.
    outer: Option<u32>,
}

/// For each thread.
#[derive(Default)]
struct Calls<T>(HashMap<ThreadId, Vec<Call<T>>>);

impl<T> Calls<T> {
    fn add(&mut self, range: &Slice, what: T) {
        if let Some(thread) = range.track.thread() {
            let end = range.end.map_or(u64::MAX, |end| end.0);
            self.0.entry(thread).or_default().push(Call { start: range.start.0, end, what, outer: None });
        }
    }

    fn nest(&mut self) {
        for calls in self.0.values_mut() {
            calls.sort_by_key(|call| (call.start, Reverse(call.end)));
            for index in 1..calls.len() {
                calls[index].outer = open_at(calls, Some(index as u32 - 1), calls[index].start);
            }
        }
    }

    /// The thread's calls, and the place of the innermost at that time.
    fn at(&self, thread: ThreadId, ns: u64) -> Option<(&[Call<T>], u32)> {
        let calls = self.0.get(&thread)?;
        let last = calls.partition_point(|call| call.start <= ns).checked_sub(1)?;
        Some((calls, open_at(calls, Some(last as u32), ns)?))
    }
}

/// The call at `place`, or the first around it, that has not ended by then.
fn open_at<T>(calls: &[Call<T>], place: Option<u32>, ns: u64) -> Option<u32> {
    outwards(calls, place).find(|&place| calls[place as usize].end > ns)
}

fn outwards<T>(calls: &[Call<T>], place: Option<u32>) -> impl Iterator<Item = u32> {
    std::iter::successors(place, |&place| calls[place as usize].outer)
}

#[derive(Default)]
pub struct OriginTableBuilder {
    spellings: Vec<Spelling>,
    indices: HashMap<Spelling, OriginIndex>,
    operators: Calls<OriginIndex>,
    /// By their threads and places.
    has_launched: HashSet<(ThreadId, u32)>,
    modules: Calls<Text>,
}

impl OriginTableBuilder {
    /// `args` are an operation's or its launch's.
    #[inline]
    pub fn add(&mut self, args: &Args) -> OriginIndex {
        if args.is_empty() { OriginIndex::default() } else { self.index(Spelling::of(args)) }
    }

    /// `sizes` are those in its name, under `emit_nvtx`.
    pub fn add_operator(&mut self, range: &Slice, sizes: Option<&str>) {
        let mut spelling = Spelling::of(&range.args);
        spelling.shapes = spelling.shapes.or(sizes.map(|sizes| Value::Text(sizes.into())));
        if spelling.shapes.is_some() {
            spelling.operator = Some(range.name.clone());
            spelling.scalars.take_if(|_| !pytorch::needs_scalars(&range.name));
            let index = self.index(spelling);
            self.operators.add(range, index);
        }
    }

    /// Frames other than a module's are passed over.
    pub fn add_frame(&mut self, frame: &Slice) {
        if frame.name.starts_with(MODULE_FRAME) {
            self.modules.add(frame, frame.name.clone());
        }
    }

    /// Call after the last range, and before [`Self::with_ranges`]. Returns whether any says something.
    pub fn nest_ranges(&mut self) -> bool {
        self.operators.nest();
        self.modules.nest();
        !self.operators.0.is_empty() || !self.modules.0.is_empty()
    }

    /// Adds what the ranges around a launch say to the origin of one of its operations.
    pub fn with_ranges(&mut self, own: OriginIndex, thread: ThreadId, launched: u64) -> OriginIndex {
        let mut spelling = self.spelling(own).cloned().unwrap_or_default();
        if spelling.shapes.is_none()
            && let Some((calls, place)) = self.operators.at(thread, launched)
            && let Some(theirs) = self.spelling(calls[place as usize].what).cloned()
        {
            let continues = !self.has_launched.insert((thread, place));
            spelling = Spelling { module: spelling.module, continues, ..theirs };
        }
        if let Some((calls, place)) = self.modules.at(thread, launched) {
            let name = |place: u32| &calls[place as usize].what[MODULE_FRAME.len()..];
            let mut path = Vec::from_iter(outwards(calls, Some(place)).take(MAX_MODULE_DEPTH).map(name));
            path.reverse();
            spelling.module = Some(path.join(".").into());
        }
        self.index(spelling)
    }

    pub fn finish(self) -> OriginTable {
        OriginTable(self.spellings.iter().map(Spelling::read).collect())
    }

    fn spelling(&self, index: OriginIndex) -> Option<&Spelling> {
        self.spellings.get(index.0.checked_sub(1)? as usize)
    }

    #[inline]
    fn index(&mut self, spelling: Spelling) -> OriginIndex {
        if spelling == Spelling::default() {
            return OriginIndex::default();
        }
        *self.indices.entry(spelling).or_insert_with_key(|spelling| {
            self.spellings.push(spelling.clone());
            OriginIndex(self.spellings.len() as u32)
        })
    }
}
