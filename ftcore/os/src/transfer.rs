//! Connections to the supervisor beside the control connection, each for one transfer.

use std::io;
use std::net::TcpStream;
use std::sync::OnceLock;
use std::time::Duration;

use crate::connection::{self, Hello, Purpose};
use crate::dial::SupervisorAddresses;

/// How long a transfer may stand still.
pub const TRANSFER_LIMIT: Duration = Duration::from_secs(60);

/// With the launch's token. A process joins one job in its life.
#[unsafe(link_section = "ftcore_apart")]
static SUPERVISOR: OnceLock<(SupervisorAddresses, String)> = OnceLock::new();

pub fn use_supervisor(addresses: &SupervisorAddresses, token: &str) {
    SUPERVISOR.get_or_init(|| (addresses.clone(), token.into()));
}

pub fn connect(purpose: Purpose) -> io::Result<TcpStream> {
    let (mut addresses, token) = SUPERVISOR.get().cloned().ok_or(io::ErrorKind::NotConnected)?;
    let stream = addresses.dial()?;
    stream.set_read_timeout(Some(TRANSFER_LIMIT))?;
    stream.set_write_timeout(Some(TRANSFER_LIMIT))?;
    connection::write_line(&stream, &Hello { token, purpose, ..Hello::default() })?;
    Ok(stream)
}

/// The job's standard input, from its beginning.
pub fn stdin() -> io::Result<TcpStream> {
    let stream = connect(Purpose::Stdin)?;
    stream.set_read_timeout(None).map(|()| stream)
}
