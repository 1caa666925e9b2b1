//! The thread that reads the supervisor's messages. It carries out those that must not wait for the
//! program, and queues the others for the rank.

use std::fs;
use std::io::BufReader;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use ftcore_os::connection::{self, LONGEST_LINE};
use ftcore_os::dial::{ControlReader, Reachability};
use ftcore_os::{host_command, locked, remote_store};
use ftcore_proto::control::{ToRank, ToSupervisor};
use ftcore_proto::error::Status;
use ftcore_proto::ids::{Generation, StoreId};

use super::SupervisorConnection;
use crate::process::threads::{pause_signal, start_errand};

impl SupervisorConnection {
    pub(super) fn listen(&self, reader: &mut BufReader<ControlReader>) {
        loop {
            let has_more = !reader.buffer().is_empty();
            let message =
                match if has_more { Ok(true) } else { reader.get_ref().wait(Some(pause_signal())) }
                {
                    Ok(true) => connection::read_line(reader, LONGEST_LINE),
                    Ok(false) => return,
                    Err(error) => Err(error),
                };
            let Ok(message) = message else { break };
            match message {
                ToRank::Die(store) => self.die(store),
                ToRank::Dismiss(Status::Done) => self.clear(),
                ToRank::Dismiss(status) => self.exit(status),
                ToRank::End => self.has_ended.store(true, SeqCst),
                ToRank::Expel => quit(Status::Done),
                ToRank::OnHost(command) => {
                    host_command::run(command, &self.welcome.directory, Duration::ZERO);
                    continue;
                }
                ToRank::AcknowledgeStop => {
                    self.notify(Generation::default(), ToSupervisor::StopAcknowledged);
                    continue;
                }
                ToRank::SendStore(store, request) => {
                    let directory = self.welcome.directory.clone();
                    let send = move || remote_store::send(&directory, store, request);
                    // Whoever wants the store asks again if this fails.
                    let _ = start_errand("ftcore-store", move || _ = send());
                    continue;
                }
                _ => {}
            }
            let is_last = matches!(message, ToRank::Dismiss(_));
            let mut messages = locked(&self.messages);
            messages.push_back(message);
            self.has_messages.store(true, SeqCst);
            drop(messages);
            self.own_doorbells().program.ring();
            self.own_doorbells().progress_thread.ring();
            if is_last {
                return;
            }
        }
        self.abandon(reader.get_ref().supervisor.probe());
    }

    /// An injected failure, as if the node had gone.
    fn die(&self, store: StoreId) {
        self.report_processor_time();
        let _silence = locked(&self.stream);
        // The supervisor removes whatever this leaves.
        let _ = fs::remove_dir_all(self.welcome.directory.join(store.to_string()));
        // SAFETY: no memory is involved.
        unsafe { libc::raise(libc::SIGKILL) };
    }

    /// Without a supervisor nobody else will clear the stores away.
    fn abandon(&self, supervisor: Reachability) -> ! {
        let lock = self.host_lock.as_ref();
        if lock.map_or(supervisor != Reachability::There, |lock| lock.leaves_nobody(supervisor)) {
            self.clear();
        }
        crate::say(format_args!("process {} has lost its supervisor, and leaves", self.process.0));
        quit(Status::Lost)
    }

    fn clear(&self) {
        host_command::clear(&self.welcome.directory);
    }

    pub(super) fn exit(&self, status: Status) -> ! {
        self.clear();
        quit(status)
    }
}

fn quit(status: Status) -> ! {
    // SAFETY: `_exit` is safe at any point, and runs none of MPI's handlers.
    unsafe { libc::_exit(status.code().into()) }
}
