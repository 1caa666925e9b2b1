//! `ftrma run` with the command lines of `mpirun` and Hydra.

mod harness;
mod test_hosts;

use std::fs;
use std::process::Command;

use harness::{Outcome, Program, Running};
use test_hosts::{TestHosts, skip};

const THREADS: [&str; 3] = ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"];

struct Whoami(Program);

impl Whoami {
    fn new() -> Self {
        Self(Program::compile("apps/tests/c/whoami.c"))
    }

    /// Runs in the program's directory, where it is `./program`.
    fn run_with(&self, line: &str, configure: impl FnOnce(&mut Command)) -> Outcome {
        Running::spawn(|command, _| {
            command.arg("run").args(line.split(' ')).current_dir(self.path(""));
            THREADS.iter().for_each(|name| _ = command.env_remove(name));
            configure(command);
        })
        .finish()
    }

    fn run(&self, line: &str) -> Outcome {
        self.run_with(line, |_| {})
    }

    fn path(&self, name: &str) -> std::path::PathBuf {
        self.0.path().with_file_name(name)
    }
}

fn sorted(text: &str) -> String {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines.join("; ")
}

#[track_caller]
fn printed(outcome: Outcome) -> String {
    sorted(&outcome.ok().stdout)
}

#[test]
fn each_program_has_its_own_ranks_arguments_variables_and_directory() {
    let whoami = Whoami::new();
    fs::create_dir(whoami.path("sub")).unwrap();
    fs::copy(whoami.path("program"), whoami.path("sub/other")).unwrap();
    fs::copy(whoami.path("libftcore.so.0"), whoami.path("sub/libftcore.so.0")).unwrap();
    let line = "-np 1 --allow-run-as-root -x A=1 -genv B 2 --mca mpi_param_check 1 ./program size A B \
                OMPI_MCA_mpi_param_check : -n 2 -env B=3 --wdir sub ./other A B FTCORE_APPNUM directory";
    let sub = whoami.path("sub").canonicalize().unwrap();
    let second =
        |r| format!("{r} A=unset; {r} B=3; {r} FTCORE_APPNUM=1; {r} directory={}", sub.display());
    assert_eq!(
        printed(whoami.run(line)),
        format!(
            "0 A=1; 0 B=2; 0 OMPI_MCA_mpi_param_check=1; 0 size=3; {}; {}",
            second(1),
            second(2)
        )
    );
}

#[test]
fn the_users_libraries_are_preloaded_with_the_layer() {
    let printed =
        printed(Whoami::new().run("-N 1 -x LD_PRELOAD=libm.so.6 ./program size LD_PRELOAD"));
    assert!(printed.ends_with("libm.so.6; 0 size=1"), "{printed}");
}

#[test]
fn what_cannot_be_honoured_is_refused_before_anything_runs() {
    let whoami = Whoami::new();
    let native = format!("./program : {}", env!("CARGO_BIN_EXE_ftrma"));
    for (line, why) in [
        ("--rankfile f ./program", "--rankfile"),
        ("-nolocal ./program", "-nolocal is not supported"),
        ("--bind-to gpu ./program", "--bind-to gpu: "),
        ("--map-by slot:PE=99999 ./program", "99999 cores"),
        ("-iface eth0 ./program", "-iface is for Hydra"),
        ("./program : ./missing", "cannot run ./missing"),
        (&native, "cannot be one job"),
        ("--output-filename program ./program", "--output-filename "),
    ] {
        assert_eq!(whoami.run(line).fails(2, why).stdout, "");
    }
}

