//! Counts each launch's operations against what its calls announced, and says when the launch is over.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::{BuildHasherDefault, Hasher};

use crate::{CorrelationId, ExpectedOps, digest};

/// The calls that share a correlation, such as a runtime call and the driver call inside it.
pub struct Launch<T> {
    /// What the table's user keeps about it.
    pub value: T,
    expected: u32,
    seen: u32,
    open_calls: u8,
    idle_sweeps: u8,
    /// More operations than expected may come, so only a sweep ends it.
    is_open_ended: bool,
}

impl<T> Launch<T> {
    #[inline]
    fn new(value: T) -> Self {
        Self { value, expected: 0, seen: 0, open_calls: 0, idle_sweeps: 0, is_open_ended: false }
    }

    /// How many operations have come.
    #[inline]
    pub fn seen(&self) -> u32 {
        self.seen
    }

    /// How many operations must still come.
    #[inline]
    pub fn missing(&self) -> u32 {
        self.expected.saturating_sub(self.seen)
    }

    #[inline]
    pub fn has_returned(&self) -> bool {
        self.open_calls == 0
    }

    /// Its calls have returned, and all that they announced has come.
    #[inline]
    pub fn is_satisfied(&self) -> bool {
        self.has_returned() && self.missing() == 0
    }

    /// A call that has not returned has not yet said what to expect, so it counts until some work comes.
    pub fn is_unfinished(&self) -> bool {
        self.missing() > 0 || !self.has_returned() && self.seen == 0
    }

    #[inline]
    fn expect(&mut self, ops: ExpectedOps) {
        self.expected = self.expected.saturating_add(ops.count());
        self.is_open_ended |= matches!(ops, ExpectedOps::AtLeast(_));
    }

    #[inline]
    fn is_over(&self) -> bool {
        self.is_satisfied() && !self.is_open_ended
    }
}

/// The launches of one process that may still have work. Where a method ends a launch, it gives its value to `retire`.
pub struct LaunchTable<T>(HashMap<CorrelationId, Launch<T>, BuildHasherDefault<InRuns>>);

/// Hashes an id so that its neighbours land beside it, where the processor has already fetched the table.
#[derive(Default)]
struct InRuns(u64);

impl Hasher for InRuns {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = digest(bytes.iter().map(|&byte| byte.into()));
    }

    /// The table takes a place from the low bits, and a tag from the top ones.
    #[inline]
    fn write_u64(&mut self, id: u64) {
        let place_in_run = id % 8;
        self.0 = digest([id / 8]).wrapping_add(place_in_run) ^ place_in_run << 61;
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}

impl<T> Default for LaunchTable<T> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<T> LaunchTable<T> {
    /// A call has been entered. `make` runs if it is the launch's first.
    #[inline]
    pub fn enter(&mut self, id: CorrelationId, make: impl FnOnce() -> T) -> &mut T {
        let launch = self.0.entry(id).or_insert_with(|| Launch::new(make()));
        launch.open_calls = launch.open_calls.saturating_add(1);
        &mut launch.value
    }

    /// A call that was entered has returned. `None` if its launch is not known.
    #[inline]
    pub fn exit<R>(
        &mut self,
        id: CorrelationId,
        ops: ExpectedOps,
        visit: impl FnOnce(&mut T) -> R,
        retire: impl FnOnce(T),
    ) -> Option<R> {
        let change = |launch: &mut Launch<T>| {
            launch.open_calls = launch.open_calls.saturating_sub(1);
            launch.expect(ops);
            visit(&mut launch.value)
        };
        self.update(id, change, retire)
    }

    /// A call that is known only as a whole. Its value replaces any other.
    #[inline]
    pub fn add_call(&mut self, id: CorrelationId, ops: ExpectedOps, value: T) {
        let launch = match self.0.entry(id) {
            Entry::Occupied(entry) => {
                let launch = entry.into_mut();
                launch.value = value;
                launch.idle_sweeps = 0;
                launch
            }
            Entry::Vacant(entry) => entry.insert(Launch::new(value)),
        };
        launch.expect(ops);
    }

