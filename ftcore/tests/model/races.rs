//! Actions whose outcome depends on timing, and the journal in which a rank notes each outcome.
//!
//! A rank also tells every outcome to a witness. If a replay saw something else than the first
//! run did, the journal no longer agrees with the witness.

use ftcore::{Array, Group, Job, Lock, Op, Rank, Result, Step, Window};
use serde::{Deserialize, Serialize};

use crate::program::{Race, State};

/// The words of a rank's contended window.
pub const COUNTER: usize = 0;
pub const TOKEN: usize = 1;
/// The ledger is a version and a value. A write advances both, and writes do not commute.
pub const LEDGER: usize = 2;
/// From here on, one word for each rank sums up what it told this witness.
pub const TESTIMONY: usize = 4;

/// What a rank saw at a target.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    Ticket(u64),
    /// The counter, read without drawing.
    Counter(u64),
    Exchange {
        given: u64,
        taken: u64,
    },
    Write {
        version: u64,
        value: u64,
    },
    Read {
        version: u64,
        value: u64,
    },
    Clock(u64),
    Random(u64),
}

/// What a rank knows at the end.
#[derive(Debug, Serialize, Deserialize)]
pub struct Record {
    pub window: Vec<u64>,
    /// Targets and outcomes, in program order.
    pub journal: Vec<(usize, Outcome)>,
}

/// The start of the line that holds all ranks' records.
pub const RECORDS: &str = "records ";

/// The ledger's value after `writer` has advanced it.
pub fn advance(value: u64, writer: usize) -> u64 {
    value.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(writer as u64 + 1)
}

/// The witness of a rank's `number`th outcome, and what it is told.
pub fn testimony(number: usize, ranks: usize, outcome: Outcome) -> (usize, u64) {
    let mut hash = State(number as u64);
    hash.absorb(&format!("{outcome:?}").bytes().map(u64::from).collect::<Vec<_>>());
    (number % ranks, hash.0)
}

#[derive(Clone, Copy)]
pub struct Arena {
    window: Window<u64>,
    /// One line of JSON for each outcome.
    journal: Array<u8>,
}

impl Arena {
    pub fn new(job: &mut Job) -> Result<Self> {
        let window = job.window("contended", TESTIMONY + job.ranks())?;
        Ok(Self { window, journal: job.array("journal", 0)? })
    }

    pub fn race(&self, step: &mut Step, race: Race, target: usize) -> Result<()> {
        let (window, rank, me) = (&self.window, Rank::new(target), step.rank().index());
        let outcome = match race {
            Race::Ticket => return self.draw_ticket(step, target, |step| step.flush(rank)),
            Race::TicketBySwap => self.swap_for_ticket(step, rank)?,
            Race::Peek => Outcome::Counter(step.local(window)?[COUNTER]),
            Race::Exchange => {
                let given = (1 + self.entries(step)? * step.ranks() + me) as u64;
                let fetch = step.fetch_and_op(window, rank, TOKEN, given, Op::Replace)?;
                step.flush_all()?;
                Outcome::Exchange { given, taken: step.take(fetch)?[0] }
            }
            Race::Write => {
                step.lock(window, rank, Lock::Exclusive)?;
                let (version, value) = self.read_ledger(step, rank)?;
                step.put(window, rank, LEDGER, &[version + 1])?;
                step.flush(rank)?;
                step.put(window, rank, LEDGER + 1, &[advance(value, me)])?;
                step.unlock(window, rank)?;
                Outcome::Write { version, value }
            }
            Race::WriteLocally => {
                step.lock(window, rank, Lock::Exclusive)?;
                let mut words = step.local_mut(window)?;
                let (version, value) = (words[LEDGER], words[LEDGER + 1]);
                (words[LEDGER], words[LEDGER + 1]) = (version + 1, advance(value, me));
                drop(words);
                step.unlock(window, rank)?;
                Outcome::Write { version, value }
            }
            Race::Read => {
                step.lock(window, rank, Lock::Shared)?;
                let (version, value) = self.read_ledger(step, rank)?;
                step.unlock(window, rank)?;
                Outcome::Read { version, value }
            }
            Race::ReadUnderLockAll => {
                step.lock_all(window)?;
                let (version, value) = self.read_ledger(step, rank)?;
                step.unlock_all(window)?;
                Outcome::Read { version, value }
            }
            Race::Clock => Outcome::Clock(step.now()?.as_nanos() as u64),
            Race::Random => Outcome::Random(step.random()?),
        };
        self.note(step, target, outcome)
    }

    /// Draws a ticket in an epoch that `close` ends.
    pub fn draw_ticket(
        &self,
        step: &mut Step,
        target: usize,
        close: impl FnOnce(&mut Step) -> Result<()>,
    ) -> Result<()> {
        let fetch = step.fetch_and_op(&self.window, Rank::new(target), COUNTER, 1, Op::Sum)?;
        close(step)?;
        let ticket = step.take(fetch)?[0];
        self.note(step, target, Outcome::Ticket(ticket))
    }

    /// Has rank 0 print all records. The journals are not printed as they grow, because a
    /// rollback rightly lets races end otherwise the second time.
    pub fn publish(&self, step: &mut Step) -> Result<()> {
        let journal = serde_json::Deserializer::from_slice(&step.local(&self.journal)?)
            .into_iter()
            .map(|entry| entry.expect("the journal is intact"))
            .collect();
        let record = Record { window: step.local(&self.window)?.to_vec(), journal };
        let record = serde_json::to_vec(&record).expect("a record is plain data");
        let records = step.gather(&Group::all(), Rank::new(0), &record)?;
        if !records.is_empty() {
            step.print(format!("{RECORDS}[{}]", String::from_utf8_lossy(&records.join(&b','))));
        }
        Ok(())
    }

    fn swap_for_ticket(&self, step: &mut Step, rank: Rank) -> Result<Outcome> {
        let mut guess = 0;
        for _ in 0..2 {
            let fetch =
                step.compare_and_swap(&self.window, rank, COUNTER, &[guess], &[guess + 1])?;
            step.flush(rank)?;
            if std::mem::replace(&mut guess, step.take(fetch)?[0]) == guess {
                return Ok(Outcome::Ticket(guess));
            }
        }
        Ok(Outcome::Counter(guess))
    }

    fn read_ledger(&self, step: &mut Step, rank: Rank) -> Result<(u64, u64)> {
        let mut read = |word: usize| {
            let fetch = step.get(&self.window, rank, word, 1)?;
            step.flush(rank)?;
            step.take(fetch).map(|words| words[0])
        };
        Ok((read(LEDGER)?, read(LEDGER + 1)?))
    }

    fn entries(&self, step: &Step) -> Result<usize> {
        Ok(step.local(&self.journal)?.iter().filter(|&&byte| byte == b'\n').count())
    }

    /// The testimony is left for whichever synchronisation comes next to complete.
    fn note(&self, step: &mut Step, target: usize, outcome: Outcome) -> Result<()> {
        let (witness, told) = testimony(self.entries(step)?, step.ranks(), outcome);
        let word = TESTIMONY + step.rank().index();
        step.accumulate(&self.window, Rank::new(witness), word, &[told], Op::Sum)?;

        let line =
            serde_json::to_string(&(target, outcome)).expect("an outcome is plain data") + "\n";
        let end = step.local(&self.journal)?.len();
        step.resize_array(&self.journal, end + line.len())?;
        step.local_mut(&self.journal)?[end..].copy_from_slice(line.as_bytes());
        Ok(())
    }
}
