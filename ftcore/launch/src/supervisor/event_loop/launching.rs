//! Starts each launch on the hosts that still serve, and clears them after the last.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use ftcore_os::connection::{self, ADDRESS_VARIABLE, LINK_VARIABLE, TOKEN_VARIABLE};
use ftcore_os::{host_command, locked};
use ftcore_proto::event::Event;
use ftcore_proto::ids::Rank;
use ftcore_proto::plan::{Joining, Plan};
use ftcore_proto::topology::{HostId, Machine};

use super::EventLoop;
use crate::detector::Sign;
use crate::mpirun::exits::Exits;
use crate::mpirun::layer;
use crate::mpirun::output::Streams;
use crate::mpirun::process::Mpirun;
use crate::supervisor::connections::LoopInput;
use crate::supervisor::launch::Launch;
use crate::supervisor::stall::StallDetector;
use crate::supervisor::start::Start;
use crate::supervisor::survey::RemoteCommand;

fn names<'m>(machine: &'m Machine, hosts: &[HostId]) -> Vec<&'m str> {
    hosts.iter().map(|&host| machine.name(host)).collect()
}

impl EventLoop<'_> {
    /// The hosts, and the means to visit them, of a job that is not on this one alone.
    fn remote(&self) -> Option<(&Machine, RemoteCommand<'_>)> {
        let Start::Launcher(launcher) = &self.start else { return None };
        let layout = self.plan.layout.as_ref().filter(|_| self.plan.spans_hosts)?;
        Some((
            &layout.machine,
            RemoteCommand::new(launcher, self.workspace.path(), self.plan.settings.patience),
        ))
    }

    /// The host of each process of a launch, unless all are on this one.
    fn choose_hosts(&mut self, number: u32) -> io::Result<Vec<HostId>> {
        let (mut usable, mut warnings) = (self.coordinator.hosts_wanted(), Vec::new());
        if let Some((machine, remote)) = self.remote().filter(|_| number > 0) {
            let mut answers = remote.ask(&names(machine, &usable)).into_iter();
            usable.retain(|_| answers.next().is_some_and(|answer| answer.is_ok()));
            if usable.is_empty() {
                return Err(io::Error::other("no host answers any more"));
            }
            let left_out = machine.ids().filter(|host| usable.binary_search(host).is_err());
            warnings.extend(
                left_out.map(|host| format!("the job goes on without host {}", machine.name(host))),
            );
        }
        warnings.into_iter().for_each(|warning| self.coordinator.handle_warning(warning));
        let hosts = self.coordinator.place_launch(&usable);
        Ok(if self.plan.spans_hosts { hosts.to_vec() } else { Vec::new() })
    }

    pub(super) fn relaunch(&mut self, number: u32) -> io::Result<()> {
        let token = self.listener.admit(number)?;
        self.teardown = None;
        self.files.stop_all();
        if let Some(old) = self.launch.take() {
            let has_agents = old.mpirun.as_ref().is_some_and(Mpirun::has_agents);
            self.teardown = Some(old.retire(self.workspace.path().into(), &mut self.host_commands));
            // Two launchers would compete for the hosts, or for Slurm's step.
            self.teardown.take_if(|_| has_agents);
        }
        self.workspace.renew()?;
        self.signals.forget_processes();
        self.show(Sign::Launched);
        let (address, hosts) = (self.listener.addresses(), self.choose_hosts(number)?);
        if self.coordinator.is_over() {
            return Ok(());
        }
        self.plan = self.coordinator.plan().clone();
        let for_files =
            match self.files.begin_launch(number, &self.plan, self.coordinator.has_checkpoint()) {
                Ok(variables) => variables,
                Err(refusal) => {
                    self.heed(Err(refusal));
                    return Ok(());
                }
            };
        let is_linked = self.plan.has_linked_agents();
        let commands = match self.plan.joining {
            Joining::ByAgents => self.plan.app_ranks(),
            _ => self.plan.processes(),
        };
        (self.exits, self.ranks_of_agents) = (Exits::new(commands, is_linked), Default::default());
        self.seating.dead.clear();
        let mpirun = match &self.start {
            Start::Launcher(launcher) => {
                let hosts =
                    self.remote().map(|(machine, _)| names(machine, &hosts)).unwrap_or_default();
                let mut variables = layer::variables(&self.plan, self.has_met, launcher.wants_logs);
                variables
                    .extend([(ADDRESS_VARIABLE, address.into()), (TOKEN_VARIABLE, token.into())]);
                variables.extend(for_files);
                variables.extend(is_linked.then(|| (LINK_VARIABLE, "1".into())));
                let ranks = self.ranks_of_agents.clone();
                let files = host_command::mpi_files(self.workspace.path(), number);
                let sender = self.sender.clone();
                let streams = Streams {
                    stdin: (!self.plan.ends_with_loop).then_some(&self.stdin),
                    rank_of: Arc::new(move |agent| {
                        locked(&ranks).get(&agent.index()).copied().unwrap_or(Rank(agent.0))
                    }),
                    exited: Box::new(move |process, exit| {
                        // At the job's end nobody listens any more.
                        let _ = sender.try_send((number, LoopInput::Exited(process, exit)));
                    }),
                };
                let mpirun = launcher.start(&self.plan, &hosts, &files, variables, streams)?;
                self.announce(Event::launched(mpirun.pid()));
                Some(mpirun)
            }
            Start::Embedded { invite, .. } => {
                let invitation = (number == 0).then(|| invite.send(Ok((address, token))).ok());
                invitation.flatten().ok_or_else(|| io::Error::other("there is no supervisor"))?;
                None
            }
        };
        self.launch =
            Some(Launch::new(number, mpirun, StallDetector::new(self.plan.settings.patience)));
        Ok(())
    }

    /// Launches again, before any process of a world that is too large has started MPI.
    pub(super) fn admit_own_mpi(&mut self) {
        let mut plan = (*self.plan).clone();
        if plan.program.is_carried() {
            plan = plan.on_host_mpi("is not logged");
        } else if let Err(error) = plan.admit_own_mpi() {
            return self.coordinator.handle_error(&error);
        }
        self.launch_with(plan.into());
    }

    pub(super) fn launch_with(&mut self, plan: Arc<Plan>) {
        self.plan = plan;
        // The launch that only found this out is of no interest.
        let is_of_it =
            |event: &Event| matches!(event, Event::Launched { .. } | Event::Started { .. });
        self.held.iter_mut().for_each(|held| held.retain(|event| !is_of_it(event)));
        self.introduce();
        self.coordinator.replan(self.plan.clone());
    }

    /// `directories` are those that the job has made on other hosts, among the user's files.
    pub(super) fn leave_hosts(&mut self, directories: &[PathBuf]) {
        (self.teardown, self.launch) = (None, None);
        if let Some((machine, remote)) = self.remote() {
            let own = connection::host_name();
            let (failed, sound): (Vec<_>, Vec<_>) = machine
                .ids()
                .filter(|host| machine.hosts[host.0].own_name != own)
                .partition(|&host| self.coordinator.avoids(host));
            if !directories.is_empty() {
                remote.remove(&names(machine, &sound), directories);
            }
            remote.sweep(&names(machine, &sound), &names(machine, &failed));
        }
    }
}
