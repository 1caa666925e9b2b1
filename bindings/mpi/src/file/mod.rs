//! The program's MPI files.
//!
//! Each rank opens the file itself, and writes it with the system's calls. So the watch on its files puts it
//! back, and an image has its descriptor, as for any other. A non-blocking access is complete when it returns.

mod pointer;
mod system;
mod tiling;
mod transfer;
mod view;

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, CString, c_int};
use std::fs;
use std::rc::Rc;

use ahash::AHashMap;
use bytemuck::{bytes_of, pod_collect_to_vec};
use ftcore::messaging::{Comm, Memory};
use ftcore_os::agent::{self, AgentRequest};
use rustix::fs::OFlags;

use self::pointer::SharedPointer;
use self::system::{SystemFile, as_program, path_of};
use self::tiling::Tiling;
use self::transfer::OpenCall;
pub use self::view::View;
use crate::data::Data;
use crate::host::*;

/// By the keys of their handles.
#[derive(Default)]
pub struct Files(RefCell<AHashMap<usize, Rc<File>>>);

impl Files {
    pub fn get(&self, handle: MPI_File) -> Outcome<Rc<File>> {
        self.0.borrow().get(&handle.key()).cloned().ok_or(ERR_FILE)
    }

    pub fn insert(&self, handle: MPI_File, file: File) {
        self.0.borrow_mut().insert(handle.key(), file.into());
    }

    /// It fails while another thread uses the file.
    pub fn remove(&self, handle: MPI_File) -> Outcome<File> {
        require(Rc::strong_count(&self.get(handle)?) == 2, ERR_FILE)?;
        self.0.borrow_mut().remove(&handle.key()).and_then(Rc::into_inner).ok_or(ERR_FILE)
    }
}

/// Where an access begins.
#[derive(Clone, Copy)]
pub enum Start {
    At(MPI_Offset),
    Own,
    Shared,
    /// At the shared pointer, after the members before this one.
    Ordered,
}

/// What an access does.
#[derive(Clone, Copy, PartialEq)]
pub enum Deed {
    Read,
    Write,
    /// A write in which all members take part, and may wait for each other.
    WriteAll,
}

/// An access makes only the calls of the rank's that it needs. So the rank serves others while it waits for the disk.
pub struct File {
    pub comm: Comm,
    pub name: CString,
    pub mode: c_int,
    pub hints: RefCell<Vec<[CString; 2]>>,
    pub is_atomic: Cell<bool>,
    /// The bytes of a split access that has begun.
    pub split: Cell<Option<usize>>,
    /// In elementary types, as the shared one is.
    pub position: Cell<u64>,
    view: RefCell<Rc<View>>,
    shared: SharedPointer,
    file: SystemFile,
}

/// Waits for all members, and gives one of their errors. It belongs inside a call.
fn agree<T>(comm: &Comm, outcome: Outcome<T>) -> Outcome<T> {
    let own = outcome.as_ref().err().map_or(0, |code| code.saturating_abs());
    let worst = comm.endpoint.block_on(comm.collective().largest(own));
    outcome.and_then(|value| checked(worst).map(|()| value))
}

/// For what the first member does on behalf of all, once all have come.
fn by_first(comm: &Comm, work: impl FnOnce() -> Outcome) -> Outcome {
    agree(comm, Ok(())).and_then(|()| agree(comm, if comm.position == 0 { work() } else { Ok(()) }))
}

fn in_call<T>(call: OpenCall, work: impl FnOnce() -> T) -> T {
    let _call = call();
    work()
}

impl File {
    /// It belongs inside a call.
    pub fn open(parent: &Comm, name: &CStr, mode: c_int) -> Outcome<Self> {
        let (comm, flags) = (parent.duplicate(), system::flags_of(mode));
        let is_same = comm.endpoint.block_on(comm.collective().largest(mode)) == mode;
        let flags =
            agree(&comm, flags.and_then(|flags| require(is_same, ERR_NOT_SAME).map(|()| flags)))?;
        let open = |flags| SystemFile::open(name, flags, comm.members.len() > 1);
        let first = agree(&comm, (comm.position == 0).then(|| open(flags)).transpose())?;
        let file = first.map_or_else(|| open(flags - OFlags::CREATE - OFlags::EXCL), Ok);
        let end = |file: SystemFile| {
            if mode & MODE_APPEND == 0 { Ok((0, file)) } else { Ok((file.length()?, file)) }
        };
        let (start, file) = agree(&comm, file.and_then(end))?;
        Ok(Self {
            shared: SharedPointer::new(&comm, start),
            comm,
            name: name.into(),
            mode,
            hints: RefCell::default(),
            is_atomic: false.into(),
            split: None.into(),
            position: start.into(),
            view: Rc::new(View::of_bytes()).into(),
            file,
        })
    }

