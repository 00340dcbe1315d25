//! The flight recorder's files. A process's trace is cut into generations, and the oldest are removed.
//!
//! The first is `KEY.part`, as without a ring, and the later ones `KEY.N.part`. One that was in the ring at a
//! pinned time leaves it as `KEY.N.END.kept`, and is removed once the pin has gone.

use std::collections::{BTreeMap, VecDeque};
use std::fs::{self, File};
use std::io::{self, Seek};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use gputrace_core::{Batch, Timestamp, Track};

use crate::part::{PartFile, PartFolder, Pin};

const GENERATIONS: u64 = 8;
const OPEN_ATTEMPTS: usize = 3;
/// Work is written later than its launch, so up to this much more is kept than was asked for.
const LONGEST_MARGIN_NS: u64 = 300_000_000;
/// A pin's end is followed by this much more, which holds the work that was launched before it.
const AFTER_A_PIN_NS: u64 = 1_500_000_000;

#[derive(Default)]
struct Generation {
    number: u64,
    covers_ns: u64,
    bytes: u64,
    /// When it was the current one.
    began: Timestamp,
    ended: Timestamp,
    /// When it left the ring.
    left: Timestamp,
}

impl Generation {
    fn is_pinned(&self, pins: &[Pin]) -> bool {
        pins.iter().any(|pin| pin.from <= self.left && self.began <= pin.until.plus(AFTER_A_PIN_NS))
    }

    fn kept_path(&self, first: &Path) -> PathBuf {
        first.with_extension(format!("{}.{}.kept", self.number, self.ended.0))
    }
}

pub struct Ring {
    folder: Arc<dyn PartFolder>,
    first: PathBuf,
    span_ns: u64,
    max_bytes: u64,
    kept: Vec<Generation>,
    past: VecDeque<Generation>,
    current: Generation,
    latest: Timestamp,
}

impl Ring {
    pub fn new(first: &PartFile, span: Duration, max_bytes: Option<u64>) -> Self {
        Self {
            folder: first.folder(),
            first: first.path().into(),
            span_ns: span.as_nanos() as u64,
            max_bytes: max_bytes.unwrap_or(u64::MAX),
            kept: Vec::new(),
            past: VecDeque::new(),
            current: Generation::default(),
            latest: Timestamp(0),
        }
    }

    /// The next generation's file, if the current one is full.
    pub fn next_file(&mut self, now: Timestamp) -> Option<PartFile> {
        if self.current.covers_ns < self.span_ns / GENERATIONS && self.current.bytes < self.max_bytes / GENERATIONS {
            return None;
        }
        let number = self.current.number + 1;
        let file = PartFile::create_in(self.folder.clone(), &path_of(&self.first, number)).ok()?;
        self.current.ended = now;
        let next = Generation { number, began: now, ..Generation::default() };
        self.past.push_back(std::mem::replace(&mut self.current, next));
        Some(file)
    }

    /// Whether the current file has grown to the size of a whole ring, because no next one could be made.
    pub fn is_stuck(&self) -> bool {
        self.current.covers_ns >= self.span_ns || self.current.bytes >= self.max_bytes
    }

    /// Notes a write, after which the current file has `bytes`. The time of the program's own events counts: the
    /// clock's would for a writer that has fallen behind, and empty windows would push out what led to a hang.
    pub fn wrote(&mut self, batch: &Batch, bytes: u64, now: Timestamp) {
        let events = batch.slices.iter().filter(|slice| !matches!(slice.track, Track::Process(_) | Track::Samples(_)));
        let latest = events.map(|slice| slice.end.unwrap_or(slice.start)).max().unwrap_or_default();
        // A silence counts for little, so that what led up to a long hang is still there at its end.
        let since_ns = if self.latest == Timestamp(0) { 0 } else { latest.since(self.latest) };
        self.latest = self.latest.max(latest);
        self.current.covers_ns += since_ns.min(self.span_ns / 2);
        self.current.bytes = bytes;
        let needed_ns = self.span_ns + LONGEST_MARGIN_NS.min(self.span_ns / 4);
        while let Some(oldest) = self.past.front() {
            let sum = |field: fn(&Generation) -> u64| self.past.iter().chain([&self.current]).map(field).sum::<u64>();
            let is_needed = sum(|one| one.covers_ns) - oldest.covers_ns < needed_ns;
            if is_needed && sum(|one| one.bytes) <= self.max_bytes - self.max_bytes / GENERATIONS {
                break;
            }
            self.let_the_oldest_go(now);
        }
    }

