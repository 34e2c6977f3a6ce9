//! The guest: the static program that runs commands in a sandbox, for the host that started it.
//!
//! docs/internals/guest.md describes its protocol, and how it is kept out of an agent's reach.
//! It uses no crate, so that `compile.rs` can make it static, for any Linux, with one call of rustc.

#[cfg(target_os = "linux")]
mod linux;

use std::process::ExitCode;

fn main() -> ExitCode {
    #[cfg(target_os = "linux")]
    let outcome = linux::run();
    #[cfg(not(target_os = "linux"))]
    let outcome = Err::<ExitCode, _>("this program runs only on Linux");
    outcome.unwrap_or_else(|error| {
        eprintln!("hud-guest: {error}");
        ExitCode::FAILURE
    })
}
