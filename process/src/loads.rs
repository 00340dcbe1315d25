//! Notices the libraries that a program loads, before it uses them.
//!
//! The loader tells nobody. But a program must call `dlsym` to reach what it has opened, so we look just before that.
//! `dlopen` is left alone: its search path depends on who calls it, and we would have to act after it.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::guest::{self, ProcessLocal, lock};
use crate::loaded::{self, Maps, Object};

/// Empty in a forked child, where another thread may have left the loader's list locked.
static WATCH: ProcessLocal<Watch> = ProcessLocal::empty();

thread_local! {
    static IS_LOOKING: Cell<bool> = const { Cell::new(false) };
}

struct Watch {
    is_ignored: fn(&Object<'_>) -> bool,
    on_load: fn(),
    load_count: AtomicU64,
    known: Mutex<HashSet<(usize, usize)>>,
}

/// Calls `on_load` now, and then before each `dlsym` that follows a load, on the thread that makes it. Calls from ignored
/// objects do not count. A process has one watch.
pub fn watch_loads(is_ignored: fn(&Object<'_>) -> bool, on_load: fn()) {
    WATCH.get_or_set(|| Watch { is_ignored, on_load, load_count: AtomicU64::new(0), known: Mutex::default() }).look();
}

impl Watch {
    fn look(&self) {
        let load_count = loaded::load_count();
        if self.load_count.load(Acquire) == load_count || IS_LOOKING.replace(true) {
            return;
        }
        let maps = Maps::default();
        let mut present = HashSet::new();
        loaded::for_each_relocated(&mut |object| {
            present.insert(object.identity());
            let is_new = !lock(&self.known).contains(&object.identity());
            if is_new && !object.contains(dlsym as *const () as usize) && !(self.is_ignored)(object) {
                // SAFETY: the replacement ends in the real one, with the caller's arguments and return address.
                unsafe { object.redirect_imports(&[(c"dlsym", dlsym as *const _)], &maps) };
            }
        });
        *lock(&self.known) = present;
        (self.on_load)();
        // Only now, so that no other thread's look-up overtakes ours.
        self.load_count.store(load_count, Release);
        IS_LOOKING.set(false);
    }
}

/// Returns the function to go on with.
extern "C" fn before_dlsym() -> usize {
    guest::entry((), || {
        if let Some(watch) = WATCH.get() {
            watch.look();
        }
    });
    libc::dlsym as *const () as usize
}

include!("dlsym_jump.rs");
dlsym_jump!(before_dlsym);
