//! Searches that come nearly in order.

/// As `partition_point`, and the sooner the nearer the answer is to `guess`.
#[inline]
pub fn partition_near<T>(all: &[T], guess: usize, is_before: impl Fn(&T) -> bool) -> usize {
    if guess == 0 || all.get(guess - 1).is_some_and(&is_before) {
        for place in [guess, guess + 1] {
            if !all.get(place).is_some_and(&is_before) {
                return place;
            }
        }
    }
    gallop(all.len(), guess, &|place| is_before(&all[place]))
}

/// Widens a window around the guess until it holds the answer, and then halves it. One copy serves all types.
#[inline(never)]
fn gallop(len: usize, guess: usize, is_before: &dyn Fn(usize) -> bool) -> usize {
    let (mut low, mut high, mut stride) = (guess.min(len), guess.min(len), 4);
    while low > 0 && !is_before(low - 1) {
        (low, high, stride) = (low.saturating_sub(stride), low - 1, 4 * stride);
    }
    while high < len && is_before(high) {
        (low, high, stride) = (high + 1, len.min(high + stride), 4 * stride);
    }
    while low < high {
        let middle = low.midpoint(high);
        (low, high) = if is_before(middle) { (middle + 1, high) } else { (low, middle) };
    }
    low
}

#[cfg(test)]
mod tests {
    #[test]
    fn any_guess_gives_the_same_answer() {
        let all = Vec::from_iter(0..100);
        for (bound, guess) in (0..102).flat_map(|bound| (0..104).map(move |guess| (bound, guess))) {
            assert_eq!(super::partition_near(&all, guess, |&value| value < bound), bound.min(100));
        }
    }
}
