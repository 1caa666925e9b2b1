//! Passes on what a launcher and its processes print, to the last byte.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use ftcore_proto::control::Termination;
use ftcore_proto::ids::ProcessId;

use super::labels::{RankOf, Relabel};
use super::stdin::Stdin;
use super::{exits, noise};

/// A launcher whose processes have gone is given up on once it has printed nothing for this long.
const QUIET: Duration = Duration::from_millis(500);

/// What a launch's standard streams are joined to.
pub(crate) struct Streams<'a> {
    /// `None` for a program that reads none.
    pub stdin: Option<&'a Stdin>,
    pub rank_of: RankOf,
    /// Takes each process's wait status.
    pub exited: Box<dyn Fn(ProcessId, Termination) + Send>,
}

/// For a stream that has more than the program's output: MPI's noise and the wait statuses, which are
/// left out.
pub(crate) struct Listeners {
    pub exited: Box<dyn Fn(ProcessId, Termination) + Send>,
    /// Is shown every other line.
    pub see: SeeLine,
}

type SeeLine = Box<dyn FnMut(&[u8]) + Send>;

impl Listeners {
    pub fn none() -> Self {
        Self { exited: Box::new(|_, _| {}), see: Box::new(|_| {}) }
    }
}

/// What one process is printing, or the launcher itself.
#[derive(Default)]
struct OutputSource {
    line: Vec<u8>,
    noise: noise::NoiseFilter,
}

impl OutputSource {
    /// What to print for the line, which may lack its end.
    fn take_line(&mut self, listeners: Option<&mut Listeners>) -> Vec<u8> {
        let line = std::mem::take(&mut self.line);
        let Some(Listeners { exited, see }) = listeners else { return line };
        match (exits::split_report(&line), line.strip_suffix(b"\n")) {
            (Some((before, process, exit)), _) => {
                exited(process, exit);
                before.into()
            }
            (None, Some(text)) => {
                see(text);
                self.noise.pass(text)
            }
            (None, None) => line,
        }
    }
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

    /// Copies lines. Each process's are put together first, if the launcher tags them.
    pub fn filter(
        &mut self,
        from: impl Read + Send + 'static,
        to: impl Write + Send + 'static,
        relabel: Option<Relabel>,
        mut listeners: Option<Listeners>,
    ) -> io::Result<()> {
        self.spawn(to, move |mut to| {
            let mut put =
                |process: Option<ProcessId>, bytes: &[u8]| match relabel.as_ref().zip(process) {
                    Some((relabel, process)) => to.put(&relabel.apply(process, bytes)),
                    None => to.put(bytes),
                };
            let (mut from, mut sources) =
                (BufReader::new(from), BTreeMap::<_, OutputSource>::new());
            let mut line = Vec::new();
            while from.read_until(b'\n', &mut line).is_ok_and(|count| count > 0) {
                // Open MPI 5 ends a help text with a NUL, which so begins the next line.
                line.drain(..usize::from(line[0] == 0));
                let pieces =
                    relabel.as_ref().map_or(vec![(None, &*line)], |it| it.tags.split(&line));
                for (process, piece) in pieces {
                    let source = sources.entry(process).or_default();
                    source.line.extend(piece);
                    if piece.ends_with(b"\n") {
                        put(process, &source.take_line(listeners.as_mut()));
                    }
                }
                line.clear();
            }
            for (process, mut source) in sources {
                put(process, &source.take_line(listeners.as_mut()));
                put(process, &source.noise.rest());
            }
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mpirun::implementation::MpiImplementation::OpenMpi4;
    use crate::mpirun::labels::{Labels, StandardStream, Tags};
    use crate::options::Options;

    #[test]
    fn tagged_lines_are_put_together_and_get_the_label_of_the_rank() {
        let mut options = Options::default();
        options.set_mpirun_line(vec!["-l".into(), "x".into()]).unwrap();
        let relabel = Relabel {
            tags: Tags::Brackets { has_space: false },
            rank_of: Arc::new(|process| ftcore_proto::ids::Rank::new(process.index() % 2)),
            labels: Labels::open(&options, OpenMpi4).unwrap().unwrap().into(),
            stream: StandardStream::Err,
        };
        let from = "[1,2]<stderr>:a[0,1][1,1]<stderr>:b\nmpirun's own\n[1,2]<stderr>:c\n\
                    [1,2]<stderr>:ftcore-e[1,1]<stderr>:last[1,2]<stderr>:xit 2 3\n";
        let (exits, exited) = mpsc::channel();
        let listeners = Listeners {
            exited: Box::new(move |process, exit| exits.send((process, exit)).unwrap()),
            ..Listeners::none()
        };
        let (reader, writer) = io::pipe().unwrap();
        Output::new().filter(from.as_bytes(), writer, Some(relabel), Some(listeners)).unwrap();
        let printed = io::read_to_string(reader).unwrap();
        assert_eq!(printed, "[1] b\nmpirun's own\n[0] a[0,1]c\n[1] last");
        assert_eq!(Vec::from_iter(exited), [(ProcessId(2), Termination::Aborted(3))]);
    }
}
