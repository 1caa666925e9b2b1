//! Finds the supervisor among its addresses, and tells its death from a broken link.

use std::io::{self, ErrorKind, Read};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;

use crate::connection;
use crate::interfaces::Interface;

/// How long an address has at the first try. Each round doubles it.
const FIRST_TRY: Duration = Duration::from_secs(2);
const ROUNDS: u32 = 5;
/// How often a quiet connection is looked at.
const LOOK: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reachability {
    There,
    Gone,
    OutOfReach,
}

/// The supervisor's addresses, the one in use first, and the name with which it answers.
#[derive(Clone)]
pub struct SupervisorAddresses {
    addresses: Vec<SocketAddr>,
    banner: String,
}

impl SupervisorAddresses {
    pub fn new(addresses: &str, token: &str) -> io::Result<Self> {
        let addresses: Result<Vec<SocketAddr>, _> = addresses.split(',').map(str::parse).collect();
        let mut addresses = addresses.map_err(io::Error::other)?;
        if addresses.len() > 1 {
            let own = Interface::all_up();
            let is_near = |to: &SocketAddr| matches!(to, SocketAddr::V4(to) if own.iter().any(|i| i.is_beside(*to.ip())));
            addresses.sort_by_key(|address| !is_near(address));
        }
        Ok(Self { addresses, banner: connection::banner(token) })
    }

    /// A connection to this job's supervisor, so that the token goes to nobody else by mistake.
    pub fn dial(&mut self) -> io::Result<TcpStream> {
        let mut error = io::Error::from(ErrorKind::AddrNotAvailable);
        for round in 0..ROUNDS {
            let mut may_be_slow = false;
            for index in 0..self.addresses.len() {
                let limit = FIRST_TRY * (1 << round);
                let stream = TcpStream::connect_timeout(&self.addresses[index], limit);
                match stream.and_then(|stream| self.recognise(stream, limit)) {
                    Ok(stream) => {
                        self.addresses.swap(0, index);
                        return Ok(stream);
                    }
                    Err(other) => (may_be_slow, error) = (may_be_slow || is_timeout(&other), other),
                }
            }
            if !may_be_slow {
                break;
            }
        }
        Err(error)
    }

    fn recognise(&self, mut stream: TcpStream, limit: Duration) -> io::Result<TcpStream> {
        let mut banner = vec![0; self.banner.len()];
        stream.set_read_timeout(Some(limit))?;
        stream.read_exact(&mut banner)?;
        let is_ours = banner == self.banner.as_bytes();
        is_ours.then_some(stream).ok_or_else(|| io::Error::other("something else answers there"))
    }

    pub fn probe(&self) -> Reachability {
        for (index, address) in self.addresses.iter().enumerate() {
            let stream = TcpStream::connect_timeout(address, FIRST_TRY);
            match stream.map(|stream| self.recognise(stream, FIRST_TRY)) {
                Ok(Ok(_)) => return Reachability::There,
                // Only the address that has worked is known to be the supervisor's host.
                _ if index > 0 => {}
                // The kernel takes connections for a supervisor that is suspended.
                Ok(Err(error)) if is_timeout(&error) => return Reachability::There,
                Err(error) if !is_refusal(&error) => {}
                _ => return Reachability::Gone,
            }
        }
        Reachability::OutOfReach
    }
}

fn is_timeout(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::WouldBlock)
}

fn is_refusal(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::ConnectionRefused | ErrorKind::ConnectionReset)
}

/// Reads the connection, and fails once this host has been cut off for `limit`. TCP alone would
/// wait a quarter of an hour.
pub struct ControlReader {
    pub stream: TcpStream,
    pub supervisor: SupervisorAddresses,
    /// `None` leaves the stream's own time limit in force.
    limit: Option<Duration>,
}

impl ControlReader {
    pub fn new(stream: TcpStream, supervisor: SupervisorAddresses) -> Self {
        Self { stream, supervisor, limit: None }
    }

    pub fn wait_while_reachable(&mut self, limit: Duration) -> io::Result<()> {
        self.limit = Some(limit);
        self.stream.set_read_timeout(None)
    }

    /// Waits until there is something to read. False if `interruption` has become readable first.
    pub fn wait(&self, interruption: Option<BorrowedFd>) -> io::Result<bool> {
        let Some(limit) = self.limit else { return Ok(true) };
        let is_local = self.supervisor.addresses[0].ip().is_loopback();
        let (look, mut reached) = (Timespec::try_from(LOOK).ok(), Instant::now());
        loop {
            let both = [self.stream.as_fd(), interruption.unwrap_or(self.stream.as_fd())];
            let mut both = both.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN));
            if retry_on_intr(|| poll(&mut both, look.as_ref().filter(|_| !is_local)))? > 0 {
                return Ok(!both[0].revents().is_empty());
            }
            let is_overdue = reached.elapsed() > limit;
            if self.is_acknowledged()
                || is_overdue && self.supervisor.probe() == Reachability::There
            {
                reached = Instant::now();
            } else if is_overdue {
                return Err(ErrorKind::WouldBlock.into());
            }
        }
    }

    fn is_acknowledged(&self) -> bool {
        let mut bytes: libc::c_int = 0;
        // SAFETY: the descriptor is open, and this request writes one `int`.
        unsafe { libc::ioctl(self.stream.as_raw_fd(), libc::TIOCOUTQ, &mut bytes) };
        bytes == 0
    }
}

impl Read for ControlReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.wait(None)?;
        self.stream.read(buffer)
    }
}