#[test]
fn output_is_labelled_and_filed_by_rank() {
    let whoami = Whoami::new();
    // Standard output comes from the layer, and then through the launcher.
    for way in ["--spares 1", "--own-mpi"] {
        let line = format!("{way} -np 2 --tag-output --output-filename out ./program size stderr");
        let outcome = whoami.run(&line);
        assert!(outcome.stderr.contains("[1,1]<stderr>:"), "{}", outcome.stderr);
        assert!(!outcome.stderr.contains("ftcore-exit"), "{}", outcome.stderr);
        // Open MPI 5 has a space there.
        let plain = |text: String| text.replace(">: ", ">:");
        assert_eq!(plain(printed(outcome)), "[1,0]<stdout>:0 size=2; [1,1]<stdout>:1 size=2");
        let file =
            |name| plain(fs::read_to_string(whoami.path("out/1/rank.1").join(name)).unwrap());
        assert_eq!(file("stdout"), "[1,1]<stdout>:1 size=2\n");
        assert_eq!(file("stderr"), "[1,1]<stderr>:error of 1\n");
    }
    assert_eq!(printed(whoami.run("-l -ppn 2 ./program size")), "[0] 0 size=2; [1] 1 size=2");
}

#[test]
fn threads_are_the_users_to_set() {
    let whoami = Whoami::new();
    let line = "-n 1 ./program OMP_NUM_THREADS RAYON_NUM_THREADS";
    let with_three = whoami.run_with(line, |command| _ = command.env("OMP_NUM_THREADS", "3"));
    assert_eq!(printed(with_three), "0 OMP_NUM_THREADS=3; 0 RAYON_NUM_THREADS=unset");
    assert_eq!(
        printed(whoami.run(&format!("--threads 2 -x OMP_NUM_THREADS=5 {line}"))),
        "0 OMP_NUM_THREADS=5; 0 RAYON_NUM_THREADS=2"
    );
}

#[test]
fn ranks_are_bound_as_by_mpirun() {
    let whoami = Whoami::new();
    let of_mpirun = |flags: &str| {
        let mut mpirun = Command::new("mpirun");
        mpirun.arg("--allow-run-as-root").args(flags.split(' ')).arg(whoami.0.path()).arg("cpus");
        let output = mpirun.output().unwrap();
        output.status.success().then(|| sorted(&String::from_utf8_lossy(&output.stdout)))
    };
    let Some(usual) = of_mpirun("-np 2") else { return skip("mpirun finds no two cores here") };
    let outcome = whoami.run("-np 2 --report-bindings ./program cpus");
    assert!(outcome.stderr.contains("MCW rank 1 bound to"), "{}", outcome.stderr);
    assert_eq!(printed(outcome), usual);
    for flags in ["-np 1 --map-by slot:PE=2", "-np 1 --bind-to hwthread", "-np 1 --bind-to none"] {
        let ours = printed(whoami.run(&format!("{flags} ./program cpus")));
        assert_eq!(Some(ours), of_mpirun(flags), "{flags}");
    }
}

#[test]
fn hosts_and_counts_come_from_slurm_or_from_the_default_file() {
    let Some(hosts) = TestHosts::new(2, 1, "") else { return };
    let whoami = Whoami::new();
    let in_slurm = |command: &mut Command| {
        // Without a whole allocation, Open MPI starts its daemons as it does elsewhere.
        command.envs([("SLURM_JOB_ID", "1"), ("SLURM_JOB_NODELIST", "n[1-2]"), ("FAR", "away")]);
        hosts.enter(command.env("SLURM_TASKS_PER_NODE", "3,1"));
    };
    assert_eq!(
        printed(whoami.run_with("-x FAR ./program host FAR", in_slurm)),
        "0 FAR=away; 0 host=n1; 1 FAR=away; 1 host=n1; 2 FAR=away; 2 host=n1; 3 FAR=away; 3 host=n2"
    );
    fs::write(whoami.path("hosts"), "n1 slots=2\nn2 slots=1\n").unwrap();
    let by_default = |command: &mut Command| {
        command.env("OMPI_MCA_orte_default_hostfile", whoami.path("hosts")).env("FAR", "off");
        hosts.enter(command);
    };
    assert_eq!(
        printed(whoami.run_with("--map-by node -genvall ./program host FAR", by_default)),
        "0 FAR=off; 0 host=n1; 1 FAR=off; 1 host=n2; 2 FAR=off; 2 host=n1"
    );
}
