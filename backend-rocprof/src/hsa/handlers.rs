//! Waits for the runtime's thread that runs signals' handlers.
//!
//! HIP's synchronise returns before HIP's handler for it has run, and HIP's teardown frees what that handler uses. That
//! race is lost more often in a traced program, so its exit waits for the handlers that are due.

use std::sync::mpsc::{self, Sender};
use std::time::{Duration, Instant};

use super::api::Hsa;
use super::sys::{self, Pointer};

/// The thread may be in one of the program's own handlers, or be the one that exits.
const PATIENCE: Duration = Duration::from_millis(500);
/// The thread goes over all handlers in no fixed order, and only then takes on new ones. So the second of ours comes
/// after all that were due at the first, and the third after those of the signals which that forwarded.
const ROUNDS: usize = 3;

pub fn wait_for_due_handlers(hsa: &Hsa) {
    let deadline = Instant::now() + PATIENCE;
    let Some(signal) = hsa.create_interrupt_signal() else { return };
    hsa.fire_signal(signal);
    for _ in 0..ROUNDS {
        let (sender, receiver) = mpsc::channel::<()>();
        let argument = Box::into_raw(Box::new(sender));
        // SAFETY: the handler takes over the box, or else it is freed here.
        unsafe {
            if (hsa.amd_signal_async_handler)(signal, sys::CONDITION_LESS, 1, on_turn, argument.cast()) != sys::SUCCESS
            {
                drop(Box::from_raw(argument));
                break;
            }
        }
        if receiver.recv_timeout(deadline.saturating_duration_since(Instant::now())).is_err() {
            // The runtime still watches the signal.
            return;
        }
    }
    hsa.destroy_signal(signal);
}

unsafe extern "C" fn on_turn(_: i64, sender: Pointer) -> bool {
    // SAFETY: `wait_for_due_handlers` made the box for this one call.
    let _ = unsafe { Box::from_raw(sender.cast::<Sender<()>>()) }.send(());
    false
}
