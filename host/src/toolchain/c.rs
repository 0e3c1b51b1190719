//! Builds a C plugin with clang, as a WASI 0.1 module that the host wraps.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use super::{BuildError, Job, tool::Tool};

const CLANG: Tool = Tool {
    name: "clang for WebAssembly",
    install: "apt install clang lld wasi-libc libclang-rt-dev-wasm32 (or set WASI_SDK_PATH to an unpacked wasi-sdk)",
};

/// With the stack first, an overflow traps instead of overwriting data.
const OPTIONS: [&str; 5] = ["-O2", "-Wall", "-Wl,--stack-first", "-Wl,-z,stack-size=1048576", "-Wl,--strip-debug"];

pub fn build(job: &Job) -> Result<(), BuildError> {
    let sdk = job.sdks.join("c");
    let files = [c_files(&job.folder)?, c_files(&sdk.join("src"))?].concat();
    let roles = job.roles.iter().map(|role| format!("-DSP_{}", role.as_str().to_uppercase()));
    let built = compile(job, |clang| clang.args(OPTIONS).args(roles).arg("-I").arg(&sdk).args(files));
    // Clang is often installed without the linker or the libraries for this target.
    if built.is_err() && compile(job, |clang| clang.args(["-xc", "-"]).stderr(Stdio::null())).is_err() {
        return Err(CLANG.missing());
    }
    built
}

fn compile(job: &Job, set_up: impl FnOnce(&mut Command) -> &mut Command) -> Result<(), BuildError> {
    let (program, target) = match env::var_os("WASI_SDK_PATH") {
        Some(wasi_sdk) => (Path::new(&wasi_sdk).join("bin/clang"), "--target=wasm32-wasip1"),
        None => ("clang".into(), "--target=wasm32-wasi"),
    };
    let compiled = CLANG.read_from(program.as_os_str(), job, |clang| {
        set_up(clang.args([target, "-mexec-model=reactor", "-o"]).arg(&job.output))
    });
    compiled.map(drop)
}

/// Sorted, so that the same source gives the same module.
fn c_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|ending| ending == "c"));
    files.sort();
    Ok(files)
}
