//! A rank's threads, each with work space of its own.

use std::sync::{Mutex, PoisonError};

use ftcore::{Error, Result};
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::passes::Work;

pub struct Workers {
    /// All threads but the caller's, which works too and so need not be woken afterwards.
    pool: Option<ThreadPool>,
    work: Vec<Work>,
}

impl Workers {
    pub fn new(threads: usize) -> Result<Self> {
        let pool = (threads > 1)
            .then(|| ThreadPoolBuilder::new().num_threads(threads - 1).build())
            .transpose()
            .map_err(|error| Error::program(format!("cannot start {threads} threads: {error}")))?;
        Ok(Self { pool, work: (0..threads.max(1)).map(|_| Work::default()).collect() })
    }

    /// Changes the number of threads, if it is another.
    pub fn resize(&mut self, threads: usize) -> Result<()> {
        if threads != self.count() {
            *self = Self::new(threads)?;
        }
        Ok(())
    }

    pub fn count(&self) -> usize {
        self.work.len()
    }

    /// Runs `task` on every item. Items share nothing, so no result depends on who took which.
    pub fn each<T>(
        &mut self,
        items: impl Iterator<Item = T> + Send,
        task: impl Fn(T, &mut Work) + Sync,
    ) {
        let (own, others) = self.work.split_at_mut(1);
        let Some(pool) = &self.pool else {
            return items.for_each(|item| task(item, &mut own[0]));
        };
        let items = Mutex::new(items);
        let next = || items.lock().unwrap_or_else(PoisonError::into_inner).next();
        let drain = |work: &mut Work| std::iter::from_fn(next).for_each(|item| task(item, work));
        pool.in_place_scope(|scope| {
            for work in others {
                scope.spawn(|_| drain(work));
            }
            drain(&mut own[0]);
        });
    }
}
