//! `--map-by`, `--rank-by` and `--bind-to`, and the defaults that a launcher has for them.

use ftcore_agent::binding::{CoreBinding, HardwareLevel};
use ftcore_proto::error::{Error, Result};

use super::flags::count;

/// Open MPI binds to cores in a job of no more ranks than this.
const FEW_RANKS: usize = 2;

/// What `--rank-by` has said.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Ranking {
    Slot,
    Node,
    Core,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RankMapping {
    pub by: Option<HardwareLevel>,
    /// Whether that was `node`, which takes the hosts in turn.
    by_node: bool,
    /// The `N` of `ppr:N`.
    pub each: Option<usize>,
    ranking: Option<Ranking>,
    /// `Some(None)` is `none`.
    to: Option<Option<HardwareLevel>>,
    /// The `N` of `--bind-to PART:N`.
    parts: Option<usize>,
    /// The `N` of `PE=N`.
    pub cpus: Option<usize>,
    pub counts_threads: bool,
    pub oversubscribes: bool,
}

fn level(name: &str) -> Option<HardwareLevel> {
    Some(match name {
        "hwthread" => HardwareLevel::Thread,
        "core" | "l1cache" => HardwareLevel::Core,
        "l2cache" => HardwareLevel::L2Cache,
        "l3cache" => HardwareLevel::L3Cache,
        "numa" => HardwareLevel::Numa,
        "socket" | "package" => HardwareLevel::Socket,
        "board" | "machine" => HardwareLevel::Host,
        _ => return None,
    })
}

pub(super) fn positive(text: &str) -> Result<usize> {
    let number = count(text).ok().filter(|number| (1..=super::MOST_PROCESSES).contains(number));
    number.ok_or_else(|| {
        Error::input(format!("expected a number from 1 to {}", super::MOST_PROCESSES))
    })
}

fn unsupported(word: &str) -> Error {
    Error::input(format!("{word:?} is not supported"))
}

impl RankMapping {
    /// Takes `[ppr:N:]PART[:MODIFIER...]`.
    pub(super) fn map_by(&mut self, text: &str) -> Result<()> {
        let text = text.to_lowercase();
        let mut words = text.split([':', ',']).peekable();
        let is_ppr = words.next_if_eq(&"ppr").is_some();
        if is_ppr {
            self.each = Some(positive(words.next().unwrap_or_default())?);
        }
        match words.next().unwrap_or_default() {
            "" if !is_ppr => {}
            name @ ("slot" | "node") => {
                (self.by, self.by_node) = (Some(HardwareLevel::Host), name == "node" && !is_ppr);
            }
            name => self.by = Some(level(name).ok_or_else(|| unsupported(name))?),
        }
        for word in words {
            match (word, word.strip_prefix("pe=")) {
                (_, Some(cpus)) => self.cpus = Some(positive(cpus)?),
                ("oversubscribe", _) => self.oversubscribes = true,
                ("hwtcpus" | "corecpus", _) => self.counts_threads = word == "hwtcpus",
                _ => return Err(unsupported(word)),
            }
        }
        Ok(())
    }

    pub(super) fn rank_by(&mut self, text: &str) -> Result<()> {
        self.ranking = Some(match &*text.to_lowercase() {
            "slot" => Ranking::Slot,
            "node" => Ranking::Node,
            "core" | "hwthread" | "fill" => Ranking::Core,
            other => return Err(unsupported(other)),
        });
        Ok(())
    }

    /// Takes `PART[:N]`, or Open MPI's modifiers in the place of `N`.
    pub fn bind_to(&mut self, text: &str) -> Result<()> {
        let text = text.to_lowercase();
        let mut words = text.split([':', ',']);
        let to = match words.next().unwrap_or_default() {
            "none" => None,
            name => Some(level(name).ok_or_else(|| unsupported(name))?),
        };
        (self.to, self.parts) = (Some(to), None);
        for word in words.filter(|word| !["overload-allowed", "if-supported"].contains(word)) {
            self.parts = Some(positive(word).map_err(|_| unsupported(word))?);
        }
        Ok(())
    }

