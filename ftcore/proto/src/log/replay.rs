//! A replacement's way back to where its rank was lost.
//!
//! The log holders tell it what they received from the rank, give back its determinants, and resend
//! their logs. It then runs the program from its checkpoint. It applies flushes only as the
//! determinants say, and sends nothing that a peer already has, but checks that it would have
//! sent the same. Once nothing is owed, its state is one that agrees with every survivor's.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::{Range, RangeInclusive};

use super::channel::{OTHERS, TrafficSummary, lane};
use super::determinant::{Choice, Determinant, Key, records};
use crate::control::{Past, StepEnd};
use crate::ids::{Rank, StepId};
use crate::packet::{Envelope, Header, Outbox, Packet, PacketKind};

/// The part of a holder's log that has arrived last.
#[derive(Default)]
struct Portion {
    /// Its first step, and the first of the next portion.
    steps: Range<StepId>,
    has_asked_for_more: bool,
}

pub struct Replay {
    /// Whether no other rank replays too, so that nothing it waits for is yet to be made.
    alone: bool,
    log_holders: Option<Vec<Rank>>,
    started: BTreeSet<Rank>,
    portions: BTreeMap<Rank, Portion>,
    /// What each peer has that is yet to be made again: the counts, and what is left of the hashes.
    owed: BTreeMap<Rank, VecDeque<TrafficSummary>>,
    /// The trail of each peer's last summary, and the first piece that has strayed from it.
    trails: BTreeMap<Rank, (Vec<u32>, Option<String>)>,
    /// The call that the program is in, if it is on a layer.
    pub call: Option<&'static str>,
    determinants: BTreeMap<Key, Determinant>,
    /// Where the rank ended its steps, in a free loop.
    ends: VecDeque<StepEnd>,
    departure: Option<String>,
}

/// Names what the program sends. The tags of collectives are not its own.
fn describe(call: Option<&str>, to: Rank, header: &Header, of: Option<&Envelope>) -> String {
    let what = match of {
        Some(Envelope { tag, len, .. }) if tag.0 >= 0 => {
            format!("the message of {len} bytes with tag {}", tag.0)
        }
        Some(Envelope { len, .. }) => format!("the message of {len} bytes"),
        None if lane(header) == OTHERS => "the message".into(),
        None => "the flush".into(),
    };
    format!("{what} that {} sent rank {to}", call.unwrap_or("it"))
}

impl Replay {
    pub fn new(alone: bool, past: Past) -> Self {
        let held = past.determinants.into_iter().map(bytemuck::cast::<_, Determinant>);
        Self {
            alone,
            log_holders: None,
            started: BTreeSet::new(),
            portions: BTreeMap::new(),
            owed: BTreeMap::new(),
            trails: BTreeMap::new(),
            call: None,
            determinants: held.map(|d| (d.key(), d)).collect(),
            ends: past.ends.into(),
            departure: None,
        }
    }

    pub fn expect(&mut self, log_holders: Vec<Rank>) {
        self.log_holders = Some(log_holders);
    }

    pub fn handle_packet(&mut self, packet: &Packet) {
        let from = packet.header().from;
        match packet.header().kind {
            PacketKind::SUMMARIES => {
                for summary in
                    records::<TrafficSummary>(packet.body()).filter(|summary| !summary.is_empty())
                {
                    self.owed.entry(from).or_default().push_back(summary);
                }
            }
            PacketKind::TRAIL => {
                self.trails.entry(from).or_default().0.extend(records::<u32>(packet.body()))
            }
            PacketKind::HELD_DETERMINANTS => {
                self.determinants
                    .extend(records::<Determinant>(packet.body()).map(|d| (d.key(), d)));
            }
            PacketKind::LOG_START => drop(self.started.insert(from)),
            _ => {
                let last = self.portions.entry(from).or_default();
                *last = Portion {
                    steps: last.steps.end..packet.header().step,
                    has_asked_for_more: false,
                };
            }
        }
    }

    /// Asks for the next portion of each log whose last one the program has reached.
    pub fn request_logs(&mut self, step: StepId, out: &mut Outbox) {
        for (&holder, portion) in &mut self.portions {
            let is_due = portion.steps.start <= step && portion.steps.end != StepId::NEVER;
            if is_due && !std::mem::replace(&mut portion.has_asked_for_more, true) {
                out.send(holder, out.empty(PacketKind::LOG_REQUEST));
            }
        }
    }

    /// From here on, old packets from `holder` are its log rather than strays.
    pub fn has_log_started(&self, holder: Rank) -> bool {
        self.started.contains(&holder)
    }

    pub fn can_start(&self) -> bool {
        self.log_holders.as_ref().is_some_and(|all| all.len() == self.started.len())
    }

    /// Whether the rank is back where its peers last saw it.
    pub fn has_caught_up(&self) -> bool {
        self.can_start()
            && self.owed.is_empty()
            && self.determinants.is_empty()
            && self.ends.is_empty()
            && self.departure.is_none()
    }

