//! The insert benchmark behind `ftrma dht`.
//!
//! The inserts are numbered, a key follows from its number and a value from its key. So the final
//! table depends neither on which rank makes an insert nor on who wins a race.

use std::ops::Range;

use ftcore::{Error, Footprint, Group, Inheritance, Job, Op, Phase, Rank, Result, Step, Value};

use crate::layout::mix;
use crate::zipf::Zipf;
use crate::{Config, Table};

/// The number of steps, each of which makes an equal share of the inserts.
pub const STEPS: u64 = 16;

/// The bytes that an operation takes while it is in flight, roughly.
const WORK_SPACE: f64 = 256.0;

/// How the keys of the inserts are drawn.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Keys {
    /// All different, and spread evenly over the 64-bit words.
    Uniform,
    /// From as many keys as there are inserts, the k-th with a weight of `k^-exponent`.
    Zipf {
        /// The skew, from 0 to 10.
        exponent: f64,
    },
}

/// A run of the benchmark.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Benchmark {
    /// The number of inserts over all ranks.
    pub inserts: u64,
    /// Their keys.
    pub keys: Keys,
    /// The share of all operations that are lookups, from 0 to 0.999. They add to the inserts.
    pub lookups: f64,
    /// Chooses the keys.
    pub seed: u64,
    /// The table to fill.
    pub table: Config,
    /// Whether the ranks go from step to step with no barrier.
    pub is_free: bool,
}

impl Benchmark {
    /// Uniform inserts alone, into a table with room for them.
    pub fn new(inserts: u64) -> Self {
        Self {
            inserts,
            keys: Keys::Uniform,
            lookups: 0.0,
            seed: 0,
            table: Config::new(inserts),
            is_free: false,
        }
    }

    /// The memory that each of `ranks` ranks needs, or what is wrong with the settings.
    pub fn footprint(&self, ranks: usize) -> Result<Footprint> {
        if self.inserts == 0 {
            return Err(Error::input("the number of inserts must be at least 1"));
        }
        if !(0.0..=0.999).contains(&self.lookups) {
            let share = self.lookups;
            return Err(Error::input(format!(
                "the lookup share must be from 0 to 0.999, not {share}"
            )));
        }
        if let Keys::Zipf { exponent } = self.keys
            && !(0.0..=10.0).contains(&exponent)
        {
            return Err(Error::input(format!(
                "the Zipf exponent must be from 0 to 10, not {exponent}"
            )));
        }
        let state = self.table.bytes_per_rank(ranks)?;
        let share = self.inserts.div_ceil(STEPS * ranks as u64);
        let operations = share.min(self.table.batch as u64) as f64 / (1.0 - self.lookups);
        // The audit holds a flag for each cell, and a few copies of one step's keys.
        let audit = (state / 24).saturating_add(share.saturating_mul(40));
        Ok(Footprint::new(state, audit.saturating_add((operations * WORK_SPACE) as u64)))
    }

    /// Fills the table, verifies it, and reports.
    pub fn run(&self, job: &mut Job) -> Result<()> {
        self.footprint(job.ranks())?;
        let mut run = Run {
            settings: *self,
            zipf: match self.keys {
                Keys::Uniform => None,
                Keys::Zipf { exponent } => Some(Zipf::new(self.inserts, exponent)),
            },
            table: Table::new(job, "table", self.table)?,
            tally: job.value("tally", [0; 5])?,
        };
        let old = if self.is_free { None } else { job.inherit() };
        let phase = |step: &mut Step| match step.phase() {
            Phase::Step(index) => run.fill(step, index),
            Phase::Finish => run.report(step),
            Phase::Setup => old.as_ref().map_or(Ok(()), |old| run.inherit(step, old)),
            Phase::Repair => Err(Error::beyond_repair("dht keeps no checksums of its table")),
        };
        if self.is_free { job.free_phases(STEPS, phase) } else { job.phases(STEPS, phase) }
    }
}

struct Run {
    settings: Benchmark,
    zipf: Option<Zipf>,
    table: Table,
    /// This rank's gets, puts and collisions in inserts; its lookups, and the wrong ones.
    tally: Value<[u64; 5]>,
}

impl Run {
    fn inherit(&mut self, step: &mut Step, old: &Inheritance) -> Result<()> {
        for rank in (step.rank().index()..old.ranks()).step_by(step.ranks()) {
            let counts = old.read::<u64>(Rank::new(rank), "tally")?;
            step.local_mut(&self.tally)?
                .iter_mut()
                .zip(counts)
                .for_each(|(sum, count)| *sum += count);
        }
        Ok(self.table.inherit(step, old, "table")?)
    }

