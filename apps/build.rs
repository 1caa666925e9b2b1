//! Lets the command find an MPI and a BLAS under any prefix, with no `LD_LIBRARY_PATH`.

fn main() {
    println!("cargo::rerun-if-env-changed=MPICC");
    let mpi = build_probe_mpi::probe().into_iter().flat_map(|mpi| mpi.lib_paths);
    let blas = pkg_config::Config::new().cargo_metadata(false).env_metadata(true).probe("openblas");
    let directories = mpi.chain(blas.into_iter().flat_map(|blas| blas.link_paths));
    for directory in directories.filter(|directory| !directory.starts_with("/usr/lib")) {
        println!("cargo::rustc-link-arg=-Wl,-rpath,{}", directory.display());
    }
}
