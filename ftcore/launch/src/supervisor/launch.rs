//! One `mpirun` and its processes.

use std::collections::BTreeMap;
use std::net::{Shutdown, TcpStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ftcore_os::connection::{self, Hello};
use ftcore_os::pid::Pid;
use ftcore_os::{host_command, remote_store};
use ftcore_proto::control::{HostCommand, ToRank};
use ftcore_proto::error::Error;
use ftcore_proto::ids::{ProcessId, StoreId};
use ftcore_proto::topology::HostId;

use super::stall::StallDetector;
use super::store_relay::StoreRelay;
use crate::mpirun::process::Mpirun;

/// How long a killed process may take to go.
pub const EXIT_LIMIT: Duration = Duration::from_secs(5);

/// How a process can be ended.
enum KillHandle {
    /// It has gone, or is not the supervisor's to end.
    None,
    Local(Pid),
    /// By a process on its own host.
    Remote(HostCommand),
}

struct Member {
    /// `None` once it is dead.
    stream: Option<Arc<TcpStream>>,
    handle: KillHandle,
    host: Option<HostId>,
}

/// What is to be done on other hosts. Each host command goes to a process there at once, and again to
/// those of the next launch, which run it before any store is opened. So a process that was
/// declared dead cannot wake up beside a new owner of its store.
pub(crate) type HostCommands = BTreeMap<HostId, Vec<HostCommand>>;

/// Dropping it ends them all.
pub(crate) struct Launch {
    pub number: u32,
    pub mpirun: Option<Mpirun>,
    pub stalls: StallDetector,
    pub(super) relay: StoreRelay,
    members: BTreeMap<ProcessId, Member>,
    /// The messages for processes that have yet to join.
    held: BTreeMap<ProcessId, Vec<ToRank>>,
    /// Whether its agents connect, and so end what they have started.
    has_linked_agents: bool,
    /// Once it is being ended: the processes that were killed, and their parents and agents.
    ending: Option<[Vec<Pid>; 2]>,
}

fn hold(pids: Vec<u32>) -> Vec<Pid> {
    pids.into_iter().filter_map(Pid::hold).collect()
}

/// Whether a caller is on this host. A name alone could be shared, and its id then mean some other process here.
pub(super) fn is_local(hello: &Hello, stream: &TcpStream) -> bool {
    let ends = stream.local_addr().and_then(|own| Ok((own.ip(), stream.peer_addr()?.ip())));
    ends.is_ok_and(|(own, peer)| own == peer) && hello.host == connection::host_name()
}

impl Launch {
    pub fn new(number: u32, mpirun: Option<Mpirun>, stalls: StallDetector) -> Self {
        let (relay, members, held, has_linked_agents, ending) = Default::default();
        Self { number, mpirun, stalls, relay, members, held, has_linked_agents, ending }
    }

    pub fn note_agent(&mut self) {
        self.has_linked_agents = true;
        self.stalls.note_movement();
        self.mpirun.iter_mut().for_each(Mpirun::note_connection);
    }

    pub fn hold(&mut self, process: ProcessId, message: ToRank) {
        self.held.entry(process).or_default().push(message);
    }

    /// Sends a process that has been welcomed what has waited for it.
    pub fn release(&mut self, process: ProcessId) {
        self.held.remove(&process).iter().flatten().for_each(|it| self.send(process, it));
    }

    pub fn admit(&mut self, hello: &Hello, stream: Arc<TcpStream>, host: Option<HostId>) {
        let handle = match self.mpirun {
            None => KillHandle::None,
            Some(_) if is_local(hello, &stream) => {
                Pid::hold(hello.pid).map_or(KillHandle::None, KillHandle::Local)
            }
            Some(_) => KillHandle::Remote(HostCommand::Kill {
                pid: hello.pid,
                start_time: hello.start_time,
            }),
        };
        self.mpirun
            .iter_mut()
            .filter(|_| !self.has_linked_agents)
            .for_each(Mpirun::note_connection);
        self.members.insert(hello.process, Member { stream: Some(stream), handle, host });
    }

    /// The error with which to end the job, if the launcher has said that it cannot start it.
    pub fn refusal(&self) -> Option<Error> {
        let why = format!("the job cannot be started: {}", self.mpirun.as_ref()?.complaint()?);
        Some(if self.number == 0 { Error::input(why) } else { Error::lost(why) })
    }

    pub fn has_met(&self, process: ProcessId) -> bool {
        self.members.contains_key(&process)
    }

    pub fn is_alive(&self, process: ProcessId) -> bool {
        self.members.get(&process).is_some_and(|member| member.stream.is_some())
    }

    pub fn has_living(&self) -> bool {
        self.members.values().any(|member| member.stream.is_some())
    }

    pub fn send(&self, process: ProcessId, message: &ToRank) {
        let stream = self.members.get(&process).and_then(|member| member.stream.as_deref());
        // Half a message is worse than none, so the process then counts as dead.
        if let Some(stream) =
            stream.filter(|&stream| connection::write_line(stream, message).is_err())
        {
            let _ = stream.shutdown(Shutdown::Read);
        }
    }

    pub fn delegate(
        &self,
        host: HostId,
        host_command: HostCommand,
        host_commands: &mut HostCommands,
    ) {
        host_commands.entry(host).or_default().push(host_command);
        let is_there = |m: &Member| {
            m.host == Some(host) && m.stream.is_some() && matches!(m.handle, KillHandle::Remote(_))
        };
        if let Some((&deputy, _)) = self.members.iter().find(|(_, member)| is_there(member)) {
            self.send(deputy, &ToRank::OnHost(host_command));
        }
    }

    /// Has a process on the store's `home` send it to `reader`.
    pub fn fetch_store(&mut self, store: StoreId, home: Option<HostId>, reader: TcpStream) {
        let is_there = |m: &Member| home.is_some() && m.host == home && m.stream.is_some();
        match self.members.iter().find(|(_, member)| is_there(member)) {
            Some((&sender, _)) => {
                let request = self.relay.request(reader, sender);
                self.send(sender, &ToRank::SendStore(store, request));
            }
            None => drop(remote_store::send_none(reader)),
        }
    }

    pub fn kill(&mut self, process: ProcessId, host_commands: &mut HostCommands) {
        self.relay.forget(process);
        self.held.remove(&process);
        self.stalls.gone(process);
        let Some(member) = self.members.get_mut(&process) else { return };
        member.end();
        if let (&KillHandle::Remote(host_command), Some(host)) = (&member.handle, member.host) {
            member.handle = KillHandle::None;
            self.delegate(host, host_command, host_commands);
        }
    }

    /// Ends the launch, and leaves what that takes on other hosts to the next. `directory` is the job's.
    pub fn retire(mut self, directory: PathBuf, host_commands: &mut HostCommands) -> Teardown {
        for member in self.members.values() {
            if let (&KillHandle::Remote(host_command), Some(host)) = (&member.handle, member.host) {
                host_commands.entry(host).or_default().push(host_command);
            }
        }
        let clear = HostCommand::ClearLaunch(self.number);
        host_commands.values_mut().for_each(|host_commands| host_commands.push(clear));
        self.ending = Some(self.kill_all());
        let end = move || {
            drop(self);
            host_command::run(clear, &directory, Duration::ZERO);
        };
        // Without a thread the launch is dropped here.
        Teardown(thread::Builder::new().name("ftcore-teardown".into()).spawn(end).ok())
    }

    fn kill_all(&mut self) -> [Vec<Pid>; 2] {
        // Parents and agents go after the launcher, or it would complain of their loss.
        let [mut pids, agents] =
            self.mpirun.as_mut().map(Mpirun::descendants).unwrap_or_default().map(hold);
        pids.iter().for_each(Pid::kill);
        for mut member in std::mem::take(&mut self.members).into_values() {
            member.end();
            if let KillHandle::Local(pid) = member.handle {
                pids.push(pid);
            }
        }
        [pids, agents]
    }
}

/// A launch that is being ended. The kernel takes long to free a large rank's memory, and the next
/// launcher can start meanwhile. Dropping this waits until all of the launch's processes have gone.
pub(crate) struct Teardown(Option<JoinHandle<()>>);

impl Drop for Teardown {
    fn drop(&mut self) {
        self.0.take().map(JoinHandle::join);
    }
}

impl Member {
    fn end(&mut self) {
        match (&self.handle, self.stream.take()) {
            (KillHandle::Local(pid), _stream) => pid.kill(),
            // If the order does not fit, the process finds the connection closed, and enquires.
            (KillHandle::Remote(_), Some(stream)) => {
                let _ = stream.set_write_timeout(Some(Duration::from_millis(1)));
                let _ = connection::write_line(&*stream, &ToRank::Expel);
                let _ = stream.shutdown(Shutdown::Both);
            }
            _ => {}
        }
    }
}

impl Drop for Launch {
    fn drop(&mut self) {
        let [mut pids, agents] = self.ending.take().unwrap_or_else(|| self.kill_all());
        pids.iter().for_each(|pid| pid.await_exit(EXIT_LIMIT));
        if let Some(mpirun) = &mut self.mpirun {
            // It may have started more meanwhile.
            let [late, _] = mpirun.descendants().map(hold);
            late.iter().for_each(Pid::kill);
            pids.extend(late);
        }
        self.mpirun = None;
        agents.iter().for_each(Pid::kill);
        agents.iter().for_each(|pid| pid.await_exit(EXIT_LIMIT));
        pids.iter().chain(&agents).for_each(Pid::reap);
    }
}
