//! Adds multiples of blocks to a sum.
//!
//! Of each 64 bytes, the first 32 are the low halves of 32 field elements and the rest their high
//! halves, as `reed-solomon-simd` lays them out. Its multiplication works on every processor. With
//! AVX2 the same product is summed in registers, from eight table look-ups or, where there is GFNI,
//! from four 8×8 bit matrices.

use std::sync::LazyLock;

use reed_solomon_simd::engine::{DefaultEngine, Engine};

use super::code::Coefficient;

const LANE: usize = 64;

static ENGINE: LazyLock<DefaultEngine> = LazyLock::new(DefaultEngine::new);

/// A coefficient, made ready for many blocks.
#[derive(Clone, Copy)]
pub enum Multiplier {
    One,
    /// Its logarithm.
    Library(u16),
    /// What each half of an element adds to each half of the product: `[to][from]`.
    #[cfg(target_arch = "x86_64")]
    Matrices([[u64; 2]; 2]),
    /// What each value of each four bits of an element adds to each half: `[to][from][value]`.
    #[cfg(target_arch = "x86_64")]
    Tables([[[u8; 16]; 4]; 2]),
}

impl Multiplier {
    pub fn new(coefficient: Coefficient) -> Self {
        if coefficient == Coefficient::ONE {
            return Self::One;
        }
        #[cfg(target_arch = "x86_64")]
        if x86::has_gfni() {
            return Self::Matrices(x86::matrices(coefficient));
        } else if is_x86_feature_detected!("avx2") {
            return Self::Tables(x86::tables(coefficient));
        }
        Self::Library(coefficient.log())
    }

    /// `sum ⊕= self · block`. The lengths are equal, and a multiple of 64.
    pub fn add_to(self, sum: &mut [u8], block: &[u8]) {
        match self {
            Self::One => add(sum, block),
            Self::Library(log) => {
                // It multiplies in place, so this goes through a buffer that stays in the cache.
                let mut product = [[0; LANE]; 16];
                let part = size_of_val(&product);
                for (sum, block) in sum.chunks_mut(part).zip(block.chunks(part)) {
                    let product = &mut product[..block.len() / LANE];
                    product.as_flattened_mut().copy_from_slice(block);
                    ENGINE.mul(product, log);
                    add(sum, product.as_flattened());
                }
            }
            #[cfg(target_arch = "x86_64")]
            // SAFETY: `new` makes this variant only on a processor with both features.
            Self::Matrices(matrices) => unsafe { x86::add_product(sum, matrices, block) },
            #[cfg(target_arch = "x86_64")]
            // SAFETY: `new` makes this variant only on a processor with AVX2.
            Self::Tables(tables) => unsafe { x86::add_looked_up(sum, &tables, block) },
        }
    }
}

/// Sets `sum` to the sum of the terms' products. The lengths are equal, and a multiple of 256.
pub fn sum_products(sum: &mut [u8], terms: &[(Multiplier, &[u8])]) {
    #[cfg(target_arch = "x86_64")]
    {
        let all = |fits: fn(&Multiplier) -> bool| {
            terms
                .iter()
                .all(|(multiplier, _)| matches!(multiplier, Multiplier::One) || fits(multiplier))
        };
        if x86::has_gfni() && all(|it| matches!(it, Multiplier::Matrices(_))) {
            // SAFETY: the processor has each one's features.
            return unsafe {
                match is_x86_feature_detected!("avx512bw") {
                    true => x86::sum_wide_products(sum, terms),
                    false => x86::sum_products(sum, terms),
                }
            };
        } else if is_x86_feature_detected!("avx2") && all(|it| matches!(it, Multiplier::Tables(_)))
        {
            // SAFETY: the processor has the feature.
            return unsafe { x86::sum_looked_up(sum, terms) };
        }
    }
    sum.fill(0);
    terms.iter().for_each(|(multiplier, block)| multiplier.add_to(sum, block));
}

fn add(sum: &mut [u8], block: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        // SAFETY: the processor has the feature.
        return unsafe { x86::add(sum, block) };
    }
    add_plain(sum, block);
}

