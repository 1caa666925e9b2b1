//! A hashtable of 64-bit keys and values, spread over the windows of an [`ftcore`] job.
//!
//! Any rank may work on any key at any time within a step, and the key's owner takes no part.
//! The table lives in protected state, so it survives whatever the job survives.
//!
//! ```
//! use dht::{Config, Table};
//! use ftcore::{Options, sim::Sim};
//!
//! let report = Sim::new(Options::new(3)).run(|job| {
//!     let mut table = Table::new(job, "squares", Config::new(100))?;
//!     job.steps(1, |step| {
//!         let me = step.rank().index() as u64;
//!         table.insert(step, &[(me, me * me)])?;
//!         step.gsync()?;
//!         let found = table.lookup(step, &[2, 7])?;
//!         step.verify(found == [Some(4), None], "the square of 2 alone");
//!         Ok(())
//!     })
//! });
//! assert_eq!(report.verified, Some(true));
//! ```

mod audit;
pub mod benchmark;
mod error;
mod heap;
mod layout;
mod port;
mod search;
mod single;
mod table;
mod values;
mod zipf;

pub use audit::{Audit, Findings};
pub use error::{Error, Result};
pub use port::Accesses;
pub use table::{Config, Table};
