//! The local product, by OpenBLAS.

use std::ffi::c_int;

use blas_src as _;
use ndarray::linalg::general_mat_mul;
use ndarray::{ArrayView2, ArrayViewMut2, s};

unsafe extern "C" {
    safe fn openblas_set_num_threads(threads: c_int);
}

pub(crate) fn use_threads(threads: usize) {
    openblas_set_num_threads(threads.try_into().unwrap_or(c_int::MAX));
}

/// Adds `aᵀ·b` to the `used` rows and columns of `c`.
///
/// All three are stored row by row. `a` and `b` have `depth` rows, and `c` is as wide as `b`.
pub(crate) fn add_product(a: &[f64], b: &[f64], depth: usize, c: &mut [f64], used: [usize; 2]) {
    const WHOLE: &str = "panels and blocks consist of whole rows";
    let [rows, columns] = used;
    let a = ArrayView2::from_shape((depth, a.len() / depth), a).expect(WHOLE);
    let b = ArrayView2::from_shape((depth, b.len() / depth), b).expect(WHOLE);
    let mut c = ArrayViewMut2::from_shape((a.ncols(), b.ncols()), c).expect(WHOLE);
    if rows > 0 && columns > 0 {
        let (a, b) = (a.slice(s![.., ..rows]), b.slice(s![.., ..columns]));
        general_mat_mul(1.0, &a.t(), &b, 1.0, &mut c.slice_mut(s![..rows, ..columns]));
    }
}
