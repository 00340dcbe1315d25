//! Every interleaving of the protocol, with loom checking that no chunk is touched from two sides.
#![allow(unsafe_code)]

use loom::cell::UnsafeCell;
use loom::sync::Arc;

use super::gap_notes::{GapNotes, NoteSlot};
use super::protocol::{ChunkStates, Header, Lease, Slot, Unread};
use crate::ThreadId;

struct Model {
    header: Header,
    slots: Vec<Slot>,
    chunks: Vec<Vec<UnsafeCell<u32>>>,
    capacity: usize,
}

// SAFETY: this is the claim under test; loom fails on any unsynchronised access.
unsafe impl Sync for Model {}

impl Model {
    fn new(chunks: usize, capacity: usize) -> Arc<Self> {
        Arc::new(Self {
            header: Header::default(),
            slots: (0..chunks).map(|_| Slot::default()).collect(),
            chunks: (0..chunks).map(|_| (0..capacity).map(|_| UnsafeCell::new(0)).collect()).collect(),
            capacity,
        })
    }

    fn states(&self) -> ChunkStates<'_> {
        ChunkStates { header: &self.header, slots: &self.slots }
    }

    /// Returns the values that found room.
    fn produce(&self, values: std::ops::Range<u32>, keeps: bool) -> Vec<u32> {
        let states = self.states();
        let mut cursor = None::<Lease>;
        let mut append = |value| {
            let mut held = cursor.take().filter(|&lease| keeps || states.resume(lease));
            if let Some(full) = held.take_if(|lease| lease.used == self.capacity) {
                states.close(full);
            }
            let mut lease = held.or_else(|| states.claim().map(|(lease, _)| lease))?;
            // SAFETY: the chunk is Busy.
            self.chunks[lease.index][lease.used].with_mut(|place| unsafe { *place = value });
            lease.used += 1;
            if keeps {
                states.commit_and_keep(lease);
            } else {
                states.commit(lease);
            }
            cursor = Some(lease);
            Some(value)
        };
        values.filter_map(&mut append).collect()
    }

    fn drain(&self, into: &mut Vec<u32>) {
        let unread = self.states().seal();
        for &Unread { lease, from, .. } in &unread {
            // SAFETY: these are committed.
            into.extend(
                self.chunks[lease.index][from..lease.used].iter().map(|cell| cell.with(|value| unsafe { *value })),
            );
        }
        self.states().release(&unread);
    }
}

fn check(chunks: usize, capacity: usize, threads: u32, events: u32, drains: usize, keeps: bool) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(3);
    builder.check(move || {
        let model = Model::new(chunks, capacity);
        let producers: Vec<_> = (0..threads)
            .map(|thread| {
                let model = model.clone();
                loom::thread::spawn(move || model.produce(thread * 100..thread * 100 + events, keeps))
            })
            .collect();
        let mut read = Vec::new();
        for _ in 0..drains {
            model.drain(&mut read);
        }
        let committed: Vec<_> = producers.into_iter().flat_map(|thread| thread.join().unwrap()).collect();
        model.drain(&mut read);
        read.sort_by_key(|value| value / 100);
        assert_eq!(read, committed);
    });
}

#[test]
fn a_threads_chunks_are_read_once_and_in_order() {
    check(3, 1, 1, 3, 2, false);
}

#[test]
fn a_kept_chunk_is_read_piece_by_piece() {
    check(2, 2, 1, 5, 2, true);
}

#[test]
fn a_chunk_taken_from_an_idle_thread_is_not_written_again() {
    check(1, 3, 2, 2, 1, false);
}

#[test]
fn two_threads_never_share_a_chunk() {
    check(2, 2, 2, 2, 1, false);
}

#[test]
fn a_note_that_outlasts_a_sealing_lies_between_the_right_events() {
    loom::model(|| {
        let shared = Arc::new((Model::new(2, 1), [NoteSlot::default()]));
        let own = shared.clone();
        let producer = loom::thread::spawn(move || {
            let model = &own.0;
            let gap_notes = GapNotes(&own.1);
            model.produce(0..1, false);
            gap_notes.remove(gap_notes.post(ThreadId(1), 0).unwrap());
            model.produce(1..2, false);
        });
        let gap_notes = GapNotes(&shared.1);
        let mut read = Vec::new();
        let notes = gap_notes.posted();
        shared.0.drain(&mut read);
        if notes.into_iter().any(|note| gap_notes.remove(note)) {
            assert_eq!(read, [0]);
        }
        producer.join().unwrap();
    });
}
