//! The nats-servers that tasks run: a current one, and the system's, which may be years older.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::command::{Run, on_path};
use crate::layout::{Layout, path_from_env};

const NAME: &str = "nats-server";
/// The Debian suite with a current release. Its build runs on older suites too.
const CURRENT_SUITE: &str = "forky";
const DEBIAN_KEYS: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
/// The minor versions that a test may name, in a module `since_2_N` or `before_2_N`.
const NAMED_MINORS: std::ops::RangeInclusive<u32> = 10..=15;

pub struct Server {
    pub path: PathBuf,
    pub version: String,
    minor: u32,
}

impl Server {
    fn at(path: PathBuf) -> Result<Self> {
        let printed = Command::new(&path).arg("--version").read()?;
        let version = printed.trim().rsplit('v').next().unwrap_or_default().to_owned();
        let minor = version.strip_prefix("2.").and_then(|rest| rest.split('.').next()?.parse().ok());
        let minor = minor.with_context(|| format!("{} is not a nats-server 2", path.display()))?;
        Ok(Self { path, version, minor })
    }

    /// The test modules that are about what this version lacks. Left out, they show as filtered, not as passed.
    pub fn unfit_modules(&self) -> Vec<String> {
        let module = |minor| format!("::{}_2_{minor}::", if self.minor < minor { "since" } else { "before" });
        NAMED_MINORS.map(module).collect()
    }
}

/// `NATS_SERVER`, or else a current server where Debian's packages can be had, or else the system's.
pub fn for_tests(layout: &Layout) -> Result<Server> {
    match named()? {
        Some(named) => Server::at(named),
        None => current(layout)?.map_or_else(|| of_system(layout), Server::at),
    }
}

/// Like [`for_tests`], but makes do with the system's if a current one cannot be fetched.
pub fn preferred(layout: &Layout) -> Result<Server> {
    if named()?.is_some() {
        return for_tests(layout);
    }
    for_tests(layout).or_else(|error| {
        eprintln!("Using the system's {NAME}: {error:#}");
        of_system(layout)
    })
}

/// The system's server, if it is of an earlier series than `current` and `NATS_SERVER` names none.
pub fn older_than(layout: &Layout, current: &Server) -> Result<Option<Server>> {
    if named()?.is_some() {
        return Ok(None);
    }
    Ok(Some(of_system(layout)?).filter(|system| system.minor < current.minor))
}

fn named() -> Result<Option<PathBuf>> {
    let Some(named) = path_from_env("NATS_SERVER")? else { return Ok(None) };
    let found = Some(named.clone()).filter(|file| file.is_file()).or_else(|| on_path(&env::var("NATS_SERVER").ok()?));
    found.map(Some).with_context(|| format!("NATS_SERVER names {}, which is not a file", named.display()))
}

/// None on a system that is not Debian.
fn current(layout: &Layout) -> Result<Option<PathBuf>> {
    let prefix = layout.cache.join(format!("{NAME}-current"));
    let binary = prefix.join("usr/sbin").join(NAME);
    if !binary.is_file() {
        let Some(mirror) = debian_mirror()? else { return Ok(None) };
        eprintln!("Unpacking the {NAME} of Debian {CURRENT_SUITE} into {}", prefix.display());
        let source = format!("deb [signed-by={DEBIAN_KEYS}] {mirror} {CURRENT_SUITE} main\n");
        super::unpack_deb(NAME, Some(&source), &prefix).context("cannot fetch a current nats-server")?;
    }
    Ok(Some(binary))
}

/// Where this system gets Debian's main archive.
fn debian_mirror() -> Result<Option<String>> {
    let Some(apt_get) = on_path("apt-get").filter(|_| Path::new(DEBIAN_KEYS).is_file()) else { return Ok(None) };
    let sources =
        Command::new(apt_get).args(["indextargets", "--no-release-info", "--format", "$(REPO_URI)"]).read()?;
    Ok(sources.lines().find(|source| source.ends_with("/debian/")).map(str::to_owned))
}

fn of_system(layout: &Layout) -> Result<Server> {
    const OTHERWISE: &str = "put one on PATH, or name it in NATS_SERVER";
    if find(layout).is_none() {
        install(layout).with_context(|| format!("cannot install nats-server; {OTHERWISE}"))?;
    }
    Server::at(find(layout).with_context(|| format!("the package holds no nats-server; {OTHERWISE}"))?)
}

/// Debian's is in `/usr/sbin`, which only root has on PATH.
fn find(layout: &Layout) -> Option<PathBuf> {
    let unpacked = layout.cache.join(NAME);
    let folders = ["/usr/sbin".into(), unpacked.join("usr/sbin"), unpacked.join("usr/bin")];
    on_path(NAME).or_else(|| folders.into_iter().map(|folder: PathBuf| folder.join(NAME)).find(|file| file.is_file()))
}

fn install(layout: &Layout) -> Result<()> {
    match on_path("brew") {
        Some(brew) if on_path("apt-get").is_none() => {
            eprintln!("Installing {NAME} with Homebrew");
            Command::new(brew).args(["install", NAME]).run()
        }
        _ => super::from_apt(NAME, &layout.cache.join(NAME)),
    }
}
