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

/// Adds α·aᵀ·b to `c`. Columns of `a` and `b` beyond the extents of `c` are padding.
pub(crate) fn add_product(alpha: f64, [a, b]: [ArrayView2<f64>; 2], mut c: ArrayViewMut2<f64>) {
    if !c.is_empty() {
        let (a, b) = (a.slice(s![.., ..c.nrows()]), b.slice(s![.., ..c.ncols()]));
        general_mat_mul(alpha, &a.t(), &b, 1.0, &mut c);
    }
}