    /// The others may replace the file once they know that this rank has done with it.
    fn hand_over(comm: &Comm) -> Outcome {
        let ask = || as_program(|| agent::ask(&AgentRequest::HandOver).map(drop));
        if comm.members.len() > 1 { ask() } else { Ok(()) }
    }

    /// It belongs inside a call.
    pub fn close(self) -> Outcome {
        let Self { comm, name, mode, shared, file, .. } = self;
        let closed = file.close().and(Self::hand_over(&comm));
        shared.free();
        let remove = || as_program(|| fs::remove_file(path_of(&name)));
        closed.and(if mode & MODE_DELETE_ON_CLOSE == 0 { Ok(()) } else { by_first(&comm, remove) })
    }

    pub fn view(&self) -> Rc<View> {
        self.view.borrow().clone()
    }

    pub fn length(&self) -> Outcome<u64> {
        self.file.length()
    }

    fn may_write(&self) -> Outcome {
        require(self.mode & MODE_RDONLY == 0, ERR_READ_ONLY)
    }

    pub fn may_seek(&self) -> Outcome {
        require(self.mode & MODE_SEQUENTIAL == 0, ERR_UNSUPPORTED_OPERATION)
    }

    /// Where a seek from `whence` leads, if the pointer is `at` this place.
    pub fn seek(&self, at: u64, offset: MPI_Offset, whence: c_int) -> Outcome<u64> {
        let view = self.view();
        let from = match whence {
            it if it == SEEK_SET => 0,
            it if it == SEEK_CUR => at,
            it if it == SEEK_END => view.tiling.position_of(self.length()?).div_ceil(view.unit),
            _ => return Err(ERR_ARG),
        };
        self.may_seek().and(from.checked_add_signed(offset).ok_or(ERR_ARG))
    }

    pub fn byte_offset(&self, offset: MPI_Offset) -> Outcome<MPI_Offset> {
        let view = self.view();
        Ok(view
            .tiling
            .offset_of(u64::try_from(offset).map_err(|_| ERR_ARG)?.saturating_mul(view.unit)))
    }
}

/// # Inside a call
impl File {
    pub fn set_view(
        &self,
        displacement: MPI_Offset,
        types: [MPI_Datatype; 2],
        representation: &CStr,
    ) -> Outcome {
        let displacement =
            match self.mode & MODE_SEQUENTIAL != 0 && displacement == DISPLACEMENT_CURRENT {
                true => agree(&self.comm, Ok(()))
                    .and_then(|()| self.byte_offset(self.shared_position() as MPI_Offset)),
                false => Ok(displacement),
            };
        let view =
            agree(&self.comm, displacement.and_then(|it| View::new(it, types, representation)))?;
        self.view.replace(view.into());
        self.position.set(0);
        (self.comm.position == 0).then(|| self.shared.set(0));
        agree(&self.comm, Ok(()))
    }

    pub fn shared_position(&self) -> u64 {
        self.shared.advance(0)
    }

    pub fn seek_shared(&self, offset: MPI_Offset, whence: c_int) -> Outcome {
        by_first(&self.comm, || {
            self.seek(self.shared_position(), offset, whence).map(|to| self.shared.set(to))
        })
    }

    pub fn set_atomic(&self, is_atomic: bool) -> Outcome {
        self.is_atomic.set(is_atomic);
        agree(&self.comm, Ok(()))
    }

    /// One that `only_grows` also takes the room on the disk.
    pub fn resize(&self, len: MPI_Offset, only_grows: bool) -> Outcome {
        let len =
            self.may_write().and(self.may_seek()).and(u64::try_from(len).map_err(|_| ERR_ARG));
        let len = agree(&self.comm, Self::hand_over(&self.comm).and(len))?;
        let file = &self.file;
        by_first(
            &self.comm,
            || if only_grows { file.preallocate(len) } else { file.set_length(len) },
        )
    }

