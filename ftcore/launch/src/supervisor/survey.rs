//! Visits to other hosts through the launcher: to learn what they have, to see which still answer,
//! and to clear up after the job.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{io, thread};

use ftcore_proto::error::{Error, Result};
use ftcore_proto::topology::Host;

use crate::hosts::facts::HostFacts;
use crate::hosts::janitor::{self, Janitor};
use crate::hosts::limits::Limits;
use crate::mpirun::command_line::Script;
use crate::mpirun::launcher::Launcher;

const SCRIPT: &str = include_str!("survey.sh");
/// A visit that fails is repeated for this many parts of its hosts at once.
const PARTS: usize = 8;
/// A launcher needs this long however short the patience is.
const SHORTEST_LIMIT: Duration = Duration::from_secs(20);
const BRIEFLY: Duration = Duration::from_secs(5);

fn parse(line: &str) -> Option<(usize, HostFacts)> {
    let mut words = line.split_once("ftcore-host ")?.1.split_whitespace();
    let number = words.next()?.parse().ok()?;
    let limit = |word: &str| word.parse().unwrap_or(u64::MAX);
    let facts = HostFacts {
        name: words.next()?.into(),
        kernel: words.next()?.into(),
        cores: words.next()?.parse().ok()?,
        memory: words.next()?.parse().ok()?,
        free: words.next()?.split_terminator(',').map(|n| n.parse().ok()).collect::<Option<_>>()?,
        limits: Limits {
            open_files: limit(words.next()?),
            address_space: limit(words.next()?),
            file_size: limit(words.next()?),
        },
        has_program: words.next()? == "found",
        fabric: words.next().map(Into::into),
    };
    Some((number, facts))
}

/// One command for many hosts.
pub(crate) struct RemoteCommand<'a> {
    launcher: &'a Launcher,
    /// The job's directory.
    directory: &'a Path,
    limit: Duration,
}

impl<'a> RemoteCommand<'a> {
    pub fn new(launcher: &'a Launcher, directory: &'a Path, limit: Duration) -> Self {
        Self { launcher, directory, limit: limit.max(SHORTEST_LIMIT) }
    }

    /// What each host says of itself, or why it could not be asked.
    pub fn ask(&self, hosts: &[&str]) -> Vec<Result<HostFacts, String>> {
        self.ask_about(hosts, &[self.directory.into()], false)
    }

    fn ask_about(
        &self,
        hosts: &[&str],
        parents: &[PathBuf],
        is_loud: bool,
    ) -> Vec<Result<HostFacts, String>> {
        let paths = [&self.launcher.program.path].into_iter().chain(parents);
        let arguments = paths.map(AsRef::as_ref).collect();
        self.run(hosts, &Script { text: SCRIPT, arguments, is_loud }, &|output, hosts| {
            let mut facts: BTreeMap<usize, HostFacts> = output.lines().filter_map(parse).collect();
            (0..hosts).map(|host| facts.remove(&host)).collect()
        })
    }

    /// Removes the job's directory from every host that answers, and tries briefly on those that
    /// have `failed`. A later job clears what is left.
    pub fn sweep(&self, hosts: &[&str], failed: &[&str]) {
        let script = &self.sweep_script("files");
        let try_briefly =
            |part: &[&str]| self.launcher.run_script(part, script, self.directory, BRIEFLY);
        thread::scope(|scope| {
            for part in failed.chunks(failed.len().div_ceil(PARTS).max(1)) {
                scope.spawn(move || try_briefly(part));
            }
            self.run(hosts, script, &|_, hosts| Some(vec![(); hosts]));
        });
    }

    /// Leaves it to `janitor` to clear these hosts if the supervisor is killed.
    pub fn sweep_if_killed(&self, hosts: &[&str], janitor: &mut Janitor) -> io::Result<()> {
        let script = self.sweep_script("both");
        hosts.chunks(hosts.len().div_ceil(PARTS).max(1)).try_for_each(|part| {
            janitor.add_command(&self.launcher.script_command(part, &script, self.directory)?)
        })
    }

    /// Removes these directories of the job's own, on whichever hosts have them.
    pub fn remove(&self, hosts: &[&str], directories: &[PathBuf]) {
        let arguments = directories.iter().map(|directory| directory.as_os_str()).collect();
        let script = Script { text: r#"rm -rf -- "$@""#, arguments, is_loud: false };
        self.run(hosts, &script, &|_, hosts| Some(vec![(); hosts]));
    }

    fn sweep_script(&self, what: &'static str) -> Script<'_> {
        let arguments: [&OsStr; 3] =
            [self.directory.as_ref(), self.launcher.since.as_ref(), what.as_ref()];
        Script { text: janitor::SWEEP, arguments: arguments.into(), is_loud: false }
    }

    /// One host that does not answer fails the launcher, so it is found by dividing.
    fn run<T: Send>(
        &self,
        hosts: &[&str],
        script: &Script,
        read: &(impl Fn(&str, usize) -> Option<Vec<T>> + Sync),
    ) -> Vec<Result<T, String>> {
        if hosts.is_empty() {
            return Vec::new();
        }
        let output = self.launcher.run_script(hosts, script, self.directory, self.limit);
        let answers =
            output.and_then(|text| read(&text, hosts.len()).ok_or("it gave no answer".into()));
        match answers {
            Ok(answers) => answers.into_iter().map(Ok).collect(),
            Err(why) if hosts.len() == 1 => vec![Err(why)],
            Err(_) => thread::scope(|scope| {
                let parts = hosts.chunks(hosts.len().div_ceil(PARTS));
                let visits: Vec<_> =
                    parts.map(|part| scope.spawn(|| self.run(part, script, read))).collect();
                let join = |remote: thread::ScopedJoinHandle<_>| {
                    remote.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                };
                visits.into_iter().flat_map(join).collect()
            }),
        }
    }

    /// Gives `hosts` their own names, and returns their facts about `parents`.
    /// One that does not answer is an error, unless there is a list of `warnings` to put it on.
    pub fn survey(
        &self,
        hosts: &mut Vec<Host>,
        parents: &[PathBuf],
        mut warnings: Option<&mut Vec<String>>,
    ) -> Result<Vec<HostFacts>> {
        let names: Vec<_> = hosts.iter().map(|host| &*host.name).collect();
        let answers = self.ask_about(&names, parents, true);
        let any_answers = answers.iter().any(Result::is_ok);
        let (mut names, mut all) = (BTreeMap::new(), Vec::new());
        for (host, answer) in std::mem::take(hosts).into_iter().zip(answers) {
            let name = &host.name;
            match (answer, warnings.as_mut().filter(|_| any_answers)) {
                (Err(why), Some(warnings)) => {
                    warnings.push(format!("host {name} is left out: {why}"))
                }
                (Err(why), None) => {
                    return Err(Error::input(format!(
                        "cannot start a process on host {name}: {why}"
                    )));
                }
                (Ok(facts), _) if !facts.has_program => {
                    return Err(Error::input(format!(
                        "host {name} has no program {}: every host needs it at the same path",
                        self.launcher.program.path.display()
                    )));
                }
                (Ok(facts), _) => {
                    if let Some(other) = names.insert(facts.name.clone(), name.clone()) {
                        return Err(Error::input(format!(
                            "hosts {other} and {name} both call themselves {}: name each host in one way",
                            facts.name
                        )));
                    }
                    hosts.push(Host { own_name: facts.name.clone(), ..host });
                    all.push(facts);
                }
            }
        }
        Ok(all)
    }
}
