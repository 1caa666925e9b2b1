//! The one table of the flags of Open MPI's `mpirun` and of Hydra, and their command line.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ftcore_agent::invocation::{AppContext, Environment};
use ftcore_proto::error::{Error, Result};
use ftcore_proto::settings::OnFailure;

use super::flags::switch;
use super::mapping::{RankMapping, positive};
use super::{FLAGS, Options};
use crate::topology::{hosts_of_file, hosts_of_list};

/// Variables with these beginnings set up MPI itself.
const PARAMETERS: [&str; 8] =
    ["OMPI_MCA_", "PRTE_MCA_", "MPIR_CVAR_", "MPICH_", "UCX_", "FI_", "PSM", "I_MPI_"];
/// Open MPI's settings for what the agents do in its place.
const NOT_PASSED: [&str; 10] = [
    "rmaps",
    "hwloc_base_bind",
    "hwloc_base_cpu",
    "hwloc_base_report",
    "hwloc_base_use",
    "mca_base_env_list",
    "orte_tag_output",
    "orte_timestamp_output",
    "orte_output_filename",
    "orte_xml",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    OpenMpi,
    /// Its own `mpirun`, and not `srun`.
    OpenMpiLauncher,
    Hydra,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum OutputLabel {
    /// Open MPI's, which names the stream.
    Tag,
    /// With `%r` for the rank.
    Pattern(String),
}

/// What those flags have asked for, beyond what a job flag can.
#[derive(Clone, Debug, Default)]
pub(crate) struct MpirunRequests {
    /// Empty unless there was such a command line.
    pub contexts: Vec<AppContext>,
    /// For the launcher, and every process that joins its MPI.
    pub parameters: BTreeMap<String, OsString>,
    /// The variables that were to be passed on, but have no value.
    pub unset: Vec<String>,
    pub exports_all: bool,
    /// The flags that only some launchers have a meaning for.
    pub needs: Vec<(String, Family)>,
    pub mapping: RankMapping,
    pub reports_binding: bool,
    pub label: Option<OutputLabel>,
    pub output_directory: Option<PathBuf>,
    /// Whether output goes there alone.
    pub hides_output: bool,
    /// Whether no number of ranks was given, and whether it is then that of the slots.
    pub lacks_count: bool,
    pub counts_slots: bool,
}

impl MpirunRequests {
    /// The contexts after the first, as they follow it on a command line.
    pub fn later_commands(&self) -> String {
        let text = |it: &AppContext| {
            format!(" : -n {} {}", it.ranks, it.words.join(" ".as_ref()).display())
        };
        self.contexts.iter().skip(1).map(text).collect()
    }
}

struct Parser<'a> {
    options: &'a mut Options,
    /// The flag in hand, as it was spelt.
    flag: String,
    context: AppContext,
    /// Those of `-genv`, which a context's own override.
    shared: Environment,
}

struct MpirunFlag {
    /// Its spellings. Each is also taken with one dash more or fewer.
    names: &'static str,
    /// What to call its values.
    values: &'static str,
    help: &'static str,
    set: fn(&mut Parser, &[OsString]) -> Result<()>,
}

macro_rules! flags {
    ($($names:literal $values:literal, $help:literal, |$p:pat_param, $v:pat_param| $set:expr;)*) => {
        &[$(MpirunFlag { names: $names, values: $values, help: $help, set: |$p, $v| {
            $set;
            Ok(())
        } },)*]
    };
}

