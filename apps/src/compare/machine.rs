//! Where a run was made.

use std::collections::BTreeMap;
use std::fs;
use std::process::{Command, Stdio};

use serde::{Deserialize, Serialize};

/// The host on which `compare` itself ran.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Machine {
    pub host: String,
    pub processor: String,
    pub cores: usize,
    pub memory_bytes: u64,
    pub kernel: String,
    pub ftrma: String,
    pub mpi: String,
    /// The `FTCORE_*` variables that stand for job flags.
    pub variables: BTreeMap<String, String>,
}

impl Machine {
    pub fn here() -> Self {
        let read = |path: &str| fs::read_to_string(path).unwrap_or_default().trim().to_owned();
        let field = |path, name| {
            let text = read(path);
            let line = text.lines().find(|line| line.starts_with(name));
            line.and_then(|line| Some(line.split_once(':')?.1.trim().to_owned()))
        };
        let kibibytes = field("/proc/meminfo", "MemTotal")
            .and_then(|size| size.trim_end_matches(" kB").parse::<u64>().ok());
        let mpi = Command::new("mpirun").arg("--version").stdin(Stdio::null()).output();
        let mpi = mpi.map(|output| String::from_utf8_lossy(&output.stdout).into_owned());
        // Where stores live differs from one allocation to the next.
        let flags = ftcore::command::FLAGS.iter().filter(|flag| flag.name != "store-dir");
        let variables =
            flags.filter_map(|f| Some((f.variable(), std::env::var(f.variable()).ok()?)));
        Self {
            host: read("/proc/sys/kernel/hostname"),
            processor: field("/proc/cpuinfo", "model name")
                .unwrap_or(std::env::consts::ARCH.into()),
            cores: std::thread::available_parallelism().map_or(1, usize::from),
            memory_bytes: 1024 * kibibytes.unwrap_or(0),
            kernel: format!("Linux {}", read("/proc/sys/kernel/osrelease")),
            ftrma: env!("CARGO_PKG_VERSION").into(),
            mpi: mpi.unwrap_or_default().lines().next().unwrap_or("unknown").into(),
            variables: variables.collect(),
        }
    }

    /// Whether their times can be compared, as those of two nodes of one cluster can.
    pub fn is_like(&self, other: &Self) -> bool {
        (&self.processor, &self.ftrma, &self.mpi, &self.variables)
            == (&other.processor, &other.ftrma, &other.mpi, &other.variables)
    }
}
