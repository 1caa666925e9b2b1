//! Names the shared library as it is installed, and lets it find an MPI under any prefix.

#[path = "../address.rs"]
mod address;

fn main() {
    address::link_at(0x40f1_0000_0000);
    println!("cargo::rerun-if-env-changed=MPICC");
    println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libftcore-shmem.so.0");
    // Its own calls of the C library must not go to a preloaded MPI layer, nor to the program.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-Bsymbolic-functions");
    let directories = build_probe_mpi::probe().into_iter().flat_map(|mpi| mpi.lib_paths);
    for directory in directories.filter(|directory| !directory.starts_with("/usr/lib")) {
        println!("cargo::rustc-link-arg-cdylib=-Wl,-rpath,{}", directory.display());
    }
}
