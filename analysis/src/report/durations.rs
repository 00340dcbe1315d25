//! Many durations, kept so that their percentiles are exact.

const LEAST_FOLDED: usize = 1 << 16;

/// Nearly all fit in four bytes.
#[derive(Clone, Default)]
pub struct Durations {
    short: Vec<u32>,
    long: Vec<u64>,
    /// Short ones too, each with how often it came. Among many, most come again and again.
    counted: Vec<(u32, u32)>,
    /// Then folding would save nothing.
    seldom_repeat: bool,
}

impl Durations {
    #[inline]
    pub fn add(&mut self, ns: u64) {
        match u32::try_from(ns) {
            Ok(ns) => self.short.push(ns),
            Err(_) => self.long.push(ns),
        }
        if !self.seldom_repeat && self.is_worth_folding() {
            self.fold_if_smaller();
        }
    }

    #[inline]
    fn is_worth_folding(&self) -> bool {
        self.short.len() >= LEAST_FOLDED.max(4 * self.counted.len())
    }

    #[cold]
    fn fold_if_smaller(&mut self) {
        self.short.sort_unstable();
        self.seldom_repeat = self.short.chunk_by(|a, b| a == b).count() > self.short.len() / 2;
        if !self.seldom_repeat {
            self.fold();
        }
    }

    /// For a sample, which stands for so many launches. One of over four seconds stands only for itself.
    #[inline]
    pub fn add_times(&mut self, ns: u64, times: u32) {
        match u32::try_from(ns) {
            Ok(ns) if times > 1 => self.counted.push((ns, times)),
            _ => self.add(ns),
        }
    }

    pub fn append(&mut self, mut other: Self) {
        if self.short.len() < other.short.len() {
            std::mem::swap(self, &mut other);
        }
        let is_one_of_many = !other.short.is_empty() && other.short.len() * 8 < self.short.len();
        self.short.extend(other.short);
        self.long.extend(other.long);
        self.counted.extend(other.counted);
        if is_one_of_many && self.is_worth_folding() {
            self.fold();
        }
    }

    fn fold(&mut self) {
        self.short.sort_unstable();
        let runs = self.short.chunk_by(|a, b| a == b).flat_map(|run| run.chunks(u32::MAX as usize));
        self.counted.extend(runs.map(|run| (run[0], run.len() as u32)));
        self.short = Vec::new();
        self.counted.sort_by_key(|&(ns, _)| ns);
        self.counted.dedup_by(|next, kept| {
            let sum = kept.1.checked_add(next.1).filter(|_| kept.0 == next.0);
            kept.1 = sum.unwrap_or(kept.1);
            sum.is_some()
        });
    }

    pub fn count(&self) -> u64 {
        (self.short.len() + self.long.len()) as u64
            + self.counted.iter().map(|&(_, count)| u64::from(count)).sum::<u64>()
    }

    /// By the nearest rank, and zero if there are none.
    pub fn percentile(&mut self, percent: u64) -> u64 {
        let Some(index) = ((self.count() * percent).div_ceil(100) as usize).checked_sub(1) else { return 0 };
        if let Some(index) = index.checked_sub(self.count() as usize - self.long.len()) {
            return *self.long.select_nth_unstable(index).1;
        }
        if self.counted.is_empty() {
            return u64::from(*self.short.select_nth_unstable(index).1);
        }
        self.fold();
        let mut passed = 0;
        let reaches = |&&(_, count): &&(u32, u32)| {
            passed += count as usize;
            passed > index
        };
        self.counted.iter().find(reaches).map_or(0, |&(ns, _)| ns.into())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn percentiles_stay_exact_when_many_parts_are_folded() {
        let mut all = super::Durations::default();
        for _ in 0..300 {
            let mut part = super::Durations::default();
            for ns in 1..=1000 {
                part.add(ns);
            }
            all.append(part);
        }
        assert!(all.short.len() < super::LEAST_FOLDED);
        assert_eq!([all.count(), all.percentile(50), all.percentile(99)], [300_000, 500, 990]);
    }

    #[test]
    fn those_that_repeat_are_folded_as_they_come() {
        for (distinct, is_folded) in [(1000, true), (300_000, false)] {
            let mut all = super::Durations::default();
            for number in 0..300_000 {
                all.add(1 + number * 7 % distinct);
            }
            assert_eq!(all.short.len() < super::LEAST_FOLDED, is_folded);
            assert_eq!([all.count(), all.percentile(50)], [300_000, distinct / 2]);
        }
    }

    #[test]
    fn percentiles_reach_beyond_four_bytes() {
        let mut durations = super::Durations::default();
        for ns in [9 << 32, 7, 5 << 32, 3] {
            durations.add(ns);
        }
        assert_eq!([25, 50, 75, 99].map(|percent| durations.percentile(percent)), [3, 7, 5 << 32, 9 << 32]);
    }
}
