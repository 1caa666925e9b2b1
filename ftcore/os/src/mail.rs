//! The rings between the processes of one host, and between each process and its courier.
//!
//! A sender makes a ring as a file in its receiver's directory, and counts it at the receiver's
//! doorbells. The receiver maps it and removes the name. So no ring serves two processes in turn, and
//! one can be filled before its receiver has started.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use ftcore_proto::ids::ProcessId;

use crate::doorbell::{Doorbell, DoorbellTable};
use crate::rings::{RingReader, RingWriter};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Address {
    Process(ProcessId),
    /// By the number of its agent.
    Courier(ProcessId),
}

impl Address {
    fn name(self) -> String {
        match self {
            Self::Process(process) => format!("process-{}", process.0),
            Self::Courier(agent) => format!("courier-{}", agent.0),
        }
    }

    fn parse(name: &str) -> Option<Self> {
        match name.split_once('-')? {
            ("process", number) => number.parse().ok().map(ProcessId).map(Self::Process),
            ("courier", number) => number.parse().ok().map(ProcessId).map(Self::Courier),
            _ => None,
        }
    }
}

/// One address's rings.
pub struct Mail {
    directory: PathBuf,
    doorbells: Arc<DoorbellTable>,
    own: Address,
    /// The offers that it has looked for.
    offers: Option<u32>,
    inbound: Vec<(Address, RingReader)>,
    /// The ring that was read last, so that none starves.
    turn: usize,
}

impl Mail {
    /// `directory` is the launch's own.
    pub fn open(directory: &Path, doorbells: Arc<DoorbellTable>, own: Address) -> io::Result<Self> {
        let directory = directory.join("rings");
        fs::create_dir_all(directory.join(own.name()))?;
        Ok(Self { directory, doorbells, own, offers: None, inbound: Vec::new(), turn: 0 })
    }

    #[inline]
    pub fn doorbell(&self, address: Address) -> &Doorbell {
        match address {
            Address::Process(process) => &self.doorbells.of(process).program,
            Address::Courier(agent) => &self.doorbells.of(agent).courier,
        }
    }

    #[inline]
    fn offers_to(&self, address: Address) -> &std::sync::atomic::AtomicU32 {
        match address {
            Address::Process(process) => &self.doorbells.of(process).offers[0],
            Address::Courier(agent) => &self.doorbells.of(agent).offers[1],
        }
    }

    pub fn offer(&self, to: Address, capacity: usize) -> io::Result<RingWriter> {
        let (inbox, name) = (self.directory.join(to.name()), self.own.name());
        let unfinished = inbox.join(format!("new-{name}"));
        fs::create_dir_all(&inbox)?;
        let ring = RingWriter::create(&File::create_new(&unfinished)?, capacity)?;
        fs::rename(unfinished, inbox.join(name))?;
        self.offers_to(to).fetch_add(1, Release);
        Ok(ring)
    }

    #[cold]
    fn accept_offers(&mut self) -> io::Result<()> {
        for entry in fs::read_dir(self.directory.join(self.own.name()))? {
            let entry = entry?;
            if let Some(from) = entry.file_name().to_str().and_then(Address::parse) {
                let file = File::options().read(true).write(true).open(entry.path())?;
                self.inbound.push((from, RingReader::open(&file)?));
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }

    /// Shows `take` the oldest record of some ring, if any has one.
    #[inline]
    pub fn receive<T>(&mut self, mut take: impl FnMut(&[u8]) -> T) -> io::Result<Option<T>> {
        let offers = Some(self.offers_to(self.own).load(Acquire));
        if std::mem::replace(&mut self.offers, offers) != offers {
            self.accept_offers()?;
        }
        for _ in 0..self.inbound.len() {
            self.turn = if self.turn + 1 < self.inbound.len() { self.turn + 1 } else { 0 };
            if let Some(taken) = self.inbound[self.turn].1.read(&mut take) {
                let (from, ring) = &self.inbound[self.turn];
                if ring.is_room_wanted() {
                    self.announce_room(*from, ring.is_empty());
                }
                return Ok(Some(taken));
            }
        }
        Ok(None)
    }

    /// A writer that has left its ring to run empty is computing, and its progress thread has to go on.
    fn announce_room(&self, writer: Address, is_empty: bool) {
        self.doorbell(writer).ring_if_asleep();
        if let (Address::Process(process), true) = (writer, is_empty) {
            self.doorbells.of(process).progress_thread.ring();
        }
    }

    /// Drops the rings from these senders, with what is in them.
    pub fn forget(&mut self, is_dead: impl Fn(ProcessId) -> bool) {
        self.inbound.retain(|(from, _)| !matches!(*from, Address::Process(it) if is_dead(it)));
    }
}
