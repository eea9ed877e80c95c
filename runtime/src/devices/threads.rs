//! Whose threads the CPU kernels run on.
//!
//! A child of `fork` has none of its parent's threads, so work that it gave to their pool would wait for ever. A host that
//! forks, as Python does, therefore gets a pool for each process.

use std::sync::{Arc, Mutex, PoisonError};

use rayon::{ThreadPool, ThreadPoolBuilder};

#[derive(Clone, Debug)]
pub enum Threads {
    /// Those of the pool that the caller is in, or else rayon's global one.
    Current,
    Given(Arc<ThreadPool>),
    OfProcess,
}

impl Threads {
    pub fn pool(&self) -> Option<&ThreadPool> {
        match self {
            Self::Current => None,
            Self::Given(pool) => Some(pool),
            Self::OfProcess => Some(pool_of_process()),
        }
    }
}

/// It is never dropped, since that would wait for threads that a child does not have.
fn pool_of_process() -> &'static ThreadPool {
    static LATEST: Mutex<Option<(u32, &'static ThreadPool)>> = Mutex::new(None);
    let (process, latest) = (std::process::id(), || LATEST.lock().unwrap_or_else(PoisonError::into_inner));
    if let Some((_, pool)) = latest().filter(|&(owner, _)| owner == process) {
        return pool;
    }
    // The lock is not held meanwhile, because a fork on another thread would leave it held for ever.
    let pool = ThreadPoolBuilder::new().thread_name(|index| format!("neurula-{index}")).build();
    let pool = pool.expect("the system can start a thread for each core");
    let mut latest = latest();
    latest.take_if(|&mut (owner, _)| owner != process);
    latest.get_or_insert_with(|| (process, Box::leak(Box::new(pool)))).1
}
