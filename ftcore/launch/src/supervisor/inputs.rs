//! The files that are part of the problem: they must not change, and no output may replace one.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ftcore_proto::error::{Error, Result};
use ftcore_proto::format::InputFile;
use twox_hash::XxHash3_128;

use crate::options::Options;

/// Changes whenever the file at a path is written or replaced.
type InputStamp = (u64, u64, u64, i64, i64);

pub(crate) struct InputFiles(Vec<Watched>);

struct Watched {
    path: PathBuf,
    stamp: InputStamp,
    hash: u128,
}

impl InputFiles {
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let watch = |path: &PathBuf| {
            let read = stamp(path).and_then(|stamp| Ok((stamp, hash(path)?)));
            let (stamp, hash) = read.map_err(|error| {
                Error::input(format!("cannot read {}: {error}", path.display()))
            })?;
            Ok(Watched { path: path.clone(), stamp, hash })
        };
        paths.iter().map(watch).collect::<Result<_>>().map(Self)
    }

    /// What a checkpoint records of them.
    pub fn describe(&self) -> Vec<InputFile> {
        let describe = |file: &Watched| InputFile {
            name: file.path.display().to_string(),
            hash: format!("{:032x}", file.hash),
        };
        self.0.iter().map(describe).collect()
    }

    /// Fails if one has other contents than at the start. One that is gone can mislead nobody.
    pub fn check(&mut self) -> Result<()> {
        for file in &mut self.0 {
            let Some(stamp) = stamp(&file.path).ok().filter(|&now| now != file.stamp) else {
                continue;
            };
            if hash(&file.path).is_ok_and(|hash| hash != file.hash) {
                return Err(Error::input(format!(
                    "{} has changed while the job was running, so its result could be of two problems",
                    file.path.display()
                )));
            }
            file.stamp = stamp;
        }
        Ok(())
    }
}

fn stamp(path: &Path) -> io::Result<InputStamp> {
    let file = fs::metadata(path)?;
    if !file.is_file() {
        return Err(io::Error::other("an input must be a regular file, which can be read again"));
    }
    Ok((file.dev(), file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
}

fn hash(path: &Path) -> io::Result<u128> {
    let (mut file, mut hash) =
        (BufReader::with_capacity(1 << 20, File::open(path)?), XxHash3_128::new());
    loop {
        let piece = file.fill_buf()?;
        if piece.is_empty() {
            return Ok(hash.finish_128());
        }
        hash.write(piece);
        let len = piece.len();
        file.consume(len);
    }
}

/// Names a file however its path is spelt.
#[derive(PartialEq)]
enum FileIdentity {
    Existing(u64, u64),
    New(PathBuf),
}

/// `None` for a device or a pipe, which holds nothing to overwrite.
fn identity(path: &Path) -> Option<FileIdentity> {
    if let Ok(file) = fs::metadata(path) {
        return file.is_file().then(|| FileIdentity::Existing(file.dev(), file.ino()));
    }
    let path = std::path::absolute(path).ok()?;
    Some(FileIdentity::New(path.parent()?.canonicalize().ok()?.join(path.file_name()?)))
}

/// Refuses a job that would write to a file that it reads, or twice to one file.
pub(crate) fn check_outputs(options: &Options, program: &Path) -> Result<()> {
    let read = options.inputs.iter().chain(&options.settings_files).map(PathBuf::as_path);
    let mut taken: Vec<_> = read
        .chain([program, Path::new("/dev/stdin")])
        .filter_map(|path| Some((identity(path)?, format!("the input {}", path.display()))))
        .collect();
    for output in options.outputs.iter().chain(&options.events) {
        let (Some(file), name) = (identity(output), output.display()) else { continue };
        if let Some((_, other)) = taken.iter().find(|(taken, _)| *taken == file) {
            return Err(Error::input(format!("writing {name} would overwrite {other}")));
        }
        taken.push((file, format!("the output {name}")));
    }
    Ok(())
}
