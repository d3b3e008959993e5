//! Waiters in the order of service: by rank, then first come first served.

use std::collections::VecDeque;

/// A waiter's place in a [`WaitList`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    rank: u8,
    arrival: u64,
}

#[derive(Debug)]
pub(super) struct WaitList<T> {
    arrivals: u64,
    /// A line for each rank that has been used. A policy that never queues allocates none.
    lines: Vec<VecDeque<(Place, T)>>,
    waiters: usize,
}

impl<T> Default for WaitList<T> {
    fn default() -> Self {
        Self { arrivals: 0, lines: Vec::new(), waiters: 0 }
    }
}

impl<T> WaitList<T> {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.waiters == 0
    }

    /// Adds a waiter behind those of its rank. Rank 0 is served first.
    #[inline]
    pub fn join(&mut self, rank: u8, waiter: T) -> Place {
        self.arrivals += 1;
        self.waiters += 1;
        let place = Place { rank, arrival: self.arrivals };
        let rank = usize::from(rank);
        if self.lines.len() <= rank {
            self.lines.resize_with(rank + 1, VecDeque::new);
        }
        self.lines[rank].push_back((place, waiter));
        place
    }

    #[inline]
    pub fn leave(&mut self, place: Place) -> Option<T> {
        let index = self.index_of(place)?;
        let line = &mut self.lines[usize::from(place.rank)];
        let (_, waiter) = if index == 0 { line.pop_front()? } else { line.remove(index)? };
        self.waiters -= 1;
        Some(waiter)
    }

    #[inline]
    pub fn get_mut(&mut self, place: Place) -> Option<&mut T> {
        let index = self.index_of(place)?;
        Some(&mut self.lines[usize::from(place.rank)][index].1)
    }

    /// The waiter that is served next.
    #[inline]
    pub fn first(&self) -> Option<&(Place, T)> {
        self.lines.iter().find(|line| !line.is_empty())?.front()
    }

    /// The waiter that is served last.
    pub fn last(&self) -> Option<&(Place, T)> {
        self.lines.iter().rfind(|line| !line.is_empty())?.back()
    }

    #[inline]
    fn index_of(&self, place: Place) -> Option<usize> {
        let line = self.lines.get(usize::from(place.rank))?;
        if line.front()?.0 == place {
            return Some(0);
        }
        line.binary_search_by_key(&place.arrival, |(other, _)| other.arrival).ok()
    }
}
