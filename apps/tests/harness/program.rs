//! C and Fortran programs, built against the library in the target directory.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::{Outcome, Running};

pub struct Program {
    path: PathBuf,
    _directory: TempDir,
}

impl Program {
    /// `source` is relative to the workspace.
    pub fn compile(source: &str) -> Self {
        Self::compile_with(source, &[])
    }

    pub fn compile_with(source: &str, flags: &[&str]) -> Self {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
        let directory = tempfile::tempdir().unwrap();
        let (path, library) =
            (directory.path().join("program"), directory.path().join("libftcore.so.0"));
        let built = std::env::current_exe().unwrap().with_file_name("libftcore_c.so");
        std::os::unix::fs::symlink(built, &library).unwrap();
        let mut command = if source.ends_with(".f90") {
            let mut gfortran = Command::new(std::env::var_os("MPIFC").unwrap_or("mpif90".into()));
            let has_module =
                std::fs::read_to_string(root.join(source)).unwrap().contains("use ftcore");
            gfortran.arg("-J").arg(directory.path());
            gfortran.args(has_module.then(|| root.join("bindings/c/fortran/ftcore.f90")));
            gfortran
        } else if source.ends_with(".cc") {
            Command::new(std::env::var_os("MPICXX").unwrap_or("mpicxx".into()))
        } else {
            Command::new(std::env::var_os("MPICC").unwrap_or("mpicc".into()))
        };
        command.args(["-O2", "-Wall", "-Wextra", "-Werror", "-pthread", "-Wl,-rpath,$ORIGIN"]);
        command.arg("-I").args([root.join("bindings/c/include"), root.join(source), library]);
        assert!(command.args(flags).arg("-o").arg(&path).status().unwrap().success());
        Self { path, _directory: directory }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn start(
        &self,
        flags: &str,
        arguments: &[&str],
        configure: impl FnOnce(&mut Command),
    ) -> Running {
        Running::spawn(|command, events| {
            command.arg("run").args(flags.split_whitespace()).args(["--json", "--events"]);
            configure(command.arg(events).arg("--").arg(&self.path).args(arguments));
        })
    }

    pub fn run(&self, flags: &str, arguments: &[&str]) -> Outcome {
        self.start(flags, arguments, |_| {}).finish()
    }
}
