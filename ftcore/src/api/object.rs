//! Protected state of any type that serde can write and read.

use std::any::TypeId;
use std::fmt::Display;
use std::ptr::NonNull;

use ftcore_proto::error::{Error, Result};
use ftcore_proto::rma::{Anchored, Owned};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::handle::Object;
use super::job::Job;

/// # Serde values
impl Job {
    /// Protects a value of any type that serde can write and read. A borrow gives the value itself.
    /// It is serialised only for a checkpoint, and only if it was borrowed since the last.
    ///
    /// The format is postcard's, which keeps every bit of a float and takes any map key. It does
    /// not describe itself, so `untagged`, `tag`, `flatten`, `skip_serializing_if` and
    /// `serde_json::Value` do not fit it. Whatever is saved is read back at once, so such a type
    /// ends the job then, and not in a recovery.
    ///
    /// The order of a `HashMap` differs from process to process, which a step must not depend on.
    /// Prefer a `BTreeMap`.
    ///
    /// ```
    /// # use ftcore::{Options, sim::Sim};
    /// let mut options = Options::new(2);
    /// options.set("kill", "1@3")?;
    /// let report = Sim::new(options).run(|job| {
    ///     let counts = job.object("counts", std::collections::BTreeMap::<String, u32>::new())?;
    ///     job.steps(6, |step| {
    ///         let word = ["to", "be", "or", "not", "to", "be"][step.index() as usize];
    ///         *step.local_mut(&counts)?.entry(word.into()).or_default() += 1;
    ///         step.result("counts", &*step.local(&counts)?);
    ///         Ok(())
    ///     })
    /// });
    /// assert_eq!(report.result["counts"]["be"], 2);
    /// assert_eq!(report.recoveries.len(), 1);
    /// # Ok::<(), ftcore::Error>(())
    /// ```
    pub fn object<T>(&mut self, name: &str, initial: T) -> Result<Object<T>>
    where
        T: Serialize + DeserializeOwned + Send + 'static,
    {
        let value = Anchored::new(initial);
        let encoded = Encoded { value, bytes: Vec::new(), newer: Some(Side::Value) };
        self.adopt(name, 1, Box::new(encoded)).map(Object::new)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    Value,
    Bytes,
}

struct Encoded<T> {
    value: Anchored<T>,
    bytes: Vec<u8>,
    /// `None` while both say the same.
    newer: Option<Side>,
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let unreadable = |why: &dyn Display| {
        Error::program(format!(
            "it cannot be read back ({why}); its type must not use untagged, tag, flatten, \
             skip_serializing_if or serde_json::Value, nor change between runs"
        ))
    };
    match postcard::take_from_bytes(bytes) {
        Ok((value, [])) => Ok(value),
        Ok(_) => Err(unreadable(&"bytes are left over")),
        Err(error) => Err(unreadable(&error)),
    }
}

impl<T: Serialize + DeserializeOwned + Send + 'static> Owned for Encoded<T> {
    fn lends(&self) -> TypeId {
        TypeId::of::<T>()
    }

    fn lend(&mut self) -> Result<(NonNull<u8>, bool)> {
        // The bytes are newer only before the first loan after a restore.
        if self.newer == Some(Side::Bytes) {
            *self.value.get_mut() = decode(&self.bytes)?;
        }
        // A `Cell` or a `Mutex` changes through a shared borrow too.
        self.newer = Some(Side::Value);
        Ok((self.value.address(), true))
    }

    fn encode(&mut self) -> Result<bool> {
        if self.newer != Some(Side::Value) {
            return Ok(false);
        }
        self.bytes.clear();
        self.bytes = postcard::to_extend(self.value.get(), std::mem::take(&mut self.bytes))
            .map_err(|error| Error::program(format!("it cannot be serialised ({error})")))?;
        decode::<T>(&self.bytes)?;
        self.newer = None;
        Ok(true)
    }

    fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        self.newer = Some(Side::Bytes);
        &mut self.bytes
    }

    fn resize(&mut self, bytes: usize) -> Result<()> {
        self.bytes.resize(bytes, 0);
        Ok(())
    }
}
