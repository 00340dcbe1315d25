//! Reads gputrace's own Perfetto files, a segment at a time.

mod annotations;
mod callstacks;
mod damage;
mod decoder;
#[cfg(feature = "all-formats")]
mod parallel;
mod segment;
mod table;

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use gputrace_core::{Batch, Error, Result};
use gputrace_format::{MAX_SEGMENT_BYTES, Opener, VERSION};

pub use damage::Damage;
use decoder::{RawSegment, SegmentDecoder};

pub struct PerfettoReader<R> {
    input: R,
    /// Names the input in errors.
    name: String,
    sound_bytes: u64,
    damage: Option<Damage>,
    body: Vec<u8>,
    decoder: SegmentDecoder,
}

impl PerfettoReader<File> {
    /// With no buffer: a segment is read whole, and skipping one reads only its opener.
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let file = File::open(path).map_err(|error| gputrace_core::unreadable(&name, &error))?;
        Ok(Self::new(file, name))
    }
}

impl<R: Read> PerfettoReader<R> {
    pub fn new(input: R, name: String) -> Self {
        Self { input, name, sound_bytes: 0, damage: None, body: Vec::new(), decoder: SegmentDecoder::default() }
    }

    /// `None` at the end of the file, or at [`Self::damage`].
    pub fn next_batch(&mut self) -> Result<Option<Batch>> {
        let Some(raw) = self.next_segment()? else { return Ok(None) };
        match self.decoder.decode(&raw) {
            Ok(batch) => Ok(Some(batch)),
            Err(damage) => {
                self.sound_bytes = raw.at_byte;
                self.damage = Some(damage);
                Ok(None)
            }
        }
    }

    fn next_segment(&mut self) -> Result<Option<RawSegment>> {
        let Some(body_bytes) = self.next_opener()? else { return Ok(None) };
        let at_byte = self.sound_bytes;
        if body_bytes > MAX_SEGMENT_BYTES as u64 {
            self.damage = Some(Damage::TooLarge { at_byte });
        } else if self.read_up_to(body_bytes)? < body_bytes {
            self.damage = Some(Damage::Cut { at_byte });
        } else {
            self.sound_bytes += Opener::BYTES as u64 + body_bytes;
            return Ok(Some(RawSegment { at_byte, body: std::mem::take(&mut self.body) }));
        }
        Ok(None)
    }

    pub fn damage(&self) -> Option<Damage> {
        self.damage
    }

    /// The size of the segments read so far.
    pub fn sound_bytes(&self) -> u64 {
        self.sound_bytes
    }

    /// Returns the size of the next segment's body.
    fn next_opener(&mut self) -> Result<Option<u64>> {
        if self.damage.is_some() {
            return Ok(None);
        }
        self.read_up_to(Opener::BYTES as u64)?;
        let name = &self.name;
        let at_byte = self.sound_bytes;
        let whole = self.body.first_chunk();
        match whole.and_then(Opener::parse) {
            Some(Opener { version, .. }) if version > VERSION => Err(Error::new(
                format!("{name} has format version {version}, and this gputrace reads up to {VERSION}"),
                "Upgrade gputrace.",
            )),
            Some(opener) => Ok(Some(opener.body_bytes)),
            None if at_byte == 0 => Err(Error::new(
                format!("{name} is {}", if self.body.is_empty() { "empty" } else { "not a gputrace trace" }),
                "Give a file written by `gputrace record`.",
            )),
            None if self.body.is_empty() => Ok(None),
            None => {
                self.damage = Some(if whole.is_some() { Damage::Corrupt { at_byte } } else { Damage::Cut { at_byte } });
                Ok(None)
            }
        }
    }

    fn read_up_to(&mut self, bytes: u64) -> Result<u64> {
        self.body.clear();
        let read = self.input.by_ref().take(bytes).read_to_end(&mut self.body);
        read.map(|read| read as u64).map_err(|error| gputrace_core::unreadable(&self.name, &error))
    }
}

impl<R: Read + Seek> PerfettoReader<R> {
    /// Has the search for the last segment begin at one that an earlier search found.
    pub fn starting_at(self, segment: u64) -> Self {
        Self { sound_bytes: segment, ..self }
    }

    /// The last whole batch, found without decoding the others.
    pub fn last_batch(&mut self) -> Result<Option<Batch>> {
        self.skip_to_last_segment()?;
        self.next_batch()
    }

    /// Returns where in the file it begins.
    pub fn skip_to_last_segment(&mut self) -> Result<u64> {
        let end = self.seek(SeekFrom::End(0))?;
        let mut last = self.seek(SeekFrom::Start(self.sound_bytes))?;
        while let Some(body_bytes) = self.next_opener()? {
            let next = (self.sound_bytes + Opener::BYTES as u64).saturating_add(body_bytes);
            if next > end {
                break;
            }
            last = self.sound_bytes;
            self.sound_bytes = self.seek(SeekFrom::Start(next))?;
        }
        self.sound_bytes = self.seek(SeekFrom::Start(last))?;
        self.damage = None;
        Ok(last)
    }

    fn seek(&mut self, to: SeekFrom) -> Result<u64> {
        self.input.seek(to).map_err(|error| gputrace_core::unreadable(&self.name, &error))
    }
}
