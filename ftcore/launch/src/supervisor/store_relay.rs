//! Joins a process that wants a store from another host to one there that sends it.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::net::TcpStream;
use std::thread;

use ftcore_os::transfer::TRANSFER_LIMIT;
use ftcore_proto::ids::ProcessId;

#[derive(Default)]
pub(super) struct StoreRelay {
    /// By the number of its request, each reader that waits, and the process that was asked.
    waiting: BTreeMap<u64, (TcpStream, ProcessId)>,
    requests: u64,
}

impl StoreRelay {
    /// Returns the number under which `sender` is to answer.
    pub fn request(&mut self, reader: TcpStream, sender: ProcessId) -> u64 {
        self.requests += 1;
        self.waiting.insert(self.requests, (reader, sender));
        self.requests
    }

    /// A transfer that fails closes the reader's connection, and the reader asks again.
    pub fn answer(&mut self, request: u64, mut sender: TcpStream) {
        let Some((mut reader, _)) = self.waiting.remove(&request) else { return };
        let copy = move || {
            sender.set_read_timeout(Some(TRANSFER_LIMIT))?;
            reader.set_write_timeout(Some(TRANSFER_LIMIT))?;
            sender.write_all(b"\n")?;
            io::copy(&mut sender, &mut reader)
        };
        let _ = thread::Builder::new().name("ftcore-relay".into()).spawn(copy);
    }

    pub fn forget(&mut self, dead: ProcessId) {
        self.waiting.retain(|_, (_, sender)| *sender != dead);
    }
}