const MPIRUN_FLAGS: &[MpirunFlag] = flags! {
    "-np -n -c" "N", "Ranks of this program",
        |p, v| p.context.ranks = positive(text(v)?)?;
    "-N --npernode" "N", "Ranks on each host",
        |p, v| p.mapping().map_by(&format!("ppr:{}:node", positive(text(v)?)?))?;
    "--npersocket" "N", "Ranks on each socket",
        |p, v| p.mapping().map_by(&format!("ppr:{}:socket", positive(text(v)?)?))?;
    "--pernode" "", "One rank on each host",
        |p, _| p.mapping().map_by("ppr:1:node")?;
    "-ppn -perhost" "N", "As --ranks-per-node",
        |p, v| (p.options.ranks_per_node, p.asked().counts_slots) = (Some(positive(text(v)?)?), true);
    "-H --host -hosts" "LIST", "As --hosts",
        |p, v| p.for_hosts()?.hosts = hosts_of_list(text(v)?)?;
    "-hostfile -machinefile -f" "FILE", "As --hostfile",
        |p, v| p.options.hosts = hosts_of_file(p.for_hosts()?.note_settings_file(text(v)?))?;
    "--default-hostfile" "FILE", "The hosts, if no flag or allocation names any",
        |p, v| p.set_mca("orte_default_hostfile", &v[0])?;
    "--oversubscribe" "", "Allow more ranks than the hosts have slots",
        |p, _| p.mapping().oversubscribes = true;
    "-x" "NAME[=VALUE]", "A variable for this program; NAME* passes on all that begin so",
        |p, v| p.export(&v[0], false)?;
    "-env" "NAME VALUE", "The same",
        |p, v| p.export(&v.join("=".as_ref()), false)?;
    "-genv" "NAME VALUE", "A variable for every program",
        |p, v| p.export(&v.join("=".as_ref()), true)?;
    "-envlist" "NAMES", "Pass these variables on to this program",
        |p, v| for name in text(v)?.split(',') { p.export(name.as_ref(), false)? };
    "-genvlist" "NAMES", "Pass these variables on to every program",
        |p, v| for name in text(v)?.split(',') { p.export(name.as_ref(), true)? };
    "-genvall -envall" "", "Pass every variable on to other hosts",
        |p, _| p.asked().exports_all = true;
    "--wdir -wd" "DIR", "The working directory of this program",
        |p, v| p.context.directory = Some(directory(v[0].as_ref())?);
    "--mca --gmca" "NAME VALUE", "A parameter of Open MPI",
        |p, v| p.set_mca(text(v)?, &v[1])?;
    "--map-by" "HOW", "slot, node, a part as for --bind-to, or ppr:N:PART; then :PE=N or :OVERSUBSCRIBE",
        |p, v| p.mapping().map_by(text(v)?)?;
    "--bynode" "", "As --map-by node",
        |p, _| p.mapping().map_by("node")?;
    "--byslot" "", "As --map-by slot",
        |p, _| p.mapping().map_by("slot")?;
    "--bycore" "", "As --map-by core",
        |p, _| p.mapping().map_by("core")?;
    "--rank-by" "HOW", "slot, node, core or fill",
        |p, v| p.mapping().rank_by(text(v)?)?;
    "-bind-to" "PART[:N]", "As --bind-to",
        |p, v| p.mapping().bind_to(text(v)?)?;
    "--bind-to-core" "", "As --bind-to core",
        |p, _| p.mapping().bind_to("core")?;
    "--bind-to-socket" "", "As --bind-to socket",
        |p, _| p.mapping().bind_to("socket")?;
    "--cpus-per-proc --cpus-per-rank" "N", "As :PE=N",
        |p, v| p.mapping().cpus = Some(positive(text(v)?)?);
    "--use-hwthread-cpus" "", "Take hardware threads for cores",
        |p, _| p.mapping().counts_threads = true;
    "--report-bindings" "", "Say what each rank is bound to",
        |p, _| p.asked().reports_binding = true;
    "--tag-output" "", "Begin each line with its rank and stream",
        |p, _| p.asked().label = Some(OutputLabel::Tag);
    "-prepend-rank -l" "", "Begin each line with its rank",
        |p, _| p.asked().label = Some(OutputLabel::Pattern("[%r] ".into()));
    "-prepend-pattern" "TEXT", "Begin each line with this, where %r is its rank",
        |p, v| p.asked().label = Some(pattern(text(v)?)?);
    "--output-filename" "DIR[:nocopy]", "Also write each rank's output to DIR/1/rank.N/stdout and stderr",
        |p, v| p.set_output_directory(text(v)?)?;
    "--stdin" "0", "Standard input goes to rank 0, as it always does",
        |_, v| if v[0] != "0" { return Err(Error::input("only rank 0 can have it")) };
    "--prefix" "DIR", "Where Open MPI is on other hosts",
        |p, v| p.needs(Family::OpenMpiLauncher).launcher_args.extend(["--prefix".into(), text(v)?.into()]);
    "-launcher -bootstrap" "NAME", "How Hydra reaches other hosts",
        |p, v| p.set_hydra("HYDRA_LAUNCHER", &v[0]);
    "-launcher-exec -bootstrap-exec" "PATH", "The program that it does so with",
        |p, v| p.set_hydra("HYDRA_LAUNCHER_EXEC", &v[0]);
    "-iface" "NAME", "Hydra's network interface",
        |p, v| p.set_hydra("HYDRA_IFACE", &v[0]);
    "--allow-run-as-root" "", "Always so",
        |_, _| {};
    "-q --quiet" "", "Always so: the launcher says only what has gone wrong",
        |_, _| {};
};

