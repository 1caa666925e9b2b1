//! The processors that a rank is bound to, among those that its agent may use.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::Path;
use std::sync::OnceLock;

use rustix::thread::CpuSet;
use serde::{Deserialize, Serialize};

/// A kind of part of a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum HardwareLevel {
    Host,
    Socket,
    Numa,
    L3Cache,
    L2Cache,
    Core,
    Thread,
}

/// How the ranks of a host are bound.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CoreBinding {
    /// The ranks are dealt out to these parts.
    pub by: HardwareLevel,
    /// So many go to each before the next, or else one.
    pub each: Option<usize>,
    /// Whether they are then numbered part by part.
    pub is_in_order: bool,
    /// There each takes the next `width` of these.
    pub to: HardwareLevel,
    pub width: usize,
    /// A binding that nobody asked for is left out if there are more ranks than these parts.
    pub limit: Option<HardwareLevel>,
}

/// A processor, by a name for its part at each level. The last is its own number.
type Cpu = [usize; 7];

/// The processors that may be used, with neighbours together.
pub struct Processors(Vec<Cpu>);

/// The number that a list of the kernel's begins with, if the kernel has that list.
fn first_of(list: &Path) -> io::Result<Option<usize>> {
    match fs::read_to_string(list) {
        Ok(text) => Ok(text.split(['-', ',', '\n']).next().and_then(|first| first.parse().ok())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

fn node_of(directory: &Path) -> io::Result<Option<usize>> {
    let entries = match fs::read_dir(directory) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        entries => entries?.collect::<io::Result<Vec<_>>>()?,
    };
    Ok(entries.iter().find_map(|it| it.file_name().to_str()?.strip_prefix("node")?.parse().ok()))
}

impl Processors {
    /// Those that this process could use when it first asked.
    pub fn own() -> io::Result<&'static Self> {
        static OWN: OnceLock<Processors> = OnceLock::new();
        if let Some(own) = OWN.get() {
            return Ok(own);
        }
        Self::allowed().map(|own| OWN.get_or_init(|| own))
    }

    /// Those that this thread may use now.
    pub fn allowed() -> io::Result<Self> {
        let allowed = rustix::thread::sched_getaffinity(None)?;
        let numbers = (0..CpuSet::MAX_CPU).filter(|&number| allowed.is_set(number));
        Self::read("/sys/devices/system/cpu".as_ref(), numbers)
    }

    fn read(root: &Path, numbers: impl Iterator<Item = usize>) -> io::Result<Self> {
        let describe = |number: usize| {
            let directory = root.join(format!("cpu{number}"));
            let first = |list: &str| first_of(&directory.join(list));
            let socket = first("topology/core_siblings_list")?.unwrap_or(0);
            let core = first("topology/thread_siblings_list")?.unwrap_or(number);
            let numa = node_of(&directory)?.unwrap_or(socket);
            let l3 = first("cache/index3/shared_cpu_list")?.unwrap_or(socket);
            let l2 = first("cache/index2/shared_cpu_list")?.unwrap_or(core);
            Ok([0, socket, numa, l3, l2, core, number])
        };
        let mut cpus = numbers.map(describe).collect::<io::Result<Vec<Cpu>>>()?;
        cpus.sort_unstable();
        Ok(Self(cpus))
    }

    /// The names of the parts at `level` that have a processor for which `is_meant` holds.
    fn parts(&self, level: HardwareLevel, is_meant: impl Fn(&Cpu) -> bool) -> Vec<usize> {
        let mut seen = BTreeSet::new();
        let names = self.0.iter().filter(|cpu| is_meant(cpu)).map(|cpu| cpu[level as usize]);
        names.filter(|&name| seen.insert(name)).collect()
    }

    /// The name of the part at `level` that has them all, if one has.
    pub fn enclosing(&self, level: HardwareLevel) -> Option<usize> {
        <[usize; 1]>::try_from(self.parts(level, |_| true)).ok().map(|[name]| name)
    }

    pub fn count(&self, level: HardwareLevel) -> usize {
        self.parts(level, |_| true).len()
    }

    /// The numbers of those for one of a host's `ranks`, unless it stays unbound. Ranks share
    /// processors only when all are taken.
    pub(crate) fn choose(
        &self,
        binding: CoreBinding,
        rank: usize,
        ranks: usize,
    ) -> Option<Vec<usize>> {
        let CoreBinding { by, each, is_in_order, to, width, limit } = binding;
        if limit.is_some_and(|limit| ranks > self.count(limit)) {
            return None;
        }
        let (homes, each) = (self.parts(by, |_| true), each.unwrap_or(1).max(1));
        let seat = |rank: usize| {
            (rank / each % homes.len(), rank / each / homes.len() * each + rank % each)
        };
        let mut seats: Vec<_> = (0..ranks.max(rank + 1)).map(seat).collect();
        if is_in_order {
            seats.sort_unstable();
        }
        let (home, turn) = seats[rank];
        let there = self.parts(to, |cpu| cpu[by as usize] == homes[home]);
        let taken = there.iter().cycle().skip(turn * width % there.len());
        let taken: BTreeSet<_> = taken.take(width.min(there.len())).collect();
        let cpus = self.0.iter().filter(|cpu| taken.contains(&cpu[to as usize]));
        let mut numbers: Vec<_> = cpus.map(|cpu| cpu[HardwareLevel::Thread as usize]).collect();
        numbers.sort_unstable();
        Some(numbers)
    }
}

#[cfg(test)]
mod tests {
    use super::HardwareLevel::*;
    use super::*;

    /// Two sockets of two NUMA nodes of two cores. Core `c` has the threads `c` and `c + 8`.
    fn machine(allowed: impl Iterator<Item = usize>) -> Processors {
        let root = tempfile::tempdir().unwrap();
        for number in 0..16 {
            let (directory, core) = (root.path().join(format!("cpu{number}")), number % 8);
            fs::create_dir_all(directory.join("topology")).unwrap();
            fs::create_dir(directory.join(format!("node{}", core / 2))).unwrap();
            let socket = ["0-3,8-11\n", "4-7,12-15\n"][core / 4];
            fs::write(directory.join("topology/core_siblings_list"), socket).unwrap();
            let threads = format!("{core},{}\n", core + 8);
            fs::write(directory.join("topology/thread_siblings_list"), threads).unwrap();
        }
        Processors::read(root.path(), allowed).unwrap()
    }

    fn binding(by: HardwareLevel, to: HardwareLevel) -> CoreBinding {
        CoreBinding { by, each: None, is_in_order: false, to, width: 1, limit: None }
    }

    /// The cores of each rank.
    fn cores(machine: &Processors, binding: CoreBinding, ranks: usize) -> String {
        let of_rank = |rank| {
            let numbers = machine.choose(binding, rank, ranks).unwrap_or_default();
            numbers.iter().filter(|&&number| number < 8).map(usize::to_string).collect::<String>()
        };
        (0..ranks).map(of_rank).collect::<Vec<_>>().join(" ")
    }

    /// The right values are those of Open MPI 4.1 on such a machine.
    #[test]
    fn ranks_are_dealt_out_as_by_mpirun() {
        let machine = machine(0..16);
        let wide = |binding| CoreBinding { width: 2, ..binding };
        for (binding, ranks, right) in [
            (binding(Host, Core), 5, "0 1 2 3 4"),
            (binding(Numa, Core), 5, "0 2 4 6 1"),
            (binding(Host, Numa), 4, "01 23 45 67"),
            (binding(Core, Socket), 5, "0123 0123 0123 0123 4567"),
            (binding(Socket, Core), 4, "0 4 1 5"),
            (CoreBinding { is_in_order: true, ..binding(Socket, Core) }, 4, "0 1 4 5"),
            (wide(binding(Host, Core)), 3, "01 23 45"),
            (wide(binding(Socket, Core)), 3, "01 45 23"),
            (CoreBinding { each: Some(2), ..wide(binding(Socket, Core)) }, 4, "01 23 45 67"),
        ] {
            assert_eq!(cores(&machine, binding, ranks), right, "{binding:?}");
        }
        assert_eq!(machine.choose(binding(Core, Core), 1, 2), Some(vec![1, 9]));
        assert_eq!(machine.choose(binding(Thread, Thread), 1, 2), Some(vec![8]));
    }

    #[test]
    fn only_allowed_processors_are_used_and_counted() {
        let machine = machine([3, 6, 11].into_iter());
        let usual = CoreBinding { limit: Some(Core), ..binding(Numa, Numa) };
        assert_eq!(machine.choose(usual, 0, 2), Some(vec![3, 11]));
        assert_eq!(machine.choose(usual, 0, 3), None);
        assert_eq!(cores(&machine, binding(Core, Core), 3), "3 6 3");
    }
}