    /// Whether it also has all of every log, and so holds for others what the lost process did.
    pub fn is_over(&self) -> bool {
        self.has_caught_up()
            && self.portions.len() == self.started.len()
            && self.portions.values().all(|portion| portion.steps.end == StepId::NEVER)
    }

    /// The step that followed, if the first run ended this one before this iteration.
    pub fn take_end(&mut self, step: StepId, iteration: u64) -> Option<StepId> {
        let end = *self.ends.front().filter(|end| end.step == step)?;
        if iteration > end.iteration {
            self.depart(step, "it passed the boundary where it had stopped");
        }
        (iteration == end.iteration).then(|| self.ends.pop_front().map(|end| end.next))?
    }

    /// Whether `to` got this packet from the rank before it was lost.
    pub fn was_delivered(&self, to: Rank, header: &Header) -> bool {
        let Some(summary) = self.owed.get(&to).and_then(VecDeque::front) else { return false };
        // A peer that is in a later step has all of this one, so a packet that it lacks is wrong.
        summary.step != header.step || header.number < summary.count[lane(header)]
    }

    /// Takes a packet or a piece that `was_delivered` off what is owed.
    pub fn compare(&mut self, to: Rank, header: &Header, fingerprint: u64, of: Option<&Envelope>) {
        let (lane, call) = (lane(header), self.call);
        let Some(summaries) = self.owed.get_mut(&to) else { return };
        let (trail, stray) = self.trails.entry(to).or_default();
        let first_run =
            trail.get(header.number as usize).filter(|_| lane == OTHERS && summaries.len() == 1);
        if stray.is_none() && first_run.is_some_and(|&half| half != fingerprint as u32) {
            *stray = Some(describe(call, to, header, of));
        }
        let summary = &mut summaries[0];
        summary.hash[lane] = summary.hash[lane].wrapping_sub(fingerprint);
        let is_last = header.number + 1 == summary.count[lane];
        if summary.step != header.step || is_last && summary.hash[lane] != 0 {
            let last = || format!("{}, or something before it,", describe(call, to, header, of));
            let what = stray.take().unwrap_or_else(last);
            return self.note_departure(header.step, &format!("{what} was not the same"));
        }
        if is_last {
            summary.count[lane] = 0;
        }
        if summary.is_empty() {
            summaries.pop_front();
        }
        if summaries.is_empty() {
            self.owed.remove(&to);
        }
    }

    /// The choice that comes before the program's next local access, if any.
    pub fn due(&self, step: StepId, local_accesses: u64) -> Option<Choice> {
        let next = self.determinants.values().next()?;
        ((next.step, next.local_accesses()) <= (step, local_accesses)).then(|| next.choice())
    }

    /// Whether a choice is left at one of these places.
    pub fn has_choice_in(&self, step: StepId, places: RangeInclusive<u64>) -> bool {
        let is_early = |it: &&Determinant| (it.step, it.local_accesses()) <= (step, *places.end());
        let mut early = self.determinants.values().take_while(is_early);
        early.any(|it| places.contains(&it.local_accesses()))
    }

    /// The choice that was due has been made again, as the determinant with this key.
    pub fn made(&mut self, key: Key) {
        if self.determinants.pop_first().is_none_or(|(first, _)| first != key) {
            self.depart(key.0, "a logged event is missing");
        }
    }

    pub fn end_step(&mut self, step: StepId) {
        let summaries = self.owed.values().filter_map(VecDeque::front).map(|summary| summary.step);
        if summaries
            .chain(self.determinants.keys().next().map(|key| key.0))
            .any(|owed| owed <= step)
        {
            self.depart(step, "it did less than before");
        }
    }

    /// The program waits for a peer, and nothing more has arrived. The first run got further on
    /// what the logs hold, so with all that they have of this step here this wait would never end.
    pub fn blocked(&mut self, step: StepId) {
        if self.alone
            && self.can_start()
            && self.portions.len() == self.started.len()
            && self.portions.values().all(|portion| portion.steps.end > step)
            && !self.has_caught_up()
        {
            self.depart(step, "it waits for something that it did not need before");
        }
    }

    /// A piece that has strayed is the cause of whatever follows.
    pub fn depart(&mut self, step: StepId, how: &str) {
        let stray = self.trails.values_mut().find_map(|(_, stray)| stray.take());
        let place = self.call.map_or(String::new(), |call| format!(", in {call}"));
        let how =
            stray.map_or_else(|| format!("{how}{place}"), |it| format!("{it} was not the same"));
        self.note_departure(step, &how);
    }

    fn note_departure(&mut self, step: StepId, how: &str) {
        // Ranks that replay together can also differ in what only the other had seen.
        let verdict = if self.alone { ", so the program is not deterministic" } else { "" };
        self.departure.get_or_insert_with(|| {
            // All of an unmarked program is its set-up, which its user would not call so.
            let place = if step == StepId::SETUP { String::new() } else { format!(" of {step}") };
            format!("the replay{place} departed from the first run ({how}){verdict}")
        });
    }

    /// Why the replay is not the first run, if it is not.
    pub fn departure(&self) -> Option<&str> {
        self.departure.as_deref()
    }
}
