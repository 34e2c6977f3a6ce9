//! The extension module `hud.transport._native`. Nothing else in the crate knows Python.

use std::collections::HashMap;
use std::ffi::CString;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::path::PathBuf;

use pyo3::exceptions::{PyOSError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use tokio::sync::OwnedSemaphorePermit;

use crate::runtime::Lease;
use crate::{Counts, Endpoint, Limits, RelayMode, Route, tls};

fn relay_mode(splice: bool) -> RelayMode {
    if splice { RelayMode::Splice } else { RelayMode::Copy }
}

/// Keeps the errno, from which Python picks the subclass.
fn os_error(doing: &str, error: &io::Error) -> PyErr {
    match error.raw_os_error() {
        Some(errno) => PyOSError::new_err((errno, format!("{doing}: {error}"))),
        None => PyOSError::new_err(format!("{doing}: {error}")),
    }
}

fn value_error(error: impl ToString) -> PyErr {
    PyValueError::new_err(error.to_string())
}

/// Closing may wait for the transport's thread, so other Python threads are let run.
fn close<T: Send>(py: Python<'_>, open: &mut Option<T>) {
    let closing = open.take();
    py.detach(|| drop(closing));
}

/// Keeps the transport's thread running between one listener and the next.
#[pyclass]
struct Transport(Option<Lease>);

#[pymethods]
impl Transport {
    #[new]
    fn new() -> PyResult<Self> {
        Ok(Self(Some(
            Lease::new().map_err(|error| os_error("cannot start the transport", &error))?,
        )))
    }

    fn close(&mut self, py: Python<'_>) {
        close(py, &mut self.0);
    }
}

#[derive(FromPyObject)]
enum Target {
    Direct(String, u16),
    Relayed(String, u16, Vec<Vec<u8>>),
}

impl From<Target> for Route {
    fn from(target: Target) -> Self {
        match target {
            Target::Direct(host, port) => (host, port).into(),
            Target::Relayed(host, port, requests) => Self { endpoint: (host, port), requests },
        }
    }
}

#[pyclass(frozen)]
struct Identity(tls::Identity);

#[pymethods]
impl Identity {
    #[new]
    fn new(certificates: &[u8], key: &[u8]) -> PyResult<Self> {
        tls::Identity::new(certificates, key).map(Self).map_err(value_error)
    }
}

#[pyclass(frozen)]
struct Trust(tls::Trust);

#[pymethods]
impl Trust {
    #[new]
    fn new(
        host: &str,
        authorities: Option<&[u8]>,
        fingerprint: Option<[u8; 32]>,
    ) -> PyResult<Self> {
        tls::Trust::new(host, authorities, fingerprint).map(Self).map_err(value_error)
    }
}

#[pyclass]
struct Listener {
    #[pyo3(get)]
    address: Endpoint,
    #[pyo3(get)]
    bell: RawFd,
    open: Option<crate::Listener>,
}

#[pymethods]
impl Listener {
    #[new]
    fn new(
        py: Python<'_>,
        address: Endpoint,
        token: Option<String>,
        identity: Option<&Identity>,
        limits: Limits,
        splice: bool,
    ) -> PyResult<Self> {
        let ((host, port), identity) = (&address, identity.map(|it| it.0.clone()));
        let listener = py
            .detach(|| crate::Listener::bind(&address, token, identity, limits, relay_mode(splice)))
            .map_err(|error| os_error(&format!("cannot listen on {host}:{port}"), &error))?;
        Ok(Self {
            address: (listener.address().ip().to_string(), listener.address().port()),
            bell: listener.bell().as_raw_fd(),
            open: Some(listener),
        })
    }

    fn set_capabilities(&self, table: HashMap<String, Target>) {
        if let Some(listener) = &self.open {
            listener.set_capabilities(table);
        }
    }

    /// The caller owns each descriptor.
    fn take_connections<'py>(&self, py: Python<'py>) -> Vec<(RawFd, Bound<'py, PyBytes>, Permit)> {
        let waiting = self.open.iter().flat_map(crate::Listener::take_connections);
        waiting
            .map(|it| (it.socket.into_raw_fd(), PyBytes::new(py, &it.unread), Permit(it.permit)))
            .collect()
    }

    fn close(&mut self, py: Python<'_>) {
        close(py, &mut self.open);
    }
}

#[pyclass]
struct Permit(Option<OwnedSemaphorePermit>);

#[pymethods]
impl Permit {
    fn release(&mut self) {
        self.0.take();
    }
}

