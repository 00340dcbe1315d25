//! Which moments on two ranks' clocks are about the same. The members of a collective end together.

use super::{Channel, Job, Part};

/// A channel with fewer may only have served to set the job up, where a root leaves long before the others come.
const LEAST_MEETINGS: usize = 4;

impl Job {
    /// How far each rank's clock is ahead of this rank's. `None` if no chain of collectives links the two.
    pub fn clocks_ahead_of(&self, rank: usize) -> Vec<Option<i64>> {
        let mut ahead_ns = vec![None; self.ranks.len()];
        ahead_ns[rank] = Some(0i64);
        let mut links = Vec::from_iter(self.channels.iter().filter_map(middle_meeting));
        loop {
            let known = |parts: &[Part]| parts.iter().find_map(|&part| Some((part, ahead_ns[part.rank as usize]?)));
            let Some((link, (from, from_ns))) =
                links.iter().enumerate().find_map(|(link, parts)| Some((link, known(parts)?)))
            else {
                return ahead_ns;
            };
            for &part in links.swap_remove(link) {
                let is_the_same = self.rank(part.rank).shares_a_clock_with(self.rank(from.rank));
                let apart_ns = if is_the_same { 0 } else { self.call(part).end.wrapping_sub(self.call(from).end) };
                ahead_ns[part.rank as usize].get_or_insert(from_ns.wrapping_add(apart_ns as i64));
            }
        }
    }
}

fn middle_meeting(channel: &Channel) -> Option<&[Part]> {
    let count = channel.meetings().count();
    channel.meetings().nth(count / 2).filter(|_| count >= LEAST_MEETINGS)
}
