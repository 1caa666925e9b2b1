//! Accepts the job's processes, and turns what they say into inputs.
//!
//! Until a connection has shown the token it costs no thread, a bounded buffer and a bounded time,
//! and the oldest such connections make way for new ones.

use std::collections::VecDeque;
use std::io::{self, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use socket2::{Domain, Protocol, Socket, Type};

use super::workspace::random_hex;
use crate::connection::{self, Hello, LONGEST_HELLO, LONGEST_LINE, Upward};
use crate::control::Exit;
use crate::ids::Process;
use crate::interfaces::Interface;

/// How long a connection has to show the token, and a process to take an order.
const LIMIT: Duration = Duration::from_secs(10);
/// Connections without a token that are kept, beyond one for each process.
const STRANGERS: usize = 256;
const STACK: usize = 256 << 10;

pub(super) enum Input {
    Hello(Hello, Arc<TcpStream>),
    Line(Process, Upward),
    Closed(Process),
    /// A replacement of rank 0 waits for standard input on this connection.
    WantsStdin(TcpStream),
    /// The process's parent has printed its wait status.
    Exited(Process, Exit),
}

/// An input, and the launch that it comes from.
pub(super) type Inputs = SyncSender<(u32, Input)>;

/// Who can reach the listener.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    ThisHost,
    Network,
    EveryLink,
}

/// Stops listening when dropped.
pub(super) struct Listener {
    port: u16,
    reach: Reach,
    /// The launch that is admitted, and its token.
    admitted: Arc<Mutex<(u32, String)>>,
    job: String,
    _open: UnixStream,
}

impl Listener {
    pub fn open(reach: Reach, processes: usize, inputs: Inputs) -> io::Result<Self> {
        let protocol = (reach == Reach::EveryLink).then_some(Protocol::MPTCP);
        let socket = Socket::new(Domain::IPV4, Type::STREAM, protocol)?;
        let ip = if reach == Reach::ThisHost { Ipv4Addr::LOCALHOST } else { Ipv4Addr::UNSPECIFIED };
        socket.bind(&SocketAddr::from((ip, 0)).into())?;
        socket.listen(i32::MAX)?;
        socket.set_nonblocking(true)?;
        let (socket, (open, closed)) = (TcpListener::from(socket), UnixStream::pair()?);
        let port = socket.local_addr()?.port();
        let mut listener =
            Self { port, reach, admitted: Arc::default(), job: random_hex::<4>()?, _open: open };
        listener.admit(0)?;
        let admitted = listener.admitted.clone();
        let door = Door { socket, closed, admitted, inputs, room: processes + STRANGERS };
        thread::Builder::new().name("ftcore-accept".into()).spawn(move || door.keep())?;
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
        let outward = (self.reach != Reach::ThisHost).then(Interface::all_up).unwrap_or_default();
        let mut ips: Vec<Ipv4Addr> = outward.iter().map(|interface| interface.address).collect();
        ips.extend(ips.is_empty().then_some(Ipv4Addr::LOCALHOST));
        ips.iter().map(|ip| format!("{ip}:{}", self.port)).collect::<Vec<_>>().join(",")
    }
}

/// A connection that has yet to finish its first line.
struct Caller {
    stream: TcpStream,
    since: Instant,
    said: Vec<u8>,
}

struct Door {
    socket: TcpListener,
    closed: UnixStream,
    admitted: Arc<Mutex<(u32, String)>>,
    inputs: Inputs,
    room: usize,
}

impl Door {
    fn admitted(&self) -> (u32, String) {
        self.admitted.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn keep(self) {
        let (mut callers, banner) =
            (VecDeque::<Caller>::new(), connection::banner(&self.admitted().1));
        loop {
            let own = [self.closed.as_raw_fd(), self.socket.as_raw_fd()];
            let all = own.into_iter().chain(callers.iter().map(|caller| caller.stream.as_raw_fd()));
            let mut polled: Vec<_> =
                all.map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 }).collect();
            // SAFETY: the pointer is to that many live `pollfd`s.
            unsafe { libc::poll(polled.as_mut_ptr(), polled.len() as _, 1000) };
            if polled[0].revents != 0 {
                return;
            }
            let waiting = std::mem::take(&mut callers).into_iter().zip(&polled[own.len()..]);
            callers.extend(waiting.filter_map(|(caller, polled)| {
                let caller = if polled.revents == 0 { caller } else { self.hear(caller)? };
                (caller.since.elapsed() < LIMIT).then_some(caller)
            }));
            // A few at a time, so that a process is heard long before others can crowd it out.
            for stream in self.socket.incoming().take(STRANGERS / 8) {
                match stream {
                    Ok(mut stream) => {
                        let greeted = stream
                            .set_nonblocking(true)
                            .and_then(|()| stream.write_all(banner.as_bytes()));
                        let caller = Caller { stream, since: Instant::now(), said: Vec::new() };
                        callers.extend(greeted.is_ok().then_some(caller));
                    }
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                    // Out of descriptors, perhaps.
                    Err(_) => drop((callers.pop_front(), thread::sleep(Duration::from_millis(1)))),
                }
            }
            callers.drain(..callers.len().saturating_sub(self.room));
        }
    }

    /// Returns the caller if it has more to say. A process waits for an answer to its first line.
    fn hear(&self, mut caller: Caller) -> Option<Caller> {
        let mut bytes = [0; LONGEST_HELLO];
        match caller.stream.read(&mut bytes[caller.said.len()..]) {
            Ok(count @ 1..) => caller.said.extend(&bytes[..count]),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            _ => return None,
        }
        if !caller.said.contains(&b'\n') {
            return Some(caller);
        }
        let hello: Hello = serde_json::from_slice(&caller.said).ok()?;
        let ((launch, token), inputs) = (self.admitted(), self.inputs.clone());
        if is_token(&hello.token, &token) {
            let attend = move || attend(caller.stream, hello, launch, &inputs);
            // Without a thread the connection closes, and the process says so.
            let _ = thread::Builder::new().stack_size(STACK).spawn(attend);
        }
        None
    }
}

/// Takes the same time wherever the first difference is.
fn is_token(offered: &str, token: &str) -> bool {
    let difference = offered.bytes().zip(token.bytes()).fold(0, |all, (a, b)| all | (a ^ b));
    offered.len() == token.len() && difference == 0
}

fn attend(stream: TcpStream, hello: Hello, launch: u32, inputs: &Inputs) -> io::Result<()> {
    stream.set_nonblocking(false)?;
    if hello.wants_stdin {
        return inputs.send((launch, Input::WantsStdin(stream))).map_err(io::Error::other);
    }
    let stream = Arc::new(stream);
    stream.set_nodelay(true)?;
    stream.set_write_timeout(Some(LIMIT))?;
    let (process, mut reader) = (hello.process, BufReader::new(&*stream));
    let forward = |input| {
        inputs.send((launch, input)).map_err(|_| io::Error::from(io::ErrorKind::BrokenPipe))
    };
    forward(Input::Hello(hello, stream.clone()))?;
    while let Ok(line) = connection::read_line(&mut reader, LONGEST_LINE) {
        forward(Input::Line(process, line))?;
    }
    forward(Input::Closed(process))
}
