//! What a person sees while a job runs.

use std::fmt::Display;
use std::io::{self, Write};

use ftcore::Event;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A message on standard error. A closed one must not end the job.
pub fn say(message: impl Display) {
    let _ = writeln!(io::stderr(), "ftrma: {message}");
}

pub struct Console {
    /// Draws nothing unless standard error is a terminal.
    bar: ProgressBar,
    /// Whether standard output is kept for the report.
    quiet: bool,
}

impl Console {
    pub fn new(quiet: bool) -> Self {
        let style = style("step {pos}/{len} {wide_bar} {elapsed}");
        Self {
            bar: ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear),
            quiet,
        }
    }

    pub fn show(&mut self, event: &Event) {
        match event {
            Event::Progress { step, steps, .. } => {
                // A loop that ends only by `stop` has no total to show.
                if *steps == u64::MAX {
                    self.bar.set_style(style("step {pos} {elapsed}"));
                }
                self.bar.set_length(*steps);
                self.bar.set_position(*step);
            }
            Event::Output { text, .. } if self.quiet => {
                self.above_bar(|| drop(writeln!(io::stderr(), "{text}")))
            }
            Event::Output { text, .. } => self.above_bar(|| drop(writeln!(io::stdout(), "{text}"))),
            Event::Bytes { bytes, .. } => {
                let mut to: Box<dyn Write> =
                    if self.quiet { Box::new(io::stderr()) } else { Box::new(io::stdout()) };
                self.above_bar(|| drop(to.write_all(bytes).and_then(|()| to.flush())))
            }
            Event::Finished { .. } => self.bar.finish_and_clear(),
            event => event.message().into_iter().for_each(|line| self.above_bar(|| say(line))),
        }
    }

    fn above_bar(&self, print: impl FnOnce()) {
        if self.bar.length().is_some() { self.bar.suspend(print) } else { print() }
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar())
}
