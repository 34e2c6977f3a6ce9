//! Compiles the guest as a static Linux program, from the build script of a crate that carries it.

use std::env;
use std::path::Path;
use std::process::Command;

/// The guest's source, from a crate beside this one. An absolute path would outlast a checkout's move.
pub const SOURCE: &str = "../hud-guest/src";

/// Writes the guest for `architecture` to `program`, and says if the toolchain has a target for that.
///
/// The error is what the compiler printed, if it failed for every such target.
pub fn compile(architecture: &str, program: &Path) -> Result<bool, String> {
    let mut failures = String::new();
    for target in targets(architecture) {
        match compile_for(&target, program) {
            Ok(()) => return Ok(true),
            Err(printed) => failures += &format!("for {target}:\n{printed}"),
        }
    }
    if failures.is_empty() { Ok(false) } else { Err(failures) }
}

/// Linking glibc takes that platform's own linker, but Rust brings all that musl needs.
fn targets(architecture: &str) -> Vec<String> {
    let (musl, gnu) =
        (format!("{architecture}-unknown-linux-musl"), format!("{architecture}-unknown-linux-gnu"));
    // A distribution's own toolchain may have another vendor, as in x86_64-alpine-linux-musl.
    let is_own =
        |it: &String| *it != musl && it.starts_with(architecture) && it.contains("-linux-");
    let own = Some(variable("HOST")).filter(is_own);
    let cross = Some(gnu).filter(|it| own.is_none() && *it == variable("TARGET"));
    [musl].into_iter().filter(|it| is_installed(it)).chain(own).chain(cross).collect()
}

fn is_installed(target: &str) -> bool {
    let answer = rustc(target).args(["--print", "target-libdir"]).output();
    answer.is_ok_and(|it| Path::new(String::from_utf8_lossy(&it.stdout).trim()).is_dir())
}

fn compile_for(target: &str, program: &Path) -> Result<(), String> {
    let mut command = rustc(target);
    command.arg(Path::new(SOURCE).join("main.rs"));
    command.args(["--edition=2024", "--crate-name=hud_guest", "-o"]).arg(program);
    command.args(["-Copt-level=s", "-Clto", "-Ccodegen-units=1", "-Cstrip=symbols"]);
    command.args(["-Ctarget-feature=+crt-static", "-Crelocation-model=static"]);
    if target.ends_with("musl") && target != variable("HOST") {
        command.arg("-Clinker=rust-lld");
    } else if let Some(linker) =
        env::var("RUSTC_LINKER").ok().filter(|_| target == variable("TARGET"))
    {
        command.arg(format!("-Clinker={linker}"));
    }
    let outcome = command.output().map_err(|error| format!("rustc can't be run: {error}"))?;
    if outcome.status.success() {
        Ok(())
    } else {
        Err(String::from_utf8_lossy(&outcome.stderr).into_owned())
    }
}

fn rustc(target: &str) -> Command {
    let mut command = Command::new(variable("RUSTC"));
    command.args(["--target", target]);
    command
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo did not set {name}"))
}
