//! Keeps a file's old contents: with the supervisor if they are short, and else in a copy.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Seek};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use ftcore::messaging::files::{Kept, Stamp};
use ftcore::messaging::printed::Text;

/// The longest file whose old contents the supervisor keeps, and the most of them in one step.
pub(super) const SHORT_FILE: u64 = 1 << 20;
const SHORT_IN_STEP: u64 = 16 << 20;

#[derive(Default)]
pub(super) struct Keeper {
    /// Where copies go.
    pub directory: PathBuf,
    /// What the supervisor has been given in this step.
    pub sent: u64,
}

impl Keeper {
    /// A copy is made only if `is_worth_copying`, and if it takes at most half of the room.
    pub fn keep(&mut self, path: &str, len: u64, is_worth_copying: bool) -> Option<Kept> {
        if len <= SHORT_FILE && self.sent + len <= SHORT_IN_STEP {
            self.sent += len;
            return fs::read(path).ok().map(Text::new).map(Kept::Bytes);
        } else if !is_worth_copying {
            return None;
        }
        DirBuilder::new().recursive(true).mode(0o700).create(&self.directory).ok()?;
        let room = rustix::fs::statvfs(&self.directory).ok()?;
        let time = UNIX_EPOCH.elapsed().ok()?.as_nanos();
        let copy = self.directory.join(format!("copy-{}-{time}", std::process::id()));
        if len > room.f_bavail.saturating_mul(room.f_frsize) / 2 || fs::copy(path, &copy).is_err() {
            let _ = fs::remove_file(copy);
            return None;
        }
        copy.into_os_string().into_string().ok().map(Kept::Copy)
    }
}

/// The contents that `path` had with this stamp.
fn reader<'k>(kept: &'k Kept, path: &str, stamp: Stamp) -> io::Result<impl Read + 'k> {
    let whole: Box<dyn Read> = match kept {
        Kept::Bytes(text) => Box::new(text.bytes()),
        Kept::Copy(copy) => Box::new(File::open(copy)?),
        Kept::InPlace => Box::new(File::open(path)?),
        Kept::Moved(to) if super::repair::stamp(to) == Some(stamp) => Box::new(File::open(to)?),
        Kept::Moved(to) => {
            return Err(io::Error::other(format!("it became {to}, which has changed")));
        }
    };
    Ok(whole.take(stamp.len))
}

/// Whether the file begins with them.
pub(super) fn is_at(kept: &Kept, path: &str, stamp: Stamp) -> io::Result<bool> {
    let (mut old, mut now) = (reader(kept, path, stamp)?, File::open(path)?);
    let (mut theirs, mut ours) = (vec![0; 1 << 16], vec![0; 1 << 16]);
    loop {
        let len = old.read(&mut theirs)?;
        now.read_exact(&mut ours[..len])?;
        if len == 0 || theirs[..len] != ours[..len] {
            return Ok(len == 0);
        }
    }
}

/// Writes them to `target`, which keeps its inode, and gives it their date and `mode`.
pub(super) fn put(
    kept: &Kept,
    (path, stamp, mode): (&str, Stamp, Option<u32>),
    target: &Path,
) -> io::Result<()> {
    let (mut old, mut options) = (reader(kept, path, stamp)?, File::options());
    options.write(true).create(true).truncate(false).mode(mode.unwrap_or(0o666));
    let mut file = options.open(target)?;
    super::repair::set_mode(target, mode)?;
    io::copy(&mut old, &mut file)?;
    let len = file.stream_position()?;
    file.set_len(len)?;
    date(&file, stamp)
}

pub(super) fn date(file: &File, stamp: Stamp) -> io::Result<()> {
    file.set_modified(UNIX_EPOCH + stamp.modified)
}
