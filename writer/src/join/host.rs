//! Turns what the program's threads did into slices.

use gputrace_core::spool::Spooled;
use gputrace_core::{
    Annotation, ApiCall, ApiStatus, Args, ArgsOf, Call, CallClass, Category, Detail, ExpectedOps, HostEvent, Label,
    LossReason, Owner, Slice, Text, ThreadId, Timestamp, Track, Unsampled, Value, to_text,
};

use super::joiner::Joiner;

const BEYOND_STRING_CAP: &str = "(beyond --max-strings)";

impl Joiner {
    #[inline]
    pub fn add_host(&mut self, item: Spooled<'_>) {
        match item {
            Spooled::Event(thread, at, event) => self.host_event(thread, at, event),
            // Their exits may be among the dropped events.
            Spooled::Gap(thread) => {
                self.captures.stop_counting_replays();
                self.mark_args.retain(|(owner, _), _| *owner != thread);
                for call in self.threads.abandon_calls(thread) {
                    self.launches.exit(call, ExpectedOps::AtLeast(0), &mut self.out);
                }
            }
            Spooled::Damage => self.out.lose(LossReason::Damaged, 1),
        }
    }

    #[inline]
    fn host_event(&mut self, thread: ThreadId, at: Timestamp, event: HostEvent<'_>) {
        let too_late = self.cutoff.is_some_and(|cutoff| at > cutoff);
        let instant = |name, detail| Slice {
            track: Track::Thread(thread),
            name,
            start: at,
            end: Some(at),
            detail,
            args: Args::NONE,
        };
        match event {
            HostEvent::Exit(result) => {
                let Some(mut slice) = self.threads.exit(thread, result.correlation) else { return };
                if self.watches_for_stalls && !self.logs_between_windows && !self.windows.contain(slice.start) {
                    return;
                }
                if let Detail::Call(call) = &mut slice.detail {
                    if let ApiStatus::Failed(error) | ApiStatus::Faulted(error) = result.status {
                        call.error = Some(self.names.get(error));
                        if let (ApiStatus::Faulted(_), None) = (result.status, &self.fault) {
                            self.fault.clone_from(&call.error);
                        }
                    }
                    if call.class.enqueues() && self.windows.contain(slice.start) {
                        call.ops = result.work.count();
                        call.unsampled = result.work.unsampled();
                        call.arrow = self.launches.exit(call.correlation, result.work, &mut self.out);
                    }
                }
                self.progress.note_call(&slice);
                self.out.slices.push(Slice { end: Some(at), ..slice });
            }
            HostEvent::Stack { correlation, stack } => {
                if let Some(Slice { detail: Detail::Call(call), .. }) = self.threads.open_call(thread, correlation)
                    && let Some(stacks) = &mut self.stacks
                {
                    call.stack = stacks.get(stack);
                    self.launches.set_stack(correlation, call.stack.as_ref());
                }
            }
            HostEvent::Args { of, args } => {
                let known = match of {
                    ArgsOf::Call(correlation) => self.threads.open_call(thread, correlation).map(|call| &mut call.args),
                    ArgsOf::Range(id) => self.threads.range_mut(id).map(|range| &mut range.args),
                    ArgsOf::Mark => Some(self.mark_args.entry((thread, at)).or_default()),
                };
                if known.is_some_and(|known| args.unpack_into(known).is_none()) {
                    self.out.lose(LossReason::Damaged, 1);
                }
                if let ArgsOf::Call(correlation) = of
                    && let Some(call) = self.threads.open_call(thread, correlation)
                {
                    self.launches.describe(correlation, &call.args);
                }
            }
            HostEvent::Captured { id, stack } => {
                if let Some(args) = self.mark_args.remove(&(thread, at)) {
                    self.captures.add_args(id, args);
                }
                if self.follows_graphs {
                    let frames = self.stacks.as_mut().and_then(|stacks| stacks.get(stack));
                    self.captures.add(id, self.threads.range_names(thread), stack, frames);
                }
            }
            HostEvent::Graph { graph, nodes } => self.captures.describe(graph, at, nodes),
            HostEvent::Pop { id } => self.threads.pop(id, at, &mut self.out),
            HostEvent::End { id } => self.threads.end(thread, id, at, &mut self.out),
            HostEvent::Enter(call) if too_late || !self.takes_calls => {
                self.first_after_cutoff.keep_earliest(call.correlation);
            }
            _ if too_late => {}
            HostEvent::Enter(call) => {
                let mut slice = self.call_slice(thread, at, &call);
                if call.class == CallClass::GraphLaunch
                    && let Some(graph) = str::from_utf8(call.kernel).ok().and_then(Unsampled::graph_named)
                {
                    self.captures.add_replay_args(graph, at, &mut slice.args);
                }
                self.enter(slice);
            }
            HostEvent::Push { id, depth, label } => {
                let slice = self.range_slice(Track::Thread(thread), at, &label);
                self.threads.open_range(id, depth, slice, &mut self.out);
            }
            HostEvent::Start { id, label } => {
                let slice = self.range_slice(Track::Spans(thread), at, &label);
                self.threads.open_range(id, 0, slice, &mut self.out);
            }
            HostEvent::Mark(label) => {
                let (name, annotation) = self.label(&label);
                let args = self.mark_args.remove(&(thread, at)).unwrap_or_default();
                self.out.slices.push(Slice { args, ..instant(name, Detail::Mark(annotation)) });
            }
            HostEvent::Resource { name, id } => {
                let detail = Detail::Other { category: Category::Resource };
                let args = Args::from_iter([(self.names.get(b"id"), Value::Unsigned(id))]);
                self.out.slices.push(Slice { args, ..instant(self.names.get(name), detail) });
            }
            HostEvent::NameThread { thread, name } => self.out.names.push((Owner::Thread(thread), to_text(name))),
            HostEvent::NameStream { stream, name } => self.out.names.push((Owner::Stream(stream), to_text(name))),
        }
    }

