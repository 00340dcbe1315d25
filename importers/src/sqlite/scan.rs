//! Runs a query over a table. SQLite takes longer to decode a row than we take to use it, so two threads do that.

use std::sync::mpsc::sync_channel;
use std::sync::{Arc, Mutex};

use gputrace_process::guest::lock;
use rusqlite::Connection;
use rusqlite::functions::{Context, FunctionFlags};
use rusqlite::types::{Null, ValueRef};

use super::field::Field;

const BLOCK_ROWS: i64 = 2048;
/// Longer than any name. A process's environment may be that long.
const MAX_VALUE_BYTES: usize = 1 << 20;

#[derive(Clone, Copy)]
enum Cell {
    Null,
    Integer(i64),
    Real(f64),
    Bytes(usize, u32),
}

/// Rows that own their values.
#[derive(Default)]
pub struct Block {
    cells: Vec<Cell>,
    bytes: Vec<u8>,
}

impl Block {
    #[inline]
    pub fn rows<const N: usize>(&self) -> impl Iterator<Item = [Field<'_>; N]> {
        let field = |cell: Cell| match cell {
            Cell::Null => Field::Null,
            Cell::Integer(number) => Field::Integer(number),
            Cell::Real(number) => Field::Real(number),
            Cell::Bytes(at, len) => Field::Bytes(&self.bytes[at..][..len as usize]),
        };
        self.cells.as_chunks::<N>().0.iter().map(move |row| std::array::from_fn(|column| field(row[column])))
    }

    #[inline]
    fn push(&mut self, row: &Context<'_>) {
        for column in 0..row.len() {
            self.cells.push(match row.get_raw(column) {
                ValueRef::Null => Cell::Null,
                ValueRef::Integer(number) => Cell::Integer(number),
                ValueRef::Real(number) => Cell::Real(number),
                ValueRef::Text(bytes) | ValueRef::Blob(bytes) => {
                    let len = bytes.len().min(MAX_VALUE_BYTES);
                    self.bytes.extend_from_slice(&bytes[..len]);
                    Cell::Bytes(self.bytes.len() - len, len as u32)
                }
            });
        }
    }
}

pub struct Scan {
    /// As SQL.
    pub columns: Vec<String>,
    /// What follows `from`. It calls its table `t`, and ends in a condition.
    pub source: String,
    /// A damaged tree can lead to the same pages again and again.
    pub max_rows: i64,
}

/// Each of these gives what it could read, and then returns whether that was all.
impl Scan {
    pub fn run(&self, connection: &Connection, visit: &mut dyn FnMut(Block, i64)) -> bool {
        self.read(connection, "", self.max_rows, visit).is_some()
    }

    /// The threads take turns with the stretches of row ids from `first` to `last`, so the rows keep their order.
    pub fn run_on_threads(
        &self,
        connections: &mut [Connection; 2],
        (first, last): (i64, i64),
        visit: &mut dyn FnMut(Block, i64),
    ) -> bool {
        let stretches = (last - first) / BLOCK_ROWS + 1;
        std::thread::scope(|scope| {
            let mut receivers = Vec::new();
            for (turn, connection) in (0..).zip(connections) {
                let (sender, receiver) = sync_channel(4);
                receivers.push(receiver);
                // If no thread can be started, its sender is dropped, and the table counts as not read.
                let _ = std::thread::Builder::new().spawn_scoped(scope, move || {
                    for stretch in (turn..stretches).step_by(2) {
                        let from = first + stretch * BLOCK_ROWS;
                        let condition =
                            format!(" and t._rowid_ between {from} and {}", from.saturating_add(BLOCK_ROWS - 1));
                        let mut blocks = Vec::new();
                        let read = self
                            .read(connection, &condition, BLOCK_ROWS, &mut |block, rows| blocks.push((block, rows)));
                        if sender.send((blocks, read.is_some())).is_err() {
                            return;
                        }
                    }
                });
            }
            let mut is_whole = true;
            for stretch in 0..stretches {
                let Ok((blocks, was_read)) = receivers[stretch as usize % 2].recv() else { return false };
                is_whole &= was_read;
                for (block, rows) in blocks {
                    visit(block, rows);
                }
            }
            is_whole
        })
    }

    fn read(
        &self,
        connection: &Connection,
        condition: &str,
        max_rows: i64,
        visit: &mut dyn FnMut(Block, i64),
    ) -> Option<()> {
        // A function gets a row's values much faster than they can be asked for one by one.
        let filling = Arc::new(Mutex::new(Block::default()));
        let shared = filling.clone();
        let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DIRECTONLY;
        connection
            .create_scalar_function("take_row", -1, flags, move |row| {
                lock(&shared).push(row);
                Ok(Null)
            })
            .ok()?;
        let query = format!("select take_row({}) from {}{condition}", self.columns.join(", "), self.source);
        let mut statement = connection.prepare(&query).ok()?;
        let mut rows = statement.query([]).ok()?;
        let block = || lock(&filling);
        let mut total = 0;
        loop {
            block().cells.reserve(BLOCK_ROWS as usize * self.columns.len());
            let mut count = 0;
            let mut ending = None;
            while count < BLOCK_ROWS && ending.is_none() {
                match rows.next() {
                    Ok(Some(_)) if total + count < max_rows => count += 1,
                    Ok(None) => ending = Some(true),
                    _ => ending = Some(false),
                }
            }
            total += count;
            let full = std::mem::take(&mut *block());
            if count > 0 {
                visit(full, count);
            }
            if let Some(is_whole) = ending {
                return is_whole.then_some(());
            }
        }
    }
}
