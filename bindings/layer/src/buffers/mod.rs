//! The buffers that the runtimes of C, C++ and Fortran keep between the program and its descriptors.

pub(crate) mod c;
pub(crate) mod cpp;
pub(crate) mod fortran;

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::sync::LazyLock;

use crate::loaded::{mentions, program_contains};

/// Runtimes whose buffers are out of reach: on C streams that they never use, on ones that they do,
/// and on bare descriptors.
static HAS_STATIC_CPP: LazyLock<bool> = LazyLock::new(|| program_contains(b"basic_filebuf::"));
static HAS_OTHER_CPP: LazyLock<bool> = LazyLock::new(|| {
    mentions(b"NSt3__113basic_filebuf") || program_contains(b"NSt3__113basic_filebuf")
});
static HAS_OTHER_RUNTIME: LazyLock<bool> = LazyLock::new(|| {
    let imports: [&[u8]; 4] = [b"\0for_open\0", b"\0_FortranAio", b"\0f90io_", b"\0Py_BytesMain\0"];
    let messages: [&[u8]; 2] = [b"Fortran runtime error", b"forrtl"];
    imports.into_iter().any(mentions) || messages.into_iter().any(program_contains)
});

/// Writes them all out.
pub(crate) fn flush() {
    cpp::flush();
    c::flush();
    fortran::flush();
}

/// All that there are. They hold only until the program goes on.
#[derive(Default)]
pub(crate) struct Buffers {
    streams: Option<(Vec<c::Stream>, Vec<cpp::Filebuf>)>,
    units: Option<BTreeMap<c_int, fortran::Unit>>,
}

/// Those of one descriptor. Standard input has one in each language.
pub(crate) struct Holders {
    streams: Vec<c::Stream>,
    filebufs: Vec<cpp::Filebuf>,
    unit: Option<fortran::Unit>,
    /// Whether there may be another, which can be neither flushed nor asked for its place.
    pub are_hidden: bool,
}

impl Buffers {
    fn on(&mut self, descriptor: c_int) -> (Vec<c::Stream>, Vec<cpp::Filebuf>) {
        let (streams, filebufs) = self.streams.get_or_insert_with(|| (c::all(), cpp::all()));
        let streams =
            Vec::from_iter(streams.iter().copied().filter(|it| it.descriptor() == descriptor));
        let filebufs =
            filebufs.iter().copied().filter(|it| streams.contains(&it.stream())).collect();
        (streams, filebufs)
    }

    pub fn of(&mut self, descriptor: c_int) -> Holders {
        let (mut streams, mut filebufs) = self.on(descriptor);
        let is_standard = descriptor <= libc::STDERR_FILENO;
        filebufs.retain(|filebuf| !is_standard || filebuf.has_read());
        let is_unused = filebufs.is_empty() && !streams.iter().any(|stream| stream.has_buffer());
        let may_be_unit = streams.is_empty() || descriptor == 0 && is_unused;
        let units = may_be_unit.then(|| self.units.get_or_insert_with(fortran::usual_units));
        let unit = units.and_then(|units| {
            units.get(&descriptor).copied().or_else(|| fortran::unusual_unit(descriptor))
        });
        let are_hidden = filebufs.iter().any(|filebuf| !filebuf.is_within_reach())
            || may_be_unit && unit.is_none() && *HAS_OTHER_RUNTIME
            || !streams.is_empty()
                && filebufs.is_empty()
                && (is_unused && *HAS_STATIC_CPP || *HAS_OTHER_CPP);
        filebufs.retain(|filebuf| filebuf.is_within_reach());
        streams.retain(|_| filebufs.is_empty() && unit.is_none());
        Holders { streams, filebufs, unit, are_hidden }
    }
}

impl Holders {
    /// The program's place, unless that is the descriptor's.
    pub fn tell(&self) -> Option<u64> {
        let streams = self.streams.iter().map(|stream| stream.tell());
        let filebufs = self.filebufs.iter().map(|filebuf| filebuf.tell());
        streams.chain(filebufs).chain(self.unit.map(fortran::Unit::tell)).flatten().min()
    }

    pub fn seek(&self, mut file: &File, position: u64) -> io::Result<()> {
        let has_moved = match self.unit {
            Some(unit) => unit.seek(position),
            None if self.streams.is_empty() && self.filebufs.is_empty() => {
                file.seek(SeekFrom::Start(position)).is_ok()
            }
            None => {
                self.streams.iter().all(|stream| stream.seek(position))
                    && self.filebufs.iter().all(|filebuf| filebuf.seek(position))
            }
        };
        if has_moved { Ok(()) } else { Err(io::Error::last_os_error()) }
    }
}
