//! Floating-point weighted checksums, for applications that repair themselves.
//!
//! A code has `data` members that hold equally long vectors and `checksums` members that hold
//! weighted sums of them. Any linear operation applied to all members keeps the sums true, which
//! exact parity cannot offer; the price is that a rebuilt vector carries rounding errors.
//!
//! ```
//! use ftcore::checksum::Weights;
//!
//! let weights = Weights::new(3, 2);
//! let mut members = vec![4.0, -1.0, 2.5];
//! for checksum in 0..2 {
//!     members.push((0..3).map(|data| weights.weight(checksum, data) * members[data]).sum());
//! }
//! for recipe in weights.rebuild(&[0, 2]).expect("two checksums cover two losses") {
//!     let rebuilt: f64 = recipe.terms.iter().map(|&(from, by)| by * members[from]).sum();
//!     assert!((rebuilt - members[recipe.member]).abs() < 1e-13);
//! }
//! ```

/// How many random columns compete for each data member.
const CANDIDATES: usize = 512;

/// The search stops, and later columns are plainly random, when a candidate would have to be
/// compared with more minors than this. It bounds [`Weights::new`] to milliseconds.
const MINOR_LIMIT: usize = 5000;

/// The weights of a code. Members `0..data` hold data, and the checksums follow them.
///
/// A loss is repaired by inverting a square submatrix of the weights, so all of those must be far
/// from singular. Vandermonde and Cauchy matrices are not, over the reals. Here each member's
/// column is the one, out of many pseudo-random candidates, whose smallest minor is largest.
#[derive(Clone, Debug, PartialEq)]
pub struct Weights {
    checksums: usize,
    /// For each data member, its weight in every checksum.
    columns: Vec<Vec<f64>>,
}

/// How to compute one lost member from the survivors.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Recipe {
    /// The lost member.
    pub member: usize,
    /// Pairs of a surviving member and its coefficient, in the order of the members. The lost
    /// vector is the sum of the products. Survivors that are not needed are left out.
    pub terms: Vec<(usize, f64)>,
}

impl Weights {
    /// The weights for `data` data members and `checksums` checksums: the same on every machine.
    ///
    /// The first checksum is the plain sum, and no weight exceeds 1 in magnitude.
    pub fn new(data: usize, checksums: usize) -> Self {
        if checksums <= 1 {
            return Self { checksums, columns: vec![vec![1.0; checksums]; data] };
        }
        // With the identity in front, each square submatrix of the weights is a maximal minor.
        let mut columns: Vec<_> = (0..checksums).map(|at| unit(checksums, at)).collect();
        let mut minors = Vec::new();
        let mut state = 0;
        for _ in 0..data {
            let searching = binomial(columns.len(), checksums - 1) <= MINOR_LIMIT as f64;
            if searching {
                extend_minors(&mut minors, &columns, checksums);
            }
            let rivals = if searching { &minors[..] } else { &[] };
            columns.push(best_column(rivals, checksums, &mut state));
        }
        Self { checksums, columns: columns.split_off(checksums) }
    }

    /// The number of data members.
    pub fn data(&self) -> usize {
        self.columns.len()
    }

    /// The number of checksums.
    pub fn checksums(&self) -> usize {
        self.checksums
    }

    /// The weight of data member `member` in checksum `checksum`. Both count from 0.
    ///
    /// # Panics
    /// If either is out of range.
    pub fn weight(&self, checksum: usize, member: usize) -> f64 {
        self.columns[member][checksum]
    }

    /// One recipe for each of the `lost` members, in their order, or `None` if more members are
    /// lost than there are checksums. Checksum `c` is member `data + c`.
    ///
    /// # Panics
    /// If a lost member is out of range.
    pub fn rebuild(&self, lost: &[usize]) -> Option<Vec<Recipe>> {
        let (data, members) = (self.data(), self.data() + self.checksums);
        assert!(lost.iter().all(|&member| member < members), "the code has {members} members");

        // Each row states that a combination of members is zero. Gauss-Jordan elimination leaves
        // one lost member in each pivot row. Lost checksums go first: they occur in one row only.
        let mut rows: Vec<Vec<f64>> = (0..self.checksums)
            .map(|checksum| {
                let weights = self.columns.iter().map(|column| -column[checksum]);
                weights.chain(unit(self.checksums, checksum)).collect()
            })
            .collect();
        let mut solves: Vec<Option<usize>> = (data..members).map(Some).collect();
        solves.iter_mut().for_each(|member| *member = member.filter(|m| lost.contains(m)));
        let mut unknown: Vec<usize> = (0..data).filter(|member| lost.contains(member)).collect();
        while !unknown.is_empty() {
            let free = (0..rows.len()).filter(|&row| solves[row].is_none());
            let (row, member) = free
                .flat_map(|row| unknown.iter().map(move |&member| (row, member)))
                .max_by(|a, b| rows[a.0][a.1].abs().total_cmp(&rows[b.0][b.1].abs()))
                .filter(|&(row, member)| rows[row][member] != 0.0)?;
            eliminate(&mut rows, row, member);
            solves[row] = Some(member);
            unknown.retain(|&other| other != member);
        }

        let recipe = |&member: &usize| {
            let row = &rows[solves.iter().position(|&solved| solved == Some(member))?];
            let needed = (0..members).filter(|from| !lost.contains(from) && row[*from] != 0.0);
            Some(Recipe { member, terms: needed.map(|from| (from, -row[from])).collect() })
        };
        lost.iter().map(recipe).collect()
    }
}

