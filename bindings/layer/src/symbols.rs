//! The dynamic section and the symbols of a program or a library, as the loader has mapped them.

use std::ffi::CStr;

use object::elf::{self, Dyn64, FileHeader64, Rela64, Sym64};
use object::read::elf::{Dyn, GnuHashTable, HashTable, Sym};
use object::{NativeEndian, StringTable, pod};

type LoadedHeader = FileHeader64<NativeEndian>;

/// One loaded file. It is only lent to a callback of the loader, which keeps it mapped meanwhile.
pub(crate) struct LoadedFile<'a> {
    /// Empty for the program.
    pub path: &'a CStr,
    /// What the loader has added to the file's addresses.
    bias: u64,
    segments: &'a [libc::Elf64_Phdr],
}

impl<'a> LoadedFile<'a> {
    /// # Safety
    /// `dl_iterate_phdr` has given `info` to a callback, and that does not return during `'a`.
    pub unsafe fn new(info: &'a libc::dl_phdr_info) -> Self {
        // SAFETY: the loader gives a name that ends in a NUL, and this many headers.
        let (path, segments) = unsafe {
            let segments = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            (CStr::from_ptr(info.dlpi_name), segments)
        };
        Self { path, bias: info.dlpi_addr, segments }
    }

    /// The segments that hold code and constants.
    pub fn constants(&self) -> impl Iterator<Item = &'a [u8]> {
        let is_constant =
            |it: &&libc::Elf64_Phdr| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_W == 0;
        self.segments.iter().filter(is_constant).filter_map(|it| self.bytes(it.p_vaddr, None))
    }

    /// `len` bytes at one of the file's own addresses, or (`None`) the rest of that segment. Only for
    /// constants and the loader's tables, which nobody writes once the file is loaded.
    fn bytes(&self, address: u64, len: Option<u64>) -> Option<&'a [u8]> {
        let segment = self.segments.iter().find(|it| {
            it.p_type == libc::PT_LOAD
                && it.p_flags & libc::PF_R != 0
                && (it.p_vaddr..it.p_vaddr + it.p_filesz).contains(&address)
        })?;
        let rest = segment.p_vaddr + segment.p_filesz - address;
        let (start, len) = (self.bias.wrapping_add(address), len.unwrap_or(rest).min(rest));
        // SAFETY: the range is inside a readable segment, which stays mapped.
        Some(unsafe { std::slice::from_raw_parts(start as *const u8, len as usize) })
    }

    /// The values of the dynamic section's entries with this tag.
    fn values(&self, tag: u32) -> impl Iterator<Item = u64> {
        let dynamic = self.segments.iter().find(|it| it.p_type == libc::PT_DYNAMIC);
        let bytes = dynamic.and_then(|it| self.bytes(it.p_vaddr, Some(it.p_filesz)));
        let entries = array::<Dyn64<NativeEndian>>(bytes).iter();
        entries
            .take_while(|entry| entry.tag32(NativeEndian) != Some(elf::DT_NULL))
            .filter(move |entry| entry.tag32(NativeEndian) == Some(tag))
            .map(|entry| entry.d_val(NativeEndian))
    }

    /// The table whose address the dynamic section has under this tag.
    fn table(&self, tag: u32, len: Option<u64>) -> Option<&'a [u8]> {
        let address = self.values(tag).next()?;
        // The loader adds the bias to these addresses, unless the section is read-only.
        self.bytes(address.checked_sub(self.bias).unwrap_or(address), len)
    }

    fn strings(&self) -> StringTable<'a> {
        let bytes =
            self.table(elf::DT_STRTAB, self.values(elf::DT_STRSZ).next()).unwrap_or_default();
        StringTable::new(bytes, 0, bytes.len() as u64)
    }

    /// The libraries that it is linked with.
    pub fn needed(&self) -> impl Iterator<Item = &'a [u8]> {
        let strings = self.strings();
        self.values(elf::DT_NEEDED).filter_map(move |offset| strings.get(offset as u32).ok())
    }

    /// No entry has the length of the symbol table, but a hash table implies it. One that is empty does
    /// not. The file then defines nothing, and each symbol that it imports has a relocation.
    fn symbol_count(&self) -> u32 {
        let gnu = self.table(elf::DT_GNU_HASH, None).and_then(|bytes| {
            GnuHashTable::<LoadedHeader>::parse(NativeEndian, bytes)
                .ok()?
                .symbol_table_length(NativeEndian)
        });
        let classic =
            || HashTable::<LoadedHeader>::parse(NativeEndian, self.table(elf::DT_HASH, None)?).ok();
        gnu.or_else(|| classic().map(|table| table.symbol_table_length())).unwrap_or_else(|| {
            let tables = [(elf::DT_RELA, elf::DT_RELASZ), (elf::DT_JMPREL, elf::DT_PLTRELSZ)]
                .map(|(table, size)| self.table(table, self.values(size).next()));
            let relocations = tables.into_iter().flat_map(array::<Rela64<NativeEndian>>);
            relocations.map(|it| it.r_sym(NativeEndian, false) + 1).max().unwrap_or(0)
        })
    }

    fn symbols(&self) -> &'a [Sym64<NativeEndian>] {
        let len = u64::from(self.symbol_count()) * size_of::<Sym64<NativeEndian>>() as u64;
        array(self.table(elf::DT_SYMTAB, Some(len)))
    }

    /// The symbols that it takes from other files.
    pub fn imports(&self) -> impl Iterator<Item = &'a [u8]> {
        let strings = self.strings();
        let undefined = self.symbols().iter().filter(|symbol| symbol.is_undefined(NativeEndian));
        undefined.filter_map(move |symbol| symbol.name(NativeEndian, strings).ok())
    }

    /// The symbols that it imports or defines.
    pub fn names(&self) -> impl Iterator<Item = &'a [u8]> {
        let strings = self.strings();
        self.symbols().iter().filter_map(move |symbol| symbol.name(NativeEndian, strings).ok())
    }
}

fn array<T: pod::Pod>(bytes: Option<&[u8]>) -> &[T] {
    let cast = |bytes| pod::slice_from_bytes(bytes, <[u8]>::len(bytes) / size_of::<T>()).ok();
    bytes.and_then(cast).map_or(&[], |(array, _)| array)
}
