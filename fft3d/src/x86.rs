//! AVX2 and AVX-512 vectors. Both fuse the same multiplications, so they give the same bits.
//!
//! The vector types are private and are named only in [`Extension::run`], which is reached only
//! after the processor was seen to have their instructions.

use std::arch::x86_64::*;

use num_complex::Complex64;

use crate::simd::{Bundle, Kernel, LANES, Vector};

/// Proof that the processor has AVX2 with FMA, and perhaps AVX-512.
#[derive(Clone, Copy, Debug)]
pub struct Extension {
    avx512: bool,
}

impl Extension {
    pub fn detect() -> impl Iterator<Item = Self> {
        let avx2 = is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma");
        let avx512 = avx2 && is_x86_feature_detected!("avx512f");
        [avx2.then_some(Self { avx512: false }), avx512.then_some(Self { avx512: true })]
            .into_iter()
            .flatten()
    }

    pub fn run(self, kernel: impl Kernel) {
        #[target_feature(enable = "avx2,fma")]
        fn avx2(kernel: impl Kernel) {
            kernel.run::<Avx2>();
        }
        #[target_feature(enable = "avx512f")]
        fn avx512(kernel: impl Kernel) {
            kernel.run::<Avx512>();
        }
        // SAFETY: `detect` alone makes an `Extension`, and found these features.
        unsafe { if self.avx512 { avx512(kernel) } else { avx2(kernel) } }
    }
}

#[derive(Clone, Copy)]
struct Avx2(__m256d);

#[derive(Clone, Copy)]
struct Avx512(__m512d);

/// The permutation of four lanes into 0, 2, 1, 3.
const SWAP_MIDDLE: i32 = 0b11_01_10_00;

macro_rules! lane_wise {
    ($width:literal, $splat:ident, $load:ident, $store:ident,
     $add:ident, $sub:ident, $mul:ident, $fmadd:ident, $fnmadd:ident) => {
        const PARTS: usize = LANES / $width;

        #[inline(always)]
        fn splat(value: f64) -> Self {
            // SAFETY: the processor has the instruction; see the module's comment.
            Self(unsafe { $splat(value) })
        }
        #[inline(always)]
        fn load(from: &[f64; LANES], part: usize) -> Self {
            // SAFETY: as in `splat`, and the slice is as long as the register.
            Self(unsafe { $load(from[part * $width..][..$width].as_ptr()) })
        }
        #[inline(always)]
        fn store(self, to: &mut [f64; LANES], part: usize) {
            // SAFETY: as in `load`.
            unsafe { $store(to[part * $width..][..$width].as_mut_ptr(), self.0) }
        }
        #[inline(always)]
        fn add(self, other: Self) -> Self {
            // SAFETY: as in `splat`.
            Self(unsafe { $add(self.0, other.0) })
        }
        #[inline(always)]
        fn sub(self, other: Self) -> Self {
            // SAFETY: as in `splat`.
            Self(unsafe { $sub(self.0, other.0) })
        }
        #[inline(always)]
        fn mul(self, other: Self) -> Self {
            // SAFETY: as in `splat`.
            Self(unsafe { $mul(self.0, other.0) })
        }
        #[inline(always)]
        fn add_product(self, a: Self, b: Self) -> Self {
            // SAFETY: as in `splat`.
            Self(unsafe { $fmadd(a.0, b.0, self.0) })
        }
        #[inline(always)]
        fn sub_product(self, a: Self, b: Self) -> Self {
            // SAFETY: as in `splat`.
            Self(unsafe { $fnmadd(a.0, b.0, self.0) })
        }
        #[inline(always)]
        fn split(points: &[Complex64; LANES], scale: f64, to: &mut Bundle) {
            let halves: &[[f64; LANES]; 2] = bytemuck::cast_ref(points);
            for (part, half) in halves.iter().enumerate() {
                let (a, b) = (Avx2::load(half, 0).0, Avx2::load(half, 1).0);
                // SAFETY: both extensions include AVX2.
                let (re, im) = unsafe {
                    let re = _mm256_permute4x64_pd::<SWAP_MIDDLE>(_mm256_unpacklo_pd(a, b));
                    (re, _mm256_permute4x64_pd::<SWAP_MIDDLE>(_mm256_unpackhi_pd(a, b)))
                };
                Avx2(re).mul(Avx2::splat(scale)).store(&mut to.re, part);
                Avx2(im).mul(Avx2::splat(scale)).store(&mut to.im, part);
            }
        }
        #[inline(always)]
        fn join(from: &Bundle, points: &mut [Complex64; LANES]) {
            let halves: &mut [[f64; LANES]; 2] = bytemuck::cast_mut(points);
            for (part, half) in halves.iter_mut().enumerate() {
                // SAFETY: as in `split`.
                let (a, b) = unsafe {
                    let re = _mm256_permute4x64_pd::<SWAP_MIDDLE>(Avx2::load(&from.re, part).0);
                    let im = _mm256_permute4x64_pd::<SWAP_MIDDLE>(Avx2::load(&from.im, part).0);
                    (_mm256_unpacklo_pd(re, im), _mm256_unpackhi_pd(re, im))
                };
                Avx2(a).store(half, 0);
                Avx2(b).store(half, 1);
            }
        }
        #[inline(always)]
        fn prefetch(bundle: *const Bundle) {
            let start = bundle.cast::<i8>();
            // SAFETY: a prefetch neither faults nor changes memory, whatever the address.
            unsafe {
                _mm_prefetch::<_MM_HINT_T1>(start);
                _mm_prefetch::<_MM_HINT_T1>(start.wrapping_add(64));
            }
        }
    };
}

