//! `ftrma fft3d`

use fft3d::{Class, Problem, Size};
use ftcore::{Footprint, Job, Options, Result};

use super::App;

/// What the three smallest classes run.
const DEFAULT_ITERATIONS: u32 = 6;

/// The problem to solve.
#[derive(clap::Args)]
pub struct Args {
    /// A NAS class, which is checked against its published checksums: S, W, A, B, C, D or E
    #[arg(long, default_value = "S", conflicts_with_all = ["size", "iterations"])]
    class: Class,
    /// Any grid, in place of a class
    #[arg(long, value_name = "NXxNYxNZ")]
    size: Option<Size>,
    /// Iterations for --size [default: 6]
    #[arg(long, value_name = "K", requires = "size", value_parser = clap::value_parser!(u32).range(1..))]
    iterations: Option<u32>,
}

impl Args {
    fn transform(&self) -> Problem {
        let iterations = self.iterations.unwrap_or(DEFAULT_ITERATIONS);
        self.size.map_or(self.class.problem(), |size| Problem::new(size, iterations))
    }
}

impl App for Args {
    const NAME: &str = "fft3d";

    fn prepare(&self, options: &mut Options) -> Result<Footprint> {
        let problem = self.transform();
        problem.check(options.protocol)?;
        Ok(problem.footprint(options.ranks, options.threads.unwrap_or(1)))
    }

    fn problem(&self) -> Result<String> {
        let Problem { size, iterations, .. } = self.transform();
        Ok(format!("size={size} iterations={iterations}"))
    }

    fn run(&self, job: &mut Job) -> Result<()> {
        fft3d::run(job, self.transform())
    }
}
