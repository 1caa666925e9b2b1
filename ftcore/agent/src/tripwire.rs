//! Notices a command that starts the launcher's MPI, which only its agent may.
//!
//! The layer hides the launcher from a program's own MPI. Any other start of an MPI looks for the
//! launcher where its variables say, and finds this instead. It gets no answer, since after a refusal
//! it would run as a job of one rank.

use std::ffi::OsString;
use std::io::{self, Read};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

/// How long a caller has to say who it is.
const GREETING_LIMIT: Duration = Duration::from_secs(1);

pub struct Tripwire {
    /// The command's end of PMI's socket.
    socket: Option<UnixStream>,
}

fn trip<T>(_connection: T, on_trip: impl Fn()) -> ! {
    on_trip();
    loop {
        thread::park();
    }
}

impl Tripwire {
    /// Changes the launcher's addresses in `environment`.
    pub fn lay(
        environment: &mut [(OsString, OsString)],
        on_trip: impl Fn() + Clone + Send + 'static,
    ) -> io::Result<Self> {
        let (mut socket, mut listener, mut greeting) = (None, None::<TcpListener>, String::new());
        for (name, value) in environment {
            let (Some(name), Some(text)) = (name.to_str(), value.to_str()) else { continue };
            if name == "PMI_FD" {
                let (mut ours, theirs) = UnixStream::pair()?;
                let on_trip = on_trip.clone();
                let watch = move || ours.read_exact(&mut [0]).map(|()| trip(ours, on_trip));
                thread::Builder::new().spawn(watch)?;
                *value = socket.insert(theirs).as_raw_fd().to_string().into();
            } else if name == "PMI_PORT" || name.starts_with("PMIX_SERVER_URI") {
                let bound =
                    listener.take().map_or_else(|| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)), Ok);
                let address = listener.insert(bound?).local_addr()?;
                *value = match text.split_once(';') {
                    Some((server, _)) => format!("{server};tcp4://{address}"),
                    None => address.to_string(),
                }
                .into();
            } else if name == "PMIX_NAMESPACE" {
                greeting = text.into();
            }
        }
        if let Some(listener) = listener {
            thread::Builder::new()
                .spawn(move || listen(&listener, greeting.as_bytes(), on_trip))?;
        }
        Ok(Self { socket })
    }

    /// The descriptor that the command has to inherit, if any.
    pub fn descriptor(&self) -> Option<RawFd> {
        self.socket.as_ref().map(AsRawFd::as_raw_fd)
    }
}

/// A client of PMIx names its job, which tells it from a stranger.
fn listen(listener: &TcpListener, job: &[u8], on_trip: impl Fn()) {
    for mut caller in listener.incoming().flatten() {
        let mut said = [0; 4096];
        let len =
            caller.set_read_timeout(Some(GREETING_LIMIT)).and_then(|()| caller.read(&mut said));
        let names_job = |len| job.is_empty() || said[..len].windows(job.len()).any(|it| it == job);
        if len.is_ok_and(|len| len > 0 && names_job(len)) {
            trip(caller, on_trip);
        }
    }
}
