//! `ftrma dht`: the distributed hashtable's benchmark.

use dht::Config;
use dht::benchmark::{Benchmark, Keys};
use ftcore::{Error, Footprint, Job, Options, Protocol, Result};

use super::App;

const USUAL_SKEW: f64 = 0.99;

#[derive(clap::Args)]
pub struct Args {
    /// Inserts, over all ranks
    #[arg(long, value_name = "N", default_value_t = 1_000_000)]
    inserts: u64,
    /// Operations that travel together; 1 makes them one at a time
    #[arg(long, value_name = "B", default_value_t = Config::DEFAULT_BATCH)]
    batch: usize,
    /// Lock each part of the table while a batch works on it
    #[arg(long)]
    locks: bool,
    /// Run the steps with no barrier between them
    #[arg(long)]
    free: bool,
    /// How keys are drawn
    #[arg(long, value_enum, default_value_t = Distribution::Uniform)]
    keys: Distribution,
    /// The exponent of --keys zipf [default: 0.99]
    #[arg(long, value_name = "S", allow_negative_numbers = true)]
    skew: Option<f64>,
    /// The share of all operations that are lookups, which add to the inserts
    #[arg(long, value_name = "SHARE", default_value_t = 0.0, allow_negative_numbers = true)]
    lookups: f64,
    /// Distinct keys that the table must hold [default: the inserts]
    #[arg(long, value_name = "N")]
    capacity: Option<u64>,
    /// Chooses the keys
    #[arg(long, value_name = "S", default_value_t = 0)]
    seed: u64,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Distribution {
    /// All different
    Uniform,
    /// A few often, and most rarely
    Zipf,
}

impl Args {
    fn benchmark(&self) -> Result<Benchmark> {
        let Self { inserts, batch, locks, lookups, seed, .. } = *self;
        let keys = match (self.keys, self.skew) {
            (Distribution::Zipf, skew) => Keys::Zipf { exponent: skew.unwrap_or(USUAL_SKEW) },
            (Distribution::Uniform, None) => Keys::Uniform,
            (Distribution::Uniform, Some(_)) => {
                return Err(Error::input("--skew needs --keys zipf"));
            }
        };
        let mut benchmark = Benchmark::new(inserts);
        (benchmark.keys, benchmark.lookups, benchmark.seed) = (keys, lookups, seed);
        benchmark.is_free = self.free;
        benchmark.table = Config::new(self.capacity.unwrap_or(inserts)).with(batch, locks);
        Ok(benchmark)
    }
}

impl App for Args {
    const NAME: &str = "dht";

    fn prepare(&self, options: &mut Options) -> Result<Footprint> {
        if options.protocol == Protocol::Abft {
            return Err(Error::input(
                "dht has no checksums to repair itself from: use --protocol log",
            ));
        }

        self.benchmark()?.footprint(options.ranks)
    }

    fn problem(&self) -> Result<String> {
        let Benchmark { inserts, keys, lookups, seed, table, .. } = self.benchmark()?;
        let skew = if let Keys::Zipf { exponent } = keys {
            format!(" zipf={exponent}")
        } else {
            String::new()
        };
        let free = if self.free { " free" } else { "" };
        Ok(format!(
            "inserts={inserts} capacity={} batch={} lookups={lookups} seed={seed}{skew}{free}",
            table.capacity, table.batch
        ))
    }

    fn run(&self, job: &mut Job) -> Result<()> {
        self.benchmark()?.run(job)
    }
}
