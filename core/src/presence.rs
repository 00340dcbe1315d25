//! When each thread that launches work last entered or left the GPU's library. This is all that a launch pays for.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::thread::Thread;

use crate::{CallClass, HostEvent, ThreadId, Timestamp};

const SEATS: usize = 256;
/// A thread's seat is one of this many, from the one that its id points to.
const PROBES: usize = 16;
const FREE: u32 = 0;
const IN_CALL: u64 = 1;

pub struct Presence {
    seats: [Seat; SEATS],
    /// How many seats have ever been taken.
    arrivals: AtomicU32,
    was_full: AtomicBool,
    is_dozing: AtomicBool,
    sampler: OnceLock<Thread>,
}

/// Threads share no cache line.
#[derive(Default)]
#[repr(align(64))]
pub struct Seat {
    thread: AtomicU32,
    /// Set by the sampler, to have the thread's next move noted in `moved_at`.
    is_watched: AtomicBool,
    /// Twice the time of its last move, with [`IN_CALL`]. Zero until the seat is ready.
    last_move: AtomicU64,
    moved_at: AtomicU64,
    pthread: AtomicUsize,
}

/// A thread's last entry into a call, or return from one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Move {
    pub at: Timestamp,
    pub is_in_call: bool,
}

impl Default for Presence {
    fn default() -> Self {
        Self {
            seats: std::array::from_fn(|_| Seat::default()),
            arrivals: AtomicU32::new(0),
            was_full: AtomicBool::new(false),
            is_dozing: AtomicBool::new(false),
            sampler: OnceLock::new(),
        }
    }
}

impl Presence {
    /// Sees every host event, on its thread.
    #[inline(always)]
    pub fn observe(&self, thread: ThreadId, at: Timestamp, event: &HostEvent<'_>) {
        match event {
            HostEvent::Enter(call) => self.enter(thread, at, call.class),
            HostEvent::Exit(_) => self.exit(thread, at),
            _ => {}
        }
    }

    #[inline(always)]
    fn enter(&self, thread: ThreadId, at: Timestamp, class: CallClass) {
        // The others are queries, which a program also makes in the middle of its own work.
        if class != CallClass::Other
            && let Some(seat) = self.seat(thread, class.enqueues())
        {
            self.note(seat, at, IN_CALL);
        }
    }

    #[inline(always)]
    fn exit(&self, thread: ThreadId, at: Timestamp) {
        if let Some(seat) = self.seat(thread, false)
            && seat.last_move.load(Relaxed) & IN_CALL != 0
        {
            self.note(seat, at, 0);
        }
    }

    /// For the calling thread, which launches work. `None` if there is no room.
    pub(crate) fn seat_this_thread(&self) -> Option<Seated<'_>> {
        Some(Seated { seat: self.seat(ThreadId::current(), true)?, presence: self })
    }

    #[inline(always)]
    fn seat(&self, thread: ThreadId, may_take: bool) -> Option<&Seat> {
        let first = &self.seats[thread.0 as usize % SEATS];
        if first.thread.load(Relaxed) == thread.0 { Some(first) } else { self.find_seat(thread, may_take) }
    }

    #[cold]
    #[inline(never)]
    fn find_seat(&self, thread: ThreadId, may_take: bool) -> Option<&Seat> {
        let mut seats = (0..PROBES).map(|probe| &self.seats[(thread.0 as usize + probe) % SEATS]);
        if let Some(own) = seats.clone().find(|seat| seat.thread.load(Relaxed) == thread.0) {
            return Some(own);
        }
        // The mock also reports threads that do not exist.
        if !may_take || thread != ThreadId::current() {
            return None;
        }
        let take = |seat: &&Seat| {
            seat.thread.load(Relaxed) == FREE && seat.thread.compare_exchange(FREE, thread.0, Acquire, Relaxed).is_ok()
        };
        let Some(seat) = seats.find(take) else {
            self.was_full.store(true, Relaxed);
            return None;
        };
        #[allow(unsafe_code)]
        // SAFETY: it takes no arguments and cannot fail.
        seat.pthread.store(unsafe { libc::pthread_self() } as usize, Relaxed);
        self.arrivals.fetch_add(1, SeqCst);
        self.wake_if_dozing();
        Some(seat)
    }

    #[inline(always)]
    fn note(&self, seat: &Seat, at: Timestamp, in_call: u64) {
        if seat.is_watched.load(Relaxed) {
            self.tell_sampler(seat, at);
        }
        seat.last_move.store(at.0 << 1 | in_call, Release);
    }

    #[cold]
    fn tell_sampler(&self, seat: &Seat, at: Timestamp) {
        seat.is_watched.store(false, Relaxed);
        seat.moved_at.store(at.0, Relaxed);
        self.wake_if_dozing();
    }

    /// It dozes only once every thread has been still for a long time, so this system call is rare.
    fn wake_if_dozing(&self) {
        if self.is_dozing.swap(false, SeqCst)
            && let Some(sampler) = self.sampler.get()
        {
            sampler.unpark();
        }
    }

    /// From now on, the calling thread is the one to wake.
    pub fn adopt(&self) {
        let _ = self.sampler.set(std::thread::current());
    }

    pub fn set_dozing(&self, is_dozing: bool) {
        self.is_dozing.store(is_dozing, SeqCst);
    }

    pub fn arrivals(&self) -> u32 {
        self.arrivals.load(SeqCst)
    }

    pub fn was_full(&self) -> bool {
        self.was_full.load(Relaxed)
    }

    pub fn taken(&self) -> impl Iterator<Item = (ThreadId, &Seat)> {
        let all = self.seats.iter().map(|seat| (ThreadId(seat.thread.load(Relaxed)), seat));
        all.filter(|(thread, _)| thread.0 != FREE)
    }
}

/// A thread's seat, which is its own for life.
#[derive(Clone, Copy)]
pub(crate) struct Seated<'a> {
    seat: &'a Seat,
    presence: &'a Presence,
}

impl Seated<'_> {
    #[inline(always)]
    pub fn enter(&self, at: Timestamp) {
        self.presence.note(self.seat, at, IN_CALL);
    }

    #[inline(always)]
    pub fn exit(&self, at: Timestamp) {
        self.presence.note(self.seat, at, 0);
    }
}

impl Seat {
    pub fn last_move(&self) -> Option<Move> {
        match self.last_move.load(Acquire) {
            0 => None,
            word => Some(Move { at: Timestamp(word >> 1), is_in_call: word & IN_CALL != 0 }),
        }
    }

    /// Valid once there has been a move.
    pub fn pthread(&self) -> usize {
        self.pthread.load(Relaxed)
    }

    pub fn watch(&self) {
        self.is_watched.store(true, SeqCst);
    }

    pub fn is_watched(&self) -> bool {
        self.is_watched.load(SeqCst)
    }

    /// The first move since it was last watched, if that came after `since`.
    pub fn moved_after(&self, since: Timestamp) -> Option<Timestamp> {
        Some(Timestamp(self.moved_at.load(Relaxed))).filter(|&at| at > since)
    }

    /// Its thread has ended.
    pub fn free(&self) {
        self.last_move.store(0, Relaxed);
        self.thread.store(FREE, Release);
    }
}
