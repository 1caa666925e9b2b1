//! Follows a job from failure to failure, and adds up the work that it keeps.
//!
//! Between two failures a job does nothing surprising, so the cost of a simulation is that of its
//! failures, whatever the number of ranks.

use fastrand::Rng;

use crate::Arrivals;

/// What a job does about a failure.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Response {
    /// It starts again from the beginning.
    StartOver,
    /// All ranks go back to the last checkpoint.
    RollBack,
    /// The lost ranks replay since the last checkpoint while the others wait, and then all take a
    /// checkpoint. A further failure before that makes it a rollback.
    Replay {
        /// How many times as fast as the first time a replay runs.
        speed: f64,
    },
    /// The lost data is rebuilt from checksums. There are no checkpoints.
    Repair,
}

/// What a protocol costs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Costs {
    /// Its response to a failure.
    pub response: Response,
    /// The machine time that it adds to failure-free work, as a share of that work.
    pub overhead: f64,
    /// How long a checkpoint stops the job.
    pub checkpoint: f64,
    /// From a failure until the state is back.
    pub restart: f64,
    /// The work after which results are safe from any failure: a whole job, or up to a checkpoint
    /// on disk.
    pub job_length: f64,
    /// The share of failures that are catastrophic, and lose all work that is not yet safe.
    pub catastrophic: f64,
}

/// One drawn sequence of failures. Protocols and intervals that are tried on the same one differ
/// by their merits, and not by luck.
#[derive(Clone, Debug)]
pub struct Future {
    /// The time until each failure, and a uniform number that decides whether it is catastrophic.
    failures: Vec<(f64, f64)>,
}

impl Future {
    /// Draws at least `count` failures.
    pub fn draw(arrivals: Arrivals, count: usize, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let gaps = arrivals.gaps(count.max(1), &mut rng);
        Self { failures: gaps.into_iter().map(|gap| (gap, rng.f64())).collect() }
    }

    /// The mean time between them.
    pub fn mtbf(&self) -> f64 {
        self.length() / self.failures.len() as f64
    }

    fn length(&self) -> f64 {
        self.failures.iter().map(|&(gap, _)| gap).sum()
    }

    /// The share of the time that went into kept work, with a checkpoint after every `interval`
    /// of computing.
    pub fn useful_share(&self, costs: &Costs, interval: f64) -> f64 {
        let job_length = costs.job_length * (1.0 + costs.overhead);
        // `replaying` is work that is kept if the current recovery gets to its end.
        let (mut kept, mut replaying, mut recovery) = (0.0, 0.0, 0.0);
        for &(gap, luck) in &self.failures {
            let running = (gap - recovery).max(0.0);
            // Failures at the same instant are one failure.
            if gap > 0.0 {
                kept += if gap >= recovery { replaying } else { 0.0 };
                (replaying, recovery) = (0.0, costs.restart);
            }
            let cycles = (running / (interval + costs.checkpoint)).floor();
            let unsaved = (running - cycles * (interval + costs.checkpoint)).min(interval);
            match costs.response {
                Response::StartOver | Response::Repair => kept += running,
                Response::RollBack => kept += cycles * interval,
                Response::Replay { speed } if running > 0.0 => {
                    kept += cycles * interval;
                    replaying = unsaved;
                    recovery += unsaved / speed + costs.checkpoint;
                }
                Response::Replay { .. } => {}
            }
            if costs.response == Response::StartOver || luck < costs.catastrophic {
                kept = (kept / job_length + 1e-9).floor() * job_length;
                (replaying, recovery) = (0.0, costs.restart);
            }
        }
        kept / (1.0 + costs.overhead) / self.length()
    }

    /// The overhead at which a protocol keeps just the `rival`'s useful share. `None` if it keeps no
    /// more than that even with no overhead, or if the rival keeps nothing.
    pub fn break_even_overhead(&self, costs: &Costs, interval: f64, rival: f64) -> Option<f64> {
        let share = |overhead| self.useful_share(&Costs { overhead, ..*costs }, interval);
        if rival <= 0.0 || share(0.0) <= rival {
            return None;
        }
        // Beyond `high` it would keep less even on a machine that never fails.
        let (mut low, mut high) = (0.0, 1.0 / rival - 1.0);
        while high - low > 1e-4 * high {
            let middle = (low + high) / 2.0;
            (low, high) = if share(middle) > rival { (middle, high) } else { (low, middle) };
        }
        Some(low)
    }

    /// The interval with the highest useful share, or `None` where there are no checkpoints.
    pub fn best_interval(&self, costs: &Costs) -> Option<f64> {
        if matches!(costs.response, Response::StartOver | Response::Repair) {
            return None;
        }
        // Catastrophes take the same share at any interval, and would only add noise.
        let costs = Costs { catastrophic: 0.0, ..*costs };
        let best_around = |centre: f64, ratio: f64, steps: i32| {
            let tried = (-steps..=steps).map(|step| centre * ratio.powi(step));
            let shares = tried.map(|interval| (interval, self.useful_share(&costs, interval)));
            shares.max_by(|a, b| a.1.total_cmp(&b.1)).map_or(centre, |(interval, _)| interval)
        };
        let guess = (2.0 * costs.checkpoint * self.mtbf()).sqrt().min(self.mtbf());
        Some(best_around(best_around(guess, 1.5, 6), 1.04, 10))
    }
}
