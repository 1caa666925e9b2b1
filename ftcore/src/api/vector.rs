//! Protected state that starts as a slice or a `Vec`.

use bytemuck::Pod;
use ftcore_proto::error::{Error, Result};
use ftcore_proto::rma::Anchored;

use super::handle::{Array, Vector, Window};
use super::job::Job;

/// # Slices and vectors
impl Job {
    /// A [`window`](Self::window) that starts as a copy of `data`.
    pub fn window_from<T: Pod>(&mut self, name: &str, data: &[T]) -> Result<Window<T>> {
        let window = self.window(name, data.len())?;
        self.local_mut(&window)?.copy_from_slice(data);
        Ok(window)
    }

    /// An [`array`](Self::array) that starts as a copy of `data`.
    pub fn array_from<T: Pod>(&mut self, name: &str, data: &[T]) -> Result<Array<T>> {
        let array = self.array(name, data.len())?;
        self.local_mut(&array)?.copy_from_slice(data);
        Ok(array)
    }

    /// Protects a vector. A borrow gives the `Vec` itself, to grow, shrink or replace, and a
    /// checkpoint saves its elements from where they are, without its spare capacity.
    ///
    /// ```
    /// # use ftcore::{Options, sim::Sim};
    /// let mut options = Options::new(2);
    /// options.set("kill", "1@2")?;
    /// let report = Sim::new(options).run(|job| {
    ///     let squares = job.vector("squares", Vec::new())?;
    ///     job.steps(4, |step| {
    ///         step.local_mut(&squares)?.push(step.index().pow(2));
    ///         step.result("squares", &*step.local(&squares)?);
    ///         Ok(())
    ///     })
    /// });
    /// assert_eq!(report.result["squares"].to_string(), "[0,1,4,9]");
    /// assert_eq!(report.recoveries.len(), 1);
    /// # Ok::<(), ftcore::Error>(())
    /// ```
    pub fn vector<T: Pod + Send>(&mut self, name: &str, initial: Vec<T>) -> Result<Vector<T>> {
        if size_of::<T>() == 0 {
            return Err(Error::program(format!("cannot declare {name:?}: its type has no size")));
        }
        self.adopt(name, size_of::<T>(), Box::new(Anchored::new(initial))).map(Vector::new)
    }
}
