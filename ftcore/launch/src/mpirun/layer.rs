//! Finds the layer that takes a program's MPI calls, and has it preloaded.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use ftcore_os::connection::{
    ASIDE_VARIABLE, LAYER_VARIABLE, LOGS_VARIABLE, QUIET_VARIABLE, STDIN_FILE_VARIABLE,
    UNSEEN_VARIABLE,
};
use ftcore_proto::error::{Error, Result};
use ftcore_proto::hash;
use ftcore_proto::plan::{Joining, Plan};
use tempfile::NamedTempFile;

use super::implementation::MpiImplementation;

/// Its path under the prefix that ftrma is installed in.
pub(crate) fn installed_name(mpi: MpiImplementation) -> &'static str {
    if mpi.is_open_mpi() {
        "lib/ftrma/libftcore-openmpi.so"
    } else {
        "lib/ftrma/libftcore-mpich.so"
    }
}

/// The layer for this MPI: where `make install` puts it, beside a command that has just been built, or
/// else the one that is `embedded` in the command.
pub(crate) fn find(mpi: MpiImplementation, embedded: &[u8]) -> Result<Option<PathBuf>> {
    let directory = std::env::current_exe()?.with_file_name("");
    let installed = directory.with_file_name(installed_name(mpi));
    let is_built =
        MpiImplementation::own().is_some_and(|own| own.is_open_mpi() == mpi.is_open_mpi());
    let built = ["deps/libftcore_mpi.so", "libftcore_mpi.so"].map(|name| directory.join(name));
    let mut places = [installed].into_iter().chain(built.into_iter().filter(|_| is_built));
    match places.find(|path| path.is_file()) {
        None if is_built && !embedded.is_empty() => unpack(embedded).map(Some),
        found => Ok(found),
    }
}

/// It goes in the user's cache, which on a cluster all hosts see.
fn unpack(layer: &[u8]) -> Result<PathBuf> {
    let cache = dirs::cache_dir().map(|cache| cache.join("ftrma"));
    let cache = cache
        .ok_or_else(|| Error::input("the interception library needs HOME or XDG_CACHE_HOME"))?;
    let path = cache.join(format!("libftcore-{:016x}.so", hash::of_bytes(layer)));
    let write = || -> io::Result<()> {
        fs::create_dir_all(&cache)?;
        let mut file = NamedTempFile::new_in(&cache)?;
        file.write_all(layer)?;
        Ok(file.persist(&path).map(drop)?)
    };
    if !fs::read(&path).is_ok_and(|there| there == layer) {
        write().map_err(|why| {
            let cache = cache.display();
            Error::input(format!(
                "cannot put the interception library in {cache}: {why}; set XDG_CACHE_HOME"
            ))
        })?;
    }
    Ok(path)
}

/// The variables that have the agent of each process preload the plan's layer.
pub(crate) fn variables(
    plan: &Plan,
    is_repeated: bool,
    wants_logs: bool,
) -> Vec<(&'static str, OsString)> {
    let quiet = if is_repeated { 0 } else { plan.app_ranks() };
    let mut variables = vec![(QUIET_VARIABLE, quiet.to_string().into())];
    variables.extend(Path::new("/dev/stdin").is_file().then(|| (STDIN_FILE_VARIABLE, "1".into())));
    let Some(path) = &plan.layer else {
        return if plan.is_openshmem { variables } else { Vec::new() };
    };
    variables.extend((plan.joining == Joining::Unseen).then(|| (UNSEEN_VARIABLE, "1".into())));
    let manner = if plan.is_layer_aside {
        Some(ASIDE_VARIABLE)
    } else {
        wants_logs.then_some(LOGS_VARIABLE)
    };
    variables.extend(manner.map(|name| (name, "1".into())));
    // The loader splits its list of libraries at spaces, but not its list of directories.
    match path.parent().zip(path.file_name()).filter(|_| path.to_string_lossy().contains(' ')) {
        Some((directory, name)) => {
            let others = std::env::var_os("LD_LIBRARY_PATH").map(|list| [":".into(), list]);
            let mut list = directory.as_os_str().to_owned();
            list.extend(others.into_iter().flatten());
            variables.extend([("LD_LIBRARY_PATH", list), (LAYER_VARIABLE, name.into())]);
        }
        None => variables.push((LAYER_VARIABLE, path.into())),
    }
    // Python orders its sets by a hash that each process would seed afresh, and so would a replay.
    let seed = ("PYTHONHASHSEED", (std::process::id()).to_string().into());
    let python = [seed, ("PYTHONUNBUFFERED", "1".into())];
    let is_wanted =
        |(name, _): &(_, _)| std::env::var_os(name).is_none() && plan.joining != Joining::Unseen;
    variables.extend(python.into_iter().filter(is_wanted));
    variables
}
