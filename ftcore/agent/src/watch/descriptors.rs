//! The calls that change a file through a descriptor.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::ops::Range;
use std::os::fd::AsFd;
use std::path::PathBuf;

use ftcore_files::record::WriteExtent;
use rustix::fs::OFlags;

use super::{StoppedCall, Watch};
use crate::calls::{Length, Offset};
use crate::change::{Existing, Write};
use crate::seccomp::SyscallAnswer;
use crate::thread::{FileDescription, without_deleted_mark};

/// The most that one call writes.
const LONGEST_WRITE: u64 = 0x7fff_f000;
const MOST_VECTORS: u64 = 1024;

impl Watch {
    /// Gives a descriptor of a placeholder its real file, once the checkpoint has taken over. Returns
    /// the name that the rehearsal had for it.
    pub(super) fn reopen_leftover(
        &mut self,
        context: &mut StoppedCall,
        descriptor: i32,
    ) -> io::Result<Option<PathBuf>> {
        let Some(leftovers) = &mut self.leftovers else { return Ok(None) };
        let Some(shown) = context.thread.path_of(descriptor)? else { return Ok(None) };
        let placeholders = &mut leftovers.placeholders;
        let Some(name) =
            placeholders.behind(&shown).and_then(|id| placeholders.path(id)).map(PathBuf::from)
        else {
            return Ok(None);
        };
        let real = leftovers.renamed.get(&name).unwrap_or(&name);
        // The loop has removed it, so the first run's descriptor had no name any more either.
        if !real.exists() {
            return Ok(None);
        }
        let description = context.thread.description(descriptor)?;
        let file = placeholders.real_file(&shown, real, description)?;
        self.listener.replace(
            context.stopped,
            descriptor,
            file.as_fd(),
            description.is_private(),
        )?;
        Ok(Some(name))
    }

    /// Has `reach` say what the call does, if the descriptor is of a file of the program's.
    fn change_open(
        &mut self,
        context: &mut StoppedCall,
        descriptor: i32,
        is_mapping: bool,
        reach: impl FnOnce(&StoppedCall, FileDescription, u64) -> io::Result<WriteExtent>,
    ) -> io::Result<SyscallAnswer> {
        let Some(mut path) =
            (descriptor >= 0).then(|| context.thread.path_of(descriptor)).transpose()?.flatten()
        else {
            return Ok(SyscallAnswer::Continue);
        };
        if let Some(rehearsal) = &mut self.rehearsal
            && let Some(id) = rehearsal.placeholders.behind(&path)
        {
            rehearsal.note_write(id);
            return Ok(SyscallAnswer::Continue);
        } else if self.leftovers.as_ref().is_some_and(|it| it.placeholders.behind(&path).is_some())
            && self.reopen_leftover(context, descriptor)?.is_some()
        {
            path = context.thread.path_of(descriptor)?.unwrap_or(path);
        }
        if self.is_left || !self.scope.has(without_deleted_mark(&path).unwrap_or(&path)) {
            return Ok(SyscallAnswer::Continue);
        }
        let Some(status) =
            context.thread.status_of(descriptor)?.filter(|it| it.is_file() && it.links > 0)
        else {
            return Ok(SyscallAnswer::Continue);
        };
        let description = context.thread.description(descriptor)?;
        if !description.is_writable() {
            return Ok(SyscallAnswer::Continue);
        }
        let is_nameless = without_deleted_mark(&path).is_some() && !path.exists();
        let file = Existing { path: if is_nameless { PathBuf::new() } else { path }, status };
        match &mut self.rehearsal {
            Some(_) if is_nameless => {
                return Err(io::Error::other("the set-up writes to a file that has been removed"));
            }
            Some(rehearsal) => {
                let id = rehearsal.own(&file)?;
                let mut placeholder =
                    File::from(rehearsal.placeholders.open(id, description.flags)?);
                placeholder.seek(SeekFrom::Start(description.position))?;
                self.listener.replace(
                    context.stopped,
                    descriptor,
                    placeholder.as_fd(),
                    description.is_private(),
                )?;
            }
            None => {
                let (reach, source) = (
                    reach(context, description, file.status.stamp.len)?,
                    context.thread.link_to(descriptor),
                );
                self.recorder.write(Write { file, source, reach, is_mapping }, context.caller());
            }
        }
        Ok(SyscallAnswer::Continue)
    }

    pub(super) fn write(
        &mut self,
        context: &mut StoppedCall,
        descriptor: i32,
        len: Length,
        offset: Offset,
    ) -> io::Result<SyscallAnswer> {
        self.change_open(context, descriptor, false, |context, description, _| {
            let len = match len {
                Length::Bytes(len) => len,
                Length::Vectors(address, count) => {
                    let mut vectors = vec![[0_u64; 2]; count.min(MOST_VECTORS) as usize];
                    context.thread.read(address, bytemuck::cast_slice_mut(&mut vectors))?;
                    vectors.iter().fold(0, |sum: u64, [_, len]| sum.saturating_add(*len))
                }
                Length::From(source, len) => {
                    let source = context
                        .thread
                        .status_of(source)?
                        .filter(|it| it.is_file() && it.stamp.len > 0);
                    source.map_or(len, |source| len.min(source.stamp.len))
                }
            };
            let len = len.min(LONGEST_WRITE);
            let start = match offset {
                _ if description.flags.contains(OFlags::APPEND) => {
                    return Ok(WriteExtent::Append(len));
                }
                Offset::End => return Ok(WriteExtent::Append(len)),
                Offset::Current => description.position,
                Offset::At(offset) => offset,
                Offset::Stored(address) => context.thread.read_value(address)?,
            };
            Ok(WriteExtent::Range(start..start.saturating_add(len)))
        })
    }

    pub(super) fn truncate_open(
        &mut self,
        context: &mut StoppedCall,
        descriptor: i32,
        len: u64,
    ) -> io::Result<SyscallAnswer> {
        if let Some(rehearsal) = &mut self.rehearsal
            && let Some(id) = context
                .thread
                .path_of(descriptor)?
                .and_then(|it| rehearsal.placeholders.behind(&it))
        {
            rehearsal.placeholders.truncate(id, len)?;
        }
        self.change_open(context, descriptor, false, |_, _, _| Ok(WriteExtent::Truncate(len)))
    }

    pub(super) fn allocate(
        &mut self,
        context: &mut StoppedCall,
        descriptor: i32,
        mode: i32,
        range: Range<u64>,
    ) -> io::Result<SyscallAnswer> {
        self.change_open(context, descriptor, false, |_, _, len| {
            Ok(WriteExtent::Range(match mode & !libc::FALLOC_FL_KEEP_SIZE {
                0 | libc::FALLOC_FL_UNSHARE_RANGE => len..range.end.max(len),
                libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_ZERO_RANGE => range,
                // It shifts all that follows.
                _ => range.start..len.saturating_add(range.end - range.start).max(range.end),
            }))
        })
    }

    pub(super) fn replace(
        &mut self,
        context: &mut StoppedCall,
        descriptor: i32,
    ) -> io::Result<SyscallAnswer> {
        self.change_open(context, descriptor, false, |_, _, _| Ok(WriteExtent::Range(0..u64::MAX)))
    }

    pub(super) fn map(
        &mut self,
        context: &mut StoppedCall,
        descriptor: i32,
        range: Range<u64>,
    ) -> io::Result<SyscallAnswer> {
        // `mremap` can make the mapping longer, and the file is not watched for that.
        self.change_open(context, descriptor, true, |_, _, len| {
            Ok(WriteExtent::Range(range.start.min(len)..len))
        })
    }
}
