//! Tells a command's own flags from those of its job, which a user may mix.

use std::ffi::OsString;

use clap::{Arg, Command};

/// Rewrites `ftrma compare|chaos ...` as its own flags, `--`, and the job's arguments.
///
/// After the application's name, a flag that both have is `compare`'s, which sweeps it, but not
/// `chaos`'s.
pub fn sort_arguments(cli: fn() -> Command, arguments: Vec<OsString>) -> Vec<OsString> {
    let name = arguments.get(1).filter(|&name| name == "compare" || name == "chaos");
    let Some(cli) = &name.map(|_| cli()) else { return arguments };
    let command = name.and_then(|name| cli.find_subcommand(name)).unwrap_or(cli);
    let mut words = arguments.into_iter();
    let mut own: Vec<_> = words.by_ref().take(2).collect();
    let (mut app, mut job) = (None::<&Command>, Vec::new());
    while let Some(word) = words.next() {
        let text = word.to_string_lossy().into_owned();
        let of_job = app.or(cli.find_subcommand("run")).and_then(|app| find(app, &text));
        let yields = command.get_name() == "chaos" && of_job.is_some() && app.is_some();
        let flag = find(command, &text).filter(|_| !yields || text == "--json");
        if text == "--" {
            job.extend([word].into_iter().chain(words.by_ref()));
        } else if text == "-h" || text == "--help" {
            own.push(word);
        } else if let Some(known) = flag.or(of_job) {
            let is_bare = !text.contains('=') && (text.starts_with("--") || text.len() == 2);
            let takes_value = known.get_action().takes_values()
                && known.get_num_args().is_none_or(|count| count.takes_values());
            let value = (is_bare && takes_value).then(|| words.next());
            let to = if flag.is_some() { &mut own } else { &mut job };
            to.extend([word].into_iter().chain(value.flatten()));
        } else if app.is_none() && !text.starts_with('-') {
            app = Some(cli.find_subcommand(&word).unwrap_or(cli));
            job.insert(0, word);
        } else {
            job.push(word);
        }
    }
    if app.is_none() && !job.is_empty() {
        job.insert(0, "run".into());
    }
    own.into_iter().chain(["--".into()]).chain(job).collect()
}

fn find<'a>(command: &'a Command, word: &str) -> Option<&'a Arg> {
    let mut flags = command.get_arguments();
    match word.strip_prefix("--") {
        Some(long) => {
            let name = long.split('=').next()?;
            let is_alias = |flag: &Arg| flag.get_all_aliases().is_some_and(|a| a.contains(&name));
            flags.find(|flag| flag.get_long() == Some(name) || is_alias(flag))
        }
        None => {
            let letter = word.strip_prefix('-')?.chars().next()?;
            flags.find(|flag| flag.get_short() == Some(letter))
        }
    }
}

/// Removes `--name VALUE` or `--name=VALUE`, and returns the value.
pub fn take(words: &mut Vec<String>, name: &str) -> Option<String> {
    let flag = format!("--{name}");
    let index = words.iter().position(|word| word.split('=').next() == Some(&flag))?;
    match words.remove(index).split_once('=') {
        Some((_, value)) => Some(value.to_owned()),
        None => (index < words.len()).then(|| words.remove(index)),
    }
}