    /// The place of this rank's `units` among those of all members.
    fn take_in_order(&self, units: u64) -> u64 {
        let (comm, endpoint) = (&self.comm, &self.comm.endpoint);
        let all = pod_collect_to_vec::<u8, u64>(
            &endpoint.block_on(comm.collective().all_gather(bytes_of(&units))).concat(),
        );
        let start = if comm.position == 0 { self.shared.advance(all.iter().sum()) } else { 0 };
        endpoint.block_on(comm.collective().largest(start))
            + all[..comm.position].iter().sum::<u64>()
    }
}

/// # Between calls
impl File {
    pub fn sync(&self, call: OpenCall) -> Outcome {
        let synced = self.may_write().and_then(|()| self.file.sync());
        in_call(call, || agree(&self.comm, synced.and(Self::hand_over(&self.comm))))
    }

    /// Returns the bytes in memory that it has read or written.
    ///
    /// # Safety
    /// The data's buffer is the call's.
    pub unsafe fn access(
        &self,
        (deed, start): (Deed, Start),
        data: &Data,
        call: OpenCall,
    ) -> Outcome<usize> {
        let view = self.view();
        let len = view.size_of(data.count, data.datatype)? as u64;
        if deed == Deed::Read {
            require(self.mode & MODE_WRONLY == 0, ERR_ACCESS)
        } else {
            self.may_write()
        }?;
        require(len.is_multiple_of(view.unit), ERR_ARG)?;
        let first = match start {
            Start::At(offset) => self.may_seek().and(u64::try_from(offset).map_err(|_| ERR_ARG))?,
            Start::Own => self.may_seek().map(|()| self.position.get())?,
            Start::Shared => in_call(call, || self.shared.advance(len / view.unit)),
            Start::Ordered => in_call(call, || self.take_in_order(len / view.unit)),
        };
        require(!view.is_empty || len == 0 || deed == Deed::Read, ERR_IO)?;
        let (position, len) =
            (first.checked_mul(view.unit).ok_or(ERR_ARG)?, if view.is_empty { 0 } else { len });
        let mut external = match deed {
            _ if !view.is_external() || len == 0 => None,
            Deed::Read => Some(vec![0; len as usize]),
            _ => Some(view::to_external(data)?),
        };
        let memory = match &mut external {
            Some(bytes) => Tiling::whole(bytes.as_mut_ptr().expose_provenance() as i64),
            None if len == 0 => Tiling::whole(0),
            None => Tiling::new(data.base.expose_provenance() as i64, data.datatype)?,
        };
        // SAFETY: the same condition.
        let done = unsafe { self.transfer(deed, (&view.tiling, position), (&memory, len), call) }?;
        if let Start::Own = start {
            self.position.set(first + done.div_ceil(view.unit));
        }
        match external {
            Some(bytes) if deed == Deed::Read => view::from_external(&bytes[..done as usize], data),
            Some(_) => Ok(data.size()),
            None => Ok(done as usize),
        }
    }

    /// # Safety
    /// As for the functions of [`transfer`].
    unsafe fn transfer(
        &self,
        deed: Deed,
        (view, position): (&Tiling, u64),
        (memory, len): (&Tiling, u64),
        call: OpenCall,
    ) -> Outcome<u64> {
        let (Self { file, comm, shared, .. }, is_atomic) = (self, self.is_atomic.get());
        let (place, memory) = (view.runs(position, len), memory.runs(0, len));
        let is_together = deed == Deed::WriteAll && comm.members.len() > 1 && !is_atomic;
        let span =
            is_together.then(|| in_call(call, || transfer::interleaved(comm, view, position, len)));
        is_atomic.then(|| in_call(call, || shared.lock()));
        // SAFETY: the same conditions.
        let done = unsafe {
            match (deed, span.flatten()) {
                (Deed::Read, _) => transfer::read(file, view, position, memory),
                (_, None) => transfer::write(file, place, memory).map(|()| len),
                (_, Some(span)) => {
                    transfer::write_together((file, comm), span, (place, memory), call)
                        .map(|()| len)
                }
            }
        };
        is_atomic.then(|| in_call(call, || shared.unlock()));
        // Another rank may have written this one's bytes, and programs read each other's straight after.
        if is_together { in_call(call, || agree(comm, done)) } else { done }
    }
}