fn text(values: &[OsString]) -> Result<&str> {
    values[0].to_str().ok_or_else(|| Error::input("it is not UTF-8"))
}

fn directory(path: &Path) -> Result<PathBuf> {
    let path = path.canonicalize().map_err(Error::input)?;
    if path.is_dir() { Ok(path) } else { Err(Error::input("it is not a directory")) }
}

fn pattern(text: &str) -> Result<OutputLabel> {
    if text.replace("%r", "").contains('%') {
        return Err(Error::input("only %r is supported"));
    }
    Ok(OutputLabel::Pattern(text.into()))
}

impl Parser<'_> {
    fn asked(&mut self) -> &mut MpirunRequests {
        &mut self.options.mpirun
    }

    fn mapping(&mut self) -> &mut RankMapping {
        &mut self.asked().mapping
    }

    fn needs(&mut self, family: Family) -> &mut Options {
        self.options.mpirun.needs.push((self.flag.clone(), family));
        self.options
    }

    fn for_hosts(&mut self) -> Result<&mut Options> {
        if !self.asked().contexts.is_empty() {
            return Err(Error::input(
                "hosts are for the whole job, and go before its first program",
            ));
        }
        self.asked().counts_slots = true;
        Ok(self.options)
    }

    fn set_hydra(&mut self, name: &str, value: &OsStr) {
        self.needs(Family::Hydra).mpirun.parameters.insert(name.into(), value.into());
    }

    fn set_mca(&mut self, name: &str, value: &OsStr) -> Result<()> {
        self.needs(Family::OpenMpi);
        self.set_parameter(&format!("OMPI_MCA_{name}"), value)?;
        // Open MPI 5's launcher has its own name for each.
        let name = name.replacen("orte_", "prte_", 1).replacen("plm_rsh_", "plm_ssh_", 1);
        if ["prte_", "plm_", "oob_"].iter().any(|start| name.starts_with(start)) {
            self.asked().parameters.insert(format!("PRTE_MCA_{name}"), value.into());
        }
        Ok(())
    }

    fn set_parameter(&mut self, name: &str, value: &OsStr) -> Result<()> {
        let text = value.to_string_lossy();
        match name.strip_prefix("OMPI_MCA_").unwrap_or_default() {
            "hwloc_base_binding_policy" => self.mapping().bind_to(&text)?,
            "rmaps_base_mapping_policy" => self.mapping().map_by(&text)?,
            "rmaps_base_oversubscribe" => self.mapping().oversubscribes = switch(&text)?,
            name if NOT_PASSED.iter().any(|start| name.starts_with(start)) => {
                return Err(Error::input("it is not supported; see `ftrma run --help` for a flag"));
            }
            _ => drop(self.asked().parameters.insert(name.into(), value.into())),
        }
        Ok(())
    }

    /// `entry` is `NAME=VALUE`, or names variables of this process.
    fn export(&mut self, entry: &OsStr, is_shared: bool) -> Result<()> {
        let mut parts = entry.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
        let (name, value) = (parts.next().unwrap_or_default().to_string_lossy(), parts.next());
        let variables: Vec<(OsString, OsString)> = match (value, name.strip_suffix('*')) {
            _ if name.is_empty() => return Err(Error::input("the name is missing")),
            (Some(_), _) if name.starts_with("FTCORE_") => {
                return Err(Error::input("give the job flag, or set it before ftrma starts"));
            }
            (Some(value), _) => vec![((*name).into(), value.into())],
            (None, start) => {
                let is_meant =
                    |other: &str| start.map_or(other == name, |it| other.starts_with(it));
                std::env::vars_os().filter(|(name, _)| is_meant(&name.to_string_lossy())).collect()
            }
        };
        self.asked().unset.extend(variables.is_empty().then(|| name.to_string()));
        for (name, value) in variables {
            match name.to_str() {
                // All hosts get these, and some have a new value in each launch.
                Some(name) if name.starts_with("FTCORE_") => {}
                Some(name) if PARAMETERS.iter().any(|start| name.starts_with(start)) => {
                    self.set_parameter(name, &value)?;
                }
                _ if is_shared => drop(self.shared.insert(name, value)),
                _ => drop(self.context.variables.insert(name, value)),
            }
        }
        Ok(())
    }

    fn set_output_directory(&mut self, text: &str) -> Result<()> {
        let (path, modifier) = text.split_once(':').unwrap_or((text, ""));
        if !["", "nocopy"].contains(&&*modifier.to_lowercase()) {
            return Err(Error::input(format!("{modifier:?} is not supported")));
        }
        self.asked().output_directory = Some(std::path::absolute(path).map_err(Error::input)?);
        self.asked().hides_output = !modifier.is_empty();
        Ok(())
    }

    /// Takes flags up to the next program.
    fn take_flags(&mut self, words: &mut VecDeque<OsString>) -> Result<()> {
        while let Some(word) = words.pop_front() {
            if word == "--" {
                break;
            } else if !word.as_bytes().starts_with(b"-") {
                words.push_front(word);
                break;
            }
            let (name, inline) = name_of(&word);
            let flag = find(&name).ok_or_else(|| match job_flag(&name) {
                Some(_) => {
                    Error::input(format!("{name} must come before `--` and the first program"))
                }
                None => Error::input(format!(
                    "{name} is not supported; `ftrma run --help` lists the flags that are"
                )),
            })?;
            inline.into_iter().for_each(|value| words.push_front(value.into()));
            let count = flag.count(words.front());
            if count > words.len() || count == 0 && inline.is_some() {
                let values = if count == 0 { "no value" } else { flag.values };
                return Err(Error::input(format!("{name} takes {values}")));
            }
            let values: Vec<_> = words.drain(..count).collect();
            self.flag.clone_from(&name);
            (flag.set)(self, &values).map_err(|why| {
                Error::input(format!("{name} {}: {why}", values.join(" ".as_ref()).display()))
            })?;
        }
        Ok(())
    }
}

