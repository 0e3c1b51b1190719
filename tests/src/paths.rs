//! Where the binary, the server and the compiled guests are.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// The root of the checkout. Several may share a target folder, so cargo's word at run time beats the compiled one.
pub fn repository() -> &'static Path {
    static PACKAGE: LazyLock<PathBuf> =
        LazyLock::new(|| from_env("CARGO_MANIFEST_DIR").unwrap_or_else(|| env!("CARGO_MANIFEST_DIR").into()));
    PACKAGE.parent().unwrap()
}

/// `SANDPOST_BIN`, or the debug build.
pub fn sandpost_binary() -> PathBuf {
    from_env("SANDPOST_BIN").unwrap_or_else(|| target().join("debug/sandpost"))
}

/// The module built from `tests/guests/NAME`, read from the folder `SANDPOST_GUESTS`.
pub fn guest(name: &str) -> Vec<u8> {
    let folder = from_env("SANDPOST_GUESTS").unwrap_or_else(|| guests_target().join("wasm32-unknown-unknown/release"));
    read_module(&folder, &name.replace('-', "_"))
}

/// The module built from `tests/conformance/plugins/LANGUAGE`.
pub fn conformance_guest(language: &str) -> Vec<u8> {
    read_module(&repository().join("tests/conformance/plugins"), language)
}

/// Where Rust guests are compiled.
pub fn guests_target() -> PathBuf {
    target().join("guests")
}

/// A `PATH` with every language's toolchain on it, as `cargo xtask` last set them up.
pub fn tool_path() -> String {
    let file = guests_target().join("tool-path");
    std::fs::read_to_string(&file)
        .unwrap_or_else(|error| panic!("{}: {error}; `cargo xtask test` writes it", file.display()))
}

/// The module built from `plugins/NAME`.
pub fn example(name: &str) -> Vec<u8> {
    read_module(&repository().join("plugins"), name)
}

/// `NATS_SERVER`, or the current one that `cargo xtask` has unpacked, or the first on the path.
pub fn server_binary() -> PathBuf {
    let cache = from_env("XDG_CACHE_HOME").unwrap_or_else(|| env::home_dir().unwrap_or_default().join(".cache"));
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = [cache.join("sandpost-dev/nats-server-current/usr/sbin")].into_iter().chain(env::split_paths(&path));
    let found = || folders.map(|folder| folder.join("nats-server")).find(|file| file.is_file());
    from_env("NATS_SERVER").or_else(found).expect("no nats-server; `cargo xtask test` installs one")
}

/// One compile cache for all tests, so that each guest is compiled once.
pub(crate) fn cache_home() -> PathBuf {
    target().join("test-cache")
}

fn target() -> PathBuf {
    repository().join(from_env("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

fn from_env(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).map(PathBuf::from)
}

fn read_module(folder: &Path, stem: &str) -> Vec<u8> {
    let path = folder.join(format!("{stem}.wasm"));
    std::fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}; `cargo xtask test` builds it", path.display()))
}
