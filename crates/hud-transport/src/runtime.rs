//! The transport's threads. They start on first use, and are joined after their last user.
//!
//! Each has a single-threaded tokio runtime, since a work-stealing pool would add a wake-up
//! to every round trip.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{io, mem};

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use crate::process;

const MAX_BULK_WORKERS: usize = 8;

static SHARED: Mutex<(u32, Weak<Worker>)> = Mutex::new((0, Weak::new()));

thread_local! {
    /// Those that the main worker has started, the next to be used first.
    static BULK_WORKERS: RefCell<Vec<Worker>> = const { RefCell::new(Vec::new()) };
}

/// A share in the main worker, which accepts connections and relays small messages.
pub(crate) struct Lease {
    worker: Arc<Worker>,
    process_id: u32,
}

impl Lease {
    pub(crate) fn new() -> io::Result<Self> {
        let process_id = std::process::id();
        let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        let worker = match shared.1.upgrade() {
            Some(worker) if shared.0 == process_id => worker,
            _ => {
                process::raise_descriptor_limit();
                Arc::new(Worker::start("hud-transport")?)
            }
        };
        *shared = (process_id, Arc::downgrade(&worker));
        Ok(Self { worker, process_id })
    }

    pub(crate) fn handle(&self) -> &Handle {
        &self.worker.handle
    }

    /// A forked child has this value, but not its thread.
    pub(crate) fn is_inherited(&self) -> bool {
        self.process_id != std::process::id()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.is_inherited() {
            mem::forget(self.worker.clone());
        }
    }
}

/// The next in turn of the workers that move bulk. Call it on the main worker, which owns them.
pub(crate) fn bulk_worker() -> Option<Handle> {
    BULK_WORKERS.with_borrow_mut(|workers| {
        // The daemon and the client need cores too.
        let wanted = || thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2));
        if workers.len() < MAX_BULK_WORKERS && workers.len() < wanted() {
            workers.splice(..0, Worker::start("hud-bulk").ok());
        }
        let handle = workers.first()?.handle.clone();
        workers.rotate_left(1);
        Some(handle)
    })
}

struct Worker {
    handle: Handle,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Worker {
    fn start(name: &str) -> io::Result<Self> {
        let tokio =
            Builder::new_current_thread().enable_all().thread_name("hud-resolver").build()?;
        let handle = tokio.handle().clone();
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().name(name.into()).spawn(move || {
            process::block_signals();
            let _ = tokio.block_on(stopped);
            drop(BULK_WORKERS.take());
            // A name lookup cannot be cancelled, and must not hold up a close for long.
            tokio.shutdown_timeout(Duration::from_secs(1));
        })?;
        Ok(Self { handle, running: Some((stop, thread)) })
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
