//! The submissions and copies that a device has yet to finish.
//!
//! A browser tells of their ends through callbacks, which it runs only when the program has returned to it. Each callback holds a
//! ticket, and a future is ready when no ticket is left.

use std::{
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Wake, Waker},
};

/// As a waker, it wakes all the tasks that listen.
#[derive(Default)]
pub struct InFlight {
    tickets: AtomicUsize,
    listeners: Mutex<Vec<Waker>>,
}

/// Dropping it says that one piece of work has ended.
pub struct Ticket(Arc<InFlight>);

impl InFlight {
    pub fn ticket(self: &Arc<Self>) -> Ticket {
        self.tickets.fetch_add(1, Relaxed);
        Ticket(self.clone())
    }

    pub fn is_empty(&self) -> bool {
        self.tickets.load(Relaxed) == 0
    }

    /// Has the next end of any work wake `task`.
    pub fn listen(&self, task: &Waker) {
        self.listeners.lock().unwrap_or_else(PoisonError::into_inner).push(task.clone());
    }
}

impl Wake for InFlight {
    fn wake(self: Arc<Self>) {
        let listeners = std::mem::take(&mut *self.listeners.lock().unwrap_or_else(PoisonError::into_inner));
        listeners.into_iter().for_each(Waker::wake);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.0.tickets.fetch_sub(1, Relaxed);
        self.0.wake_by_ref();
    }
}
