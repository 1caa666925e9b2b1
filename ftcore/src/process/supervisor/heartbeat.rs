//! The thread that tells the supervisor that this process lives, and what it has noticed.

use std::thread;

use ftcore_os::connection::{FromProcess, HEARTBEAT_PERIOD};
use ftcore_os::interfaces::Interface;
use ftcore_proto::control::ToSupervisor;
use ftcore_proto::ids::Generation;

use super::SupervisorConnection;
use crate::process::activity::ActivitySample;
use crate::process::signals::Deferred;
use crate::process::threads::follow_last_thread;

impl SupervisorConnection {
    pub(super) fn beat(&self) {
        let (mut sample, mut links) = (ActivitySample::default(), Vec::new());
        loop {
            if let Some(host_lock) = &self.host_lock {
                host_lock.renew();
                let up: Vec<String> = Interface::all_up().into_iter().map(|up| up.name).collect();
                if up != links {
                    links.clone_from(&up);
                    self.write(&FromProcess::Links(up));
                }
            }
            thread::sleep(HEARTBEAT_PERIOD);
            if self.has_ended() {
                follow_last_thread();
            }
            if let Some(number) = self.signals.as_ref().and_then(Deferred::take) {
                self.write(&FromProcess::Signalled(number));
            }
            if self.store.get().is_some_and(|heap| !heap.exists()) && !self.has_ended() {
                self.notify(Generation::default(), ToSupervisor::StoreDeleted);
            }
            self.write(&FromProcess::Heartbeat(self.activity.heartbeat(&mut sample)));
        }
    }
}
