//! One-dimensional transforms of any length, eight lines at a time.

use std::sync::Arc;

use num_complex::Complex64;
use rustfft::{Fft, FftPlanner};

use crate::radix::{Ahead, Radix};
use crate::simd::{Bundle, LANES, Vector};

/// The sign of the exponent. Neither direction scales.
#[derive(Clone, Copy, Debug)]
pub enum Sign {
    Plus,
    Minus,
}

/// The plan for one length.
pub struct LineFft {
    method: Method,
    /// For each sign, where each output is left. Only the negative exponent is ever computed:
    /// output `k` of the positive one is its output `-k`.
    positions: [Vec<usize>; 2],
}

enum Method {
    Tuned(Radix),
    /// One lane after another through `rustfft`; also the reference for the tuned kernel.
    Plain(Arc<dyn Fft<f64>>),
}

impl LineFft {
    pub fn new(len: usize) -> Self {
        match Radix::new(len) {
            Some(radix) => Self::with(len, Method::Tuned(radix)),
            None => Self::plain(len),
        }
    }

    fn plain(len: usize) -> Self {
        Self::with(len, Method::Plain(FftPlanner::new().plan_fft_forward(len)))
    }

    fn with(len: usize, method: Method) -> Self {
        let position = |k| match &method {
            Method::Tuned(radix) => radix.position(k),
            Method::Plain(_) => k,
        };
        let plus = (0..len).map(|k| position((len - k) % len)).collect();
        let minus = (0..len).map(position).collect();
        Self { method, positions: [plus, minus] }
    }

    pub fn len(&self) -> usize {
        self.positions[0].len()
    }

    /// Where `run` leaves each output of the transform with this sign.
    pub fn positions(&self, sign: Sign) -> &[usize] {
        &self.positions[sign as usize]
    }

    /// Transforms `line` in place. `spare` is work space, which grows as needed.
    #[inline(always)]
    pub fn run<V: Vector>(
        &self,
        line: &mut [Bundle],
        spare: &mut Vec<Complex64>,
        ahead: &mut Ahead,
    ) {
        match &self.method {
            Method::Tuned(radix) => radix.run::<V>(line, ahead),
            Method::Plain(fft) => run_plain::<V>(&**fft, line, spare, ahead),
        }
    }
}

#[inline(always)]
fn run_plain<V: Vector>(
    fft: &dyn Fft<f64>,
    line: &mut [Bundle],
    spare: &mut Vec<Complex64>,
    ahead: &mut Ahead,
) {
    let len = line.len();
    let needed = LANES * len + fft.get_inplace_scratch_len();
    if spare.len() < needed {
        spare.resize(needed, Complex64::ZERO);
    }
    let (lanes, scratch) = spare[..needed].split_at_mut(LANES * len);
    for (i, bundle) in line.iter().enumerate() {
        ahead.fetch::<V>(1);
        for lane in 0..LANES {
            lanes[lane * len + i] = bundle.lane(lane);
        }
    }
    fft.process_with_scratch(lanes, scratch);
    for (i, bundle) in line.iter_mut().enumerate() {
        for lane in 0..LANES {
            bundle.set_lane(lane, lanes[lane * len + i]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dispatch::Simd;
    use crate::simd::Kernel;

    struct Run<'a>(&'a LineFft, &'a mut [Bundle]);

    impl Kernel for Run<'_> {
        #[inline(always)]
        fn run<V: Vector>(self) {
            self.0.run::<V>(self.1, &mut Vec::new(), &mut Ahead::new(std::ptr::null(), 0));
        }
    }

    fn outputs(simd: Simd, fft: &LineFft, sign: Sign) -> Vec<f64> {
        let mut random = fastrand::Rng::with_seed(fft.len() as u64);
        let mut line = vec![Bundle::ZERO; fft.len()];
        bytemuck::cast_slice_mut(&mut line).fill_with(|| random.f64() - 0.5);
        simd.run(Run(fft, &mut line));
        fft.positions(sign).iter().flat_map(|&at| [line[at].re, line[at].im]).flatten().collect()
    }

    #[test]
    fn the_tuned_kernel_matches_the_plain_one_on_every_instruction_set() {
        for len in (4..=13).map(|power| 1 << power) {
            for sign in [Sign::Plus, Sign::Minus] {
                let plain = outputs(Simd::Portable, &LineFft::plain(len), sign);
                for simd in Simd::available() {
                    let tuned = outputs(simd, &LineFft::new(len), sign);
                    let close = tuned.iter().zip(&plain).all(|(a, b)| (a - b).abs() < 1e-12);
                    assert!(close, "length {len}, {sign:?}, {simd:?}");
                }
            }
        }
    }
}