    pub(super) fn check(&self) -> Result<()> {
        match self.to {
            Some(to) if self.cpus.is_some() && to.is_none_or(|to| to < HardwareLevel::Core) => {
                Err(Error::input("PE=N binds to cores, and --bind-to says otherwise"))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn is_cyclic(&self) -> bool {
        self.ranking.map_or(self.by_node, |ranking| ranking == Ranking::Node)
    }

    /// Whether a host's slots are used up before the next host's.
    pub(super) fn fills_hosts(&self) -> bool {
        self.by.is_some() && !self.by_node && self.each.is_none()
    }

    pub fn is_binding_chosen(&self) -> bool {
        self.to.is_some() || self.cpus.is_some()
    }

    /// How many cores a flag has bound each rank to.
    pub fn cores_asked_for(&self) -> Option<usize> {
        let is_small = self.to.flatten().is_some_and(|to| to >= HardwareLevel::Core);
        self.cpus.or(is_small.then_some(self.parts.unwrap_or(1)))
    }

    /// For a job of so many `ranks`, with the defaults of Open MPI or else of Hydra.
    pub fn binding(&self, ranks: usize, is_open_mpi: bool) -> Option<CoreBinding> {
        let cpu = if self.counts_threads { HardwareLevel::Thread } else { HardwareLevel::Core };
        let usual = if ranks <= FEW_RANKS { cpu } else { HardwareLevel::Numa };
        let to = match (self.to, self.by) {
            (Some(to), _) => to?,
            _ if self.cpus.is_some() => cpu,
            _ if !is_open_mpi => return None,
            (None, Some(by)) if by != HardwareLevel::Host && self.each.is_none() => by,
            _ => usual,
        };
        let width = self.cpus.or(self.parts).unwrap_or(1);
        let by = match self.by.or(is_open_mpi.then_some(usual)).unwrap_or(HardwareLevel::Host) {
            // A rank that is wider than its part takes the next ones too.
            by if width > 1 && by >= to.min(HardwareLevel::Core) => HardwareLevel::Host,
            by => by,
        };
        let is_in_order = self.ranking == Some(Ranking::Core);
        let limit = (!self.is_binding_chosen()).then_some(cpu);
        Some(CoreBinding { by, each: self.each, is_in_order, to, width, limit })
    }
}

#[cfg(test)]
mod tests {
    use ftcore_agent::binding::HardwareLevel::*;

    use crate::options::Options;

    #[test]
    fn the_defaults_are_those_of_the_launcher() {
        for (flags, ranks, is_open_mpi, right) in [
            ("", 2, true, Some((Core, Core, 1))),
            ("", 3, true, Some((Numa, Numa, 1))),
            ("--use-hwthread-cpus ", 2, true, Some((Thread, Thread, 1))),
            ("-bind-to core ", 3, true, Some((Numa, Core, 1))),
            ("-bind-to none ", 2, true, None),
            ("--map-by socket ", 2, true, Some((Socket, Socket, 1))),
            ("--map-by node ", 2, true, Some((Host, Core, 1))),
            ("--map-by ppr:2:socket ", 4, true, Some((Socket, Numa, 1))),
            ("--map-by socket:PE=2 ", 3, true, Some((Socket, Core, 2))),
            ("--cpus-per-proc 2 ", 2, true, Some((Host, Core, 2))),
            ("", 2, false, None),
            ("-map-by socket ", 2, false, None),
            ("-bind-to core:2 ", 3, false, Some((Host, Core, 2))),
        ] {
            let mut options = Options::default();
            options
                .set_mpirun_line(format!("{flags}x").split(' ').map(Into::into).collect())
                .unwrap();
            let binding = options.mpirun.mapping.binding(ranks, is_open_mpi);
            assert_eq!(binding.map(|it| (it.by, it.to, it.width)), right, "{flags}");
        }
    }
}
