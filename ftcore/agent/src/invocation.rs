//! The user's command, as the launcher would have started it for a rank of a job with no spares.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use ftcore_os::connection::{self, RANK_VARIABLES};
use rustix::thread::CpuSet;
use serde::{Deserialize, Serialize};

use crate::binding::{CoreBinding, Processors};

/// Has the job's [`JobDescription`]. Unlike an argument, other users cannot read it.
pub const VARIABLE: &str = "FTCORE_INVOCATION";
pub const THREAD_VARIABLES: [&str; 3] =
    ["RAYON_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"];

/// Where a rank is among the program's ranks: all of them, and those on its host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RankPlacement {
    pub rank: usize,
    pub ranks: usize,
    pub local_rank: usize,
    pub local_ranks: usize,
}

/// One of the programs of a job, and its ranks, which follow those of the one before.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AppContext {
    /// The last context has all that are left, whatever this says.
    pub ranks: usize,
    /// Empty for the command that the agent was given.
    pub words: Vec<OsString>,
    pub variables: Environment,
    pub directory: Option<PathBuf>,
}

/// What the user has asked for each rank. All agents get the same.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct JobDescription {
    pub contexts: Vec<AppContext>,
    pub binding: Option<CoreBinding>,
    pub reports_binding: bool,
    /// If a command that starts with no [`RankPlacement`] is a program of ftcore's own: its threads. Such a
    /// one is bound only if that was asked for.
    pub native_threads: Option<usize>,
}

pub type Environment = BTreeMap<OsString, OsString>;

impl JobDescription {
    /// The value for [`VARIABLE`].
    pub fn encode(&self) -> io::Result<String> {
        let bytes = postcard::to_allocvec(self).map_err(io::Error::other)?;
        Ok(bytes.iter().map(|byte| format!("{byte:02x}")).collect())
    }

    fn decode(value: Option<OsString>) -> io::Result<Self> {
        let Some(value) = value else { return Ok(Self::default()) };
        let byte = |pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
        let bytes: Option<Vec<u8>> = value.as_encoded_bytes().chunks(2).map(byte).collect();
        let description = bytes.and_then(|bytes| postcard::from_bytes(&bytes).ok());
        description.ok_or_else(|| io::Error::other(format!("{VARIABLE} is damaged")))
    }

    /// The number of the context that has this rank.
    fn context_of(&self, rank: usize) -> usize {
        let earlier = &self.contexts[..self.contexts.len().saturating_sub(1)];
        let ends = earlier.iter().scan(0, |end, context| {
            *end += context.ranks;
            Some(*end)
        });
        ends.take_while(|&end| end <= rank).count()
    }
}

fn text<'a>(environment: &'a Environment, name: &str) -> Option<&'a str> {
    environment.get(OsStr::new(name))?.to_str()
}

/// The command of `words`, with the `environment` that the launcher gave the agent. With no `place` the
/// process joins the launcher's own MPI, and so keeps the launcher's numbers.
pub fn command(
    words: &[OsString],
    environment: &[(OsString, OsString)],
    place: Option<RankPlacement>,
) -> io::Result<Command> {
    let mut environment: Environment = environment.iter().cloned().collect();
    let description = JobDescription::decode(environment.remove(OsStr::new(VARIABLE)))?;
    let seat = place.unwrap_or_else(|| launchers_place(&environment));
    let number = description.context_of(seat.rank);
    let context = description.contexts.get(number).cloned().unwrap_or_default();
    let words = if context.words.is_empty() { words } else { &context.words };
    let (program, arguments) =
        words.split_first().ok_or_else(|| io::Error::other("there is no program to run"))?;
    let mut command = Command::new(program);
    if let Some(place) = place {
        renumber(&mut environment, place);
        rename(&mut environment, program, arguments);
        recount(&mut environment, &description.contexts, number);
    }
    if let Some(directory) = &context.directory {
        // Otherwise the error would be taken for the program's.
        let unusable = |why| io::Error::other(format!("--wdir {}: {why}", directory.display()));
        directory.join(".").metadata().map_err(unusable)?;
        command.current_dir(directory);
        environment.insert("PWD".into(), directory.into());
        replace(&mut environment, "OMPI_MCA_initial_wdir", directory);
    }
    let native_threads = description.native_threads.filter(|_| place.is_none());
    for (name, threads) in native_threads.iter().flat_map(|n| THREAD_VARIABLES.map(|it| (it, n))) {
        environment.entry(name.into()).or_insert(threads.to_string().into());
    }
    environment.insert("FTCORE_APPNUM".into(), number.to_string().into());
    environment.extend(context.variables);
    let binding = description.binding.filter(|it| native_threads.is_none() || it.limit.is_none());
    let cpus = cpus_of(binding, seat)?;
    if description.reports_binding {
        report(seat.rank, cpus.as_deref())?;
    }
    if let Some(set) = cpus.as_deref().map(set_of) {
        // SAFETY: it makes one system call, and allocates nothing.
        unsafe { command.pre_exec(move || Ok(rustix::thread::sched_setaffinity(None, &set)?)) };
    }
    command.args(arguments).env_clear().envs(environment);
    Ok(command)
}

