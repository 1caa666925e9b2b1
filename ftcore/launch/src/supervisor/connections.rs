//! Turns what the job's processes say into inputs. One thread reads all of their connections.

use std::collections::BTreeMap;
use std::io;
use std::net::TcpStream;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::thread;
use std::time::Duration;

use ftcore_agent::wire::AgentReport;
use ftcore_os::connection::{FromProcess, Hello, LONGEST_LINE, Purpose};
use ftcore_proto::control::Termination;
use ftcore_proto::ids::{ProcessId, Rank, StoreId};
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};

/// How long a process has to take a message.
const WRITE_LIMIT: Duration = Duration::from_secs(10);
/// The most that is read from one connection before the others have their turn.
const PIECE: usize = 64 << 10;
const EVENTS: usize = 256;

pub(crate) enum LoopInput {
    Hello(Hello, Arc<TcpStream>),
    Line(ProcessId, FromProcess),
    Closed(ProcessId),
    /// A replacement of rank 0 waits for standard input on this connection.
    WantsStdin(TcpStream),
    /// A process waits on this connection to hear where an old rank's image is.
    WantsImage(Rank, TcpStream),
    /// A process waits for a store of another host on this connection.
    WantsStore(StoreId, TcpStream),
    /// A process has come to answer the request with this number.
    SendsStore(u64, TcpStream),
    AgentHello(Hello, TcpStream),
    Agent(ProcessId, AgentReport),
    /// The connection of the agent with this number has closed too soon.
    AgentLost(ProcessId),
    /// The process's agent has printed its wait status.
    Exited(ProcessId, Termination),
}

/// An input, and the launch that it comes from.
pub(crate) type InputSender = SyncSender<(u32, LoopInput)>;

/// Takes the connections that have shown the token.
pub(super) struct Connections {
    epoll: Arc<OwnedFd>,
    added: Sender<ProcessConnection>,
    inputs: InputSender,
}

struct ProcessConnection {
    stream: Arc<TcpStream>,
    launch: u32,
    process: ProcessId,
    /// The start of a line whose end has yet to come.
    partial: Vec<u8>,
}

fn key_of(socket: &impl AsRawFd) -> u64 {
    socket.as_raw_fd() as u64
}

impl Connections {
    /// The thread ends when the other end of `closed` is dropped.
    pub fn start(inputs: InputSender, closed: UnixStream) -> io::Result<Self> {
        let epoll = Arc::new(epoll::create(CreateFlags::CLOEXEC)?);
        epoll::add(&*epoll, &closed, EventData::new_u64(key_of(&closed)), EventFlags::IN)?;
        let (added, new) = mpsc::channel();
        let (own_epoll, own_inputs) = (epoll.clone(), inputs.clone());
        let read = move || read_all(&own_epoll, &new, &closed, &own_inputs);
        thread::Builder::new().name("ftcore-read".into()).spawn(read)?;
        Ok(Self { epoll, added, inputs })
    }

    pub fn add(&self, stream: TcpStream, hello: Hello, launch: u32) -> io::Result<()> {
        let forward = |input| self.inputs.send((launch, input)).map_err(|_| Errno::PIPE.into());
        stream.set_nonblocking(false)?;
        // A program may take any time to read its input.
        stream.set_write_timeout((hello.purpose != Purpose::Stdin).then_some(WRITE_LIMIT))?;
        match hello.purpose {
            Purpose::Stdin => return forward(LoopInput::WantsStdin(stream)),
            Purpose::LocateImage(rank) => return forward(LoopInput::WantsImage(rank, stream)),
            Purpose::FetchStore(store) => return forward(LoopInput::WantsStore(store, stream)),
            Purpose::SendStore(request) => return forward(LoopInput::SendsStore(request, stream)),
            Purpose::Agent => return forward(LoopInput::AgentHello(hello, stream)),
            Purpose::Control => {}
        }
        stream.set_nodelay(true)?;
        let (stream, process) = (Arc::new(stream), hello.process);
        // In this order, the reader knows every connection that it hears of, and the hello is first.
        forward(LoopInput::Hello(hello, stream.clone()))?;
        let connection =
            ProcessConnection { stream: stream.clone(), launch, process, partial: Vec::new() };
        self.added.send(connection).map_err(|_| Errno::PIPE)?;
        epoll::add(&*self.epoll, &*stream, EventData::new_u64(key_of(&*stream)), EventFlags::IN)
            .or_else(|_| forward(LoopInput::Closed(process)))
    }
}

fn read_all(
    epoll: &OwnedFd,
    new: &Receiver<ProcessConnection>,
    closed: &UnixStream,
    inputs: &InputSender,
) {
    let (mut all, mut events) = (BTreeMap::new(), Vec::with_capacity(EVENTS));
    let mut buffer = vec![0; PIECE];
    loop {
        // An error, such as a signal, only means that nothing is ready.
        let _ = epoll::wait(epoll, spare_capacity(&mut events), None);
        all.extend(new.try_iter().map(|connection| (key_of(&*connection.stream), connection)));
        for key in events.drain(..).map(|event| event.data.u64()) {
            if key == key_of(closed) {
                return;
            }
            let Some(connection) = all.get_mut(&key) else { continue };
            if connection.read(&mut buffer, inputs).is_none() {
                let _ = epoll::delete(epoll, &*connection.stream);
                let _ = inputs.send((connection.launch, LoopInput::Closed(connection.process)));
                all.remove(&key);
            }
        }
    }
}

impl ProcessConnection {
    /// Passes on the lines that have come. `None` at the end, or after anything but a message.
    fn read(&mut self, buffer: &mut [u8], inputs: &InputSender) -> Option<()> {
        // The socket itself blocks, for those who write to it.
        let count = match recv(&*self.stream, &mut *buffer, RecvFlags::DONTWAIT) {
            Ok((count @ 1.., _)) => count,
            Err(Errno::AGAIN | Errno::INTR) => return Some(()),
            _ => return None,
        };
        let mut rest = &buffer[..count];
        while !rest.is_empty() {
            io::BufRead::read_until(&mut rest, b'\n', &mut self.partial).ok()?;
            if self.partial.ends_with(b"\n") {
                let line = serde_json::from_slice(&std::mem::take(&mut self.partial)).ok()?;
                inputs.send((self.launch, LoopInput::Line(self.process, line))).ok()?;
            }
        }
        (self.partial.len() as u64 <= LONGEST_LINE).then_some(())
    }
}
