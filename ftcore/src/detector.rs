//! Fault detectors, and the response to each kind of fault.
//!
//! The supervisor shows every [`Sign`] to every [`Detector`]. A detector names a [`Fault`], and the
//! fault's [`Kind`] selects a [`Response`]. Those for exits, silence and links are always there;
//! [`Supervisor::detect`](crate::Supervisor::detect) adds others.
//!
//! ```no_run
//! use std::path::Path;
//! use std::time::Duration;
//!
//! use ftcore::detector::{Culprit, Detector, Fault, Finding, Kind, Response, Sign};
//! use ftcore::{Footprint, Options, Supervisor};
//!
//! const HEAT: Kind = Kind::named("heat");
//!
//! /// Gives up a host for which the site's monitoring has left a file.
//! struct Alarms(Vec<String>);
//!
//! impl Detector for Alarms {
//!     fn observe(&mut self, _: Duration, sign: Sign) -> Vec<Finding> {
//!         let is_hot = |host: &mut String| {
//!             sign == Sign::Tick && Path::new("/run/alarms").join(host).exists()
//!         };
//!         let fault = |host| Fault::new(HEAT, Culprit::Host(host), "is too hot").into();
//!         self.0.extract_if(.., is_hot).map(fault).collect()
//!     }
//! }
//!
//! let mut options = Options::new(8);
//! options.set("hosts", "n[1-5]")?;
//! let report = Supervisor::new(&options, vec!["./solver".into()], Footprint::default())?
//!     .detect(Alarms(vec!["n2".into(), "n3".into()]))
//!     .respond(HEAT, Response::Evict)
//!     .run(|_| {});
//! # Ok::<(), ftcore::Error>(())
//! ```

pub use ftcore_launch::detector::*;
