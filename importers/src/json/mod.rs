//! Other tools' JSON. The text streams by, and its events wait in a [`Staging`] until all can be put in order.

mod pytorch;
mod repair;
mod rocprof;
mod scalar;
mod stream;
mod xla;

use gputrace_core::{Error, LossReason, Notice};

use crate::input::{GIVE_A_TRACE, Input, NOTHING_LEFT, Refusal};
use crate::staging::Staging;
use crate::xla::Profile;
use pytorch::PyTorch;
use rocprof::Rocprof;
use stream::{JsonStream, Stop};
use xla::Xla;

pub enum Imported {
    Processes(Vec<Staging>),
    /// It may be the twin of an XSpace.
    Xla(Box<Profile>),
}

/// As its processes name the tool that recorded them.
pub const PYTORCH: &str = "PyTorch";

#[derive(Default)]
struct Document {
    pytorch: PyTorch,
    xla: Xla,
    rocprof: Vec<Rocprof>,
    /// Whether the file could end here, between two values, and lack no event.
    is_whole_so_far: bool,
    other_cores: usize,
}

impl Document {
    fn read(&mut self, json: &mut JsonStream<'_>) -> Result<(), Stop> {
        if json.peek()? == b'[' {
            // Chrome's format lets a bare array go unclosed.
            self.is_whole_so_far = true;
            self.read_events(json)?;
        } else {
            json.object(|json, key| match key {
                "traceEvents" => {
                    let read = self.read_events(json);
                    self.is_whole_so_far = read.is_ok() || self.pytorch.saw_last_event;
                    read
                }
                "rocprofiler-sdk-tool" => {
                    json.array(|json| self.rocprof.push_mut(Rocprof::default()).read(json))?;
                    self.is_whole_so_far = true;
                    Ok(())
                }
                _ => self.pytorch.read_member(key, json),
            })?;
        }
        json.end()
    }

    fn read_events(&mut self, json: &mut JsonStream<'_>) -> Result<(), Stop> {
        json.records_in_bulk(self, Self::take_many, Self::take)
    }

    /// Both importers get the first events, until those show whose they are.
    #[inline]
    fn take(&mut self, text: &str) -> Option<usize> {
        if !self.xla.is_ruled_out() {
            let taken = self.xla.take(text);
            if self.xla.is_recognised() {
                return taken;
            }
        }
        self.pytorch.take(text)
    }

    fn take_many(&mut self, text: &str) -> usize {
        if self.xla.is_ruled_out() { self.pytorch.take_many(text, self.other_cores) } else { 0 }
    }
}

/// `other_cores` may help to parse it.
pub fn read(input: &mut dyn Input, name: &str, other_cores: usize) -> Result<Imported, Refusal> {
    let mut document = Document { other_cores, ..Document::default() };
    let mut json = JsonStream::new(input);
    let outcome = document.read(&mut json);
    let at = json.offset();
    let damaged = json.damaged_records();
    let fault = match outcome {
        Err(Stop::Io(error)) => return Err(Refusal::Unusable(gputrace_core::unreadable(name, &error))),
        Err(Stop::Limit(limit)) => {
            let problem = format!("{name} has {limit}, at byte {at}");
            return Err(Refusal::Unusable(Error::new(problem, "No profiler writes that: check where it came from.")));
        }
        _ if input.fault().is_some() => input.fault().map(Into::into),
        Ok(()) => None,
        Err(Stop::Unclosed) if document.is_whole_so_far => None,
        Err(Stop::Unclosed | Stop::Cut) => Some(format!("the file is cut short after byte {at}")),
        Err(Stop::Malformed) => Some(format!("the JSON is malformed at byte {at}")),
    };

    if document.xla.is_recognised() {
        return Ok(Imported::Xla(document.xla.finish(name, damaged, fault)?.into()));
    }
    let is_trace = document.pytorch.has_schema || !document.rocprof.is_empty();
    let mut processes: Vec<_> = document.rocprof.into_iter().map(Rocprof::finish).collect();
    processes.extend(document.pytorch.finish());
    processes.retain(|process| !process.is_empty());
    if processes.is_empty() {
        return Err(match fault {
            Some(fault) => Refusal::Unusable(Error::new(format!("{name}: {fault}"), NOTHING_LEFT)),
            None if is_trace => {
                Refusal::Unusable(Error::new(format!("{name} holds no events"), "Check that the profiler was active."))
            }
            None => Refusal::NotATrace(Error::new(
                format!("{name} is JSON, but not a trace from PyTorch, JAX, TensorFlow or rocprofv3"),
                GIVE_A_TRACE,
            )),
        });
    }
    processes[0].lose(LossReason::Damaged, damaged);
    if let Some(fault) = fault {
        let notice = Notice::failure(Error::new(format!("{name}: {fault}"), "Copy or export it again."));
        for process in &mut processes {
            process.notices.push(notice.clone());
        }
    }
    Ok(Imported::Processes(processes))
}