#[inline(always)]
fn add_plain(sum: &mut [u8], block: &[u8]) {
    sum.iter_mut().zip(block).for_each(|(sum, byte)| *sum ^= byte);
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;
    use std::array::from_fn;

    use bytemuck::cast;

    use super::{Coefficient, LANE, Multiplier};
    use crate::memory::prefetch;

    /// The lanes whose sums are kept in registers together. The tables leave room for no more.
    const RUN: usize = 2;
    const WIDE_RUN: usize = 4;
    /// The bytes by which fetching is ahead. With more, a wide stripe's blocks push each other out of the cache.
    const AHEAD: usize = 1024;

    pub fn has_gfni() -> bool {
        is_x86_feature_detected!("gfni") && is_x86_feature_detected!("avx2")
    }

    /// Byte 7 − i of a matrix has the bits of the input that make up bit i of the output.
    pub fn matrices(coefficient: Coefficient) -> [[u64; 2]; 2] {
        let mut matrices = [[0; 2]; 2];
        for from in 0..16 {
            let column = Coefficient(1 << from).times(coefficient).0;
            for to in (0..16).filter(|to| column >> to & 1 == 1) {
                matrices[to / 8][from / 8] |= 1 << (8 * (7 - to % 8) + from % 8);
            }
        }
        matrices
    }

    type Tables = [[[u8; 16]; 4]; 2];

    pub fn tables(coefficient: Coefficient) -> Tables {
        let product = |from, value| Coefficient((value << (4 * from)) as u16).times(coefficient).0;
        [0, 1].map(|to| from_fn(|from| from_fn(|value| product(from, value).to_le_bytes()[to])))
    }

    /// Memory would lie idle during the products, and a packet's next block follows this one.
    #[inline(always)]
    fn fetch_ahead(block: &[u8], first: usize, lanes: usize) {
        (first..first + lanes).for_each(|lane| prefetch(block, AHEAD + lane * LANE));
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    fn add_lane(sum: [__m256i; 2], lane: [__m256i; 2]) -> [__m256i; 2] {
        [_mm256_xor_si256(sum[0], lane[0]), _mm256_xor_si256(sum[1], lane[1])]
    }

    /// `sum ⊕ tables · lane`, each as its low and its high halves.
    #[inline]
    #[target_feature(enable = "avx2")]
    fn look_up_add(
        mut sum: [__m256i; 2],
        tables: &Tables,
        [low, high]: [__m256i; 2],
    ) -> [__m256i; 2] {
        let parts = [low, _mm256_srli_epi64::<4>(low), high, _mm256_srli_epi64::<4>(high)];
        for (from, part) in parts.into_iter().enumerate() {
            let values = _mm256_and_si256(part, _mm256_set1_epi8(15));
            for (sum, tables) in sum.iter_mut().zip(tables) {
                let table = _mm256_broadcastsi128_si256(cast(tables[from]));
                *sum = _mm256_xor_si256(*sum, _mm256_shuffle_epi8(table, values));
            }
        }
        sum
    }

    #[target_feature(enable = "avx2")]
    pub fn add_looked_up(sum: &mut [u8], tables: &Tables, block: &[u8]) {
        for (sum, lane) in sum.as_chunks_mut::<LANE>().0.iter_mut().zip(block.as_chunks::<LANE>().0)
        {
            *sum = cast(look_up_add(cast(*sum), tables, cast(*lane)));
        }
    }

    #[target_feature(enable = "avx2")]
    pub fn sum_looked_up(sum: &mut [u8], terms: &[(Multiplier, &[u8])]) {
        for (index, out) in sum.as_chunks_mut::<{ RUN * LANE }>().0.iter_mut().enumerate() {
            let mut sums: [[__m256i; 2]; RUN] = bytemuck::Zeroable::zeroed();
            for (multiplier, block) in terms {
                let lanes: [[__m256i; 2]; RUN] = cast(block.as_chunks::<{ RUN * LANE }>().0[index]);
                let pairs = sums.iter_mut().zip(lanes);
                if let Multiplier::Tables(tables) = multiplier {
                    fetch_ahead(block, index * RUN, 1);
                    pairs.for_each(|(sum, lane)| *sum = look_up_add(*sum, tables, lane));
                } else {
                    pairs.for_each(|(sum, lane)| *sum = add_lane(*sum, lane));
                }
            }
            *out = cast(sums);
        }
    }

    #[target_feature(enable = "avx2")]
    pub fn add(sum: &mut [u8], block: &[u8]) {
        super::add_plain(sum, block);
    }

    /// `sum ⊕ matrices · lane`, each as its low and its high halves.
    #[inline]
    #[target_feature(enable = "avx2,gfni")]
    fn multiply_add(
        sum: [__m256i; 2],
        matrices: [[u64; 2]; 2],
        [low, high]: [__m256i; 2],
    ) -> [__m256i; 2] {
        let times = |bytes, matrix| {
            _mm256_gf2p8affine_epi64_epi8::<0>(bytes, _mm256_set1_epi64x(matrix as i64))
        };
        let half = |sum, [from_low, from_high]: [u64; 2]| {
            _mm256_xor_si256(sum, _mm256_xor_si256(times(low, from_low), times(high, from_high)))
        };
        [half(sum[0], matrices[0]), half(sum[1], matrices[1])]
    }

    #[target_feature(enable = "avx2,gfni")]
    pub fn add_product(sum: &mut [u8], matrices: [[u64; 2]; 2], block: &[u8]) {
        for (sum, lane) in sum.as_chunks_mut::<LANE>().0.iter_mut().zip(block.as_chunks::<LANE>().0)
        {
            *sum = cast(multiply_add(cast(*sum), matrices, cast(*lane)));
        }
    }

    #[target_feature(enable = "avx2,gfni")]
    pub fn sum_products(sum: &mut [u8], terms: &[(Multiplier, &[u8])]) {
        for (index, out) in sum.as_chunks_mut::<{ RUN * LANE }>().0.iter_mut().enumerate() {
            let mut sums: [[__m256i; 2]; RUN] = bytemuck::Zeroable::zeroed();
            for (multiplier, block) in terms {
                let lanes: [[__m256i; 2]; RUN] = cast(block.as_chunks::<{ RUN * LANE }>().0[index]);
                let pairs = sums.iter_mut().zip(lanes);
                fetch_ahead(block, index * RUN, RUN);
                match multiplier {
                    Multiplier::Matrices(matrices) => {
                        pairs.for_each(|(sum, lane)| *sum = multiply_add(*sum, *matrices, lane))
                    }
                    _ => pairs.for_each(|(sum, lane)| *sum = add_lane(*sum, lane)),
                }
            }
            *out = cast(sums);
        }
    }

    /// A register has a whole lane. What each half adds to the other is summed apart, and swapped once at the end.
    #[target_feature(enable = "avx512f,avx512bw,gfni")]
    pub fn sum_wide_products(sum: &mut [u8], terms: &[(Multiplier, &[u8])]) {
        let for_halves = |low: u64, high: u64| {
            _mm512_inserti64x4::<1>(_mm512_set1_epi64(low as i64), _mm256_set1_epi64x(high as i64))
        };
        for (index, out) in sum.as_chunks_mut::<{ WIDE_RUN * LANE }>().0.iter_mut().enumerate() {
            let [mut straight, mut crossed] = [[_mm512_setzero_si512(); WIDE_RUN]; 2];
            for (multiplier, block) in terms {
                let lanes: [__m512i; WIDE_RUN] =
                    cast(block.as_chunks::<{ WIDE_RUN * LANE }>().0[index]);
                fetch_ahead(block, index * WIDE_RUN, WIDE_RUN);
                let Multiplier::Matrices([to_low, to_high]) = multiplier else {
                    straight = from_fn(|it| _mm512_xor_si512(straight[it], lanes[it]));
                    continue;
                };
                let add = |sums: [__m512i; WIDE_RUN], matrices| {
                    let product = |it| _mm512_gf2p8affine_epi64_epi8::<0>(it, matrices);
                    from_fn(|it| _mm512_xor_si512(sums[it], product(lanes[it])))
                };
                straight = add(straight, for_halves(to_low[0], to_high[1]));
                crossed = add(crossed, for_halves(to_high[0], to_low[1]));
            }
            let swapped = |lane| _mm512_shuffle_i64x2::<0b01_00_11_10>(lane, lane);
            let sums: [_; WIDE_RUN] =
                from_fn(|it| _mm512_xor_si512(straight[it], swapped(crossed[it])));
            *out = cast(sums);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Processes on different processors add to the same parity.
    #[test]
    fn this_processors_kernel_agrees_with_the_library() {
        let mut random = fastrand::Rng::with_seed(1);
        let block: Vec<u8> = (0..4096).map(|_| random.u8(..)).collect();
        for coefficient in (0..200).map(|_| Coefficient(random.u16(1..))).chain([Coefficient::ONE])
        {
            let (mut ours, mut theirs) = (vec![7; 4096], vec![7; 4096]);
            Multiplier::new(coefficient).add_to(&mut ours, &block);
            Multiplier::Library(coefficient.log()).add_to(&mut theirs, &block);
            assert_eq!(ours, theirs, "{coefficient:?}");
            sum_products(
                &mut ours,
                &[(Multiplier::One, &[7; 4096]), (Multiplier::new(coefficient), &block)],
            );
            assert_eq!(ours, theirs, "{coefficient:?}");
        }
    }
}
