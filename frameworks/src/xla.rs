//! Reads the scope of each of XLA's operations from the NVTX range around its launch, or around the making of its node.

use std::cell::RefCell;
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use foldhash::HashMap;
use foldhash::quality::FixedState;
use gputrace_core::{Text, Value, xla};

pub const DOMAIN: &[u8] = b"TSL";
/// They only save work, so they are simply forgotten at this many.
const MAX_KNOWN: usize = 1 << 16;
const MAX_DEPTH: usize = 256;

/// So that other programs' launches do not look at their threads.
#[allow(unsafe_code, reason = "the section only places it")]
#[unsafe(link_section = ".data.hot")]
static IS_USED: AtomicBool = AtomicBool::new(false);

thread_local!(static THREAD: RefCell<Thread> = RefCell::default());

#[derive(Default)]
struct Thread {
    /// The hash of each open range's name and of those around it, and its scope.
    open: Vec<(u64, Option<Text>)>,
    known: HashMap<u64, Option<Text>>,
}

fn with_thread<T>(body: impl FnOnce(&mut Thread) -> Option<T>) -> Option<T> {
    THREAD.try_with(|thread| body(&mut *thread.try_borrow_mut().ok()?)).ok()?
}

fn hash_of(open: &[(u64, Option<Text>)], name: &[u8]) -> u64 {
    FixedState::default().hash_one((open.last().map(|(outer, _)| outer), name))
}

pub fn is_operation(name: &[u8]) -> bool {
    name.starts_with(b"Thunk:")
}

/// Whether a push of that name would need no payload now.
pub fn is_known(name: &[u8]) -> bool {
    with_thread(|thread| Some(thread.known.contains_key(&hash_of(&thread.open, name)))) == Some(true)
}

pub fn push(name: &[u8], payload: &[(Text, Value)]) {
    if !is_used() {
        IS_USED.store(true, Relaxed);
    }
    with_thread(|Thread { open, known }| {
        if open.len() == MAX_DEPTH {
            open.remove(0);
        }
        let hash = hash_of(open, name);
        let read = || scope_of(str::from_utf8(name).ok()?, payload);
        open.push((hash, if is_operation(name) { known.entry(hash).or_insert_with(read).clone() } else { None }));
        Some(())
    });
}

pub fn pop() {
    with_thread(|thread| {
        if thread.known.len() >= MAX_KNOWN {
            thread.known.clear();
        }
        thread.open.pop()
    });
}

/// Whether XLA has made any range.
#[inline(always)]
pub fn is_used() -> bool {
    IS_USED.load(Relaxed)
}

/// Of the operation that the thread is launching.
#[inline]
pub fn scope() -> Option<Text> {
    if is_used() { with_thread(|thread| thread.open.last()?.1.clone()) } else { None }
}

/// `title` is such as `Thunk:#name=jit(step)/Dense_0/dot_general,hlo_op=custom-call.1#`. It has only what all of a
/// fusion's instructions have in common, which is often nothing. The payload has their own names.
fn scope_of(title: &str, payload: &[(Text, Value)]) -> Option<Text> {
    let names_in = |entry: &str| match payload.iter().find(|(name, _)| **name == *entry) {
        Some((_, Value::Text(hlo))) => op_names(hlo),
        _ => Vec::new(),
    };
    // A loop or a command buffer holds operations with ranges of their own.
    let fused = if title.contains("fusion") { names_in("Called HLO") } else { Vec::new() };
    let in_title = || title.strip_prefix("Thunk:#name=")?.split(",hlo_op=").next()?.split(';').next();
    most_common(fused).or_else(|| names_in("HLO").first().copied().or_else(in_title).map(Text::from))
}

/// Those that have a scope.
fn op_names(hlo: &str) -> Vec<&str> {
    let names = hlo.split("op_name=\"").skip(1).filter_map(|rest| rest.split(['"', ';']).next());
    names.filter(|name| name.contains('/')).collect()
}

/// The deepest scope that more than half of them are in.
fn most_common(names: Vec<&str>) -> Option<Text> {
    let majority = names.len() / 2 + 1;
    let mut inside = Vec::from_iter(names.into_iter().map(xla::scopes));
    let mut depth = 0;
    loop {
        let mut counts = HashMap::<&str, usize>::default();
        for scope in inside.iter().filter_map(|scopes| scopes.get(depth)) {
            *counts.entry(xla::bare(scope)).or_default() += 1;
        }
        let Some((&chosen, _)) = counts.iter().find(|&(_, &count)| count >= majority) else { break };
        inside.retain(|scopes| scopes.get(depth).is_some_and(|scope| xla::bare(scope) == chosen));
        depth += 1;
    }
    // The last is nearest to the result. A gradient may compute parts of its forward pass again.
    let last = inside.last().filter(|_| depth > 0)?;
    Some(format!("{}/fusion", last[..depth].join("/")).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scope_in(title: &str, called: &[&str]) -> Option<String> {
        let hlo =
            String::from_iter(called.iter().map(|name| format!("x = f32[] add(), metadata={{op_name=\"{name}\"}}\n")));
        push(title.as_bytes(), &[("Called HLO".into(), Value::Text(hlo.into()))]);
        let found = scope().map(|scope| scope.to_string());
        pop();
        found
    }

    #[test]
    fn a_fusion_has_the_scope_of_most_of_its_instructions() {
        let called = ["jit(f)/jvp(Net)/a/mul", "jit(f)/jvp(Net)/b/c/sin", "sum", "jit(f)/transpose(jvp(Net))/b/d/mul"];
        assert_eq!(scope_in("Thunk:#hlo_op=loop_fusion#", &called).unwrap(), "jit(f)/transpose(jvp(Net))/b/fusion");
        assert_eq!(scope_in("Thunk:#name=jit(f)/a/dot,hlo_op=custom-call.1#", &[]).unwrap(), "jit(f)/a/dot");
        assert_eq!(scope_in("Thunk:#hlo_op=command_buffer#", &called), None);
        assert_eq!(scope_in("XlaModule:#hlo_module=fusion#", &called), None);
        assert_eq!(scope(), None);
    }
}
