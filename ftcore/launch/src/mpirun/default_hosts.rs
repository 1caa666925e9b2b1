//! The hosts that a launcher takes if it is given none.

use std::io;
use std::path::{Path, PathBuf};

use ftcore_proto::error::{Error, Result};
use ftcore_proto::topology::Host;

use super::implementation::MpiImplementation;
use super::launcher::Launcher;
use crate::topology::hosts_of_file;

/// The variables that name the file, for Open MPI 4 and 5 and for Hydra.
pub(super) const OPEN_MPI: [&str; 2] =
    ["OMPI_MCA_orte_default_hostfile", "PRTE_MCA_prte_default_hostfile"];
pub(super) const HYDRA: &str = "HYDRA_HOST_FILE";

/// Its lines that say something. A file that does not exist has none.
fn lines(path: &Path) -> Result<Vec<String>> {
    let bytes = match std::fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        read => {
            read.map_err(|why| Error::input(format!("cannot read {}: {why}", path.display())))?
        }
    };
    let text = String::from_utf8_lossy(&bytes);
    let lines = text.lines().map(|line| line.split('#').next().unwrap_or_default().trim());
    Ok(lines.filter(|line| !line.is_empty()).map(Into::into).collect())
}

/// Open MPI's file, by its settings or at its usual place. `product` begins its files' names.
fn file_of(launcher: &Launcher, product: &str, user: &str, key: &str) -> Result<Option<PathBuf>> {
    if let Some(named) = OPEN_MPI.iter().find_map(|name| launcher.setting(name)) {
        return Ok(Some(named.into()));
    }
    let installed = launcher.mpirun.path.canonicalize()?;
    let settings = match installed.ancestors().nth(2).unwrap_or("/".as_ref()) {
        prefix if prefix == "/usr" => Path::new("/etc").join(product),
        prefix => prefix.join("etc"),
    };
    let own = dirs::home_dir().map(|home| home.join(user).join("mca-params.conf"));
    for file in own.into_iter().chain([settings.join(format!("{product}-mca-params.conf"))]) {
        let value = |line: &String| {
            let (name, value) = line.split_once('=')?;
            (name.trim() == key).then(|| value.trim().trim_matches('"').into())
        };
        if let Some(named) = lines(&file)?.iter().rev().find_map(value) {
            return Ok(Some(named));
        }
    }
    Ok(Some(settings.join(format!("{product}-default-hostfile"))).filter(|usual| usual.exists()))
}

pub(crate) fn find(launcher: &Launcher) -> Result<Option<Vec<Host>>> {
    let file = match launcher.mpirun.implementation {
        _ if launcher.mpirun.is_srun => None,
        MpiImplementation::OpenMpi4 => {
            file_of(launcher, "openmpi", ".openmpi", "orte_default_hostfile")?
        }
        MpiImplementation::OpenMpi5 => file_of(launcher, "prte", ".prte", "prte_default_hostfile")?,
        MpiImplementation::Mpich => launcher.setting(HYDRA).map(Into::into),
        MpiImplementation::Other => None,
    };
    match file.filter(|file| !["", "none"].iter().any(|word| file.as_os_str() == *word)) {
        Some(file) if !file.exists() || !lines(&file)?.is_empty() => {
            let unusable =
                |why| Error::input(format!("the default host file {}: {why}", file.display()));
            hosts_of_file(&file).map(Some).map_err(unusable)
        }
        _ => Ok(None),
    }
}
