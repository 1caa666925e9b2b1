//! What the author of a program meets: kinds of state, the check with kills, and the guide.

mod check;
mod departures;
mod direct;
mod guide;
mod state;

use ftcore::Options;
use ftcore::sim::Sim;

/// A simulated job with these job flags.
fn sim(ranks: usize, flags: &[(&str, &str)]) -> Sim {
    let mut options = Options::new(ranks);
    flags.iter().for_each(|(name, value)| options.set(name, value).unwrap());
    Sim::new(options)
}
