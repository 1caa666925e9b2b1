//! Predicts how often a machine defeats its parity, and how much of its time is useful.
//!
//! This is the inside of `ftrma plan`, and changes with it.
//!
//! ```
//! use reliability::{Hazard, Layout, Machine, catastrophe_rate, daily_risk};
//!
//! // 16 blades of 4 nodes of 32 ranks. Only nodes (level 1) fail, each once in five years.
//! let machine = Machine::new(&[32, 4, 16])?;
//! let hazards = [Hazard { level: 1, mtbf: 5.0 * 365.0 * 86400.0, together: 0.0 }];
//! let risk = |aware_of| {
//!     let layout = Layout::new(&machine, aware_of, 8, 1).expect("groups of 8 fit");
//!     daily_risk(catastrophe_rate(&layout, &hazards, 60.0))
//! };
//! assert!(risk(1) < risk(0) / 1000.0);
//! # Ok::<(), reliability::Error>(())
//! ```
//!
//! All times are in seconds. Nothing here does I/O or reads a clock.

mod arrivals;
mod error;
mod layout;
mod machine;
mod records;
mod risk;
mod simulation;
mod tally;
mod times;
mod trace;

pub use arrivals::Arrivals;
pub use error::Error;
pub use layout::Layout;
pub use machine::Machine;
pub use records::PassedOver;
pub use risk::{Hazard, catastrophe_rate, daily_risk, recorded_rate};
pub use simulation::{Costs, Future, Response};
pub use trace::Trace;
