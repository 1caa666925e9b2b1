//! A map by rank, for the path of every message.

use crate::ids::Rank;

/// It takes a word for each rank up to the highest that it has.
pub(crate) struct ByRank<T>(Vec<Option<Box<T>>>);

impl<T> Default for ByRank<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Default> ByRank<T> {
    #[inline]
    pub fn get(&self, rank: &Rank) -> Option<&T> {
        self.0.get(rank.index())?.as_deref()
    }

    #[inline]
    pub fn get_mut(&mut self, rank: &Rank) -> Option<&mut T> {
        self.0.get_mut(rank.index())?.as_deref_mut()
    }

    #[inline]
    pub fn or_default(&mut self, rank: Rank) -> &mut T {
        if self.get(&rank).is_none() {
            self.add(rank);
        }
        self.get_mut(&rank).expect("it has just been added")
    }

    #[cold]
    fn add(&mut self, rank: Rank) {
        self.0.resize_with(self.0.len().max(rank.index() + 1), || None);
        self.0[rank.index()] = Some(Box::default());
    }

    /// One more than the highest rank that it has.
    pub fn extent(&self) -> usize {
        self.0.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Rank, &T)> {
        self.0.iter().zip(0..).filter_map(|(it, rank)| Some((Rank(rank), it.as_deref()?)))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (Rank, &mut T)> {
        self.0.iter_mut().zip(0..).filter_map(|(it, rank)| Some((Rank(rank), it.as_deref_mut()?)))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.iter_mut().filter_map(Option::as_deref_mut)
    }
}
