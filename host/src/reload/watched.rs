//! A file that is read again only when its content may have changed, and never while it is being written.

use std::{
    fs::{self, File, Metadata},
    io::{self, Read},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use sandpost_core::ids;

/// A file is taken to be complete when it has been left alone for this long.
pub const QUIET: Duration = Duration::from_millis(100);
/// Within a tick of the file system's clock, a second write leaves no trace in the times.
const COARSEST_TICK: Duration = Duration::from_secs(2);

pub struct Content {
    /// At most one byte past the limit.
    pub bytes: Vec<u8>,
    pub hash: String,
}

pub struct Watched {
    pub path: PathBuf,
    limit: u64,
    /// The file's signature at the last read. None if it had only just changed, since another write might not show.
    trusted: Option<Signature>,
    /// The hash, or the error, last reported.
    last: Option<Result<String, io::ErrorKind>>,
}

/// Size and modification time can be equal after a symlink swap or a careful copy. The inode or its change time is not.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Signature {
    identity: (u64, u64),
    size: u64,
    changed: SystemTime,
}

impl Signature {
    fn of(path: &Path) -> io::Result<Self> {
        fs::metadata(path).and_then(|metadata| Self::from_metadata(&metadata))
    }

    fn from_metadata(metadata: &Metadata) -> io::Result<Self> {
        use std::os::unix::fs::MetadataExt;
        if !metadata.is_file() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "it is not a regular file"));
        }
        let changed =
            SystemTime::UNIX_EPOCH + Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
        Ok(Self { identity: (metadata.dev(), metadata.ino()), size: metadata.len(), changed })
    }

    /// A file server's clock may be ahead of ours, so the distance counts in either direction.
    fn age(&self) -> Duration {
        self.changed.elapsed().unwrap_or_else(|ahead| ahead.duration())
    }
}

impl Watched {
    pub fn new(path: PathBuf, limit: u64) -> Self {
        Self { path, limit, trusted: None, last: None }
    }

    /// Returns the content or the error, unless it is the same as last time. `thorough` ignores the file's timestamps.
    pub fn changed(&mut self, thorough: bool) -> Option<io::Result<Content>> {
        let read = self.read_if_settled(thorough).transpose()?;
        let outcome = read.as_ref().map(|content| content.hash.clone()).map_err(io::Error::kind);
        if outcome.is_err() {
            self.trusted = None;
        }
        (self.last.replace(outcome.clone()) != Some(outcome)).then_some(read)
    }

    fn read_if_settled(&mut self, thorough: bool) -> io::Result<Option<Content>> {
        let before = Signature::of(&self.path)?;
        let first = self.last.is_none();
        if !thorough && self.trusted == Some(before) {
            return Ok(None);
        }
        if !first {
            std::thread::sleep(QUIET.saturating_sub(before.age()));
        }
        let mut bytes = Vec::new();
        File::open(&self.path)?.take(self.limit + 1).read_to_end(&mut bytes)?;
        if !first && Signature::of(&self.path)? != before {
            return Ok(None);
        }
        self.trusted = Some(before).filter(|signature| signature.age() > COARSEST_TICK);
        Ok(Some(Content { hash: ids::content_hash(&bytes), bytes }))
    }
}