impl Vector for Avx2 {
    lane_wise! {
        4, _mm256_set1_pd, _mm256_loadu_pd, _mm256_storeu_pd,
        _mm256_add_pd, _mm256_sub_pd, _mm256_mul_pd, _mm256_fmadd_pd, _mm256_fnmadd_pd
    }

    #[inline(always)]
    fn transpose(from: [&[f64; LANES]; LANES], to: [&mut [f64; LANES]; LANES]) {
        for (down, across) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
            for i in 0..2 {
                let rows = &from[4 * down..];
                let (a, b) = (Self::load(rows[0], across).0, Self::load(rows[1], across).0);
                let (c, d) = (Self::load(rows[2], across).0, Self::load(rows[3], across).0);
                // SAFETY: the processor has the instructions; see the module's comment.
                let (near, far) = unsafe {
                    let (ab, cd) = match i {
                        0 => (_mm256_unpacklo_pd(a, b), _mm256_unpacklo_pd(c, d)),
                        _ => (_mm256_unpackhi_pd(a, b), _mm256_unpackhi_pd(c, d)),
                    };
                    (_mm256_permute2f128_pd::<0x20>(ab, cd), _mm256_permute2f128_pd::<0x31>(ab, cd))
                };
                Self(near).store(to[4 * across + i], down);
                Self(far).store(to[4 * across + i + 2], down);
            }
        }
    }
}

impl Vector for Avx512 {
    lane_wise! {
        8, _mm512_set1_pd, _mm512_loadu_pd, _mm512_storeu_pd,
        _mm512_add_pd, _mm512_sub_pd, _mm512_mul_pd, _mm512_fmadd_pd, _mm512_fnmadd_pd
    }

    #[inline(always)]
    fn transpose(from: [&[f64; LANES]; LANES], to: [&mut [f64; LANES]; LANES]) {
        let mut rows = [Self::splat(0.0).0; LANES];
        for i in 0..LANES {
            rows[i] = Self::load(from[i], 0).0;
        }
        // Each round swaps one bit of the row number with one bit of the lane number.
        // SAFETY: the processor has the instructions; see the module's comment.
        unsafe {
            for i in [0, 2, 4, 6] {
                let (a, b) = (rows[i], rows[i + 1]);
                (rows[i], rows[i + 1]) = (_mm512_unpacklo_pd(a, b), _mm512_unpackhi_pd(a, b));
            }
            for (apart, firsts) in [(2, [0, 1, 4, 5]), (4, [0, 1, 2, 3])] {
                for i in firsts {
                    let (a, b) = (rows[i], rows[i + apart]);
                    rows[i] = _mm512_shuffle_f64x2::<0x88>(a, b);
                    rows[i + apart] = _mm512_shuffle_f64x2::<0xdd>(a, b);
                }
            }
        }
        for i in 0..LANES {
            Self(rows[i]).store(to[i], 0);
        }
    }
}
