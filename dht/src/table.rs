//! The table's operations: batching, sorting by owner, and locks.

use ftcore::{Inheritance, Job, Lock, Rank, Step, Window};

use crate::audit::Audit;
use crate::error::{Error, Result};
use crate::heap::Heap;
use crate::layout::{Code, KEY, Shape, VALUE, WORDS};
use crate::port::{Accesses, Port, refill};
use crate::search::{Probe, Search};
use crate::{single, values};

/// The size and manner of a table. All ranks give the same.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Config {
    /// How many distinct keys the table must hold, over all ranks.
    pub capacity: u64,
    /// How many operations travel together. Longer slices are cut into batches of this size.
    pub batch: usize,
    /// Whether a batch locks each part that it works on, so that others see all or none of what
    /// it does there.
    pub locks: bool,
}

impl Config {
    /// The batch size of [`Config::new`].
    pub const DEFAULT_BATCH: usize = 8192;

    /// A table for `capacity` keys, without locks.
    pub fn new(capacity: u64) -> Self {
        Self { capacity, batch: Self::DEFAULT_BATCH, locks: false }
    }

    /// The same with this `batch` and `locks`.
    #[must_use]
    pub fn with(self, batch: usize, locks: bool) -> Self {
        Self { batch, locks, ..self }
    }

    /// The size of each rank's part, or the error that [`Table::new`] would give.
    pub(crate) fn bytes_per_rank(&self, ranks: usize) -> ftcore::Result<u64> {
        Ok((self.shape(ranks)?.words() * size_of::<u64>()) as u64)
    }

    fn shape(&self, ranks: usize) -> ftcore::Result<Shape> {
        if self.batch == 0 || ranks == 0 {
            return Err(ftcore::Error::input(
                "a hashtable needs a batch size and a rank count of at least 1",
            ));
        }
        Shape::new(self.capacity, self.batch, ranks).ok_or_else(|| {
            ftcore::Error::input(format!(
                "a hashtable of {} keys is too large for {ranks} ranks: a rank holds at most 2^32 cells",
                self.capacity
            ))
        })
    }
}

/// One rank's handle on a distributed hashtable.
///
/// Each operation is atomic, and has taken effect when its call returns. Operations of one call on
/// one key take effect in order, unless another rank changes that key meanwhile. Only
/// [`Table::compact`] is collective.
pub struct Table {
    config: Config,
    shape: Shape,
    worker: Worker,
    probes: Vec<Probe>,
    sorted: Vec<Probe>,
    starts: Vec<usize>,
}

/// What an operation needs once its batch is sorted.
struct Worker {
    port: Port,
    heap: Heap,
    search: Search,
    words: Vec<u64>,
}

impl Table {
    /// Declares an empty table in the job's set-up code, under a name of its own.
    pub fn new(job: &mut Job, name: &str, config: Config) -> ftcore::Result<Self> {
        let shape = config.shape(job.ranks())?;
        let worker = Worker {
            port: Port::new(job.window(name, shape.words())?),
            heap: Heap::new(shape, job.array(&format!("{name}.spares"), 0)?),
            search: Search::default(),
            words: Vec::new(),
        };
        Ok(Self {
            config,
            shape,
            worker,
            probes: Vec::new(),
            sorted: Vec::new(),
            starts: Vec::new(),
        })
    }

    /// Stores each pair of key and value, replacing the value of a key that is there.
    ///
    /// After [`Error::Full`], any of the pairs may or may not have been stored.
    pub fn insert(&mut self, step: &mut Step, entries: &[(u64, u64)]) -> Result<()> {
        if let ([(key, value)], false) = (entries, self.config.locks)
            && let Some(word) = Code::inline(*key, *value)
        {
            let Worker { port, heap, .. } = &mut self.worker;
            return single::insert(step, (port, heap), (*key, self.shape.home(*key)), word);
        }
        let keys = entries.iter().map(|entry| entry.0);
        self.in_batches(step, keys, Lock::Exclusive, |step, worker, probes| {
            let Worker { port, heap, search, words } = worker;
            search.claim(step, port, heap, probes)?;
            values::encode(step, port, heap, probes, entries, words)?;
            Ok(port.aim(probes, VALUE, |probe| probe.place).write(
                step,
                1,
                words.iter().copied(),
            )?)
        })
    }

    /// Returns the value of each key.
    pub fn lookup(&mut self, step: &mut Step, keys: &[u64]) -> Result<Vec<Option<u64>>> {
        self.on_found(step, keys.iter().copied(), Lock::Shared, |_, _, _, _| Ok(()))
    }

    /// Gives a new value to each key that is there, and returns the values replaced. Keys that
    /// are absent stay so.
    pub fn update(&mut self, step: &mut Step, entries: &[(u64, u64)]) -> Result<Vec<Option<u64>>> {
        let keys = entries.iter().map(|entry| entry.0);
        self.on_found(step, keys, Lock::Exclusive, |step, worker, probes, old| {
            let Worker { port, heap, words, .. } = worker;
            values::encode(step, port, heap, probes, entries, words)?;
            values::replace(step, port, probes, old, words)
        })
    }

