//! Counting each tunnel's bytes. A client compares both ends' counts, to notice that a tunnel has stalled.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;

/// One direction of a tunnel.
#[derive(Default)]
pub(crate) struct Gauge {
    bytes: AtomicU64,
    is_held: AtomicBool,
    has_ended: AtomicBool,
}

impl Gauge {
    pub(crate) fn add(&self, bytes: usize) {
        self.bytes.fetch_add(bytes as u64, Relaxed);
    }

    pub(crate) fn set_held(&self, is_held: bool) {
        self.is_held.store(is_held, Relaxed);
    }

    pub(crate) fn end(&self) {
        self.has_ended.store(true, Relaxed);
    }
}

/// One end of a tunnel.
#[derive(Default)]
pub(crate) struct Meter {
    /// From the other end, and to it.
    pub(crate) gauges: [Gauge; 2],
    /// Has the tunnel end with a reset.
    pub(crate) cut: Notify,
}

/// What one end of a tunnel has seen.
#[derive(Debug, Clone, Copy)]
#[cfg_attr(feature = "python", derive(pyo3::IntoPyObject))]
pub struct Counts {
    pub received: u64,
    pub sent: u64,
    /// It reads no more from the other end, until the program behind it takes what it has read.
    pub held: bool,
}

impl Meter {
    fn counts(&self) -> Counts {
        let [inward, outward] = &self.gauges;
        Counts {
            received: inward.bytes.load(Relaxed),
            sent: outward.bytes.load(Relaxed),
            held: inward.is_held.load(Relaxed),
        }
    }
}

/// The meters of a port's tunnels, by the ids that their clients gave them.
#[derive(Default)]
pub(crate) struct Meters(Mutex<HashMap<String, Arc<Meter>>>);

/// A meter, which is listed until this is dropped.
pub(crate) struct Entry<'a> {
    pub(crate) meter: Arc<Meter>,
    id: Option<String>,
    meters: &'a Meters,
}

impl Meters {
    /// A new meter. It is not listed if it has no id, or one that is taken.
    pub(crate) fn add(&self, id: Option<String>) -> Entry<'_> {
        let (meter, mut listed) = (Arc::<Meter>::default(), self.lock());
        let id = id.filter(|id| !listed.contains_key(id));
        listed.extend(id.clone().map(|id| (id, meter.clone())));
        Entry { meter, id, meters: self }
    }

    pub(crate) fn counts(&self, id: &str) -> Option<Counts> {
        self.lock().get(id).map(|meter| meter.counts())
    }

    /// The counts of each tunnel whose other end has not been seen to close.
    pub(crate) fn counts_of_open(&self) -> HashMap<String, Counts> {
        let listed = self.lock();
        let open = listed.iter().filter(|(_, meter)| !meter.gauges[0].has_ended.load(Relaxed));
        open.map(|(id, meter)| (id.clone(), meter.counts())).collect()
    }

    pub(crate) fn cut(&self, id: &str) -> bool {
        self.lock().get(id).map(|meter| meter.cut.notify_one()).is_some()
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, Arc<Meter>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Entry<'_> {
    fn drop(&mut self) {
        if let Some(id) = &self.id {
            self.meters.lock().remove(id);
        }
    }
}
