//! Streaming Matrix Market input and output.
//!
//! A [`Reader`] holds one line at a time, so every rank of a job can read a file and keep its own part.
//!
//! ```
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let directory = tempfile::tempdir()?;
//! # let path = directory.path().join("x.mtx");
//! let mut writer = mtx::Writer::create(&path, 2, 1)?;
//! writer.write(&[0.1, 2.5])?;
//! writer.finish()?;
//!
//! let reader = mtx::Reader::open(&path)?;
//! let mut x = vec![0.0; reader.header().rows];
//! for entry in reader {
//!     let entry = entry?;
//!     x[entry.row] += entry.value;
//! }
//! assert_eq!(x, [0.1, 2.5]);
//! # Ok(()) }
//! ```

mod archive;
mod error;
mod foreign;
mod header;
mod lines;
mod new_file;
mod numbers;
mod reader;
mod source;
mod writer;

pub use error::{Error, Result};
pub use header::{Field, Format, Header, Symmetry};
pub use new_file::NewFile;
pub use reader::{Entry, Reader};
pub use writer::Writer;