    fn fill(&mut self, step: &mut Step, index: u64) -> Result<()> {
        if index == 0 {
            step.start_timer();
        }
        let batch = self.settings.table.batch;
        let mine = self.numbers(step, index);
        let mut tally = *step.local(&self.tally)?;
        let mut entries = Vec::new();
        let mut asked = self.lookups_before(mine.start);
        for first in mine.clone().step_by(batch) {
            let end = mine.end.min(first.saturating_add(batch as u64));
            entries.clear();
            entries.extend(
                (first..end).map(|number| self.key(number)).map(|key| (key, value_of(key))),
            );
            self.table.take_accesses();
            self.table.insert(step, &entries)?;
            let accesses = self.table.take_accesses();

            let lookups = asked..self.lookups_before(end);
            asked = lookups.end;
            let wrong = self.look_up(step, index, lookups.clone())?;
            let counts =
                [accesses.gets, accesses.puts, accesses.collisions, lookups.count() as u64, wrong];
            tally.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
        }
        *step.local_mut(&self.tally)? = tally;
        Ok(())
    }

    /// Looks up keys of this and earlier steps, and counts wrong answers. A key of this step may
    /// not be there yet, nor with no barrier any of another rank's. But if it is, so is its value.
    fn look_up(&mut self, step: &mut Step, index: u64, lookups: Range<u64>) -> Result<u64> {
        if lookups.is_empty() {
            return Ok(0);
        }
        let current = part(0..self.settings.inserts, index, STEPS);
        let numbers = lookups.map(|lookup| mix(!lookup) % current.end);
        let keys: Vec<_> = numbers.clone().map(|number| self.key(number)).collect();
        let found = self.table.lookup(step, &keys)?;
        let wrong = numbers.zip(keys).zip(found).filter(|&((number, key), found)| match found {
            Some(value) => value != value_of(key),
            None if self.settings.is_free => {
                (0..index).any(|earlier| self.numbers(step, earlier).contains(&number))
            }
            None => number < current.start,
        });
        Ok(wrong.count() as u64)
    }

    fn report(&self, step: &mut Step) -> Result<()> {
        step.stop_timer();
        let mut audit = self.table.audit();
        for index in 0..STEPS {
            let keys = self.numbers(step, index).map(|number| self.key(number));
            audit.expect(step, keys, value_of)?;
        }
        let found = audit.finish(step)?;
        let mut tally = *step.local(&self.tally)?;
        step.all_reduce(&Group::all(), &mut tally, Op::Sum)?;
        if step.rank().index() != 0 {
            return Ok(());
        }
        let [gets, puts, collisions, lookups, wrong_lookups] = tally;
        let damage = format!(
            "the table has {} missing keys, {} wrong values and {} stray entries",
            found.missing, found.wrong, found.stray
        );
        step.verify(found.is_sound(), damage);
        step.verify(wrong_lookups == 0, format!("{wrong_lookups} lookups gave a wrong answer"));
        step.digest(found.entries, &[found.fingerprint]);
        step.result("entries", found.entries);
        step.result("lookups", lookups);
        step.result("collisions", collisions);
        step.result("insert_gets", gets);
        step.result("insert_puts", puts);
        step.work((self.settings.inserts + lookups) as f64 / 1e6, "Mop/s");
        Ok(())
    }

    /// The numbers of this rank's inserts in step `index`.
    fn numbers(&self, step: &Step, index: u64) -> Range<u64> {
        let all = part(0..self.settings.inserts, index, STEPS);
        part(all, step.rank().index() as u64, step.ranks() as u64)
    }

    fn lookups_before(&self, number: u64) -> u64 {
        let share = self.settings.lookups;
        if share == 0.0 { 0 } else { (number as f64 * share / (1.0 - share)).round() as u64 }
    }

    fn key(&self, number: u64) -> u64 {
        let stream = |position: u64| {
            mix(position.wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(self.settings.seed))
        };
        let Some(zipf) = &self.zipf else { return stream(number) };
        let mut state = stream(number);
        let popularity = zipf.sample(|| {
            state = mix(state.wrapping_add(1));
            state
        });
        stream(popularity - 1)
    }
}

fn value_of(key: u64) -> u64 {
    key.rotate_left(23).wrapping_mul(0x2545_f491_4f6c_dd1d)
}

/// Part `index` of `count` nearly equal parts of `whole`.
fn part(whole: Range<u64>, index: u64, count: u64) -> Range<u64> {
    let len = u128::from(whole.end - whole.start);
    let edge = |index: u64| whole.start + (len * u128::from(index) / u128::from(count)) as u64;
    edge(index)..edge(index + 1)
}
