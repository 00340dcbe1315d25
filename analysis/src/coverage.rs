//! The time covered by intervals that come in nearly, but not quite, in order.

type Interval = (u64, u64);

#[derive(Clone, Debug)]
pub struct Coverage {
    /// Sorted and disjoint up to `sorted_len`; as they came after that.
    intervals: Vec<Interval>,
    sorted_len: usize,
    /// Beyond this many, the older half is reduced to its total.
    capacity: usize,
    folded_ns: u64,
    folded_until: u64,
    exact: bool,
}

impl Coverage {
    pub fn with_capacity(capacity: usize) -> Self {
        Self { intervals: Vec::new(), sorted_len: 0, capacity, folded_ns: 0, folded_until: 0, exact: true }
    }

    #[inline]
    pub fn add(&mut self, start: u64, end: u64) {
        self.exact &= start >= self.folded_until;
        let start = start.max(self.folded_until);
        if start >= end {
            return;
        }
        let in_order =
            self.sorted_len == self.intervals.len() && self.intervals.last().is_none_or(|last| last.1 <= start);
        self.intervals.push((start, end));
        if in_order {
            self.sorted_len += 1;
        }
        if self.intervals.len() >= self.capacity {
            self.fold();
        }
    }

    /// False if an interval reached back into what was folded, so that the total is only a lower bound.
    pub fn is_exact(&self) -> bool {
        self.exact
    }

    pub fn total_ns(&mut self) -> u64 {
        self.sort();
        self.folded_ns + length(&self.intervals)
    }

    /// How much of a recent stretch is covered.
    pub fn within_ns(&mut self, start: u64, end: u64) -> u64 {
        self.sort();
        let later = &self.intervals[self.intervals.partition_point(|interval| interval.1 <= start)..];
        later.iter().take_while(|interval| interval.0 < end).map(|one| one.1.min(end) - one.0.max(start)).sum()
    }

    fn sort(&mut self) {
        if self.sorted_len < self.intervals.len() {
            self.intervals.sort();
            self.intervals.dedup_by(|next, joined| {
                let touches = next.0 <= joined.1;
                if touches {
                    joined.1 = joined.1.max(next.1);
                }
                touches
            });
            self.sorted_len = self.intervals.len();
        }
    }

    fn fold(&mut self) {
        self.sort();
        let older = self.intervals.len().saturating_sub(self.capacity / 2);
        self.folded_ns += length(&self.intervals[..older]);
        if let Some((_, end)) = self.intervals.drain(..older).next_back() {
            self.folded_until = end;
        }
        self.sorted_len = self.intervals.len();
    }
}

fn length(intervals: &[Interval]) -> u64 {
    intervals.iter().map(|(start, end)| end - start).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlaps_count_once_in_any_order() {
        let mut coverage = Coverage::with_capacity(16);
        for (start, end) in [(50, 60), (0, 10), (5, 20), (52, 55), (20, 21), (70, 70)] {
            coverage.add(start, end);
        }
        assert_eq!(coverage.total_ns(), 31);
    }

    #[test]
    fn folding_keeps_the_total_and_is_inexact_once_an_interval_comes_too_late() {
        let mut coverage = Coverage::with_capacity(16);
        for start in (0..1000).map(|n| (n ^ 1) * 10) {
            coverage.add(start, start + 3);
        }
        assert_eq!((coverage.total_ns(), coverage.is_exact()), (3000, true));
        assert!(coverage.intervals.len() < 16);
        coverage.add(4, 8);
        assert_eq!((coverage.total_ns(), coverage.is_exact()), (3000, false));
    }
}