    #[inline]
    pub(super) fn enter(&mut self, slice: Slice) {
        let (Detail::Call(call), Some(thread)) = (&slice.detail, slice.track.thread()) else { return };
        if !self.windows.contain(slice.start) {
            self.windows.note_launch_outside(slice.start, call.correlation);
            if !self.logs_between_windows && !self.watches_for_stalls {
                return;
            }
        } else if call.class.enqueues() {
            let scope = self.threads.scope(thread, slice.start, &mut self.out);
            self.launches.enter(thread, &slice, call, scope, &mut self.out);
            self.launches.describe(call.correlation, &slice.args);
        }
        self.threads.enter(thread, slice);
    }

    #[inline]
    fn call_slice(&mut self, thread: ThreadId, start: Timestamp, call: &ApiCall<'_>) -> Slice {
        let detail = Detail::Call(Call {
            class: call.class,
            correlation: call.correlation,
            kernel: self.kernel_names.get_if_any(call.kernel),
            queue: call.queue,
            bytes: call.bytes,
            error: None,
            ops: 0,
            unsampled: None,
            arrow: false,
            stack: None,
        });
        Slice {
            track: Track::Thread(thread),
            name: self.names.get(call.name),
            start,
            end: None,
            detail,
            args: Args::NONE,
        }
    }

    fn range_slice(&mut self, track: Track, start: Timestamp, label: &Label<'_>) -> Slice {
        let (name, annotation) = self.label(label);
        Slice { track, name, start, end: None, detail: Detail::Range(annotation), args: Args::NONE }
    }

    fn label(&mut self, label: &Label<'_>) -> (Text, Annotation) {
        let mut name = self.names.get(label.name);
        if let Some((kept, most)) = &mut self.string_cap {
            if (kept.len() as u64) < *most {
                kept.insert(name.clone());
            } else if !kept.contains(&name) {
                self.out.lose(LossReason::StringCap, 1);
                name = self.names.get(BEYOND_STRING_CAP.as_bytes());
            }
        }
        let annotation = Annotation {
            domain: self.names.get_if_any(label.domain),
            payload: label.payload,
            args: self.names.get_if_any(label.args),
        };
        (name, annotation)
    }
}