    fn let_the_oldest_go(&mut self, now: Timestamp) {
        let Some(mut oldest) = self.past.pop_front() else { return };
        oldest.left = now;
        let pins = self.folder.pins();
        for released in self.kept.extract_if(.., |kept| !kept.is_pinned(&pins)) {
            let _ = fs::remove_file(released.kept_path(&self.first));
        }
        let path = path_of(&self.first, oldest.number);
        if oldest.is_pinned(&pins) && fs::rename(&path, oldest.kept_path(&self.first)).is_ok() {
            self.kept.push(oldest);
        }
        self.folder.remove(&path);
    }
}

fn path_of(first: &Path, number: u64) -> PathBuf {
    if number == 0 { first.into() } else { first.with_extension(format!("{number}.part")) }
}

/// By number, each with its end.
fn list_kept(first: &Path) -> BTreeMap<u64, (Timestamp, PathBuf)> {
    let paths = first.parent().and_then(|folder| folder.read_dir().ok()).into_iter().flatten().flatten();
    let parse = |path: PathBuf| {
        let mut fields = path.file_name()?.to_str()?.rsplit('.').skip(1).map(str::parse);
        let ended = Timestamp(fields.next()?.ok()?);
        let generation = Generation { number: fields.next()?.ok()?, ended, ..Generation::default() };
        (generation.kept_path(first) == path).then_some((generation.number, (ended, path)))
    };
    paths.filter_map(|entry| parse(entry.path())).collect()
}

/// A process's files, held open so that its writer may go on and remove them.
pub struct Generations {
    first: PathBuf,
    files: BTreeMap<u64, File>,
    is_past: bool,
}

impl Generations {
    pub fn open(first: &Path) -> Self {
        // A short ring can remove its newest file between the listing and the opening.
        let files = (0..OPEN_ATTEMPTS).map(|_| Self::open_listed(first)).find(|files| !files.is_empty());
        Self { first: first.into(), files: files.unwrap_or_default(), is_past: false }
    }

    /// Goes back to the files around a pinned time, with those that the ring of `first` has set aside for it.
    pub fn reach_back(&mut self, first: &Path, pinned: Timestamp) {
        // Listed only now, so that a file which is renamed meanwhile is found one way or the other.
        let kept = list_kept(first);
        let newest = self.files.keys().last().copied();
        let holding = kept.iter().find(|(_, (ended, _))| *ended >= pinned).map(|(&number, _)| number);
        // A finished trace is one file, whose number means nothing.
        if self.first != first && holding.is_some() {
            self.files.clear();
        } else if self.first != first {
            return;
        }
        let Some(middle) = holding.or(newest) else { return };
        let mut all = std::mem::take(&mut self.files);
        let mut open = |number: u64| {
            let file = all.remove(&number).or_else(|| File::open(&kept.get(&number)?.1).ok())?;
            Some((number, file))
        };
        self.files.extend((0..middle).rev().map_while(&mut open));
        self.files.extend((middle..).map_while(&mut open));
        self.is_past = self.first != first || self.files.keys().last().copied() < newest;
    }

    /// Whether they end before the files that are being written begin.
    pub fn is_past(&self) -> bool {
        self.is_past
    }

    fn open_listed(first: &Path) -> BTreeMap<u64, File> {
        let numbers =
            first.parent().and_then(|folder| folder.read_dir().ok()).into_iter().flatten().filter_map(|entry| {
                let path = entry.ok()?.path();
                let number = Path::new(path.file_stem()?).extension().and_then(|number| number.to_str()?.parse().ok());
                number.or(Some(0)).filter(|&number| path == path_of(first, number))
            });
        // Back from the newest, for as long as there is no hole.
        (0..=numbers.max().unwrap_or(0)).rev().map_while(|n| Some((n, File::open(path_of(first, n)).ok()?))).collect()
    }

    /// Takes hold of those that have been added since. Returns whether that is all of them.
    pub fn follow(&mut self) -> bool {
        while !self.is_past {
            let newest = self.files.keys().last().copied();
            let next = newest.map_or(0, |number| number + 1);
            match File::open(path_of(&self.first, next)) {
                Ok(file) => self.files.insert(next, file),
                // They are removed in order, so while the one before it is there, it has not been made yet.
                Err(_) => return newest.is_none_or(|number| path_of(&self.first, number).exists()),
            };
        }
        true
    }

    /// The last segment may be cut.
    pub fn copy_to(&mut self, whole: &Path) -> io::Result<()> {
        let mut whole = File::create(whole)?;
        for file in self.files.values_mut() {
            file.rewind()?;
            io::copy(file, &mut whole)?;
        }
        Ok(())
    }

    pub fn remove(self) {
        for number in self.files.into_keys() {
            let _ = fs::remove_file(path_of(&self.first, number));
        }
    }
}
