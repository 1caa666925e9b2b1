//! Runs a job's detectors, and turns their findings into what is to be done.

use std::collections::BTreeMap;
use std::time::Duration;

use ftcore_os::connection::HEARTBEAT_PERIOD;
use ftcore_proto::event::Event;

use super::builtin::{Exit, Links, Silence};
use super::{Culprit, Detector, Fault, Finding, Kind, Response, Sign};
use crate::options::Options;

/// How long a link fault counts towards `--link-faults`.
const LINK_MEMORY: Duration = Duration::from_secs(600);

#[derive(Debug, PartialEq)]
pub(crate) enum Action {
    Announce(Event),
    Replace(Culprit, String),
    /// Replace this host, if the job can do without it.
    Evict(String, String),
}

pub(crate) struct Detectors {
    pub detectors: Vec<Box<dyn Detector>>,
    pub responses: BTreeMap<Kind, Response>,
    clock: Duration,
    host_of: BTreeMap<usize, String>,
    /// When each host had its recent faults of a kind.
    history: BTreeMap<(Kind, String), Vec<Duration>>,
}

impl Detectors {
    pub fn new(options: &Options) -> Self {
        let links = Response::Count { limit: options.link_faults, within: LINK_MEMORY };
        Self {
            detectors: vec![
                Box::new(Exit),
                Box::new(Silence::new(options.patience)),
                Box::new(Links::default()),
            ],
            responses: [(Kind::SILENCE, Response::Replace), (Kind::LINK, links)].into(),
            clock: Duration::ZERO,
            host_of: BTreeMap::new(),
            history: BTreeMap::new(),
        }
    }

    /// The supervisor has listened for this long. A longer wait than it asks for is a suspension.
    pub fn listened(&mut self, time: Duration) {
        self.clock += time.min(HEARTBEAT_PERIOD);
    }

    pub fn observe(&mut self, sign: Sign) -> Vec<Action> {
        if let Sign::Joined { process, host, .. } = sign {
            self.host_of.insert(process, host.into());
        }
        let findings = self.detectors.iter_mut().flat_map(|d| d.observe(self.clock, sign));
        let findings: Vec<Finding> = findings.collect();
        findings.into_iter().flat_map(|finding| self.respond(finding)).collect()
    }

    fn respond(&mut self, finding: Finding) -> Vec<Action> {
        let is_over = matches!(finding, Finding::Mended(_));
        let (Finding::Fault(Fault { kind, culprit, cause })
        | Finding::Mended(Fault { kind, culprit, cause })) = finding;
        let (host, what) = match &culprit {
            Culprit::Host(host) => (host.clone(), cause.clone()),
            Culprit::Process(process) => match self.host_of.get(process) {
                Some(host) => (host.clone(), format!("has a process ({process}) that {cause}")),
                None => return Vec::new(),
            },
        };
        let (name, text) = (kind.name().into(), format!("host {host} {what}"));
        if is_over {
            return vec![Action::Announce(Event::mended(name, host, text))];
        }
        let report = Action::Announce(Event::fault(name, host.clone(), text));
        let mut actions = match self.responses.get(&kind).copied() {
            Some(Response::Replace) => return vec![Action::Replace(culprit, cause)],
            None if kind == Kind::EXIT => Vec::new(),
            None | Some(Response::Report) => vec![report],
            Some(Response::Evict) => vec![report, Action::Evict(host, what)],
            Some(Response::Count { limit, within }) => {
                let times = self.history.entry((kind, host.clone())).or_default();
                times.retain(|&time| self.clock - time <= within);
                times.push(self.clock);
                let why = format!("has had {} {} faults", times.len(), kind.name());
                let eviction = (times.len() >= limit).then_some(Action::Evict(host, why));
                [report].into_iter().chain(eviction).collect()
            }
        };
        actions.extend((kind == Kind::EXIT).then_some(Action::Replace(culprit, cause)));
        actions
    }
}
