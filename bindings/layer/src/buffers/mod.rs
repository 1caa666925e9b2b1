//! The buffers that the runtimes of C, C++ and Fortran keep between the program and its descriptors.

pub(crate) mod c;
pub(crate) mod cpp;
pub(crate) mod fortran;

use std::ffi::c_int;
use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::sync::LazyLock;

use self::c::{CStream, OpenStreams};
use self::fortran::FortranUnit;
use crate::loaded::{has_python, has_symbol_in, imports, program_contains};

/// Runtimes whose buffers are out of reach: on C streams that they never use, on ones that they do,
/// and on bare descriptors.
static HAS_STATIC_CPP: LazyLock<bool> = LazyLock::new(|| program_contains(b"basic_filebuf::"));
static HAS_OTHER_CPP: LazyLock<bool> = LazyLock::new(|| {
    has_symbol_in(&["_ZNSt3__113basic_filebuf", "_ZTVNSt3__113basic_filebuf"])
        || program_contains(b"NSt3__113basic_filebuf")
});
static HAS_OTHER_RUNTIME: LazyLock<bool> = LazyLock::new(|| {
    let messages: [&[u8]; 2] = [b"Fortran runtime error", b"forrtl"];
    has_python()
        || imports(&["for_open"])
        || has_symbol_in(&["_FortranAio", "f90io_"])
        || messages.into_iter().any(program_contains)
});

/// Writes them all out.
pub(crate) fn flush() {
    cpp::flush();
    c::flush();
    fortran::flush();
}

/// All that there are. They hold only until the program goes on.
#[derive(Default)]
pub(crate) struct StreamBuffers {
    filebufs: Option<Vec<cpp::Filebuf>>,
}

/// Those of one descriptor. Standard input has one in each language.
pub(crate) struct Holders {
    /// The descriptor, if its C streams have its place. They are looked up for each use, since
    /// another thread may close one.
    streams: Option<c_int>,
    filebufs: Vec<cpp::Filebuf>,
    unit: Option<FortranUnit>,
    /// Whether there may be another, which can be neither flushed nor asked for its place.
    pub are_hidden: bool,
}

impl StreamBuffers {
    pub fn of(&mut self, descriptor: c_int) -> Holders {
        let mut filebufs = self.filebufs.get_or_insert_with(cpp::all).clone();
        let (has_stream, has_buffer) = {
            let streams = OpenStreams::lock();
            filebufs.retain(|filebuf| streams.on(descriptor).any(|stream| filebuf.is_on(stream)));
            (streams.on(descriptor).count() > 0, streams.on(descriptor).any(CStream::has_buffer))
        };
        let is_standard = descriptor <= libc::STDERR_FILENO;
        filebufs.retain(|filebuf| !is_standard || filebuf.has_read());
        let is_unused = filebufs.is_empty() && !has_buffer;
        let may_be_unit = !has_stream || descriptor == 0 && is_unused;
        let found = may_be_unit.then(|| fortran::unit_of(descriptor)).flatten();
        let unit = found.flatten();
        let are_hidden = filebufs.iter().any(|filebuf| !filebuf.is_within_reach())
            || may_be_unit && unit.is_none() && (found.is_some() || *HAS_OTHER_RUNTIME)
            || has_stream
                && filebufs.is_empty()
                && (is_unused && *HAS_STATIC_CPP || *HAS_OTHER_CPP);
        filebufs.retain(|filebuf| filebuf.is_within_reach());
        let streams = (has_stream && filebufs.is_empty() && unit.is_none()).then_some(descriptor);
        Holders { streams, filebufs, unit, are_hidden }
    }
}

impl Holders {
    /// The program's place, unless that is the descriptor's.
    pub fn tell(&self) -> Option<u64> {
        if let Some(descriptor) = self.streams {
            return OpenStreams::lock().on(descriptor).filter_map(CStream::tell).min();
        }
        let filebufs = self.filebufs.iter().map(|filebuf| filebuf.tell());
        filebufs.chain(self.unit.map(FortranUnit::tell)).flatten().min()
    }

    pub fn seek(&self, mut file: &File, position: u64) -> io::Result<()> {
        let has_moved = if let Some(unit) = self.unit {
            unit.seek(position)
        } else if let Some(descriptor) = self.streams {
            OpenStreams::lock().on(descriptor).all(|stream| stream.seek(position))
        } else if self.filebufs.is_empty() {
            file.seek(SeekFrom::Start(position)).is_ok()
        } else {
            self.filebufs.iter().all(|filebuf| filebuf.seek(position))
        };
        if has_moved { Ok(()) } else { Err(io::Error::last_os_error()) }
    }
}
