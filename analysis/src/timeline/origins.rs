//! Where in a model each GPU operation comes from: its module, its operator and that one's inputs.
//!
//! A recording has them on the operation. Other tools have them on ranges around its launch.

use std::cmp::Reverse;

use foldhash::HashMap;
use gputrace_core::pytorch::{self, origin};
use gputrace_core::{Args, Phase, Slice, Text, ThreadId, Value, xla};

use super::NameId;
use crate::module_path::ModulePath;
use crate::search;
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
    /// The place of the one around it, or its own.
    outer: u32,
}

/// For each thread.
#[derive(Default)]
struct Calls<T> {
    threads: HashMap<ThreadId, Vec<Call<T>>>,
    /// Where the last search ended. They come nearly in order.
    cursor: usize,
}

impl<T> Calls<T> {
    fn add(&mut self, range: &Slice, what: T) {
        if let Some(thread) = range.track.thread() {
            let end = range.end.map_or(u64::MAX, |end| end.0);
            self.threads.entry(thread).or_default().push(Call { start: range.start.0, end, what, outer: 0 });
        }
    }

    fn nest(&mut self) {
        for calls in self.threads.values_mut() {
            calls.sort_by_key(|call| (call.start, Reverse(call.end)));
            for index in 1..calls.len() {
                calls[index].outer = open_at(calls, Some(index as u32 - 1), calls[index].start).unwrap_or(index as u32);
            }
        }
    }

    /// The thread's calls, and the place of the innermost at that time.
    fn at(&mut self, thread: ThreadId, ns: u64) -> Option<(&[Call<T>], u32)> {
        let calls = self.threads.get(&thread)?;
        self.cursor = search::partition_near(calls, self.cursor, |call| call.start <= ns);
        let place = open_at(calls, Some(self.cursor.checked_sub(1)? as u32), ns)?;
        Some((calls, place))
    }
}

/// The call at `place`, or the first around it, that has not ended by then.
fn open_at<T>(calls: &[Call<T>], place: Option<u32>, ns: u64) -> Option<u32> {
    outwards(calls, place).find(|&place| calls[place as usize].end > ns)
}

fn outwards<T>(calls: &[Call<T>], place: Option<u32>) -> impl Iterator<Item = u32> {
    std::iter::successors(place, |&place| Some(calls[place as usize].outer).filter(|&outer| outer < place))
}

#[derive(Default)]
pub struct OriginTableBuilder {
    spellings: Vec<Spelling>,
    indices: HashMap<Spelling, OriginIndex>,
    operators: Calls<OriginIndex>,
    /// For each thread's operators.
    has_launched: HashMap<ThreadId, Vec<bool>>,
    modules: Calls<Text>,
    /// One batch's, by the address of the arguments and an operator's name: many share them, and they are slow to hash.
    in_batch: HashMap<(usize, Option<NameId>), OriginIndex>,
    /// By an operation's own origin, its operator's, and whether it continues that one's call.
    in_operators: HashMap<(OriginIndex, OriginIndex, bool), OriginIndex>,
}

impl OriginTableBuilder {
    /// `args` are an operation's or its launch's.
    #[inline]
    pub fn add(&mut self, args: &Args) -> OriginIndex {
        if args.is_empty() { OriginIndex::default() } else { self.index_once(args, None, || Spelling::of(args)) }
    }

    /// `sizes` are those in its name, under `emit_nvtx`.
    pub fn add_operator(&mut self, range: &Slice, name: NameId, sizes: Option<&str>) {
        let spell = || {
            let mut spelling = Spelling::of(&range.args);
            spelling.shapes = spelling.shapes.or(sizes.map(|sizes| Value::Text(sizes.into())));
            spelling.operator = Some(range.name.clone());
            spelling.scalars.take_if(|_| !pytorch::needs_scalars(&range.name));
            if spelling.shapes.is_some() { spelling } else { Spelling::default() }
        };
        let index = if sizes.is_some() { self.index(spell()) } else { self.index_once(&range.args, Some(name), spell) };
        if index != OriginIndex::default() {
            self.operators.add(range, index);
        }
    }

    pub fn end_batch(&mut self) {
        self.in_batch.clear();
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
        !self.operators.threads.is_empty() || !self.modules.threads.is_empty()
    }

    /// Adds what the ranges around a launch say to the origin of one of its operations.
    pub fn with_ranges(&mut self, own: OriginIndex, thread: ThreadId, launched: u64) -> OriginIndex {
        let origin = self.with_operator(own, thread, launched).unwrap_or(own);
        let Some((calls, place)) = self.modules.at(thread, launched) else { return origin };
        let name = |place: u32| &calls[place as usize].what[MODULE_FRAME.len()..];
        let mut path = Vec::from_iter(outwards(calls, Some(place)).take(MAX_MODULE_DEPTH).map(name));
        path.reverse();
        let module = Some(path.join(".").into());
        self.index(Spelling { module, ..self.spelling(origin).cloned().unwrap_or_default() })
    }

    fn with_operator(&mut self, own: OriginIndex, thread: ThreadId, launched: u64) -> Option<OriginIndex> {
        if self.spelling(own).is_some_and(|own| own.shapes.is_some()) {
            return None;
        }
        let (calls, place) = self.operators.at(thread, launched)?;
        let has_launched = self.has_launched.entry(thread).or_insert_with(|| vec![false; calls.len()]);
        let continues = std::mem::replace(&mut has_launched[place as usize], true);
        let theirs = calls[place as usize].what;
        let key = (own, theirs, continues);
        if let Some(&index) = self.in_operators.get(&key) {
            return Some(index);
        }
        let module = self.spelling(own).and_then(|own| own.module.clone());
        let index = self.index(Spelling { module, continues, ..self.spelling(theirs)?.clone() });
        self.in_operators.insert(key, index);
        Some(index)
    }

    pub fn finish(self) -> OriginTable {
        OriginTable(self.spellings.iter().map(Spelling::read).collect())
    }

    fn spelling(&self, index: OriginIndex) -> Option<&Spelling> {
        self.spellings.get(index.0.checked_sub(1)? as usize)
    }

    #[inline]
    fn index_once(&mut self, args: &Args, name: Option<NameId>, spell: impl FnOnce() -> Spelling) -> OriginIndex {
        let key = (args.address(), name);
        if let Some(&index) = self.in_batch.get(&key) {
            return index;
        }
        let index = self.index(spell());
        self.in_batch.insert(key, index);
        index
    }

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
