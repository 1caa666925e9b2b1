//! The caller's arrays, as the FFT, PDGEMM and PCG routines take them.
//!
//! A borrow of protected state cannot last across a call that waits for other ranks. So a routine takes
//! the handle, and borrows it whenever it computes. Plain memory serves for what lives within one step.
//!
//! | Data | As [`Input`] | As [`Output`] |
//! |---|---|---|
//! | [`NdArray`], [`Window`], [`Array`], [`Vector`] | `&handle` | `&handle` |
//! | A slice, a `Vec`, or an `ndarray` array or view of any layout | `&data` | `&mut data` |
//!
//! An array must have the shape that the routine names. A flat one is taken in row-major order.

use bytemuck::Pod;
use ftcore::ndarray::{
    ArrayBase, ArrayView, ArrayViewD, ArrayViewMut, ArrayViewMutD, Data, DataMut, Dimension, IxDyn,
    RawData, aview_mut1, aview1,
};
use ftcore::{Array, Error, Job, NdArray, Result, Step, Vector, Window};

/// One rank's part of an array that a routine reads.
pub trait Input<T> {
    /// Lends the elements in their own shape.
    fn lend<R>(&self, step: &Step, work: impl FnOnce(ArrayViewD<T>) -> R) -> Result<R>;

    /// Lends the elements in `shape`. If they do not fit that, the error calls the array `name`.
    fn read<D: Dimension, R>(
        &self,
        step: &Step,
        (name, shape): (&str, D),
        work: impl FnOnce(ArrayView<T, D>) -> R,
    ) -> Result<R> {
        self.lend(step, |view| shaped(view, name, shape).map(work))?
    }
}

/// One rank's part of an array that a routine writes, and may read.
pub trait Output<T>: Input<T> {
    /// Lends the elements in their own shape.
    fn lend_mut<R>(&mut self, step: &Step, work: impl FnOnce(ArrayViewMutD<T>) -> R) -> Result<R>;

    /// Lends the elements in `shape`. If they do not fit that, the error calls the array `name`.
    fn write<D: Dimension, R>(
        &mut self,
        step: &Step,
        (name, shape): (&str, D),
        work: impl FnOnce(ArrayViewMut<T, D>) -> R,
    ) -> Result<R> {
        self.lend_mut(step, |view| shaped(view, name, shape).map(work))?
    }
}

/// Refuses a job with checksum ranks, for a `routine` in which they have no part.
pub fn refuse_checksum_ranks(job: &Job, routine: &str) -> Result<()> {
    match job.checksum_ranks() {
        0 => Ok(()),
        _ => {
            Err(Error::input(format!("{routine} cannot run on checksum ranks: use --protocol log")))
        }
    }
}

fn shaped<S: RawData, D: Dimension>(
    view: ArrayBase<S, IxDyn>,
    name: &str,
    shape: D,
) -> Result<ArrayBase<S, D>> {
    let (found, needed) = (view.raw_dim(), shape.clone());
    let reshaped = if found.slice() == needed.slice() {
        view.into_dimensionality().ok()
    } else if found.ndim() == 1 || needed.ndim() == 1 {
        view.into_shape_with_order(shape).ok()
    } else {
        None
    };
    reshaped.ok_or_else(|| {
        let order = if found.size() == needed.size() { " in row-major order" } else { "" };
        let (found, needed) = (found.slice(), needed.slice());
        Error::program(format!(
            "{name} has the shape {found:?}, but this rank needs {needed:?}{order}"
        ))
    })
}

macro_rules! handles {
    ($($handle:ty),*) => {$(
        impl<T: Pod> Input<T> for &$handle {
            fn lend<R>(&self, step: &Step, work: impl FnOnce(ArrayViewD<T>) -> R) -> Result<R> {
                Ok(work(aview1(&step.local(*self)?).into_dyn()))
            }
        }

        impl<T: Pod> Output<T> for &$handle {
            fn lend_mut<R>(
                &mut self,
                step: &Step,
                work: impl FnOnce(ArrayViewMutD<T>) -> R,
            ) -> Result<R> {
                Ok(work(aview_mut1(&mut step.local_mut(*self)?).into_dyn()))
            }
        }
    )*};
}
handles!(Window<T>, Array<T>, Vector<T>);

impl<T: Pod, D: Dimension> Input<T> for &NdArray<T, D> {
    fn lend<R>(&self, step: &Step, work: impl FnOnce(ArrayViewD<T>) -> R) -> Result<R> {
        Ok(work(step.view(self)?.view().into_dyn()))
    }
}

impl<T: Pod, D: Dimension> Output<T> for &NdArray<T, D> {
    fn lend_mut<R>(&mut self, step: &Step, work: impl FnOnce(ArrayViewMutD<T>) -> R) -> Result<R> {
        Ok(work(step.view_mut(self)?.view_mut().into_dyn()))
    }
}

macro_rules! plain {
    ($([$($generics:tt)*] $data:ty, $own:ident => $view:expr, $view_mut:expr, [$($bound:tt)*];)*) => {$(
        plain!(@input [$($generics)*] &$data, $own => $view);
        plain!(@input [$($generics)*] &mut $data, $own => $view);

        impl<$($generics)*> Output<T> for &mut $data where $($bound)* {
            fn lend_mut<R>(&mut self, _: &Step, work: impl FnOnce(ArrayViewMutD<T>) -> R) -> Result<R> {
                let $own = self;
                Ok(work($view_mut.into_dyn()))
            }
        }
    )*};
    (@input [$($generics:tt)*] $reference:ty, $own:ident => $view:expr) => {
        impl<$($generics)*> Input<T> for $reference {
            fn lend<R>(&self, _: &Step, work: impl FnOnce(ArrayViewD<T>) -> R) -> Result<R> {
                let $own = self;
                Ok(work($view.into_dyn()))
            }
        }
    };
}
plain! {
    [T] [T], slice => aview1(slice), aview_mut1(slice), [];
    [T] Vec<T>, vector => aview1(vector), aview_mut1(vector), [];
    [T, S: Data<Elem = T>, D: Dimension] ArrayBase<S, D>, array => array.view(), array.view_mut(), [S: DataMut];
}
