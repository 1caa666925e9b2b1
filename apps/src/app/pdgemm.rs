//! `ftrma pdgemm`.

use std::path::PathBuf;

use clap::builder::{PathBufValueParser, TypedValueParser};
use ftcore::{Error, Footprint, Job, Options, Protocol, Result};
use pdgemm::{Checksums, Grid, MatrixFile, Problem, Shape, Source};

use super::{App, name_files};

#[derive(clap::Args)]
pub struct Args {
    /// Multiply random matrices: A is MxK and B is KxN
    #[arg(long, value_name = "N|MxNxK", default_value = "2048", conflicts_with_all = ["a", "b"])]
    size: Shape,
    /// The left factor, a Matrix Market file
    #[arg(long, value_name = "FILE", requires = "b", value_parser = matrix_file())]
    a: Option<MatrixFile>,
    /// The right factor
    #[arg(long, value_name = "FILE", requires = "a", value_parser = matrix_file())]
    b: Option<MatrixFile>,
    /// The matrix to add to the product. With --size it is random unless given
    #[arg(long, value_name = "FILE")]
    c: Option<PathBuf>,
    /// The factor of AB
    #[arg(long, default_value_t = 1.0, allow_hyphen_values = true)]
    alpha: f64,
    /// The factor of C, which is not read if this is 0 [default: 1 with --c, else 0]
    #[arg(long, allow_hyphen_values = true)]
    beta: Option<f64>,
    /// The process grid [default: the squarest]
    #[arg(long, value_name = "PxQ")]
    grid: Option<Grid>,
    /// The edge of a block and the depth of a panel [default: 256, less for small matrices]
    #[arg(long, value_name = "NB")]
    block: Option<usize>,
    /// Where the checksum ranks of --protocol abft stand
    #[arg(long, value_enum, default_value_t = Border::Both)]
    checksums: Border,
    /// Write the result as a Matrix Market file, gzipped if the name ends in .gz
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Border {
    /// In further process rows and columns
    Both,
    /// In further process columns alone, which takes fewer ranks
    Columns,
}

/// Headers are read with the flags, so that a spare needs no file when it takes a rank.
fn matrix_file() -> impl TypedValueParser<Value = MatrixFile> {
    PathBufValueParser::new().try_map(MatrixFile::open)
}

impl Args {
    fn product(&self) -> Result<Problem> {
        let mut problem = match (&self.a, &self.b) {
            (Some(a), Some(b)) => Problem::from_files(a, b),
            _ => Problem::random(self.size),
        };
        problem.alpha = self.alpha;
        problem.beta = self.beta.unwrap_or(f64::from(self.c.is_some()));
        if let Some(path) = &self.c {
            problem.c = Source::File(path.clone());
        } else if self.a.is_some() && problem.beta != 0.0 {
            return Err(Error::input("--beta needs a matrix to scale: give --c FILE"));
        }
        (problem.grid, problem.block, problem.out) = (self.grid, self.block, self.out.clone());
        if self.checksums == Border::Columns {
            problem.checksums = Checksums::Columns;
        }
        Ok(problem)
    }
}

impl App for Args {
    const NAME: &str = "pdgemm";
    const PROTOCOL: Protocol = Protocol::Abft;

    fn prepare(&self, options: &mut Options) -> Result<Footprint> {
        let problem = self.product()?;
        if options.protocol == Protocol::Abft {
            let grid = problem.grid_for(options.ranks)?;
            options.checksum_ranks = problem.checksums.ranks(grid, options.parity);
            options.set_checksum_sets(problem.checksums.lines(grid, options.parity));
        }
        problem.check(options.ranks)?;
        problem.footprint(options)
    }

    fn problem(&self) -> Result<String> {
        let Problem { shape: Shape { m, n, k }, a, b, c, alpha, beta, .. } = self.product()?;
        let [a, b, c] =
            [a, b, c].map(|source| if let Source::File(path) = source { Some(path) } else { None });
        let files = name_files([("a", &a), ("b", &b), ("c", &c)])?;
        let grid = self.grid.map(|grid| format!(" grid={grid}")).unwrap_or_default();
        let block = self.block.map(|block| format!(" block={block}")).unwrap_or_default();
        let border = if self.checksums == Border::Columns { " checksums=columns" } else { "" };
        Ok(format!("size={m}x{n}x{k} alpha={alpha} beta={beta}{grid}{block}{border}{files}"))
    }

    fn files(&self) -> [Vec<Option<&std::path::Path>>; 2] {
        let [a, b] = [&self.a, &self.b].map(|file| file.as_ref().map(MatrixFile::path));
        [vec![a, b, self.c.as_deref()], vec![self.out.as_deref()]]
    }

    fn run(&self, job: &mut Job) -> Result<()> {
        pdgemm::run(job, &self.product()?)
    }
}
