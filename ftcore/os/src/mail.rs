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
use ftcore_proto::memory::Identity;

use crate::directory;
use crate::doorbell::{Doorbell, DoorbellTable};
use crate::rings::{RingReader, RingWriter};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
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

/// A ring that has a record, until the next call.
pub struct Ready(usize);

/// One address's rings.
pub struct Mail {
    directory: PathBuf,
    doorbells: Arc<DoorbellTable>,
    own: Address,
    /// The offers that it has looked for.
    offers: Option<u32>,
    /// Where the readers of its rings find its pool.
    pool: Option<Identity>,
    /// In the order of their senders.
    inbound: Vec<(Address, RingReader)>,
    /// The senders whose rings are never read again.
    dead: Vec<ProcessId>,
    /// The ring that was read last, so that none starves.
    turn: usize,
}

impl Mail {
    /// `directory` is the launch's own.
    pub fn open(
        directory: &Path,
        doorbells: Arc<DoorbellTable>,
        own: Address,
        pool: Option<Identity>,
    ) -> io::Result<Self> {
        let directory = directory.join("rings");
        fs::create_dir_all(directory.join(own.name()))?;
        Ok(Self {
            directory,
            doorbells,
            own,
            offers: None,
            pool,
            inbound: Vec::new(),
            dead: Vec::new(),
            turn: 0,
        })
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
        let ring = RingWriter::create(&File::create_new(&unfinished)?, capacity, self.pool)?;
        fs::rename(unfinished, inbox.join(name))?;
        self.offers_to(to).fetch_add(1, Release);
        Ok(ring)
    }

    #[cold]
    fn accept_offers(&mut self) -> io::Result<()> {
        let inbox = self.directory.join(self.own.name());
        for name in directory::names(&inbox)? {
            if let Some(from) = name.to_str().and_then(Address::parse) {
                let path = inbox.join(name);
                if !matches!(from, Address::Process(it) if self.dead.contains(&it)) {
                    let file = File::options().read(true).write(true).open(&path)?;
                    let place = self.inbound.partition_point(|(other, _)| *other < from);
                    self.inbound.insert(place, (from, RingReader::open(&file)?));
                }
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }

    #[inline]
    fn find(&self, sender: Address) -> Option<usize> {
        match self.inbound.get(self.turn) {
            Some((last, _)) if *last == sender => Some(self.turn),
            _ => self.inbound.binary_search_by_key(&sender, |(from, _)| *from).ok(),
        }
    }

    /// Looks at the ring from one sender so many times, until it has a record.
    #[inline(always)]
    pub fn watch(&self, sender: Address, looks: u32) -> Option<Ready> {
        let turn = self.find(sender)?;
        let ring = &self.inbound[turn].1;
        (0..looks).any(|_| !ring.is_empty()).then_some(Ready(turn))
    }

    #[inline]
    pub fn sender_of(&self, ring: &Ready) -> Address {
        self.inbound[ring.0].0
    }

    /// Shows `take` the head and the body of the oldest record of a ring.
    #[inline(always)]
    pub fn read<T>(
        &mut self,
        Ready(turn): Ready,
        take: impl FnOnce(&[u8], &[u8]) -> T,
    ) -> io::Result<Option<T>> {
        self.turn = turn;
        let (from, ring) = &mut self.inbound[turn];
        let (from, taken) = (*from, ring.read(take)?);
        if taken.is_some() && ring.is_room_wanted() {
            let is_empty = ring.is_empty();
            self.announce_room(from, is_empty);
        }
        Ok(taken)
    }

    /// The next ring in turn that has a record.
    #[inline]
    pub fn poll(&mut self) -> io::Result<Option<Ready>> {
        let offers = Some(self.offers_to(self.own).load(Acquire));
        if std::mem::replace(&mut self.offers, offers) != offers {
            self.accept_offers()?;
        }
        let (first, count) = ((self.turn + 1).min(self.inbound.len()), self.inbound.len());
        Ok((first..count).chain(0..first).find(|&turn| !self.inbound[turn].1.is_empty()).map(Ready))
    }

    /// A writer that has left its ring to run empty is computing, and its progress thread has to go on.
    fn announce_room(&self, writer: Address, is_empty: bool) {
        self.doorbell(writer).ring_if_asleep();
        if let (Address::Process(process), true) = (writer, is_empty) {
            self.doorbells.of(process).progress_thread.ring();
        }
    }

    /// Drops the ring from this sender with what is in it, and any that it has yet to offer.
    pub fn forget(&mut self, dead: ProcessId) {
        self.inbound.retain(|(from, _)| *from != Address::Process(dead));
        if !self.dead.contains(&dead) {
            self.dead.push(dead);
        }
    }
}
