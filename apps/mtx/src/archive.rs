//! Tar archives, as the SuiteSparse collection ships them: the matrix is `NAME/NAME.mtx`, and
//! beside it may lie `NAME_b.mtx`, `NAME_coord.mtx` and others.

use std::io::{self, Read};

use crate::error::damaged;

/// The names that an error lists.
const LISTED: usize = 8;

pub(crate) fn is_tar(start: &[u8]) -> bool {
    start.get(257..263).is_some_and(|magic| magic == b"ustar\0" || magic == b"ustar ")
}

/// A file in an archive.
#[derive(Clone)]
pub(crate) struct Member {
    name: String,
    position: u64,
    pub size: u64,
}

/// Picks the member `NAME{suffix}.mtx`. NAME is that of its directory or, without one, the name that
/// all other Matrix Market members extend. An archive with a single such member gives that as its
/// matrix, or as a vector if it is not named as the matrix.
pub(crate) fn find(archive: impl Read, suffix: &str) -> io::Result<Member> {
    let members = list(archive).map_err(damaged)?;
    let matrices: Vec<_> = members.iter().filter_map(|m| Some((m, m.stem()?))).collect();
    let is_base = |stem: &str| {
        let extends = |other: &str| other.strip_prefix(stem).is_some_and(|r| r.starts_with('_'));
        matrices.len() > 1 && matrices.iter().all(|&(_, other)| other == stem || extends(other))
    };
    let wanted = matrices.iter().filter(|(member, stem)| {
        stem.strip_suffix(suffix).is_some_and(|base| base == member.directory() || is_base(base))
    });
    match (&wanted.collect::<Vec<_>>()[..], &matrices[..], &members[..]) {
        ([(member, _)], ..) => Ok((*member).clone()),
        (_, [(member, stem)], _) if *stem != member.directory() => Ok((*member).clone()),
        // It may have any name. If it has another format, the reader says which.
        (_, [], [member]) => Ok(member.clone()),
        _ => {
            let names: Vec<_> = members.iter().take(LISTED).map(|m| m.name.as_str()).collect();
            let more = if members.len() > LISTED { " and more" } else { "" };
            let format = match names.iter().any(|name| name.ends_with(".rb")) {
                true => ", in Rutherford-Boeing format: download it as Matrix Market",
                false => ": unpack it and name the file",
            };
            Err(io::Error::other(format!(
                "the archive has no single NAME/NAME{suffix}.mtx, but {names:?}{more}{format}"
            )))
        }
    }
}

fn list(archive: impl Read) -> io::Result<Vec<Member>> {
    let mut members = Vec::new();
    for entry in tar::Archive::new(archive).entries()? {
        let entry = entry?;
        let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        let member = Member { name, position: entry.raw_file_position(), size: entry.size() };
        // macOS keeps each file's attributes in a twin whose name begins with `._`.
        if entry.header().entry_type().is_file() && !member.file_name().starts_with('.') {
            members.push(member);
        }
    }
    Ok(members)
}

impl Member {
    /// Its contents, given the archive from its start.
    pub fn open<R: Read>(&self, mut archive: R) -> io::Result<Contents<R>> {
        io::copy(&mut archive.by_ref().take(self.position), &mut io::sink())?;
        Ok(Contents(archive.take(self.size)))
    }

    fn file_name(&self) -> &str {
        self.name.rsplit('/').next().unwrap_or_default()
    }

    fn directory(&self) -> &str {
        self.name.rsplit('/').nth(1).unwrap_or_default()
    }

    /// Its name without the extension, if that is Matrix Market's.
    fn stem(&self) -> Option<&str> {
        let name = self.file_name();
        name.strip_suffix(".gz").unwrap_or(name).strip_suffix(".mtx")
    }
}

pub(crate) struct Contents<R>(io::Take<R>);

impl<R: Read> Read for Contents<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.0.read(buffer)?;
        if len == 0 && !buffer.is_empty() {
            if self.0.limit() > 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            // Gzip's checksum comes after the last member.
            io::copy(self.0.get_mut(), &mut io::sink())?;
        }
        Ok(len)
    }
}
