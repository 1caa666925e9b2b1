//! Tells MPI implementations apart, and finds the launcher that goes with a program.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use ftcore_agent::invocation::AppContext;
use ftcore_proto::error::{Error, Result};

/// What launchers are called. Debian adds a suffix, so that several can be installed.
const LAUNCHERS: [&str; 5] =
    ["mpirun", "mpiexec", "mpirun.openmpi", "mpirun.mpich", "mpiexec.hydra"];
/// A program names the libraries that it needs near its start.
const HEAD: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MpiImplementation {
    OpenMpi4,
    OpenMpi5,
    /// MPICH and what is made from it, started by Hydra.
    Mpich,
    /// Started with only the options that the standard names.
    Other,
}

impl MpiImplementation {
    /// `version` is from `MPI_Get_library_version`, or from a launcher's `--version`.
    pub fn of(version: &str) -> Self {
        let prefixes = ["Open MPI v", "(Open MPI) ", "(OpenRTE) "];
        let number = prefixes.iter().find_map(|prefix| version.split_once(prefix));
        match number.and_then(|(_, number)| number.split('.').next()?.parse::<u32>().ok()) {
            Some(4) => Self::OpenMpi4,
            Some(5..) => Self::OpenMpi5,
            _ if ["MPICH", "HYDRA", "MVAPICH"].iter().any(|name| version.contains(name)) => {
                Self::Mpich
            }
            _ => Self::Other,
        }
    }

    pub fn is_open_mpi(self) -> bool {
        matches!(self, Self::OpenMpi4 | Self::OpenMpi5)
    }

    /// Whether its launcher can be told to leave the survivors of a death running.
    pub fn may_survive_death(self) -> bool {
        self != Self::Other
    }

    /// Whether this launcher may be able to start a program that uses `library`. Where only trying
    /// tells, each process finds out from the size of its world.
    pub fn can_start(self, library: Self) -> bool {
        self == library || !(self.is_open_mpi() || library.is_open_mpi())
    }

    /// The MPI that this process is linked with.
    pub fn own() -> Option<Self> {
        library_version().as_deref().map(Self::of)
    }

    /// A guess at a program's MPI. A script gives nothing away, and is taken to use this one's.
    fn expected_of(program: &Path) -> Option<Self> {
        let head = head_of(program);
        let linked = head.split(|&byte| byte == 0).find_map(|name| match name {
            b"libmpi.so.40" => Some(Self::OpenMpi4),
            b"libmpich.so.12" | b"libmpi.so.12" => Some(Self::Mpich),
            _ => None,
        });
        // Open MPI 4.1 and 5 share a name, so the one that was loaded here is loaded there.
        Self::own()
            .filter(|own| linked.is_none_or(|l| l.is_open_mpi() == own.is_open_mpi()))
            .or(linked)
    }
}

fn head_of(program: &Path) -> Vec<u8> {
    let mut head = Vec::new();
    let _ = File::open(program).and_then(|file| file.take(HEAD).read_to_end(&mut head));
    head
}

/// The first line of the library's description of itself. MPI need not have started.
#[cfg(feature = "mpi")]
pub fn library_version() -> Option<String> {
    use mpi::ffi;
    const LONGEST: usize = 200;
    // SAFETY: the buffer has the length that MPI asks for.
    let text = unsafe {
        let mut text = vec![0_u8; ffi::RSMPI_MAX_LIBRARY_VERSION_STRING as usize + 1];
        ffi::MPI_Get_library_version(text.as_mut_ptr().cast(), &mut 0);
        text
    };
    let line = text.iter().take_while(|byte| !matches!(byte, 0 | b'\n')).take(LONGEST);
    Some(line.map(|&byte| char::from(byte)).collect())
}

#[cfg(not(feature = "mpi"))]
pub fn library_version() -> Option<String> {
    None
}

/// The short name of the MPI that this process is linked with.
pub(crate) fn own_name() -> String {
    name_of(&library_version().unwrap_or_default())
}

/// Whether the processes of the MPI that this program is linked with can outlive one another.
/// Where they cannot, every recovery is a relaunch, and only checkpoints are of use.
pub fn mpi_survives_death() -> bool {
    MpiImplementation::own().is_some_and(MpiImplementation::may_survive_death)
}

