//! Parses a stretch of events on several cores, and hands them over in the file's order.
//!
//! Only a parser can tell where an event begins. So each piece starts at a guess, and counts only if the piece before
//! it ends just there.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use gputrace_process::guest::lock;

use super::event::Event;
use crate::json::stream::{is_shallow, parse};

const PIECE_BYTES: usize = 32 << 10;
const LEAST_PIECES: usize = 4;
/// More would only wait for whoever takes the events.
const MAX_WORKERS: usize = 3;

/// Each with the place where the next begins.
type Events<'a> = Vec<(Event<'a>, usize)>;

struct Pieces<'a> {
    text: &'a str,
    /// And the end of the last.
    starts: Vec<usize>,
    /// Locked while it is being parsed.
    parsed: Vec<Mutex<Option<Events<'a>>>>,
    next: AtomicUsize,
}

/// Gives `take` the events that `text` begins with, up to one that is odd, cut or refused. Returns their length.
pub fn take_many(text: &str, other_cores: usize, mut take: impl FnMut(&mut Event<'_>) -> Option<()>) -> usize {
    if other_cores == 0 || text.len() < LEAST_PIECES * PIECE_BYTES {
        return 0;
    }
    let pieces = Pieces::new(text);
    thread::scope(|scope| {
        for _ in 0..other_cores.min(MAX_WORKERS) {
            // Without it, this thread does its share.
            let _ = thread::Builder::new().spawn_scoped(scope, || while pieces.parse_next() {});
        }
        let mut at = 0;
        'pieces: for (index, bounds) in pieces.starts.windows(2).enumerate() {
            let mut events = if at == bounds[0] { pieces.take(index) } else { parse_piece(text, at, bounds[1]) };
            for (event, next) in &mut events {
                if take(event).is_none() {
                    break 'pieces;
                }
                at = *next;
            }
            if at < bounds[1] {
                break;
            }
        }
        pieces.next.store(pieces.parsed.len(), Relaxed);
        at
    })
}

impl<'a> Pieces<'a> {
    fn new(text: &'a str) -> Self {
        let mut starts = vec![0];
        while let Some(start) = likely_start(text.as_bytes(), starts[starts.len() - 1] + PIECE_BYTES) {
            starts.push(start);
        }
        let parsed = starts.iter().map(|_| Mutex::default()).collect();
        starts.push(text.len());
        Self { text, starts, parsed, next: AtomicUsize::new(0) }
    }

    /// False if none is left.
    fn parse_next(&self) -> bool {
        let index = self.next.fetch_add(1, Relaxed);
        let Some(piece) = self.parsed.get(index) else { return false };
        lock(piece).get_or_insert_with(|| self.parse(index));
        true
    }

    /// While another thread is at it, this one parses later pieces.
    fn take(&self, index: usize) -> Events<'a> {
        while self.parsed[index].try_lock().is_err() && self.parse_next() {}
        std::mem::take(lock(&self.parsed[index]).get_or_insert_with(|| self.parse(index)))
    }

    fn parse(&self, index: usize) -> Events<'a> {
        parse_piece(self.text, self.starts[index], self.starts[index + 1])
    }
}

/// The events that begin from `at` up to `end`.
fn parse_piece(text: &str, mut at: usize, end: usize) -> Events<'_> {
    let mut events = Events::with_capacity(PIECE_BYTES / 256);
    while at < end && text.as_bytes()[at] == b'{' {
        let keep = |event| {
            events.push((event, 0));
            Some(())
        };
        let Some(len) = parse(&text[at..], keep) else { break };
        if !is_shallow(&text[at..at + len]) {
            events.pop();
            break;
        }
        at = after_separators(text.as_bytes(), at + len);
        let last = events.len() - 1;
        events[last].1 = at;
    }
    events
}

/// The first object from `from` on that follows another.
fn likely_start(text: &[u8], from: usize) -> Option<usize> {
    let ends = (from..text.len()).filter(|&at| text[at] == b'}');
    ends.map(|end| after_separators(text, end + 1)).find(|&start| text.get(start) == Some(&b'{'))
}

fn after_separators(text: &[u8], at: usize) -> usize {
    at + text[at..].iter().take_while(|&&byte| byte == b',' || byte.is_ascii_whitespace()).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The numbers of the events that it takes, and the text that it leaves.
    fn taken(text: &str, refused: u64) -> (Vec<u64>, &str) {
        let mut numbers = Vec::new();
        let len = take_many(text, 2, |event| {
            numbers.push(event.ts.number().filter(|&number| number != refused)?);
            Some(())
        });
        (numbers, &text[len..])
    }

    fn events(count: u64, members: &str) -> String {
        (0..count).map(|number| format!("{{\"ts\": {number}, {members}}},\n ")).collect()
    }

    #[test]
    fn what_only_looks_like_an_event_is_never_taken_for_one() {
        let decoys = [r#""args": {"list": [{"ts": 7}, {"ts": 7}, {"ts": 7}]}"#, r#""name": "é}, {}, {}, {} ""#];
        for members in decoys {
            let text = events(9_000, members) + r#"{"ts": 90"#;
            assert_eq!(taken(&text, u64::MAX), (Vec::from_iter(0..9_000), r#"{"ts": 90"#));
        }
    }

    #[test]
    fn it_stops_before_an_event_that_is_refused_or_odd_and_at_the_end_of_the_list() {
        let text = events(9_000, r#""name": "aten::mm""#);
        let (numbers, rest) = taken(&text, 7_000);
        assert!(numbers.len() == 7_000 && rest.starts_with(r#"{"ts": 7000,"#));
        let deep = format!(r#"{{"ts": 1, "other": {}{}}},"#, "[".repeat(3_000), "]".repeat(3_000));
        for odd in [r#"], "more": ["#, r#"{"ts": 1 "name": 2},"#, "[1],", &deep] {
            let rest = format!("{odd}{text}");
            assert_eq!(taken(&format!("{text}{rest}"), u64::MAX), (Vec::from_iter(0..9_000), &*rest));
        }
    }
}
