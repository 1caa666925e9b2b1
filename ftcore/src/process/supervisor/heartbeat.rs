//! The thread that tells the supervisor that this process lives, and what it has noticed.

use std::time::{Duration, Instant};

use ftcore_launch::HostLock;
use ftcore_os::connection::{FromProcess, HEARTBEAT_PERIOD, Heartbeat};
use ftcore_os::interfaces::Interface;
use ftcore_os::{cpu_time, locked};
use ftcore_proto::control::ToSupervisor;
use ftcore_proto::ids::Generation;

use super::SupervisorConnection;
use crate::process::activity::ActivitySample;
use crate::process::signals::Deferred;
use crate::process::threads::{self, follow_last_thread};

/// A process reports its processor time again once that has grown by this part, and by this much. So
/// the ranks of a long job seldom do.
const CPU_GROWTH: (u32, Duration) = (100, Duration::from_millis(20));

/// What the last heartbeat has said.
pub(super) struct Beats {
    sample: ActivitySample,
    links: Vec<String>,
    last: Instant,
    cpu: Duration,
}

impl Beats {
    pub fn new() -> Self {
        Self {
            sample: ActivitySample::default(),
            links: Vec::new(),
            last: Instant::now(),
            cpu: Duration::ZERO,
        }
    }
}

impl SupervisorConnection {
    pub(super) fn beat(&self) {
        let Beats { sample, links, last, cpu } = &mut *locked(&self.beats);
        loop {
            if let Some(host_lock) = &self.host_lock {
                host_lock.renew();
                let up: Vec<String> = Interface::all_up().into_iter().map(|up| up.name).collect();
                if up != *links {
                    links.clone_from(&up);
                    self.write(&FromProcess::Links(up));
                }
            }
            threads::sleep(HEARTBEAT_PERIOD.saturating_sub(last.elapsed()));
            if threads::is_paused() {
                return;
            }
            *last = Instant::now();
            if self.has_ended() {
                follow_last_thread();
            }
            if let Some(number) = self.signals.as_ref().and_then(Deferred::take) {
                self.write(&FromProcess::Signalled(number));
            }
            if self.store.get().is_some_and(|heap| !heap.exists()) && !self.has_ended() {
                self.notify(Generation::default(), ToSupervisor::StoreDeleted);
            }
            self.write(&FromProcess::Heartbeat(self.activity.heartbeat(sample)));
            if cpu_time::of_process() > *cpu + (*cpu / CPU_GROWTH.0).max(CPU_GROWTH.1) {
                *cpu = self.report_processor_time();
            }
        }
    }

    pub fn report_processor_time(&self) -> Duration {
        let cpu = cpu_time::of_process();
        self.notify(Generation::default(), ToSupervisor::ProcessorTime(cpu));
        cpu
    }

    /// For the program's thread, while that is the only one. It is at work.
    pub fn beat_if_due(&self) {
        let last = &mut locked(&self.beats).last;
        if last.elapsed() >= HEARTBEAT_PERIOD {
            *last = Instant::now();
            self.host_lock.iter().for_each(HostLock::renew);
            let heartbeat = self.activity.heartbeat(&mut ActivitySample::default());
            self.write(&FromProcess::Heartbeat(Heartbeat { idle: false, call: None, ..heartbeat }));
        }
    }
}
