//! What a program's file declares of how it will join its job.
//!
//! The program's first process has the last word. But a plan that it overturns costs a second launch,
//! so the launcher reads ahead: ftcore's own ELF note, the libraries that the program needs, and the
//! names of its symbols.

use std::fs::File;
use std::path::Path;

use ftcore_proto::plan::ProgramKind;
use memmap2::Mmap;
use object::NativeEndian;
use object::elf::{DT_NEEDED, FileHeader64, SHT_DYNSYM, SHT_SYMTAB};
use object::read::elf::{Dyn, FileHeader, ProgramHeader, SectionTable, Sym};

type Elf = FileHeader64<NativeEndian>;

/// An ELF note with no contents, as it lies in a file.
#[repr(C)]
pub struct Note {
    owner_len: u32,
    contents_len: u32,
    kind: u32,
    /// With its NUL, and padded to a multiple of four bytes.
    owner: [u8; 8],
}

/// Every program that has ftcore linked into it carries this note. `readelf --notes` shows it.
pub const NOTE: Note = Note { owner_len: 7, contents_len: 0, kind: 1, owner: *b"ftcore\0\0" };

const MPI_STARTS: [&str; 6] = [
    "MPI_Init",
    "MPI_Init_thread",
    "mpi_init_",
    "mpi_init_thread_",
    "mpi_init_f08_",
    "mpi_init_thread_f08_",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Linkage {
    /// It has ftcore in it, or calls `ftcore_init`.
    Native,
    /// It calls `ftcore_init_mpi`.
    OwnMpi,
    /// It starts MPI and no more.
    Mpi,
    /// It is linked with the OpenSHMEM library.
    OpenShmem(ProgramKind),
    /// Such as a script.
    Unknown,
}

impl Linkage {
    pub fn of(program: &Path) -> Self {
        // SAFETY: the map is only read, and a program is not truncated while it is being run.
        let map = File::open(program).and_then(|file| unsafe { Mmap::map(&file) });
        // A file that cannot be read, or is no ELF file, may still run.
        map.ok().and_then(|bytes| Self::of_elf(&bytes).ok()).unwrap_or(Self::Unknown)
    }

    fn of_elf(file: &[u8]) -> object::Result<Self> {
        let header = Elf::parse(file)?;
        if has_note(header, file)? {
            return Ok(Self::Native);
        }
        let sections = header.sections(NativeEndian, file)?;
        let (libraries, symbols) = (libraries(&sections, file)?, symbols(&sections, file)?);
        let needs = |library: &str| libraries.contains(&library.as_bytes());
        let has = |symbol: &str| symbols.contains(&symbol.as_bytes());
        if needs("libftcore-shmem.so.0") {
            return Ok(Self::OpenShmem(match has("shmem_checkpoint_all") {
                true => ProgramKind::Explicit,
                false => ProgramKind::Unmarked,
            }));
        }
        let (is_linked, starts_mpi) = (needs("libftcore.so.0"), MPI_STARTS.into_iter().any(has));
        // The Fortran module imports every call, so there only MPI's names tell anything.
        Ok(if is_linked && has("ftcore_init_mpi") && !has("ftcore_init") {
            Self::OwnMpi
        } else if starts_mpi {
            Self::Mpi
        } else if is_linked && has("ftcore_init") {
            Self::Native
        } else {
            Self::Unknown
        })
    }
}

fn has_note(header: &Elf, file: &[u8]) -> object::Result<bool> {
    let owner = &NOTE.owner[..NOTE.owner_len as usize - 1];
    for segment in header.program_headers(NativeEndian, file)? {
        let Some(mut notes) = segment.notes(NativeEndian, file)? else { continue };
        while let Some(note) = notes.next()? {
            if note.name() == owner && note.n_type(NativeEndian) == NOTE.kind {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// The shared libraries that the program is linked with.
fn libraries<'a>(
    sections: &SectionTable<'a, Elf>,
    file: &'a [u8],
) -> object::Result<Vec<&'a [u8]>> {
    let Some((entries, names)) = sections.dynamic(NativeEndian, file)? else {
        return Ok(Vec::new());
    };
    let names = sections.strings(NativeEndian, file, names)?;
    let needed = entries.iter().filter(|entry| entry.tag32(NativeEndian) == Some(DT_NEEDED));
    needed.map(|entry| entry.string(NativeEndian, names)).collect()
}

/// The program's global symbols, defined or imported. The static table has the functions of an MPI
/// that is linked in.
fn symbols<'a>(sections: &SectionTable<'a, Elf>, file: &'a [u8]) -> object::Result<Vec<&'a [u8]>> {
    let mut names = Vec::new();
    for kind in [SHT_DYNSYM, SHT_SYMTAB] {
        let table = sections.symbols(NativeEndian, file, kind)?;
        for symbol in table.iter().filter(|symbol| !symbol.is_local()) {
            names.push(symbol.name(NativeEndian, table.strings())?);
        }
    }
    Ok(names)
}