impl MpirunFlag {
    /// How many values it takes, given the first.
    fn count(&self, first: Option<&OsString>) -> usize {
        // Hydra also takes NAME=VALUE.
        let is_joined =
            self.names.ends_with("env") && first.is_some_and(|it| it.as_bytes().contains(&b'='));
        self.values.split_whitespace().count() - usize::from(is_joined)
    }
}

/// Splits `--name=value`.
fn name_of(word: &OsStr) -> (String, Option<&OsStr>) {
    let mut parts = word.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    (parts.next().unwrap_or_default().to_string_lossy().into_owned(), parts.next())
}

fn find(name: &str) -> Option<&'static MpirunFlag> {
    let bare = name.strip_prefix("--").or(name.strip_prefix('-'))?;
    let has_it =
        |flag: &&MpirunFlag| flag.names.split(' ').any(|it| it.trim_start_matches('-') == bare);
    MPIRUN_FLAGS.iter().find(has_it)
}

fn job_flag(name: &str) -> Option<&'static super::Flag> {
    FLAGS.iter().find(|flag| name.strip_prefix("--") == Some(flag.name))
}

/// The table, for `--help`.
pub fn mpirun_help() -> String {
    let entry = |MpirunFlag { names, values, help, .. }: &MpirunFlag| {
        let spelling = format!("{} {values}", names.replace(' ', ", "));
        format!("  {}\n          {help}\n", spelling.trim_end())
    };
    format!("Flags of mpirun and Hydra:\n{}", MPIRUN_FLAGS.iter().map(entry).collect::<String>())
}

