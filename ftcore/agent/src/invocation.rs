//! The user's command, as the launcher would have started it for a rank of a job with no spares.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::Path;
use std::process::Command;

use serde::{Deserialize, Serialize};

/// Where a rank is among the program's ranks: all of them, and those on its host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub rank: usize,
    pub ranks: usize,
    pub local_rank: usize,
    pub local_ranks: usize,
}

type Environment = BTreeMap<OsString, OsString>;

fn text<'a>(environment: &'a Environment, name: &str) -> Option<&'a str> {
    environment.get(OsStr::new(name))?.to_str()
}

/// The command of `words`, with the `environment` that the launcher gave the agent. With no `place` the
/// process joins the launcher's own MPI, and so keeps the launcher's numbers.
pub fn command(
    words: &[OsString],
    environment: &[(OsString, OsString)],
    place: Option<Place>,
) -> io::Result<Command> {
    let mut environment: Environment = environment.iter().cloned().collect();
    let (program, arguments) =
        words.split_first().ok_or_else(|| io::Error::other("there is no program to run"))?;
    if let Some(place) = place {
        renumber(&mut environment, place);
        rename(&mut environment, program, arguments);
    }
    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(environment);
    Ok(command)
}

/// Changes a variable only if the launcher has set it.
fn replace(environment: &mut Environment, name: &str, value: impl Into<OsString>) {
    if let Some(old) = environment.get_mut(OsStr::new(name)) {
        *old = value.into();
    }
}

fn renumber(environment: &mut Environment, place: Place) {
    let Place { rank, ranks, local_rank, local_ranks } = place;
    let get = |name| text(environment, name);
    let mut numbers = vec![
        ("OMPI_COMM_WORLD_RANK", rank),
        ("OMPI_COMM_WORLD_SIZE", ranks),
        ("OMPI_COMM_WORLD_LOCAL_RANK", local_rank),
        ("OMPI_COMM_WORLD_LOCAL_SIZE", local_ranks),
        ("OMPI_COMM_WORLD_NODE_RANK", local_rank),
        ("OMPI_APP_CTX_NUM_PROCS", ranks),
        ("OMPI_WORLD_SIZE", ranks),
        ("OMPI_WORLD_LOCAL_SIZE", local_ranks),
        ("OMPI_MCA_num_procs", ranks),
        ("OMPI_MCA_ess_base_vpid", rank),
        ("OMPI_MCA_orte_ess_vpid", rank),
        ("OMPI_MCA_orte_ess_num_procs", ranks),
        ("OMPI_MCA_orte_ess_node_rank", local_rank),
        ("PMIX_RANK", rank),
        ("PMI_RANK", rank),
        ("PMI_SIZE", ranks),
        ("MPI_LOCALRANKID", local_rank),
        ("MPI_LOCALNRANKS", local_ranks),
    ];
    // It counts slots. One host has its cores, but a list of hosts has a slot for each spare too.
    if get("OMPI_COMM_WORLD_LOCAL_SIZE") != get("OMPI_COMM_WORLD_SIZE") {
        numbers.push(("OMPI_UNIVERSE_SIZE", ranks));
    }
    let mut texts = Vec::new();
    let job = get("PMIX_ID").and_then(|id| id.rsplit_once('.'));
    texts.extend(job.map(|(job, _)| ("PMIX_ID", format!("{job}.{rank}"))));
    // Under `mpirun` Slurm's are those of the batch script or of a daemon.
    if get("OMPI_COMM_WORLD_RANK").or(get("MPI_LOCALRANKID")).is_none() {
        numbers.extend([
            ("SLURM_PROCID", rank),
            ("SLURM_LOCALID", local_rank),
            ("SLURM_NTASKS", ranks),
            ("SLURM_NPROCS", ranks),
            ("SLURM_STEP_NUM_TASKS", ranks),
        ]);
        let neighbours = (rank.saturating_sub(local_rank)..).take(local_ranks);
        let neighbours: Vec<_> = neighbours.map(|rank| rank.to_string()).collect();
        texts.push(("SLURM_GTIDS", neighbours.join(",")));
    }
    texts.extend(numbers.into_iter().map(|(name, number)| (name, number.to_string())));
    texts.into_iter().for_each(|(name, value)| replace(environment, name, value));
}

/// Open MPI tells a process its command, which was the agent's.
fn rename(environment: &mut Environment, program: &OsStr, arguments: &[OsString]) {
    replace(environment, "OMPI_COMMAND", Path::new(program).file_name().unwrap_or(program));
    replace(environment, "OMPI_ARGV", arguments.join(OsStr::new(" ")));
    if arguments.is_empty() {
        environment.remove(OsStr::new("OMPI_ARGV"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLACE: Place = Place { rank: 3, ranks: 4, local_rank: 1, local_ranks: 2 };

    /// Both environments are `NAME=VALUE`, sorted and with `;` between.
    fn environment_of(words: &str, given: &str, place: Option<Place>) -> String {
        let words: Vec<OsString> = words.split(' ').map(Into::into).collect();
        let given = given.split(';').filter_map(|entry| entry.split_once('='));
        let given: Vec<_> = given.map(|(name, value)| (name.into(), value.into())).collect();
        let command = command(&words, &given, place).unwrap();
        let entries = command
            .get_envs()
            .map(|(name, value)| format!("{}={}", name.display(), value.unwrap().display()));
        entries.collect::<Vec<_>>().join(";")
    }

    #[test]
    fn a_spare_takes_the_numbers_of_its_rank() {
        let given = "OMPI_ARGV=--ftcore-agent x;OMPI_COMMAND=ftrma;OMPI_COMM_WORLD_LOCAL_SIZE=3;\
                     OMPI_COMM_WORLD_RANK=4;OMPI_COMM_WORLD_SIZE=5;OMPI_UNIVERSE_SIZE=5;PMIX_ID=7.4;\
                     SLURM_PROCID=0";
        assert_eq!(
            environment_of("/bin/x a b", given, Some(PLACE)),
            "OMPI_ARGV=a b;OMPI_COMMAND=x;OMPI_COMM_WORLD_LOCAL_SIZE=2;OMPI_COMM_WORLD_RANK=3;\
             OMPI_COMM_WORLD_SIZE=4;OMPI_UNIVERSE_SIZE=4;PMIX_ID=7.3;SLURM_PROCID=0"
        );
        assert_eq!(environment_of("x", given, None), given);
    }

    #[test]
    fn slurms_numbers_are_the_ranks_only_under_srun() {
        let slurm = "PMI_RANK=4;SLURM_GTIDS=2,3,4;SLURM_NTASKS=5;SLURM_PROCID=4";
        assert_eq!(
            environment_of("x", slurm, Some(PLACE)),
            "PMI_RANK=3;SLURM_GTIDS=2,3;SLURM_NTASKS=4;SLURM_PROCID=3"
        );
        assert_eq!(
            environment_of("x", &format!("MPI_LOCALRANKID=2;{slurm}"), Some(PLACE)),
            "MPI_LOCALRANKID=1;PMI_RANK=3;SLURM_GTIDS=2,3,4;SLURM_NTASKS=5;SLURM_PROCID=4"
        );
    }
}
