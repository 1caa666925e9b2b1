//! MPI's functions, by the chapters of its standard.

mod attributes;
mod collective;
mod communicators;
mod completion;
mod environment;
#[cfg(open_mpi)]
mod fortran;
mod groups;
mod neighborhood;
mod one_sided;
mod point_to_point;
mod topology;
mod windows;

mod traps {
    export!(MPI_File_close(file: *mut usize) -> std::ffi::c_int, |host| {
        // SAFETY: it points to a handle, which for a file is a pointer in every MPI.
        unsafe { file.as_ref() }.copied().into_iter().for_each(ftcore_layer::mpi_files::note_closed);
        host()
    });

    include!(concat!(env!("OUT_DIR"), "/traps.rs"));
}
