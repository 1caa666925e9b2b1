//! Accepts the job's processes.
//!
//! Until a connection has shown the token it costs a bounded buffer and a bounded time,
//! and the oldest such connections make way for new ones.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use ftcore_os::connection::{self, Hello, LONGEST_HELLO};
use ftcore_os::interfaces::Interface;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use socket2::{Domain, Protocol, Socket, Type};

use super::connections::{Connections, InputSender};
use crate::hosts::workspace::random_hex;

/// How long a connection has to show the token.
const LIMIT: Duration = Duration::from_secs(10);
/// Connections without a token that are kept, beyond one for each process.
const MOST_PENDING: usize = 256;

/// Who can reach the listener.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ListenerScope {
    ThisHost,
    Network,
    EveryLink,
}

/// Stops listening when dropped.
pub(crate) struct Listener {
    port: u16,
    reach: ListenerScope,
    /// The launch that is admitted, and its token.
    admitted: Arc<Mutex<(u32, String)>>,
    job: String,
    _open: UnixStream,
}

impl Listener {
    pub fn open(reach: ListenerScope, processes: usize, inputs: InputSender) -> io::Result<Self> {
        let protocol = (reach == ListenerScope::EveryLink).then_some(Protocol::MPTCP);
        let socket = Socket::new(Domain::IPV4, Type::STREAM, protocol)?;
        let ip = if reach == ListenerScope::ThisHost {
            Ipv4Addr::LOCALHOST
        } else {
            Ipv4Addr::UNSPECIFIED
        };
        socket.bind(&SocketAddr::from((ip, 0)).into())?;
        socket.listen(i32::MAX)?;
        socket.set_nonblocking(true)?;
        let (socket, (open, closed)) = (TcpListener::from(socket), UnixStream::pair()?);
        let port = socket.local_addr()?.port();
        let mut listener =
            Self { port, reach, admitted: Arc::default(), job: random_hex::<4>()?, _open: open };
        listener.admit(0)?;
        let admitted = listener.admitted.clone();
        let connections = Connections::start(inputs, closed.try_clone()?)?;
        let acceptor =
            Acceptor { socket, closed, admitted, connections, room: processes + MOST_PENDING };
        thread::Builder::new().name("ftcore-accept".into()).spawn(move || acceptor.run())?;
        Ok(listener)
    }

    /// Returns a new token for this launch. Holders of an earlier one become strangers.
    pub fn admit(&mut self, launch: u32) -> io::Result<String> {
        let token = format!("{}-{}", self.job, random_hex::<16>()?);
        *self.admitted.lock().unwrap_or_else(PoisonError::into_inner) = (launch, token.clone());
        Ok(token)
    }

    /// Where processes may find it, as a list.
    pub fn addresses(&self) -> String {
        let outward =
            (self.reach != ListenerScope::ThisHost).then(Interface::all_up).unwrap_or_default();
        let mut ips: Vec<Ipv4Addr> = outward.iter().map(|interface| interface.address).collect();
        ips.extend(ips.is_empty().then_some(Ipv4Addr::LOCALHOST));
        ips.iter().map(|ip| format!("{ip}:{}", self.port)).collect::<Vec<_>>().join(",")
    }
}

/// A connection that has yet to finish its first line.
struct PendingConnection {
    stream: TcpStream,
    since: Instant,
    said: Vec<u8>,
}

struct Acceptor {
    socket: TcpListener,
    closed: UnixStream,
    admitted: Arc<Mutex<(u32, String)>>,
    connections: Connections,
    room: usize,
}

impl Acceptor {
    fn admitted(&self) -> (u32, String) {
        self.admitted.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn run(self) {
        let (mut all_pending, banner) =
            (VecDeque::<PendingConnection>::new(), connection::banner(&self.admitted().1));
        loop {
            let own = [self.closed.as_fd(), self.socket.as_fd()];
            let all =
                own.into_iter().chain(all_pending.iter().map(|pending| pending.stream.as_fd()));
            let mut polled: Vec<_> =
                all.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
            // An error, such as a signal, only means that nothing is ready.
            let _ = poll(&mut polled, Some(&Timespec { tv_sec: 1, tv_nsec: 0 }));
            let is_ready: Vec<bool> = polled.iter().map(|fd| !fd.revents().is_empty()).collect();
            if is_ready[0] {
                return;
            }
            let waiting = std::mem::take(&mut all_pending).into_iter().zip(&is_ready[own.len()..]);
            all_pending.extend(waiting.filter_map(|(pending, &is_ready)| {
                let pending = if !is_ready { pending } else { self.read_hello(pending)? };
                (pending.since.elapsed() < LIMIT).then_some(pending)
            }));
            // A few at a time, so that a process is heard long before others can crowd it out.
            for stream in self.socket.incoming().take(MOST_PENDING / 8) {
                match stream {
                    Ok(mut stream) => {
                        let greeted = stream
                            .set_nonblocking(true)
                            .and_then(|()| stream.write_all(banner.as_bytes()));
                        let pending =
                            PendingConnection { stream, since: Instant::now(), said: Vec::new() };
                        all_pending.extend(greeted.is_ok().then_some(pending));
                    }
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                    // Out of descriptors, perhaps.
                    Err(_) => {
                        drop((all_pending.pop_front(), thread::sleep(Duration::from_millis(1))))
                    }
                }
            }
            all_pending.drain(..all_pending.len().saturating_sub(self.room));
        }
    }

    /// Returns the caller if it has more to say. A process waits for an answer to its first line.
    fn read_hello(&self, mut pending: PendingConnection) -> Option<PendingConnection> {
        let mut bytes = [0; LONGEST_HELLO];
        match pending.stream.read(&mut bytes[pending.said.len()..]) {
            Ok(count @ 1..) => pending.said.extend(&bytes[..count]),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            _ => return None,
        }
        if !pending.said.contains(&b'\n') {
            return Some(pending);
        }
        let hello: Hello = serde_json::from_slice(&pending.said).ok()?;
        let (launch, token) = self.admitted();
        if is_token(&hello.token, &token) {
            // If this fails the connection closes, and the process says so.
            let _ = self.connections.add(pending.stream, hello, launch);
        }
        None
    }
}

/// Takes the same time wherever the first difference is.
fn is_token(offered: &str, token: &str) -> bool {
    let difference = offered.bytes().zip(token.bytes()).fold(0, |all, (a, b)| all | (a ^ b));
    offered.len() == token.len() && difference == 0
}