/// Takes the job flags out from before the first program. Returns them, with whatever else is for the
/// parser of job flags to judge, and the line that is left for [`Options::set_mpirun_line`].
pub fn split_job_flags(words: Vec<OsString>) -> (Vec<OsString>, Vec<OsString>) {
    let (mut words, mut job, mut line) = (VecDeque::from(words), Vec::new(), Vec::new());
    while let Some(word) = words.front().filter(|it| it.as_bytes().starts_with(b"-") && *it != "--")
    {
        let (name, inline) = name_of(word);
        let is_count = name.strip_prefix("-n").is_some_and(|count| count.parse::<usize>().is_ok());
        let (to, values) =
            match (job_flag(if name == "-n" { "--ranks" } else { &name }), find(&name)) {
                (Some(flag), _) => (&mut job, usize::from(flag.value.is_some())),
                (None, Some(flag)) => {
                    (&mut line, flag.count(inline.map(Into::into).as_ref().or(words.get(1))))
                }
                _ if name.starts_with("--") || name == "-h" || is_count => (&mut job, 0),
                _ => break,
            };
        let count = 1 + values.saturating_sub(inline.iter().count());
        to.extend(words.drain(..count.min(words.len())));
    }
    line.extend(words);
    (job, line)
}

impl Options {
    /// Takes what `mpirun` would be given: flags, a program and its arguments, and more of those
    /// after each `:`. Returns the first program with its arguments, for the supervisor.
    #[doc(hidden)]
    pub fn set_mpirun_line(&mut self, words: Vec<OsString>) -> Result<Vec<OsString>> {
        let (flag, context, shared) = Default::default();
        let (mut parser, mut words) =
            (Parser { options: self, flag, context, shared }, words.into());
        loop {
            parser.take_flags(&mut words)?;
            let end = words.iter().position(|word| word == ":").unwrap_or(words.len());
            if end == 0 {
                return Err(Error::input("there is no program to run"));
            }
            let context = std::mem::take(&mut parser.context);
            parser
                .asked()
                .contexts
                .push(AppContext { words: words.drain(..end).collect(), ..context });
            if words.pop_front().is_none() {
                break;
            }
        }
        let shared = parser.shared;
        let MpirunRequests { contexts, mapping, lacks_count, .. } = &mut self.mpirun;
        mapping.check()?;
        if contexts[0].ranks == 0 && self.is_ranks_chosen {
            contexts[0].ranks = self.ranks;
        }
        for context in contexts.iter_mut() {
            context.variables =
                shared.clone().into_iter().chain(context.variables.clone()).collect();
        }
        *lacks_count =
            matches!(contexts[..], [AppContext { ranks: 0, .. }]) && !self.is_ranks_chosen;
        if contexts.len() > 1 {
            if self.on_failure == OnFailure::Shrink {
                return Err(Error::input("a job of several programs cannot --on-failure shrink"));
            }
            contexts.iter_mut().for_each(|context| context.ranks = context.ranks.max(1));
        }
        if !*lacks_count {
            self.ranks = contexts.iter().map(|it| it.ranks).fold(0, usize::saturating_add);
        }
        Ok(std::mem::take(&mut contexts[0].words))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<OsString> {
        line.split_whitespace().map(Into::into).collect()
    }

    fn parse(line: &str) -> Result<(Options, Vec<OsString>)> {
        let mut options = Options::default();
        options.set_mpirun_line(words(line)).map(|command| (options, command))
    }

    #[test]
    fn job_flags_are_told_from_mpiruns_and_from_the_programs() {
        for (line, job, rest) in [
            (
                "-np 2 --kill 0@1s -x --json --json a --json",
                "--kill 0@1s --json",
                "-np 2 -x --json a --json",
            ),
            (
                "-n4 --keep=3 --np=2 -genv A=1 --resume -- a",
                "-n4 --keep=3 --resume",
                "--np=2 -genv A=1 -- a",
            ),
            ("--mca a b --hostfile h -hostfile h a", "--hostfile h", "--mca a b -hostfile h a"),
            ("-l --nonsense -h -rf f a", "--nonsense -h", "-l -rf f a"),
        ] {
            assert_eq!(split_job_flags(words(line)), (words(job), words(rest)), "{line}");
        }
    }

    #[test]
    fn each_context_has_its_own_ranks_variables_and_directory() {
        let line = "-n 2 -x A=1=2 -- a -n 7 : -np=3 -genv A 3 -env B=4 -wdir / b c : d";
        let (options, command) = parse(line).unwrap();
        assert_eq!((options.ranks, command), (6, words("a -n 7")));
        assert_eq!(options.mpirun.later_commands(), " : -n 3 b c : -n 1 d");
        let variables = options.mpirun.contexts.iter().map(|it| format!("{:?}", it.variables));
        let right = [r#"{"A": "1=2"}"#, r#"{"A": "3", "B": "4"}"#, r#"{"A": "3"}"#];
        assert_eq!(Vec::from_iter(variables), right);
        let directories = options.mpirun.contexts.iter().map(|it| it.directory.is_some());
        assert_eq!(Vec::from_iter(directories), [false, true, false]);
    }

    #[test]
    fn what_cannot_be_honoured_is_refused_by_name() {
        for (line, why) in [
            ("-rf f a", "-rf is not supported"),
            ("-genvnone a", "-genvnone is not supported"),
            ("-np 0 a", "-np 0: expected a number"),
            ("--mca a", "--mca takes NAME VALUE"),
            ("--tag-output=1 a", "--tag-output takes no value"),
            ("--map-by seq a", "--map-by seq: \"seq\" is not supported"),
            ("--map-by core:span a", "\"span\" is not supported"),
            ("--map-by ppr:2 a", "--map-by ppr:2: "),
            ("-bind-to user:0,1 a", "\"user\" is not supported"),
            ("--map-by slot:PE=2 -bind-to none a", "--bind-to says otherwise"),
            ("--mca rmaps_rank_file_path f a", "--mca rmaps_rank_file_path f: it is not supported"),
            ("--stdin all a", "--stdin all: "),
            ("-wdir /no/such a", "-wdir /no/such: "),
            ("-x FTCORE_SPARES=2 a", "give the job flag"),
            ("-prepend-pattern %h a", "only %r"),
            ("a : -H h b", "-H h: hosts are for the whole job"),
            ("a : --json b", "--json must come before"),
            ("a : -n 1", "there is no program"),
        ] {
            let error = parse(line).err().unwrap_or_else(|| panic!("{line} is taken")).to_string();
            assert!(error.contains(why), "{line}: {error}");
        }
    }
}