fn unit(len: usize, at: usize) -> Vec<f64> {
    (0..len).map(|index| f64::from(index == at)).collect()
}

fn binomial(n: usize, k: usize) -> f64 {
    (0..k).fold(1.0, |product, i| product * (n - i) as f64 / (i + 1) as f64)
}

/// Scales `rows[pivot]` to have 1 in `column`, and clears that column in the other rows.
fn eliminate(rows: &mut [Vec<f64>], pivot: usize, column: usize) {
    let scaled: Vec<f64> = rows[pivot].iter().map(|x| x / rows[pivot][column]).collect();
    for row in rows.iter_mut() {
        let factor = row[column];
        row.iter_mut().zip(&scaled).for_each(|(x, s)| *x -= factor * s);
    }
    rows[pivot] = scaled;
}

/// Adds the cofactors of every choice of `size - 1` columns that `minors` does not have yet. Their
/// dot product with a further column is the determinant of the completed square.
fn extend_minors(minors: &mut Vec<Vec<f64>>, columns: &[Vec<f64>], size: usize) {
    // In colexicographic order, the choices that a new column brings come after all earlier ones.
    let mut choice: Vec<usize> = (0..size - 1).collect();
    let mut visited = 0;
    while choice[size - 2] < columns.len() {
        if visited == minors.len() {
            let cofactor = |at| {
                let chosen = choice.iter().map(|&column| columns[column].clone());
                determinant(chosen.chain([unit(size, at)]).collect())
            };
            minors.push((0..size).map(cofactor).collect());
        }
        visited += 1;
        let moved = (0..size - 2).find(|&i| choice[i] + 1 < choice[i + 1]).unwrap_or(size - 2);
        choice[moved] += 1;
        (0..moved).for_each(|i| choice[i] = i);
    }
}

fn determinant(mut rows: Vec<Vec<f64>>) -> f64 {
    let mut product = 1.0;
    for at in 0..rows.len() {
        let largest = |&a: &usize, &b: &usize| rows[a][at].abs().total_cmp(&rows[b][at].abs());
        let pivot = (at..rows.len()).max_by(largest).unwrap_or(at);
        rows.swap(at, pivot);
        product *= if pivot == at { rows[at][at] } else { -rows[at][at] };
        if product == 0.0 {
            break;
        }
        eliminate(&mut rows[at..], 0, at);
    }
    product
}

/// The candidate whose smallest determinant with any of `minors` is largest.
fn best_column(minors: &[Vec<f64>], size: usize, state: &mut u64) -> Vec<f64> {
    let mut best = (-1.0, Vec::new());
    for _ in 0..if minors.is_empty() { 1 } else { CANDIDATES } {
        let column: Vec<f64> =
            (0..size).map(|row| if row == 0 { 1.0 } else { next_weight(state) }).collect();
        let smallest = minors.iter().try_fold(f64::INFINITY, |smallest, cofactors| {
            let minor = cofactors.iter().zip(&column).map(|(c, w)| c * w).sum::<f64>().abs();
            (minor > best.0).then_some(smallest.min(minor))
        });
        if let Some(smallest) = smallest {
            best = (smallest, column);
        }
    }
    best.1
}

/// A number in (-1, 1). Saved checksums depend on this sequence, so it comes from a hash whose
/// values are specified, and not from a generator that may change between versions.
fn next_weight(state: &mut u64) -> f64 {
    *state += 1;
    let bits = ftcore_proto::hash::of_bytes(&state.to_le_bytes()) >> 12;
    (bits as f64 + 0.5) / (1u64 << 51) as f64 - 1.0
}
