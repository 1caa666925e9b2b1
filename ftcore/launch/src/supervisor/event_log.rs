//! The file of `--events`.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::time::SystemTime;

use ftcore_proto::error::{Error, Result};
use ftcore_proto::event::Event;
use serde::Serialize;

#[derive(Serialize)]
struct EventLine<'a> {
    #[serde(flatten)]
    event: &'a Event,
    /// Seconds since the Unix epoch.
    time: f64,
}

/// `None` once a write has failed.
pub(crate) struct EventLog(Option<File>);

impl EventLog {
    pub fn create(path: &Path) -> Result<Self> {
        let file = File::create(path);
        let why =
            |error| Error::input(format!("cannot write events to {}: {error}", path.display()));
        Ok(Self(Some(file.map_err(why)?)))
    }

    /// One write a line, so that a reader never sees half of one. The job outlives a full disk.
    pub fn append(&mut self, event: &Event) {
        let Some(file) = &mut self.0 else { return };
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
        let line = serde_json::to_string(&EventLine { event, time }).map_err(io::Error::from);
        if let Err(error) = line.and_then(|line| file.write_all((line + "\n").as_bytes())) {
            let _ = writeln!(io::stderr(), "ftcore: warning: no more events are written: {error}");
            self.0 = None;
        }
    }
}