    /// Removes each key, and returns the value that it had.
    ///
    /// A removed key keeps its cell, and counts towards the capacity, until [`Table::compact`].
    pub fn remove(&mut self, step: &mut Step, keys: &[u64]) -> Result<Vec<Option<u64>>> {
        self.on_found(step, keys.iter().copied(), Lock::Exclusive, |step, worker, probes, old| {
            values::clear(step, &mut worker.port, probes, old)
        })
    }

    /// The entries of this rank's part, in no particular order. Inserting every rank's entries
    /// into another table, of any size and rank count, copies the table.
    pub fn local_entries(&self, step: &Step) -> Result<Vec<(u64, u64)>> {
        Ok(entries_of(&step.local(&self.window())?))
    }

    /// Inserts this rank's share of the entries that the table called `name` had on the job's
    /// earlier ranks. All ranks call it, in the set-up step.
    pub fn inherit(&mut self, step: &mut Step, old: &Inheritance, name: &str) -> Result<()> {
        for rank in (step.rank().index()..old.ranks()).step_by(step.ranks()) {
            self.insert(step, &entries_of(&old.read(Rank::new(rank), name)?))?;
        }
        Ok(())
    }

    /// Frees the cells of removed keys. All ranks call it together.
    pub fn compact(&mut self, step: &mut Step) -> Result<()> {
        step.gsync()?;
        let entries = self.local_entries(step)?;
        step.local_mut(&self.window())?.fill(0);
        self.worker.heap.reset(step)?;
        self.insert(step, &entries)?;
        Ok(step.gsync()?)
    }

    /// The accesses that this handle has made since the last call. The count is not protected
    /// state: within a step, take it once before the operations of interest and once after.
    pub fn take_accesses(&mut self) -> Accesses {
        std::mem::take(&mut self.worker.port.accesses)
    }

    /// The window that holds the table, in the format that `docs/internals/algorithms.md` gives.
    #[doc(hidden)]
    pub fn window(&self) -> Window<u64> {
        self.worker.port.window
    }

    /// Starts a check of the table's contents that uses none of the table's code.
    pub fn audit(&self) -> Audit {
        Audit::new(self.window(), self.shape.slots as usize, self.shape.words())
    }

    /// Finds the keys, lets `change` act on their value words, and returns the values that the
    /// words stand for afterwards.
    fn on_found(
        &mut self,
        step: &mut Step,
        keys: impl ExactSizeIterator<Item = u64>,
        lock: Lock,
        change: impl Fn(&mut Step, &mut Worker, &[Probe], &mut [u64]) -> Result<()>,
    ) -> Result<Vec<Option<u64>>> {
        let mut found = vec![None; keys.len()];
        self.in_batches(step, keys, lock, |step, worker, probes| {
            let mut words = worker.search.find(step, &mut worker.port, probes)?;
            change(step, worker, probes, &mut words)?;
            values::decode(step, &mut worker.port, probes, &words, &mut found)
        })?;
        Ok(found)
    }

    fn in_batches(
        &mut self,
        step: &mut Step,
        keys: impl ExactSizeIterator<Item = u64>,
        lock: Lock,
        mut operate: impl FnMut(&mut Step, &mut Worker, &mut [Probe]) -> Result<()>,
    ) -> Result<()> {
        let (shape, window) = (self.shape, self.window());
        let mut probes =
            keys.enumerate().map(|(position, key)| Probe { key, place: shape.home(key), position });
        while probes.len() > 0 {
            refill(&mut self.probes, probes.by_ref().take(self.config.batch));
            self.sort_by_rank();
            if !self.config.locks {
                operate(step, &mut self.worker, &mut self.sorted)?;
                continue;
            }
            // One lock at a time cannot deadlock. Ranks start at different parts.
            let me = step.rank().index() as u32;
            let split = self.sorted.partition_point(|probe| probe.place.rank <= me);
            self.sorted.rotate_left(split);
            for run in self.sorted.chunk_by_mut(|a, b| a.place.rank == b.place.rank) {
                let owner = Rank::new(run[0].place.rank as usize);
                step.lock(&window, owner, lock)?;
                let outcome = operate(step, &mut self.worker, run);
                if !matches!(outcome, Err(Error::Job(_))) {
                    step.unlock(&window, owner)?;
                }
                outcome?;
            }
        }
        Ok(())
    }

    /// A stable counting sort of `probes` into `sorted`.
    fn sort_by_rank(&mut self) {
        refill(&mut self.starts, std::iter::repeat_n(0, self.shape.ranks as usize));
        for probe in &self.probes {
            self.starts[probe.place.rank as usize] += 1;
        }
        let mut total = 0;
        for start in &mut self.starts {
            total += std::mem::replace(start, total);
        }
        self.sorted.resize(total, Probe::default());
        for probe in &self.probes {
            let next = &mut self.starts[probe.place.rank as usize];
            self.sorted[*next] = *probe;
            *next += 1;
        }
    }
}

fn entries_of(part: &[u64]) -> Vec<(u64, u64)> {
    let entries = part.chunks_exact(WORDS).enumerate().filter_map(|(index, cell)| {
        let key = if index == 0 { 0 } else { cell[KEY] };
        match Code::read(key, cell[VALUE]) {
            Code::Absent => None,
            Code::Inline(value) => Some((key, value)),
            Code::Boxed(cell) => Some((key, part[cell as usize * WORDS + KEY])),
        }
    });
    entries.collect()
}
