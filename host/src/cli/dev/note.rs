//! The file through which a project's other commands find the server that `dev` is using.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    path::Path,
};

use anyhow::{Context, bail};

/// Readers trust the file only while `dev` holds its lock, so one that a crash left behind is ignored.
pub struct Note(File);

impl Note {
    pub fn claim(path: &Path) -> anyhow::Result<Self> {
        let open = || {
            fs::create_dir_all(path.parent().unwrap_or(path))?;
            fs::write(path.with_file_name(".gitignore"), "*\n")?;
            File::options().write(true).create(true).truncate(false).open(path)
        };
        let file = open().with_context(|| format!("cannot write {}", path.display()))?;
        file.try_lock().context("`sandpost dev` is running in this project already")?;
        file.set_len(0)?;
        Ok(Self(file))
    }

    pub fn write(&mut self, url: &str) -> io::Result<()> {
        self.0.write_all(url.as_bytes())
    }

    /// The address of the private server, if `dev` is running.
    pub fn read(path: &Path) -> anyhow::Result<Option<String>> {
        let held = File::open(path).ok().filter(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)));
        match held.map(io::read_to_string).transpose()? {
            // To fall back on the manifest's server might be to reach production.
            Some(url) if url.is_empty() => {
                bail!(
                    "`sandpost dev` is running here, and is still building or was given `--nats`; wait for it, or name the server"
                )
            }
            url => Ok(url),
        }
    }
}
