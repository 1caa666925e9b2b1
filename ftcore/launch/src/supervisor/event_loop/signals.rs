//! Stops the job at a signal, or passes that on to the program.

use std::time::Duration;

use ftcore_agent::wire::Order;
use ftcore_proto::error::Error;
use ftcore_proto::plan::Joining;
use signal_hook::consts::{SIGUSR1, SIGUSR2};

use super::EventLoop;
use crate::supervisor::signals::{Caught, SignalRequest};

impl EventLoop<'_> {
    pub(super) fn take_signals(&mut self, now: Duration) {
        // A replacement would miss the signal, or act on it at an earlier step than its peers.
        if !self.coordinator.is_recovering() {
            std::mem::take(&mut self.held_signals).into_iter().for_each(|it| self.forward(it));
        }
        match self.signals.take(now, self.coordinator.working()) {
            Some(SignalRequest::End(..)) if self.coordinator.is_stopping() => {}
            Some(SignalRequest::End(process, signal)) => {
                self.coordinator.handle_lost(process, &format!("was ended by {signal}"));
            }
            Some(SignalRequest::Caught(signal)) if self.goes_to_program(signal) => {
                self.forward(signal)
            }
            Some(SignalRequest::Caught(Caught { name, .. }) | SignalRequest::Stop(name)) => {
                self.coordinator.handle_stop(format!("stopped by {name}"))
            }
            Some(SignalRequest::Abort) => {
                self.coordinator.handle_error(&Error::lost("interrupted twice"))
            }
            None => {}
        }
    }

    fn goes_to_program(&self, signal: Caught) -> bool {
        let is_unseen = self.plan.joining == Joining::Unseen;
        let is_native = self.has_met && !self.plan.program.is_carried() && !is_unseen;
        let stops = self.checkpoint_dir.is_some() && !is_unseen || is_native;
        self.plan.has_linked_agents() && (signal.number == SIGUSR2 || !stops)
    }

    fn forward(&mut self, signal: Caught) {
        let is_meant = |rank| self.plan.is_app_rank(rank);
        let agents = self.files.agents.iter().filter(|agent| agent.has_command());
        let agents =
            agents.filter(|agent| self.coordinator.rank_of(agent.process).is_some_and(is_meant));
        let agents = Vec::from_iter(agents);
        let is_between = agents.is_empty() || self.coordinator.is_recovering();
        match ([SIGUSR1, SIGUSR2].contains(&signal.number), is_between) {
            (true, true) => return self.held_signals.push(signal),
            (true, false) => self.coordinator.handle_user_signal(signal.name),
            (false, true) => {
                let when = if agents.is_empty() { "at the start" } else { "during a recovery" };
                let why = format!("stopped by {} {when}, so the program was not told", signal.name);
                return self.coordinator.handle_error(&Error::lost(why));
            }
            (false, false) => self.coordinator.handle_termination(signal.name),
        }
        agents.into_iter().for_each(|agent| agent.send(&Order::Signal(signal.number)));
    }
}