    /// Counts an operation against its launch, which `visit` then sees. `None` if that is not known.
    #[inline]
    pub fn join<R>(
        &mut self,
        id: CorrelationId,
        visit: impl FnOnce(&Launch<T>) -> R,
        retire: impl FnOnce(T),
    ) -> Option<R> {
        let change = |launch: &mut Launch<T>| {
            launch.seen = launch.seen.saturating_add(1);
            launch.idle_sweeps = 0;
            visit(launch)
        };
        self.update(id, change, retire)
    }

    /// For operations that were counted elsewhere.
    pub fn set_seen(&mut self, id: CorrelationId, count: u32) {
        if let Some(launch) = self.0.get_mut(&id) {
            launch.seen = count;
        }
    }

    /// Ends the satisfied launches that have been idle for more sweeps than `after_work`, or, if they have had no work
    /// at all, than `without_work`.
    pub fn sweep(&mut self, after_work: u8, without_work: u8, mut retire: impl FnMut(T)) {
        let is_over = |_: &_, launch: &mut Launch<T>| {
            launch.idle_sweeps = launch.idle_sweeps.saturating_add(1);
            let patience = if launch.seen > 0 { after_work } else { without_work };
            launch.is_satisfied() && launch.idle_sweeps > patience
        };
        for (_, launch) in self.0.extract_if(is_over) {
            retire(launch.value);
        }
    }

    pub fn remove(&mut self, id: CorrelationId) {
        self.0.remove(&id);
    }

    pub fn remove_where(&mut self, is_chosen: impl Fn(&Launch<T>) -> bool) -> Vec<(CorrelationId, Launch<T>)> {
        self.0.extract_if(|_, launch| is_chosen(launch)).collect()
    }

    #[inline]
    pub fn get(&self, id: CorrelationId) -> Option<&Launch<T>> {
        self.0.get(&id)
    }

    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (CorrelationId, &Launch<T>)> {
        self.0.iter().map(|(&id, launch)| (id, launch))
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.0.len()
    }

    #[inline]
    fn update<R>(
        &mut self,
        id: CorrelationId,
        change: impl FnOnce(&mut Launch<T>) -> R,
        retire: impl FnOnce(T),
    ) -> Option<R> {
        let Entry::Occupied(mut entry) = self.0.entry(id) else { return None };
        let result = change(entry.get_mut());
        if entry.get().is_over() {
            retire(entry.remove().value);
        }
        Some(result)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: CorrelationId = CorrelationId(7);

    /// Returns the index of the event that ended the launch. `(` enters a call, a digit leaves one that announces so
    /// many operations, `+` one that announces at least one, `o` is an operation and `.` a sweep.
    fn ended_by(events: &str) -> Option<usize> {
        let mut table = LaunchTable::default();
        events.chars().position(|event| {
            let mut has_ended = false;
            let mut retire = |()| has_ended = true;
            match event {
                '(' => *table.enter(ID, || ()),
                '+' => table.exit(ID, ExpectedOps::AtLeast(1), |_| (), retire).unwrap(),
                'o' => table.join(ID, |_| (), retire).unwrap(),
                '.' => table.sweep(1, 3, &mut retire),
                digit => table.exit(ID, ExpectedOps::Exactly(digit.to_digit(10).unwrap()), |_| (), retire).unwrap(),
            }
            has_ended
        })
    }

    #[test]
    fn a_launch_ends_when_its_calls_have_returned_and_its_work_has_come() {
        for (events, expected) in [("(0", 1), ("(1o", 2), ("(o1", 2), ("(2oo", 3), ("((1o0", 4), ("((10o", 4)] {
            assert_eq!(ended_by(events), Some(expected), "{events}");
        }
    }

    #[test]
    fn a_sweep_ends_only_launches_that_lack_nothing() {
        assert_eq!(ended_by("(+oo.o.."), Some(7));
        assert_eq!(ended_by("(+........"), None);
        assert_eq!(ended_by("(........"), None);
    }
}
