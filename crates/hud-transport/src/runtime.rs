//! The transport's thread. It starts with the first service and is joined after the last.

use std::sync::{Arc, Mutex, PoisonError, Weak, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{io, mem};

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use crate::process;

static SHARED: Mutex<Weak<Runtime>> = Mutex::new(Weak::new());

/// One thread relays gigabytes a second, and a work-stealing pool would add a wake-up
/// to every round trip.
struct Runtime {
    handle: Handle,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
    process_id: u32,
}

impl Runtime {
    fn shared() -> io::Result<Arc<Self>> {
        let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(runtime) = shared.upgrade().filter(|runtime| !runtime.is_inherited()) {
            return Ok(runtime);
        }
        let runtime = Arc::new(Self::start()?);
        *shared = Arc::downgrade(&runtime);
        Ok(runtime)
    }

    fn start() -> io::Result<Self> {
        process::raise_descriptor_limit();
        let tokio =
            Builder::new_current_thread().enable_all().thread_name("hud-resolver").build()?;
        let handle = tokio.handle().clone();
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().name("hud-transport".into()).spawn(move || {
            process::block_signals();
            let _ = tokio.block_on(stopped);
            // A name lookup cannot be cancelled, and must not hold up a close for long.
            tokio.shutdown_timeout(Duration::from_secs(1));
        })?;
        Ok(Self { handle, running: Some((stop, thread)), process_id: std::process::id() })
    }

    /// A forked child has this value, but not its thread.
    fn is_inherited(&self) -> bool {
        self.process_id != std::process::id()
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

/// Tells a service when to end.
pub(crate) type Shutdown = oneshot::Receiver<()>;

/// Owns a future on the transport's thread. Dropping it asks the future to end, and waits.
pub(crate) struct Service {
    shutdown: Option<oneshot::Sender<()>>,
    ended: Mutex<mpsc::Receiver<()>>,
    runtime: Arc<Runtime>,
}

impl Service {
    /// `build` runs on the calling thread, where it may register sockets with tokio.
    pub(crate) fn start<F>(build: impl FnOnce(Shutdown) -> io::Result<F>) -> io::Result<Self>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let runtime = Runtime::shared()?;
        let (shutdown, signal) = oneshot::channel();
        let (running, ended) = mpsc::channel();
        let future = {
            let _context = runtime.handle.enter();
            build(signal)?
        };
        runtime.handle.spawn(async move {
            future.await;
            drop(running);
        });
        Ok(Self { shutdown: Some(shutdown), ended: Mutex::new(ended), runtime })
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let shutdown = self.shutdown.take();
        if self.runtime.is_inherited() {
            mem::forget((shutdown, self.runtime.clone()));
            return;
        }
        drop(shutdown);
        let _ = self.ended.get_mut().unwrap_or_else(PoisonError::into_inner).recv();
    }
}