#[pyclass]
struct Forwarder {
    #[pyo3(get)]
    port: u16,
    open: Option<crate::Forwarder>,
}

#[pymethods]
impl Forwarder {
    #[new]
    fn new(
        server: Endpoint,
        trust: Option<&Trust>,
        capability: Option<&str>,
        token: Option<&str>,
        splice: bool,
    ) -> PyResult<Self> {
        let (trust, what) = (trust.map(|it| it.0.clone()), capability.unwrap_or("TLS"));
        let forwarder =
            crate::Forwarder::open(server, trust, capability, token, relay_mode(splice))
                .map_err(|error| os_error(&format!("cannot forward {what:?}"), &error))?;
        Ok(Self { port: forwarder.port(), open: Some(forwarder) })
    }

    fn take_failure(&self) -> Option<String> {
        self.open.as_ref()?.take_failure()
    }

    fn counts(&self) -> HashMap<String, Counts> {
        self.open.as_ref().map(crate::Forwarder::counts).unwrap_or_default()
    }

    fn cut(&self, tunnel_id: &str) -> bool {
        self.open.as_ref().is_some_and(|forwarder| forwarder.cut(tunnel_id))
    }

    fn close(&mut self, py: Python<'_>) {
        close(py, &mut self.open);
    }
}

#[pyclass]
struct Relays(Option<crate::Relays>);

#[pymethods]
impl Relays {
    #[new]
    fn new(splice: bool) -> PyResult<Self> {
        let relays = crate::Relays::new(relay_mode(splice));
        Ok(Self(Some(relays.map_err(|error| os_error("cannot start the transport", &error))?)))
    }

    fn add(&mut self, one: RawFd, other: RawFd) -> PyResult<()> {
        // SAFETY: the caller has given both up.
        let [one, other] = [one, other].map(|it| unsafe { OwnedFd::from_raw_fd(it) });
        let added = self.0.as_mut().map_or(Ok(()), |relays| relays.add(one, other));
        added.map_err(|error| os_error("cannot relay", &error))
    }

    fn count(&mut self) -> usize {
        self.0.as_mut().map_or(0, crate::Relays::count)
    }

    fn close(&mut self, py: Python<'_>) {
        close(py, &mut self.0);
    }
}

#[pyfunction]
fn nests_deeper_than(text: &[u8], limit: usize) -> bool {
    crate::json::nests_deeper_than(text, limit)
}

#[pyfunction]
fn erase_variable(name: String) -> PyResult<()> {
    let name = CString::new(name).map_err(value_error)?;
    // SAFETY: Python changes the environment only under the GIL, which this call holds.
    unsafe { crate::erase_variable(&name) };
    Ok(())
}

/// The static program for a container of this architecture. It is empty if none was built.
#[pyfunction]
fn guest_program(architecture: &str) -> &'static [u8] {
    crate::guest::program(architecture)
}

/// A descriptor from which this machine can run the guest. The caller closes it.
#[pyfunction]
fn guest_file() -> PyResult<RawFd> {
    let file = crate::guest::file().map_err(|error| os_error("the guest can't be run", &error))?;
    Ok(file.into_raw_fd())
}

/// A folder's digest, the time of its last change, its number of entries, and their bytes.
#[pyfunction]
fn stamp_folder(py: Python<'_>, folder: PathBuf) -> PyResult<(u64, i128, u64, u64)> {
    let stamp = py
        .detach(|| crate::stamp::stamp(&folder))
        .map_err(|error| os_error(&format!("cannot look through {}", folder.display()), &error))?;
    Ok((stamp.digest, stamp.changed_at, stamp.entries, stamp.bytes))
}

#[pymodule(gil_used = true)]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("MAX_FRAME_BYTES", crate::grammar::MAX_FRAME_BYTES)?;
    module.add("TLS_FAILURE", crate::TLS_FAILURE)?;
    module.add_class::<Identity>()?;
    module.add_class::<Trust>()?;
    module.add_class::<Listener>()?;
    module.add_class::<Transport>()?;
    module.add_class::<Permit>()?;
    module.add_class::<Forwarder>()?;
    module.add_class::<Relays>()?;
    module.add_function(wrap_pyfunction!(guest_file, module)?)?;
    module.add_function(wrap_pyfunction!(guest_program, module)?)?;
    module.add_function(wrap_pyfunction!(nests_deeper_than, module)?)?;
    module.add_function(wrap_pyfunction!(stamp_folder, module)?)?;
    module.add_function(wrap_pyfunction!(erase_variable, module)?)
}
