//! Passes on what a launcher and its processes print, to the last byte.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use ftcore_proto::control::Termination;
use ftcore_proto::ids::ProcessId;

use super::stdin::Stdin;
use super::{exits, noise};

/// A launcher whose processes have gone is given up on once it has printed nothing for this long.
const QUIET: Duration = Duration::from_millis(500);

/// What a launch's standard streams are joined to.
pub(crate) struct Streams<'a> {
    /// `None` for a program that reads none.
    pub stdin: Option<&'a Stdin>,
    /// Takes each process's wait status.
    pub exited: Box<dyn Fn(ProcessId, Termination) + Send>,
}

/// The threads that copy one launcher's output.
pub(crate) struct Output {
    open: Option<Sender<()>>,
    /// Disconnects when they have all reached the end.
    drained: Receiver<()>,
    /// For each, a count that is odd while it waits for whoever reads the job's output.
    writes: Vec<Arc<AtomicU64>>,
}

struct Counted<W>(W, Arc<AtomicU64>);

impl<W: Write> Counted<W> {
    /// A reader that has had enough does not end the job.
    fn put(&mut self, bytes: &[u8]) {
        self.1.fetch_add(1, SeqCst);
        let _ = self.0.write_all(bytes).and_then(|()| self.0.flush());
        self.1.fetch_add(1, SeqCst);
    }
}

impl Output {
    pub fn new() -> Self {
        let (open, drained) = mpsc::channel();
        Self { open: Some(open), drained, writes: Vec::new() }
    }

    fn spawn<W: Write + Send + 'static>(
        &mut self,
        to: W,
        copy: impl FnOnce(Counted<W>) + Send + 'static,
    ) -> io::Result<()> {
        let (open, writes) = (self.open.clone(), Arc::<AtomicU64>::default());
        self.writes.push(writes.clone());
        let run = move || {
            copy(Counted(to, writes));
            drop(open);
        };
        thread::Builder::new().name("ftcore-output".into()).spawn(run).map(drop)
    }

    /// Copies bytes as they come.
    pub fn copy(
        &mut self,
        from: impl Read + Send + 'static,
        to: impl Write + Send + 'static,
    ) -> io::Result<()> {
        self.spawn(to, |mut to| {
            let mut from = BufReader::with_capacity(64 << 10, from);
            while let Ok(bytes @ [_, ..]) = from.fill_buf() {
                let len = bytes.len();
                to.put(bytes);
                from.consume(len);
            }
        })
    }

    /// Copies lines, less MPI's noise and the wait statuses, which go to `exited`. `see` is shown
    /// every line.
    pub fn filter(
        &mut self,
        from: impl Read + Send + 'static,
        to: impl Write + Send + 'static,
        exited: impl Fn(ProcessId, Termination) + Send + 'static,
        mut see: impl FnMut(&[u8]) + Send + 'static,
    ) -> io::Result<()> {
        self.spawn(to, move |mut to| {
            let (mut from, mut filter) = (BufReader::new(from), noise::Filter::default());
            let mut line = Vec::new();
            while from.read_until(b'\n', &mut line).is_ok_and(|count| count > 0) {
                // Open MPI 5 ends a help text with a NUL, which so begins the next line.
                line.drain(..usize::from(line[0] == 0));
                match (exits::split_report(&line), line.strip_suffix(b"\n")) {
                    (Some((before, process, exit)), _) => {
                        to.put(before);
                        exited(process, exit);
                    }
                    (None, Some(text)) => {
                        to.put(&filter.pass(text));
                        see(text);
                    }
                    (None, None) => to.put(&line),
                }
                line.clear();
            }
            to.put(&filter.rest());
        })
    }

    /// Waits until all has been passed on, or nothing more comes.
    pub fn drain(&mut self) {
        self.open = None;
        loop {
            let counts = || self.writes.iter().map(|count| count.load(SeqCst)).collect::<Vec<_>>();
            let before = counts();
            if self.drained.recv_timeout(QUIET) != Err(RecvTimeoutError::Timeout)
                || before == counts() && before.iter().all(|count| count % 2 == 0)
            {
                return;
            }
        }
    }
}
