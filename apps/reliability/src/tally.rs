//! Counts the sets of failed elements that parity survives, and those that it does not.
//!
//! The counts are polynomials: coefficient x is for sets of x elements. Parts of a machine that
//! share no group multiply. Fatal sets are counted by themselves and never by subtraction, so a
//! probability of 1e-30 keeps its digits.

#[derive(Clone, Debug)]
pub(crate) struct Tally {
    safe: Vec<f64>,
    fatal: Vec<f64>,
}

/// What all tallies of one question have in common.
#[derive(Clone, Copy)]
pub(crate) struct Counter {
    /// The size of the largest set that is counted.
    pub most: usize,
    pub parity: usize,
    /// A set of x counts as `weight` to the x, which keeps binomials of a million in range.
    pub weight: f64,
}

impl Counter {
    /// A row of elements, each holding `per_element` neighbouring members, where consecutive
    /// groups have the sizes `groups`.
    pub fn row(self, groups: impl IntoIterator<Item = usize>, per_element: usize) -> Tally {
        // An element's members, as (how many, whether their group ends with them).
        let mut pieces = Vec::new();
        let mut room = per_element;
        // Safe sets, by what the group that reaches into the next element has lost so far.
        let mut open = vec![vec![0.0; self.most + 1]; self.parity + 1];
        open[0][0] = 1.0;
        let mut fatal = vec![0.0; self.most + 1];
        for mut left in groups {
            while left > 0 {
                let piece = left.min(room);
                (left, room) = (left - piece, room - piece);
                pieces.push((piece, left == 0));
                if room == 0 {
                    open = self.add_element(&open, &mut fatal, &pieces);
                    pieces.clear();
                    room = per_element;
                }
            }
        }
        Tally { safe: open.swap_remove(0), fatal }
    }

    fn add_element(
        self,
        open: &[Vec<f64>],
        fatal: &mut [f64],
        pieces: &[(usize, bool)],
    ) -> Vec<Vec<f64>> {
        for x in (1..=self.most).rev() {
            fatal[x] += self.weight * fatal[x - 1];
        }
        let mut next = vec![vec![0.0; self.most + 1]; self.parity + 1];
        for (lost, sets) in open.iter().enumerate() {
            let if_spared = if pieces.iter().any(|&(_, ends)| ends) { 0 } else { lost };
            add(&mut next[if_spared], sets, 1.0);
            let if_failed = pieces.iter().try_fold(lost, |lost, &(members, ends)| {
                (lost + members <= self.parity).then_some(if ends { 0 } else { lost + members })
            });
            match if_failed {
                Some(lost) => add(&mut next[lost][1..], sets, self.weight),
                None => add(&mut fatal[1..], sets, self.weight),
            }
        }
        next
    }
}

fn add(sum: &mut [f64], terms: &[f64], factor: f64) {
    sum.iter_mut().zip(terms).for_each(|(sum, term)| *sum += factor * term);
}

impl Tally {
    fn nothing(terms: usize) -> Self {
        let mut safe = vec![0.0; terms];
        safe[0] = 1.0;
        Self { safe, fatal: vec![0.0; terms] }
    }

    /// This part beside another.
    pub fn beside(&self, other: &Self) -> Self {
        let terms = self.safe.len();
        let (mut safe, mut fatal) = (vec![0.0; terms], vec![0.0; terms]);
        for x in 0..terms {
            add(&mut safe[x..], &other.safe, self.safe[x]);
            add(&mut fatal[x..], &other.safe, self.fatal[x]);
            add(&mut fatal[x..], &other.fatal, self.safe[x] + self.fatal[x]);
        }
        Self { safe, fatal }
    }

    /// So many parts like this one.
    pub fn times(&self, copies: usize) -> Self {
        let bits = usize::BITS - copies.leading_zeros();
        (0..bits).rev().fold(Self::nothing(self.safe.len()), |half, bit| {
            let even = half.beside(&half);
            if copies >> bit & 1 == 1 { even.beside(self) } else { even }
        })
    }

    /// For each size, the share of sets that are fatal.
    pub fn fatal_shares(&self) -> Vec<f64> {
        self.safe.iter().zip(&self.fatal).map(|(safe, fatal)| fatal / (safe + fatal)).collect()
    }
}