/// An installed launcher.
pub(crate) struct Installed {
    pub path: PathBuf,
    pub implementation: MpiImplementation,
    /// Its MPI, for messages.
    pub name: String,
    /// Slurm's launcher starts any MPI, so its implementation is taken from the program.
    pub is_srun: bool,
}

impl Installed {
    /// Only Open MPI's launcher binds by default.
    pub fn binds_unasked(&self) -> bool {
        self.implementation.is_open_mpi() && !self.is_srun
    }

    /// The `chosen` launcher, or the first on the `PATH` that suits `program`. If none does, it is
    /// the first of any kind, and the program's processes have the last word.
    pub fn find(chosen: Option<&Path>, program: &Path) -> Result<Self> {
        if let Some(name) = chosen {
            let missing =
                || Error::input(format!("--launcher {}: no such program", name.display()));
            let found = find_program(name).map(Self::ask).ok_or_else(missing)?;
            let of_program = MpiImplementation::expected_of(program).filter(|_| found.is_srun);
            return Ok(Self {
                implementation: of_program.unwrap_or(found.implementation),
                ..found
            });
        }
        let expected = MpiImplementation::expected_of(program);
        let mut first = None;
        for path in LAUNCHERS.iter().flat_map(|name| on_path(Path::new(name))) {
            let launcher = Self::ask(path);
            if expected.is_none_or(|library| launcher.implementation.can_start(library)) {
                return Ok(launcher);
            }
            first.get_or_insert(launcher);
        }
        first.ok_or_else(|| {
            Error::input("mpirun is not on the PATH: install or load an MPI, or give --launcher")
        })
    }

    fn ask(path: PathBuf) -> Self {
        let answer = Command::new(&path).arg("--version").stdin(Stdio::null()).output();
        let answer = answer.map(|answer| answer.stdout).unwrap_or_default();
        let answer = String::from_utf8_lossy(&answer);
        Self {
            path,
            implementation: MpiImplementation::of(&answer),
            name: name_of(&answer),
            is_srun: answer.starts_with("slurm"),
        }
    }
}

/// The short name of the MPI that gave this version text.
pub(crate) fn name_of(version: &str) -> String {
    let words = version.split([' ', '\t', '\n', ',']).map(|word| word.trim_start_matches('v'));
    let mut numbers = words.filter(|word| word.starts_with(|c: char| c.is_ascii_digit()));
    match (MpiImplementation::of(version), numbers.next()) {
        (MpiImplementation::OpenMpi4 | MpiImplementation::OpenMpi5, Some(number)) => {
            format!("Open MPI {number}")
        }
        (MpiImplementation::Mpich, Some(number)) if !version.contains("MVAPICH") => {
            format!("MPICH {number}")
        }
        _ => version.lines().next().unwrap_or("an unknown MPI").to_owned(),
    }
}

fn is_executable(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

fn on_path(name: &Path) -> Vec<PathBuf> {
    among(&std::env::var_os("PATH").unwrap_or_default(), name)
}

fn among(directories: &OsStr, name: &Path) -> Vec<PathBuf> {
    let paths = std::env::split_paths(directories).map(|directory| directory.join(name));
    paths.filter(|path| is_executable(path)).flat_map(std::path::absolute).collect()
}

/// Looks for a bare name on the `PATH`, and then in the working directory.
pub(crate) fn find_program(name: &Path) -> Option<PathBuf> {
    find_in(name, &AppContext::default())
}

/// The same, with the `PATH` and the directory that a context gives its program.
pub(super) fn find_in(name: &Path, context: &AppContext) -> Option<PathBuf> {
    let path = context.variables.get(OsStr::new("PATH"));
    let search = || path.map_or_else(|| on_path(name), |path| among(path, name));
    let found = (name.components().count() == 1).then(|| search().into_iter().next());
    let there = context.directory.as_ref().map_or(name.into(), |directory| directory.join(name));
    found.flatten().or_else(|| std::path::absolute(there).ok().filter(|path| is_executable(path)))
}
