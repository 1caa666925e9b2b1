//! Reads what a launcher prints when it cannot do its work.

/// After these nothing will start, though a launcher that is told to survive failures may wait on.
const FATAL: [&str; 7] = [
    "was unable to launch the specified application",
    "was unable to start the specified application",
    "was unable to find the specified executable",
    "The system limit on number of",
    "there is not enough space for",
    "A system call failed during shared memory initialization",
    "execvp error on file",
];

pub(crate) fn is_fatal(line: &str) -> bool {
    FATAL.iter().any(|words| line.contains(words))
}

fn is_rule(line: &str) -> bool {
    line.contains("----------------")
}

/// Whether there is a whole help text of Open MPI that is no mere warning, or a fatal line.
pub(crate) fn has_error(errors: &str) -> bool {
    let mut lines = errors.lines().skip_while(|line| !is_rule(line)).skip(1);
    let is_error = lines.next().is_some_and(|first| !first.to_uppercase().contains("WARNING"));
    is_error && lines.any(is_rule) || errors.lines().any(is_fatal)
}

/// The first paragraph of a launcher's errors, and the next if it announces that with a colon.
pub(crate) fn summary(errors: &str) -> Option<String> {
    let has_words = |line: &&str| line.contains(char::is_alphabetic);
    let mut lines = errors.lines().map(str::trim).skip_while(|line| !has_words(line));
    let mut paragraph: Vec<&str> = lines.by_ref().take_while(has_words).collect();
    if paragraph.last()?.ends_with(':') {
        paragraph.extend(lines.take_while(has_words));
    }
    Some(paragraph.iter().flat_map(|line| line.split_whitespace()).collect::<Vec<_>>().join(" "))
}
