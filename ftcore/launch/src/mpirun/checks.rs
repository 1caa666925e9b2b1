//! Refuses programs and flags that the launcher cannot run, before anything is started.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use ftcore_agent::invocation::AppContext;
use ftcore_proto::error::{Error, Result};

use super::implementation::{self, Installed, MpiImplementation};
use super::linkage::Linkage;
use crate::options::mpirun::{Family, MpirunRequests};

/// The program of the `first` context, and those of the others.
pub(super) fn find_programs(
    asked: &MpirunRequests,
    first: &OsStr,
) -> Result<(PathBuf, Vec<PathBuf>)> {
    let find = |name: &OsStr, context: &AppContext| {
        implementation::find_in(name.as_ref(), context)
            .ok_or_else(|| Error::input(format!("cannot run {}: no such program", name.display())))
    };
    let first = find(first, asked.contexts.first().unwrap_or(&AppContext::default()))?;
    let others = asked.contexts.iter().skip(1).map(|context| find(&context.words[0], context));
    Ok((first, others.collect::<Result<_>>()?))
}

/// Refuses several programs that cannot be one job.
pub(super) fn linkage(first: &Path, others: &[PathBuf]) -> Result<Linkage> {
    let own = Linkage::of(first);
    let suits = |other| match (own, other) {
        // A spare of such a program runs it before it knows its rank.
        (Linkage::Native, _) | (_, Linkage::Native) => false,
        (Linkage::Mpi | Linkage::Unknown, Linkage::Mpi) | (_, Linkage::Unknown) => true,
        _ => own == other,
    };
    let linkages: Vec<_> = others.iter().map(|other| Linkage::of(other)).collect();
    match others.iter().zip(&linkages).find(|&(_, &other)| !suits(other)) {
        Some((other, _)) => Err(Error::input(format!(
            "{} and {} cannot be one job: `:` is for MPI programs, or for OpenSHMEM programs",
            first.display(),
            other.display()
        ))),
        None => {
            Ok([own].into_iter().chain(linkages).find(|&it| it != Linkage::Unknown).unwrap_or(own))
        }
    }
}

/// Refuses a flag that means nothing to this launcher.
pub(super) fn check(asked: &MpirunRequests, mpirun: &Installed) -> Result<()> {
    let Installed { implementation, is_srun, path, name } = mpirun;
    let has_labels = asked.label.is_some() || asked.output_directory.is_some();
    if has_labels && !is_srun && *implementation == MpiImplementation::Other {
        return Err(Error::input(format!(
            "--tag-output, -prepend-rank and --output-filename do not work with {name}"
        )));
    }
    asked.needs.iter().try_for_each(|(flag, family)| {
        let owner = match family {
            Family::OpenMpi if implementation.is_open_mpi() => return Ok(()),
            Family::OpenMpiLauncher if implementation.is_open_mpi() && !is_srun => return Ok(()),
            Family::Hydra if *implementation == MpiImplementation::Mpich && !is_srun => {
                return Ok(());
            }
            Family::OpenMpi | Family::OpenMpiLauncher => "Open MPI's mpirun",
            Family::Hydra => "Hydra",
        };
        Err(Error::input(format!("{flag} is for {owner}, but the launcher is {}", path.display())))
    })
}
