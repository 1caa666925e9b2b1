//! The functions of `shmem.h`, by the chapters of the specification.

/// Invokes `$family!(NAME, TYPE)` for each type of a table.
macro_rules! for_types {
    (real, $family:ident) => {
        for_types!($family: "_float" f32, "_double" f64);
    };
    (signed, $family:ident) => {
        for_types!($family: "_int" i32, "_long" i64, "_longlong" i64);
    };
    (standard, $family:ident) => {
        for_types!(signed, $family);
        for_types!($family: "_uint" u32, "_ulong" u64, "_ulonglong" u64, "_int32" i32, "_int64" i64,
            "_uint32" u32, "_uint64" u64, "_size" usize, "_ptrdiff" isize);
    };
    (short, $family:ident) => {
        for_types!($family: "_short" i16, "_ushort" u16);
    };
    ($family:ident: $($name:literal $type:ty),*) => {
        $($family!($name, $type);)*
    };
}

mod atomics;
mod collectives;
mod locks;
mod memory;
mod recovery;
mod rma;
mod setup;
mod waits;
