//! Builds the guest (crates/hud-guest) as a static Linux program, for the extension to carry.
//!
//! For each architecture that is the file in `HUD_GUEST_DIR` if there is one, or else the work of
//! whichever Linux target the toolchain has. A Mac has those after `rustup target add`.

use std::path::{Path, PathBuf};
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed={}", hud_guest::SOURCE);
    println!("cargo::rerun-if-env-changed=HUD_GUEST_DIR");
    if env::var_os("CARGO_FEATURE_PYTHON").is_none() {
        return;
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo did not set OUT_DIR"));
    let folder = env::var_os("HUD_GUEST_DIR").map(PathBuf::from);
    assert!(folder.as_ref().is_none_or(|it| it.is_dir()), "HUD_GUEST_DIR is not a folder");
    for architecture in ["x86_64", "aarch64"] {
        let name = format!("hud-guest-{architecture}");
        let given = folder.as_ref().map(|it| it.join(&name));
        match given.filter(|it| it.metadata().is_ok_and(|file| file.len() > 0)) {
            Some(given) => {
                fs::copy(given, out.join(name)).expect("a guest in HUD_GUEST_DIR can't be copied");
            }
            None => build(architecture, &out.join(name)),
        }
    }
}

/// Workspaces on Linux run on the guest. Any other is only for gyms, which say so if it is lacking.
fn build(architecture: &str, program: &Path) {
    let is_set = |name, value| env::var(name).is_ok_and(|it| it == value);
    let is_needed =
        is_set("CARGO_CFG_TARGET_OS", "linux") && is_set("CARGO_CFG_TARGET_ARCH", architecture);
    match hud_guest::compile(architecture, program) {
        Ok(true) => return,
        outcome if is_needed => panic!(
            "the guest for {architecture} could not be built. It needs a static C library: run \
             `rustup target add {architecture}-unknown-linux-musl`, or install glibc's (on Fedora, \
             glibc-static).\n{}",
            outcome.err().unwrap_or_default()
        ),
        Ok(false) => {}
        Err(printed) => {
            println!("cargo::warning=the guest for {architecture} was not built:");
            printed.lines().for_each(|it| println!("cargo::warning={it}"));
        }
    }
    fs::write(program, b"").expect("OUT_DIR can't be written to");
}
