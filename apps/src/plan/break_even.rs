//! At what cost, and on what size of machine, logging beats checkpoints alone.
//!
//! Logging costs its overhead all the time, and saves something only at a failure. So it needs a machine
//! that fails often, but not so often that a second failure interrupts most replays.

use ftcore::Protocol;
use serde::Serialize;

use super::costs::Input;
use super::outlook::{Simulator, Size};

/// The search covers the sizes from this to the next, in steps of a factor of 4.
const FEWEST_RANKS: usize = 1 << 10;
pub const MOST_RANKS: usize = 1 << 24;
/// Two sizes this close are one, for the simulation's noise.
const PRECISION: f64 = 1.05;

#[derive(Serialize)]
pub struct BreakEven {
    /// Of the planned machine.
    pub ranks: usize,
    /// What logging costs.
    pub overhead: Input,
    /// What it may cost on the planned machine.
    pub break_even_overhead: Option<f64>,
    pub pays: bool,
    /// The sizes between which it pays at its cost. There is no upper one if it still pays at the last.
    pub pays_from_ranks: Option<usize>,
    pub pays_up_to_ranks: Option<usize>,
}

impl BreakEven {
    pub fn new(simulator: &Simulator, planned: &Size) -> Self {
        let steps = std::iter::successors(Some(FEWEST_RANKS), |ranks| Some(4 * ranks));
        let mut sizes: Vec<_> = steps.take_while(|&ranks| ranks <= MOST_RANKS).collect();
        sizes.extend([simulator.site.ranks_per_node(), planned.ranks]);
        sizes.sort_unstable();
        sizes.dedup();
        let pays: Vec<_> = sizes.iter().map(|&ranks| simulator.logging_pays(ranks)).collect();
        let from = pays.iter().position(|&pays| pays).map(|first| match first {
            0 => sizes[0],
            _ => edge(simulator, sizes[first], sizes[first - 1]),
        });
        let last = pays.iter().rposition(|&pays| pays);
        let up_to = last.and_then(|last| Some(edge(simulator, sizes[last], *sizes.get(last + 1)?)));
        Self {
            ranks: planned.ranks,
            overhead: simulator.costs.overhead[&Protocol::Log.to_string()],
            break_even_overhead: planned.break_even_overhead,
            pays: sizes.iter().zip(pays).any(|(&ranks, pays)| pays && ranks == planned.ranks),
            pays_from_ranks: from,
            pays_up_to_ranks: up_to,
        }
    }
}

/// The size, to two digits, between one on which logging wins and one on which it loses.
fn edge(simulator: &Simulator, wins: usize, loses: usize) -> usize {
    let (mut wins, mut loses) = (wins as f64, loses as f64);
    while wins.max(loses) > PRECISION * wins.min(loses) {
        let middle = (wins * loses).sqrt();
        if simulator.logging_pays(middle.round() as usize) {
            wins = middle;
        } else {
            loses = middle;
        }
    }
    let unit = 10_f64.powf((wins.log10().floor() - 1.0).max(0.0));
    ((wins / unit).round() * unit) as usize
}
