//! The agent's connection to the supervisor, and the way of its records to the log.

use std::fs::File;
use std::io::{self, BufReader};
use std::net::TcpStream;
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ftcore_files::log;
use ftcore_files::record::JournalRecord;
use ftcore_os::connection::{self, ADDRESS_VARIABLE, Hello, Purpose, TOKEN_VARIABLE};
use ftcore_os::dial::{ControlReader, Reachability, SupervisorAddresses};
use ftcore_os::{locked, transfer};
use ftcore_proto::ids::ProcessId;

use crate::wire::{self, AgentReport, LEASE, Order};

/// Late records are sent at once when there are this many bytes of them.
const LONGEST_BACKLOG: usize = 64 << 10;

/// It speaks of one process.
#[derive(Clone)]
pub struct SupervisorLink(Arc<Mutex<TcpStream>>, pub ProcessId);

pub struct Orders(BufReader<ControlReader>);

impl SupervisorLink {
    pub fn connect(process: ProcessId) -> io::Result<(Self, Orders)> {
        let variable = |name| std::env::var(name).map_err(io::Error::other);
        let token = variable(TOKEN_VARIABLE)?;
        let mut addresses = SupervisorAddresses::new(&variable(ADDRESS_VARIABLE)?, &token)?;
        let stream = addresses.dial()?;
        transfer::use_supervisor(&addresses, &token);
        stream.set_nodelay(true)?;
        let (pid, host) = (std::process::id(), connection::host_name());
        let hello =
            Hello { token, process, pid, host, purpose: Purpose::Agent, ..Hello::default() };
        connection::write_line(&stream, &hello)?;
        // The supervisor ends a launch whose agents do not start, or fall silent.
        stream.set_read_timeout(None)?;
        let link = Self(Arc::new(Mutex::new(stream.try_clone()?)), process);
        Ok((link, Orders(BufReader::new(ControlReader::new(stream, addresses)))))
    }

    pub fn about(&self, process: ProcessId) -> Self {
        Self(self.0.clone(), process)
    }

    pub fn send(&self, report: &AgentReport) -> io::Result<()> {
        wire::send(&*locked(&self.0), &(self.1, report))
    }
}

impl Orders {
    pub fn next(&mut self) -> io::Result<(ProcessId, Order)> {
        wire::receive(&mut self.0)
    }

    /// They end once this host has been cut off for so long.
    pub fn limit(&mut self, limit: Duration) -> io::Result<()> {
        self.0.get_mut().wait_while_reachable(limit)
    }

    pub fn probe(&self) -> Reachability {
        self.0.get_ref().supervisor.probe()
    }
}

/// How safe a record must be before its call goes on.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// No call waits for it.
    #[default]
    None,
    /// From another host it may follow its call.
    Late,
    Appended,
    Synced,
}

pub enum Sink {
    /// The log itself, on the supervisor's host.
    Log(File),
    Supervisor {
        link: SupervisorLink,
        answers: Receiver<()>,
        backlog: Vec<u8>,
        lease: Instant,
    },
}

impl Sink {
    pub fn remote(link: SupervisorLink, answers: Receiver<()>) -> Self {
        Self::Supervisor { link, answers, backlog: Vec::new(), lease: Instant::now() }
    }

    pub fn is_late(&self) -> bool {
        matches!(self, Self::Supervisor { .. })
    }

    pub fn has_backlog(&self) -> bool {
        matches!(self, Self::Supervisor { backlog, .. } if !backlog.is_empty())
    }

    /// With no record, it sends those that wait. It fails with `NotConnected` if the supervisor has
    /// given this agent up.
    pub fn put(&mut self, record: Option<&JournalRecord>, urgency: Urgency) -> io::Result<()> {
        let frame = record.map(log::frame).transpose()?.unwrap_or_default();
        let is_synced = urgency == Urgency::Synced;
        match self {
            Self::Log(_) if record.is_none() => Ok(()),
            Self::Log(file) => log::append(file, &frame)
                .and_then(|()| if is_synced { file.sync_data() } else { Ok(()) }),
            Self::Supervisor { link, answers, backlog, lease } => {
                backlog.extend(frame);
                let now = Instant::now();
                let awaits_answer =
                    urgency >= Urgency::Appended || urgency == Urgency::Late && now >= *lease;
                if !awaits_answer
                    && (backlog.is_empty() || record.is_some() && backlog.len() < LONGEST_BACKLOG)
                {
                    return Ok(());
                }
                let sent = link.send(&AgentReport::Frames {
                    bytes: std::mem::take(backlog),
                    awaits_answer,
                    is_synced,
                });
                if sent.is_err() || awaits_answer && answers.recv().is_err() {
                    return Err(io::ErrorKind::NotConnected.into());
                }
                if awaits_answer {
                    *lease = now + LEASE;
                }
                Ok(())
            }
        }
    }
}
