//! With no fault, programs and job scripts do under `ftrma run` what they do under `mpirun`.

mod harness;

use std::path::Path;
use std::process::Command;

use harness::{Program, Running, Tree, assert_same, tree};

/// The launcher's variables that name its job, its addresses and its directories, and those that
/// docs/mpi-programs.md lists as ours. Each is the start of a name.
const DIFFERING: &str = "FTCORE_|LD_PRELOAD|PYTHONHASHSEED|PYTHONUNBUFFERED|HWLOC_|UCX_|OMPI_MCA_|\
    PRTE_MCA_|PMIX_(NAMESPACE|ID|SERVER|SYSTEM|DSTORE|MCA)|PMI_FD|OMPI_FILE_LOCATION|OMPI_ARGV|\
    ORTE_SCHIZO|TEST_DIRECTORY|PWD|_=";

/// Each is run by `bash`, with the program as `$0`.
const SCRIPTS: [&str; 10] = [
    "exec $0 describe",
    "env | grep -Ev \"^($DIFFERING)\" | sort >environment.$RANK; exec $0 nothing",
    // The masks' upper halves have the C library's own signals.
    "sed -nE 's/(Sig(Blk|Ign):).{9}/\\1/p; /^Cpus/p' /proc/self/status >status.$RANK; exec $0 nothing",
    "echo start >>starts; $0 work $RANK | sort >out.$RANK && echo end >>ends",
    "module load mpi && exec $0 ring 20",
    "echo rank $RANK runs no MPI",
    "exec $0 atexit",
    "exec $0 pthread_exit",
    "exec $0 exec",
    "exec $0 abort 0",
];

/// Its status, its sorted lines and its files.
fn run(launcher: Command, flags: &str, script: &str, program: &Path) -> (i32, Vec<String>, Tree) {
    let directory = tempfile::tempdir().unwrap();
    let script = format!("RANK=${{OMPI_COMM_WORLD_RANK:-$PMI_RANK}}; {script}");
    let job = Running::command(launcher, |command, _| {
        command.args(flags.split_whitespace()).args(["bash", "-c", &script]).arg(program);
        command
            .envs(["OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"].map(|it| (it, "1")));
        command.envs([("DIFFERING", DIFFERING), ("BASH_FUNC_module%%", "() { :; }")]);
        command.env("OMP_NUM_THREADS", "3").current_dir(directory.path());
    });
    let outcome = job.finish();
    let mut lines = Vec::from_iter(outcome.stdout.lines().map(String::from));
    lines.sort();
    (outcome.status, lines, tree(directory.path()))
}

#[test]
fn output_files_environment_signals_and_affinity_are_those_of_mpirun() {
    let program = Program::compile_with("apps/tests/c/citizen.c", &["-ldl"]);
    for script in SCRIPTS {
        let mpirun = Command::new(std::env::var_os("MPIRUN").unwrap_or("mpirun".into()));
        let mut ftrma = Command::new(env!("CARGO_BIN_EXE_ftrma"));
        ftrma.arg("run");
        let [theirs, ours] = [mpirun, ftrma].map(|it| run(it, "-np 2", script, program.path()));
        assert_eq!((ours.0, &ours.1), (theirs.0, &theirs.1), "{script}");
        let text = |tree: &Tree| {
            let files = tree.values().map(|(_, bytes)| String::from_utf8_lossy(bytes).into_owned());
            Vec::from_iter(files.collect::<String>().lines().map(String::from))
        };
        let (own, other) = (text(&ours.2), text(&theirs.2));
        let odd = own.iter().chain(&other).filter(|it| !own.contains(it) || !other.contains(it));
        assert_same(&ours.2, &theirs.2, &format!("{script}: {:#?}", Vec::from_iter(odd)));
        assert!(ours.0 == 0 && !ours.1.is_empty() || !ours.2.is_empty(), "{script} shows nothing");
    }
}
