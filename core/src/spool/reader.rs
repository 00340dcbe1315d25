//! The writer's side of the spool.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::sync::Arc;

use super::codec::MAX_RECORD_BYTES;
use super::decoder::{Decoder, Record};
use super::gap_notes::Note;
use super::protocol::Unread;
use super::{CHUNK_BYTES, Spool};
use crate::{HostEvent, ThreadId, Timestamp};

/// Each thread's items come in the order in which it made them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spooled<'a> {
    Event(ThreadId, Timestamp, HostEvent<'a>),
    /// The thread dropped events here. One gap may be given twice in a row.
    Gap(ThreadId),
    /// The rest of a chunk could not be decoded.
    Damage,
}

/// A spool has one reader.
pub struct Reader {
    spool: Arc<Spool>,
    held: Vec<Unread>,
    fragments: HashMap<ThreadId, Vec<u8>>,
}

impl Reader {
    pub fn new(spool: Arc<Spool>) -> Self {
        Self { spool, held: Vec::new(), fragments: HashMap::new() }
    }

    pub fn spool(&self) -> &Spool {
        &self.spool
    }

    /// Visits what has been committed, for the batch numbered `batch`. The chunks stay in the spool until
    /// [`Self::release`], so a death before that batch is written loses nothing.
    pub fn drain(&mut self, batch: u64, visit: impl FnMut(Spooled<'_>)) {
        self.release();
        let states = self.spool.states();
        let notes = self.spool.gap_notes().posted();
        self.held = states.seal();
        states.stage(&self.held, batch);
        self.visit_held(notes, visit);
    }

    pub fn release(&mut self) {
        self.spool.states().release(&std::mem::take(&mut self.held));
    }

    /// Visits what a dead owner committed after the batch numbered `last_batch`.
    pub fn salvage(mut self, last_batch: u64, visit: impl FnMut(Spooled<'_>)) {
        self.held = self.spool.states().unwritten(last_batch);
        self.visit_held(self.spool.gap_notes().posted(), visit);
    }

    /// `notes` are from before the chunks were sealed.
    fn visit_held(&mut self, notes: Vec<Note>, mut visit: impl FnMut(Spooled<'_>)) {
        for &Unread { lease, from, .. } in &self.held {
            // SAFETY: these bytes are committed, so nobody writes to them until we have freed the chunk.
            let chunk = unsafe {
                std::slice::from_raw_parts(self.spool.chunk(lease.index).cast(), lease.used.min(CHUNK_BYTES))
            };
            let mut decoder = Decoder::new(chunk, self.spool.strings()).after(from);
            while !decoder.is_done() {
                match decoder.record() {
                    Some(Record::Event(thread, at, event)) => visit(Spooled::Event(thread, at, event)),
                    Some(Record::Gap(thread)) => visit(Spooled::Gap(thread)),
                    Some(Record::Fragment { thread, first, last, bytes }) => {
                        if first {
                            self.fragments.insert(thread, Vec::new());
                        }
                        let whole = self.fragments.get_mut(&thread).filter(|whole| whole.len() < MAX_RECORD_BYTES);
                        if let Some(whole) = whole {
                            whole.extend_from_slice(bytes);
                        }
                        if last {
                            let whole = self.fragments.remove(&thread).unwrap_or_default();
                            visit(match Decoder::new(&whole, self.spool.strings()).record() {
                                Some(Record::Event(thread, at, event)) => Spooled::Event(thread, at, event),
                                _ => Spooled::Damage,
                            });
                        }
                    }
                    None => {
                        visit(Spooled::Damage);
                        break;
                    }
                }
            }
        }
        for note in notes {
            if self.spool.gap_notes().remove(note) {
                visit(Spooled::Gap(note.thread()));
            }
        }
    }
}
