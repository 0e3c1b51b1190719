//! Clang, with the linker and the libraries for WebAssembly. Installing these, alone among the tools, takes root.

use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use crate::command::Run;
use crate::layout::{Layout, path_from_env};

const PACKAGES: [&str; 4] = ["clang", "lld", "wasi-libc", "libclang-rt-dev-wasm32"];

pub fn set_up(_: &Layout) -> Result<Option<PathBuf>> {
    let probe = tempfile::NamedTempFile::new()?;
    let mut clang = clang()?;
    clang.args(["-mexec-model=reactor", "-xc", "-", "-o"]).arg(probe.path()).stdin(Stdio::null()).stderr(Stdio::null());
    if !clang.status().is_ok_and(|status| status.success()) {
        install().context("cannot install clang for WebAssembly; set WASI_SDK_PATH to an unpacked wasi-sdk")?;
    }
    Ok(None)
}

/// The compiler that `sandpost build` would choose.
pub fn clang() -> Result<Command> {
    let wasi_sdk = path_from_env("WASI_SDK_PATH")?;
    let mut clang = Command::new(wasi_sdk.as_ref().map_or("clang".into(), |folder| folder.join("bin/clang")));
    clang.arg(if wasi_sdk.is_some() { "--target=wasm32-wasip1" } else { "--target=wasm32-wasi" });
    Ok(clang)
}

fn install() -> Result<()> {
    eprintln!("Installing the system's {} packages, as root", PACKAGES.join(", "));
    let as_root = if Command::new("id").arg("-u").read()?.trim() == "0" { "env" } else { "sudo" };
    let apt_get = |arguments: &[&str]| {
        Command::new(as_root).current_dir(env::temp_dir()).args(["apt-get", "-qq"]).args(arguments).run()
    };
    apt_get(&["update"])?;
    apt_get(&[&["install", "--no-install-recommends"][..], &PACKAGES].concat())
}
