//! The job's standard input, kept so that every process that becomes rank 0 can read all of it.

use std::io::{self, IsTerminal, Read, Write};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use ftcore_os::locked;

const PIECE: usize = 64 << 10;
/// How often a job in the background looks whether it has the terminal yet.
const BACKGROUND_PERIOD: Duration = Duration::from_millis(200);

/// It is read only as fast as a process takes it, so it may be endless.
#[derive(Clone, Default)]
pub(crate) struct Stdin(Arc<Buffered>);

#[derive(Default)]
struct Buffered {
    kept: Mutex<Vec<u8>>,
    /// Whether the end has been reached. Its lock is the right to read more.
    has_ended: Mutex<bool>,
}

impl Stdin {
    pub fn has_data(&self) -> bool {
        !locked(&self.0.kept).is_empty()
    }

    /// Copies all of it to `to` in the background, until that is closed. Then it calls `close`.
    pub fn feed<W: Write + Send + 'static>(&self, mut to: W, close: fn(W)) -> io::Result<()> {
        let shared = self.0.clone();
        let copy = move || {
            let mut position = 0;
            while let Some(piece) = shared.piece_at(position).filter(|p| to.write_all(p).is_ok()) {
                position += piece.len();
            }
            close(to);
        };
        thread::Builder::new().name("ftcore-stdin".into()).spawn(copy).map(drop)
    }
}

impl Buffered {
    fn piece_at(&self, position: usize) -> Option<Vec<u8>> {
        let kept = || locked(&self.kept)[position..].chunks(PIECE).next().map(<[u8]>::to_vec);
        kept().or_else(|| {
            let mut has_ended = locked(&self.has_ended);
            // The feeder of a process that has died may have read more meanwhile.
            if !*has_ended && kept().is_none() {
                let piece = read_piece();
                *has_ended = piece.is_empty();
                locked(&self.kept).extend(piece);
            }
            kept()
        })
    }
}

/// Empty at the end, and if it cannot be read, as under `nohup`.
fn read_piece() -> Vec<u8> {
    let (mut stdin, mut piece) = (io::stdin(), vec![0; PIECE]);
    loop {
        // Reading a terminal from the background would suspend the supervisor, so it waits for
        // input first: the job may have been put there meanwhile.
        if stdin.is_terminal() && !is_ready_in_foreground(&stdin) {
            thread::sleep(BACKGROUND_PERIOD);
            continue;
        }
        match stdin.read(&mut piece) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                thread::sleep(BACKGROUND_PERIOD);
            }
            count => return piece[..count.unwrap_or(0)].to_vec(),
        }
    }
}

fn is_ready_in_foreground(stdin: &io::Stdin) -> bool {
    use rustix::event::{PollFd, PollFlags, poll};
    let is_ready = poll(&mut [PollFd::new(stdin, PollFlags::IN)], None).is_ok();
    let foreground = rustix::termios::tcgetpgrp(stdin).ok();
    is_ready && foreground.is_none_or(|group| group == rustix::process::getpgrp())
}