/// The processors that [`command`] binds this rank to, if any. Binding the agent's own threads to
/// them changes no later answer.
pub fn cores(place: RankPlacement) -> io::Result<Option<CpuSet>> {
    let description = JobDescription::decode(std::env::var_os(VARIABLE))?;
    Ok(cpus_of(description.binding, place)?.as_deref().map(set_of))
}

fn cpus_of(binding: Option<CoreBinding>, place: RankPlacement) -> io::Result<Option<Vec<usize>>> {
    let Some(binding) = binding else { return Ok(None) };
    Ok(Processors::own()?.choose(binding, place.local_rank, place.local_ranks))
}

fn set_of(cpus: &[usize]) -> CpuSet {
    let mut set = CpuSet::new();
    cpus.iter().for_each(|&cpu| set.set(cpu));
    set
}

fn list(numbers: impl Iterator<Item = usize>, separator: &str) -> String {
    numbers.map(|number| number.to_string()).collect::<Vec<_>>().join(separator)
}

fn report(rank: usize, cpus: Option<&[usize]>) -> io::Result<()> {
    let state = cpus.map_or("is not bound".into(), |cpus| {
        format!("bound to processors {}", list(cpus.iter().copied(), ","))
    });
    let (host, pid) = (connection::host_name(), std::process::id());
    io::stderr().write_all(format!("[{host}:{pid}] MCW rank {rank} {state}\n").as_bytes())
}

/// The process's place in the launcher's world, which has the spares too.
fn launchers_place(environment: &Environment) -> RankPlacement {
    let number = |names: &[&str]| names.iter().find_map(|it| text(environment, it)?.parse().ok());
    let tasks = text(environment, "SLURM_GTIDS").map(|tasks| tasks.split(',').count());
    RankPlacement {
        rank: number(&RANK_VARIABLES).unwrap_or(0),
        ranks: number(&["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_NTASKS"]).unwrap_or(1),
        local_rank: number(&["OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"])
            .unwrap_or(0),
        local_ranks: number(&["OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"])
            .or(tasks)
            .unwrap_or(1),
    }
}

/// Changes a variable only if the launcher has set it.
fn replace(environment: &mut Environment, name: &str, value: impl Into<OsString>) {
    if let Some(old) = environment.get_mut(OsStr::new(name)) {
        *old = value.into();
    }
}

fn renumber(environment: &mut Environment, place: RankPlacement) {
    let RankPlacement { rank, ranks, local_rank, local_ranks } = place;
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
        texts.push(("SLURM_GTIDS", list(neighbours, ",")));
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

/// Open MPI knows of one context, the agents'.
fn recount(environment: &mut Environment, contexts: &[AppContext], number: usize) {
    if contexts.len() > 1 {
        replace(environment, "OMPI_NUM_APP_CTX", contexts.len().to_string());
        replace(environment, "OMPI_MCA_orte_app_num", number.to_string());
        replace(environment, "OMPI_APP_CTX_NUM_PROCS", list(contexts.iter().map(|c| c.ranks), " "));
        // It gives 0 for each.
        replace(environment, "OMPI_FIRST_RANKS", list(contexts.iter().map(|_| 0), " "));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLACE: RankPlacement = RankPlacement { rank: 3, ranks: 4, local_rank: 1, local_ranks: 2 };

    /// Both environments are `NAME=VALUE`, sorted and with `;` between.
    fn environment_of(words: &str, given: &str, place: Option<RankPlacement>) -> String {
        let words: Vec<OsString> = words.split(' ').map(Into::into).collect();
        let given = given.split(';').filter_map(|entry| entry.split_once('='));
        let given: Vec<_> = given.map(|(name, value)| (name.into(), value.into())).collect();
        let command = command(&words, &given, place).unwrap();
        let entries = command
            .get_envs()
            .filter(|&(name, _)| name != "FTCORE_APPNUM")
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
    fn the_context_follows_the_rank_and_not_the_launchers_number() {
        let first = AppContext { ranks: 3, ..AppContext::default() };
        let second = AppContext {
            ranks: 1,
            words: vec!["y".into(), "b".into()],
            variables: [("A".into(), "2".into())].into(),
            directory: Some("/".into()),
        };
        let description =
            JobDescription { contexts: vec![first, second], ..JobDescription::default() };
        let given =
            format!("A=1;{VARIABLE}={};OMPI_COMMAND=z;PMI_RANK=4", description.encode().unwrap());
        let of = |rank| environment_of("x", &given, Some(RankPlacement { rank, ..PLACE }));
        assert_eq!(of(2), "A=1;OMPI_COMMAND=x;PMI_RANK=2");
        assert_eq!(of(3), "A=2;OMPI_COMMAND=y;PMI_RANK=3;PWD=/");
    }

    #[test]
    fn only_a_native_program_is_given_threads_and_only_where_the_user_gave_none() {
        let description = JobDescription { native_threads: Some(4), ..JobDescription::default() };
        let given = format!("{VARIABLE}={};OMP_NUM_THREADS=2", description.encode().unwrap());
        assert_eq!(environment_of("x", &given, Some(PLACE)), "OMP_NUM_THREADS=2");
        assert_eq!(
            environment_of("x", &given, None),
            "OMP_NUM_THREADS=2;OPENBLAS_NUM_THREADS=4;RAYON_NUM_THREADS=4"
        );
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
