//! Windows that have a shape, and are borrowed as `ndarray` arrays.

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use bytemuck::Pod;
use ftcore_proto::error::{Error, Result};
use ndarray::{ArrayRef, ArrayView, ArrayViewMut, Dimension};

use super::handle::Window;
use super::job::Job;
use super::local::{Local, LocalMut};
use super::step::Step;

/// A protected array of a fixed shape, in row-major order.
#[derive(Clone, Copy, Debug)]
pub struct NdArray<T, D> {
    window: Window<T>,
    shape: D,
}

/// A shared borrow of an [`NdArray`].
pub struct View<'a, T, D> {
    array: ArrayView<'a, T, D>,
    _loan: Local<'a, [T]>,
}

/// An exclusive borrow of an [`NdArray`].
pub struct ViewMut<'a, T, D> {
    array: ArrayViewMut<'a, T, D>,
    _loan: LocalMut<'a, [T]>,
}

impl<T, D: Dimension> NdArray<T, D> {
    /// Its elements as a window, for puts, gets and atomics.
    pub fn window(&self) -> &Window<T> {
        &self.window
    }

    fn shape_for(&self, len: usize) -> Result<D> {
        if len != self.shape.size() {
            let shape = &self.shape;
            return Err(Error::program(format!("an array of shape {shape:?} has {len} elements")));
        }
        Ok(self.shape.clone())
    }

    fn view<'a>(&self, loan: Local<'a, [T]>) -> Result<View<'a, T, D>> {
        // SAFETY: the elements stay in place and unwritten while the loan lasts. The view is kept
        // with the loan, and is only ever lent for as long as both are borrowed.
        let elements = unsafe { NonNull::from(&*loan).as_ref() };
        let array = ArrayView::from_shape(self.shape_for(elements.len())?, elements);
        Ok(View { array: array.map_err(Error::program)?, _loan: loan })
    }

    fn view_mut<'a>(&self, mut loan: LocalMut<'a, [T]>) -> Result<ViewMut<'a, T, D>> {
        // SAFETY: as in `view`. The loan is exclusive, and is not used again.
        let elements = unsafe { NonNull::from(&mut *loan).as_mut() };
        let array = ArrayViewMut::from_shape(self.shape_for(elements.len())?, elements);
        Ok(ViewMut { array: array.map_err(Error::program)?, _loan: loan })
    }
}

impl<T, D> Deref for View<'_, T, D> {
    type Target = ArrayRef<T, D>;

    fn deref(&self) -> &ArrayRef<T, D> {
        &self.array
    }
}

impl<T, D> Deref for ViewMut<'_, T, D> {
    type Target = ArrayRef<T, D>;

    fn deref(&self) -> &ArrayRef<T, D> {
        &self.array
    }
}

impl<T, D: Dimension> DerefMut for ViewMut<'_, T, D> {
    fn deref_mut(&mut self) -> &mut ArrayRef<T, D> {
        &mut self.array
    }
}

/// # Arrays with a shape
///
/// These need the feature `ndarray`.
impl Job {
    /// A [`window`](Self::window) with the shape and the values of `initial`, whatever its layout.
    ///
    /// ```
    /// # use ftcore::{Options, sim::Sim};
    /// let report = Sim::new(Options::new(2)).run(|job| {
    ///     let grid = job.ndarray("grid", &ftcore::ndarray::arr2(&[[1, 2], [3, 4_u32]]))?;
    ///     job.steps(1, |step| {
    ///         step.view_mut(&grid)?[[1, 0]] += 10;
    ///         step.result("column", step.view(&grid)?.column(0).sum());
    ///         Ok(())
    ///     })
    /// });
    /// assert_eq!(report.result["column"], 14);
    /// ```
    pub fn ndarray<T: Pod, D: Dimension>(
        &mut self,
        name: &str,
        initial: &ArrayRef<T, D>,
    ) -> Result<NdArray<T, D>> {
        let array = NdArray { window: self.window(name, initial.len())?, shape: initial.raw_dim() };
        self.view_mut(&array)?.assign(initial);
        Ok(array)
    }

    /// As [`local`](Self::local), with the array's shape.
    pub fn view<T: Pod, D: Dimension>(&self, array: &NdArray<T, D>) -> Result<View<'_, T, D>> {
        array.view(self.local(&array.window)?)
    }

    /// As [`local_mut`](Self::local_mut), with the array's shape.
    pub fn view_mut<T: Pod, D: Dimension>(
        &self,
        array: &NdArray<T, D>,
    ) -> Result<ViewMut<'_, T, D>> {
        array.view_mut(self.local_mut(&array.window)?)
    }
}

/// # Arrays with a shape
///
/// These need the feature `ndarray`.
impl Step<'_> {
    /// As [`local`](Self::local), with the array's shape.
    pub fn view<T: Pod, D: Dimension>(&self, array: &NdArray<T, D>) -> Result<View<'_, T, D>> {
        array.view(self.local(&array.window)?)
    }

    /// As [`local_mut`](Self::local_mut), with the array's shape.
    pub fn view_mut<T: Pod, D: Dimension>(
        &self,
        array: &NdArray<T, D>,
    ) -> Result<ViewMut<'_, T, D>> {
        array.view_mut(self.local_mut(&array.window)?)
    }
}
