//! The flags that every job takes. ftcore has their table; this makes clap arguments of it.

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use ftcore::command::{FLAGS, mpi_survives_death};
use ftcore::{Options, Protocol, Result};

const HEADING: &str = "Job flags";

#[derive(Args)]
#[command(next_help_heading = HEADING)]
pub struct JobFlags {
    #[command(flatten)]
    settings: Settings,
}

impl JobFlags {
    /// Flags override `FTCORE_*` variables, which override the defaults.
    pub fn options(&self, protocol: Protocol) -> Result<Options> {
        let protocol = if mpi_survives_death() { protocol } else { Protocol::Checkpoint };
        let mut options = Options::default();
        options.protocol = protocol;
        options.set_from_env()?;
        self.settings.0.iter().try_for_each(|(name, value)| options.set(name, value))?;
        Ok(options)
    }
}

/// Names and values.
struct Settings(Vec<(&'static str, String)>);

impl FromArgMatches for Settings {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let values = |name| {
            matches.get_many::<String>(name).into_iter().flatten().map(move |v| (name, v.clone()))
        };
        Ok(Self(FLAGS.iter().flat_map(|flag| values(flag.name)).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0.extend(Self::from_arg_matches(matches)?.0);
        Ok(())
    }
}

impl Args for Settings {
    fn augment_args(command: Command) -> Command {
        command.args(FLAGS.iter().map(|flag| {
            let arg = Arg::new(flag.name).long(flag.name).help(flag.help).help_heading(HEADING);
            let arg = arg.short((flag.name == "ranks").then_some('n')).action(ArgAction::Append);
            match flag.value {
                Some(value) => arg.value_name(value).allow_hyphen_values(true),
                None => arg.num_args(0).default_missing_value("true"),
            }
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}
