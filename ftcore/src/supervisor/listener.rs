//! Accepts the processes of one launch, and turns what they say into inputs.

use std::io::{self, BufReader};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::SyncSender;
use std::thread;
use std::time::Duration;

use super::workspace::random_hex;
use crate::connection::{self, Hello, LONGEST_HELLO, LONGEST_LINE, Upward};
use crate::ids::Process;

/// How long a connection has to show the token, and a process to take an order.
const LIMIT: Duration = Duration::from_secs(10);
const STACK: usize = 256 << 10;

pub(super) enum Input {
    Hello(Hello, Arc<TcpStream>),
    Line(Process, Upward),
    Closed(Process),
}

/// An input, and the launch that it comes from.
pub(super) type Inputs = SyncSender<(u32, Input)>;

/// Stops listening when dropped.
pub(super) struct Listener {
    pub address: SocketAddr,
    pub token: String,
    closed: Arc<AtomicBool>,
}

impl Listener {
    pub fn open(launch: u32, inputs: Inputs, many_hosts: bool) -> io::Result<Self> {
        let socket = TcpListener::bind((
            if many_hosts { Ipv4Addr::UNSPECIFIED } else { Ipv4Addr::LOCALHOST },
            0,
        ))?;
        let listener = Self {
            address: socket.local_addr()?,
            token: random_hex::<16>()?,
            closed: Arc::default(),
        };
        let (token, closed) = (listener.token.clone(), listener.closed.clone());
        thread::Builder::new().name("ftcore-accept".into()).spawn(move || {
            for stream in socket.incoming().take_while(|_| !closed.load(SeqCst)) {
                let (token, inputs) = (token.clone(), inputs.clone());
                let serve = |stream| {
                    thread::Builder::new()
                        .stack_size(STACK)
                        .spawn(move || attend(stream, &token, launch, &inputs))
                };
                if stream.and_then(serve).is_err() {
                    // Out of descriptors or threads, until strangers' connections time out.
                    thread::sleep(Duration::from_millis(10));
                }
            }
        })?;
        Ok(listener)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.closed.store(true, SeqCst);
        // Wakes the accepting thread.
        let _ =
            TcpStream::connect_timeout(&(Ipv4Addr::LOCALHOST, self.address.port()).into(), LIMIT);
    }
}

/// Takes the same time wherever the first difference is.
fn is_token(offered: &str, token: &str) -> bool {
    let difference = offered.bytes().zip(token.bytes()).fold(0, |all, (a, b)| all | (a ^ b));
    offered.len() == token.len() && difference == 0
}

fn attend(stream: TcpStream, token: &str, launch: u32, inputs: &Inputs) -> io::Result<()> {
    let stream = Arc::new(stream);
    stream.set_read_timeout(Some(LIMIT))?;
    let mut reader = BufReader::new(&*stream);
    let hello: Hello = connection::read_line(&mut reader, LONGEST_HELLO)?;
    if !is_token(&hello.token, token) {
        return Ok(());
    }
    stream.set_nodelay(true)?;
    stream.set_read_timeout(None)?;
    stream.set_write_timeout(Some(LIMIT))?;
    let process = hello.process;
    let forward = |input| {
        inputs.send((launch, input)).map_err(|_| io::Error::from(io::ErrorKind::BrokenPipe))
    };
    forward(Input::Hello(hello, stream.clone()))?;
    while let Ok(line) = connection::read_line(&mut reader, LONGEST_LINE) {
        forward(Input::Line(process, line))?;
    }
    forward(Input::Closed(process))
}
