//! Where the program's own global and static variables are.
//!
//! They share its writable segments with what belongs to others: the tables that the loader fills,
//! and those variables of libraries that the linker has moved here, such as `stdout`, `environ` and
//! `optarg`. No access and no restore may touch those.

use std::ffi::{c_int, c_void};
use std::ops::Range;

use ftcore::messaging::{Segment, hash};
use libc::{Elf64_Phdr, PF_W, PT_DYNAMIC, PT_GNU_RELRO, PT_LOAD};

const DT_PLTRELSZ: usize = 2;
const DT_PLTGOT: usize = 3;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_JMPREL: usize = 23;
const WORD: usize = size_of::<usize>();
/// The words that begin the table of `DT_PLTGOT`.
const RESERVED: usize = 3;

/// `Elf64_Rela` is an address, a symbol with a type, and an addend. `Elf64_Sym` is a name and
/// flags, an address, and a size.
type Record = [usize; 3];

pub struct OwnExecutable {
    pub variables: Vec<Segment>,
    /// Its code and its constants.
    read_only: Vec<Segment>,
    /// What the loader writes once, and then protects.
    relocated: Vec<Segment>,
}

fn range_of(header: &Elf64_Phdr) -> Range<usize> {
    header.p_vaddr as usize..(header.p_vaddr + header.p_memsz) as usize
}

fn segment(range: Range<usize>) -> Segment {
    Segment { address: range.start, len: range.len() }
}

unsafe extern "C" fn keep_first(
    object: *mut libc::dl_phdr_info,
    _: usize,
    out: *mut c_void,
) -> c_int {
    // SAFETY: `out` is the local of `OwnExecutable::find`.
    unsafe { *out.cast() = Some(*object) };
    1
}

impl OwnExecutable {
    /// `None` if it is position-independent.
    pub fn find() -> Option<Self> {
        let mut program: Option<libc::dl_phdr_info> = None;
        // SAFETY: the first object is the program, whose headers stay mapped.
        let headers = unsafe {
            libc::dl_iterate_phdr(Some(keep_first), (&raw mut program).cast());
            let program = program.filter(|program| program.dlpi_addr == 0)?;
            std::slice::from_raw_parts(program.dlpi_phdr, program.dlpi_phnum.into())
        };
        let of_type = |kind| headers.iter().filter(move |header| header.p_type == kind);
        let loaded =
            |flag| of_type(PT_LOAD).filter(move |h| h.p_flags & PF_W == flag).map(range_of);
        let mut foreign: Vec<_> =
            [PT_GNU_RELRO, PT_DYNAMIC].into_iter().flat_map(of_type).map(range_of).collect();
        for dynamic in of_type(PT_DYNAMIC) {
            // SAFETY: it is the section that the loader has used.
            foreign.extend(unsafe { filled_by_loader(dynamic.p_vaddr as *const _) });
        }
        foreign.sort_by_key(|range| range.start);
        let mut variables: Vec<_> = loaded(PF_W).flat_map(|all| without(all, &foreign)).collect();
        // A search for an address then mostly ends at the first.
        variables.sort_by_key(|segment| std::cmp::Reverse(segment.len));
        let relocated = of_type(PT_GNU_RELRO).map(range_of).map(segment).collect();
        Some(Self { variables, read_only: loaded(0).map(segment).collect(), relocated })
    }

    pub fn is_constant(&self, address: usize, len: usize) -> bool {
        self.read_only.iter().chain(&self.relocated).any(|part| part.contains(address, len))
    }

    /// Tells one build from another, whose variables may lie elsewhere.
    pub fn build(&self) -> u64 {
        let hash_of = |&Segment { address, len }| {
            // SAFETY: the segment is mapped, and nothing writes it.
            hash::of_bytes(unsafe { std::slice::from_raw_parts(address as *const u8, len) })
        };
        hash::of_words(&self.read_only.iter().map(hash_of).collect::<Vec<_>>())
    }
}

/// The slots for functions of libraries, and the copies of their variables.
unsafe fn filled_by_loader(dynamic: *const [usize; 2]) -> Vec<Range<usize>> {
    // SAFETY: the section ends in a tag of 0, and names tables that are mapped.
    unsafe {
        let entries = (0..).map(|index| *dynamic.add(index)).take_while(|[tag, _]| *tag != 0);
        let value =
            |wanted| entries.clone().find(|[tag, _]| *tag == wanted).map(|[_, value]| value);
        let table = |start, size| match value(start).zip(value(size)) {
            Some((start, size @ 1..)) => {
                std::slice::from_raw_parts(start as *const Record, size / size_of::<Record>())
            }
            _ => &[],
        };
        let slots = table(DT_JMPREL, DT_PLTRELSZ).iter().map(|&[at, ..]| at..at + WORD);
        // Every processor numbers a copy relocation differently, but only that defines its own symbol.
        let copies = table(DT_RELA, DT_RELASZ).iter().filter_map(|&[at, info, _]| {
            let [_, address, size] = *(value(DT_SYMTAB)? as *const Record).add(info >> 32);
            (address == at).then_some(at..at + size)
        });
        slots.chain(copies).chain(value(DT_PLTGOT).map(|at| at..at + RESERVED * WORD)).collect()
    }
}

/// What is left of `all`. The `holes` are in the order of their starts.
fn without(mut all: Range<usize>, holes: &[Range<usize>]) -> Vec<Segment> {
    let mut rest = Vec::new();
    for hole in holes {
        rest.push(all.start..hole.start.min(all.end));
        all.start = all.start.max(hole.end);
    }
    rest.into_iter().chain([all]).filter(|range| !range.is_empty()).map(segment).collect()
}
