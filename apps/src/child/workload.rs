//! What a child job computes.

use std::fmt;

use clap::{Command, FromArgMatches};
use ftcore::command::Needs;
use ftcore::{Error, Footprint, Options, Protocol, Result};
use serde::{Deserialize, Serialize};

use crate::app::{self, App, Invocation};
use crate::job_flags::JobFlags;

/// Flags that would make one run differ from the next, or that the runner gives itself.
const RESERVED: [&str; 4] = ["--events", "--kill", "--resume", "--time-limit"];

/// An application or a user's program, with its flags.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Workload {
    /// The subcommand: `run` for a program.
    pub app: String,
    pub flags: Vec<String>,
    pub program: Vec<String>,
}

impl Workload {
    /// From what [`super::sort_arguments`] left for the job.
    pub fn new(words: &[String]) -> Result<Self> {
        let mut parts = words.splitn(2, |word| word == "--");
        let (own, program) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        let given = own.split_first().filter(|&(app, _)| (app == "run") != program.is_empty());
        let (app, flags) = given.ok_or_else(no_such_app)?;
        match flags.iter().filter_map(|flag| flag.split('=').next()).find(|f| RESERVED.contains(f))
        {
            Some(flag) => Err(Error::input(format!("{flag} is for a single job"))),
            None => Ok(Self { app: app.clone(), flags: flags.into(), program: program.into() }),
        }
    }

    pub fn with(&self, flags: impl IntoIterator<Item = String>) -> Self {
        Self { flags: self.flags.iter().cloned().chain(flags).collect(), ..self.clone() }
    }

    /// The arguments of `ftrma`.
    pub fn arguments(&self) -> impl Iterator<Item = &str> {
        let dashes = (!self.program.is_empty()).then_some("--");
        let own = [&self.app].into_iter().chain(&self.flags).map(String::as_str);
        own.chain(dashes).chain(self.program.iter().map(String::as_str))
    }

    /// Checks the flags as the job would, and says what it would need. Nothing is started.
    pub fn rehearse(&self) -> Result<(Options, Needs)> {
        let (options, footprint) = match self.app.as_str() {
            app::fft3d::Args::NAME => self.parse::<Invocation<app::fft3d::Args>>()?.prepare()?,
            app::dht::Args::NAME => self.parse::<Invocation<app::dht::Args>>()?.prepare()?,
            app::pdgemm::Args::NAME => self.parse::<Invocation<app::pdgemm::Args>>()?.prepare()?,
            app::pcg::Args::NAME => self.parse::<Invocation<app::pcg::Args>>()?.prepare()?,
            "run" => (self.parse::<JobFlags>()?.options(Protocol::Log)?, Footprint::default()),
            _ => return Err(no_such_app()),
        };
        let needs = Needs::of(&options, footprint)?;
        Ok((options, needs))
    }

    fn parse<A: clap::Args + FromArgMatches>(&self) -> Result<A> {
        let command = A::augment_args(Command::new("ftrma")).no_binary_name(true);
        let parsed =
            command.try_get_matches_from(&self.flags).and_then(|m| A::from_arg_matches(&m));
        parsed.map_err(|error| {
            let text = error.to_string();
            let cause = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
            Error::input(format!("{}: {cause}", self.app))
        })
    }
}

fn no_such_app() -> Error {
    Error::input("expected either fft3d, dht, pdgemm or pcg, or -- PROGRAM")
}

/// The arguments of `ftrma`, quoted for a shell.
impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&shell_words::join(self.arguments()))
    }
}
