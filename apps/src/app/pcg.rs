//! `ftrma pcg`.

use std::path::PathBuf;

use ftcore::{Footprint, Job, Options, Protocol, Result};
use pcg::{Matrix, Preconditioner, Problem, Vector};

use super::{App, name_files};
use clap::ValueEnum;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("system").required(true).args(["poisson", "matrix"]))]
pub struct Args {
    /// Solve the 7-point Poisson problem on a cube with this many points an edge
    #[arg(long, value_name = "EDGE")]
    poisson: Option<usize>,
    /// A symmetric positive definite matrix A, in Matrix Market format
    #[arg(long, value_name = "FILE")]
    matrix: Option<PathBuf>,
    /// The right-hand side b [default: A times a vector of ones]
    #[arg(long, value_name = "FILE")]
    rhs: Option<PathBuf>,
    /// The first x [default: 0]
    #[arg(long, value_name = "FILE")]
    x0: Option<PathBuf>,
    /// Stop when the residual's norm is at most this times b's
    #[arg(long, value_name = "T", default_value = "1e-8", allow_hyphen_values = true)]
    tol: f64,
    /// Give up after this many iterations [default: 10 times the rows, at least 1000]
    #[arg(long, value_name = "K")]
    max_iterations: Option<u64>,
    /// What approximates A
    #[arg(long, value_name = "P", default_value = "jacobi")]
    preconditioner: PreconditionerName,
    /// Write x to this Matrix Market file, even if it has not converged
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Write each iteration's relative residual to this CSV file
    #[arg(long, value_name = "FILE")]
    history: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum PreconditionerName {
    /// The identity
    None,
    /// The diagonal
    Jacobi,
    /// Incomplete Cholesky factors of each rank's diagonal block
    Cholesky,
}

impl Args {
    fn system(&self) -> Problem<'_> {
        let cube = Matrix::Poisson(self.poisson.unwrap_or_default());
        let mut problem = Problem::new(self.matrix.as_deref().map_or(cube, Matrix::File));
        problem.rhs = self.rhs.as_deref().map(Vector::File);
        problem.guess = self.x0.as_deref().map(Vector::File);
        problem.tolerance = self.tol;
        problem.max_iterations = self.max_iterations;
        problem.preconditioner = match self.preconditioner {
            PreconditionerName::None => Preconditioner::None,
            PreconditionerName::Jacobi => Preconditioner::Jacobi,
            PreconditionerName::Cholesky => Preconditioner::BlockCholesky,
        };
        problem.out = self.out.as_deref();
        problem.history = self.history.as_deref();
        problem
    }
}

impl App for Args {
    const NAME: &str = "pcg";
    const PROTOCOL: Protocol = Protocol::Abft;

    fn prepare(&self, options: &mut Options) -> Result<Footprint> {
        let hosts = options.working_hosts();
        if options.protocol == Protocol::Abft {
            let (ranks, parity) = (options.ranks, options.parity);
            let group = options.group.or(pcg::group_for_hosts(hosts, parity));
            options.checksum_ranks = pcg::checksum_ranks(ranks, group, parity)?;
            options.set_checksum_sets(pcg::checksum_groups(ranks, options.checksum_ranks, parity));
        }
        // The supervisor checks the memory of other hosts.
        let memory = ftcore::available_memory().filter(|_| hosts == 1).unwrap_or(u64::MAX);
        self.system().check(memory)?;
        self.system().footprint(options)
    }

    fn problem(&self) -> Result<String> {
        let files = name_files([("matrix", &self.matrix), ("rhs", &self.rhs), ("x0", &self.x0)])?;
        let cube = self.poisson.map(|edge| format!(" poisson={edge}")).unwrap_or_default();
        let name = self.preconditioner.to_possible_value().unwrap_or_else(|| "".into());
        let history = if self.history.is_some() { " history" } else { "" };
        Ok(format!("preconditioner={} tol={:e}{cube}{files}{history}", name.get_name(), self.tol))
    }

    fn files(&self) -> [Vec<Option<&std::path::Path>>; 2] {
        let inputs = [&self.matrix, &self.rhs, &self.x0].map(Option::as_deref);
        [inputs.into(), vec![self.out.as_deref(), self.history.as_deref()]]
    }

    fn run(&self, job: &mut Job) -> Result<()> {
        pcg::solve(job, &self.system()).map(drop)
    }
}
