//! Grid sizes and the NAS classes.

use std::fmt;
use std::str::FromStr;

use num_complex::Complex64;

use crate::published;

/// Beyond any machine, and small enough that no count of bytes overflows, padding included.
const MAX_POINTS: u64 = 1 << 48;
const TOLERANCE: f64 = 1e-12;

/// Why a size or a class was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ProblemError {
    /// The text is not three whole numbers joined by `x`.
    #[error("a size is three whole numbers, NXxNYxNZ, such as 96x50x33")]
    Malformed,
    /// A dimension is zero.
    #[error("every dimension must be at least 1")]
    Empty,
    /// The grid could not be addressed.
    #[error("a grid can have at most 2^48 points")]
    TooLarge,
    /// There is no class of that name.
    #[error("the classes are S, W, A, B, C, D and E")]
    UnknownClass,
}

/// The dimensions of a grid, each at least 1. Parses from and prints as `NXxNYxNZ`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size([usize; 3]);

impl Size {
    /// Checks the dimensions.
    pub fn new(nx: usize, ny: usize, nz: usize) -> Result<Self, ProblemError> {
        match (nx as u64).saturating_mul(ny as u64).saturating_mul(nz as u64) {
            0 => Err(ProblemError::Empty),
            1..=MAX_POINTS => Ok(Self([nx, ny, nz])),
            _ => Err(ProblemError::TooLarge),
        }
    }

    /// The points along x, which varies fastest.
    pub fn nx(self) -> usize {
        self.0[0]
    }

    /// The points along y.
    pub fn ny(self) -> usize {
        self.0[1]
    }

    /// The points along z.
    pub fn nz(self) -> usize {
        self.0[2]
    }

    /// The points in the grid.
    pub fn points(self) -> u64 {
        self.0.iter().map(|&len| len as u64).product()
    }
}

impl FromStr for Size {
    type Err = ProblemError;

    fn from_str(text: &str) -> Result<Self, ProblemError> {
        let parse = |len: &str| match len.parse::<usize>() {
            Err(error) if *error.kind() == std::num::IntErrorKind::PosOverflow => Ok(usize::MAX),
            other => other.map_err(|_| ProblemError::Malformed),
        };
        match text.split(['x', 'X']).collect::<Vec<_>>()[..] {
            [nx, ny, nz] => Self::new(parse(nx)?, parse(ny)?, parse(nz)?),
            _ => Err(ProblemError::Malformed),
        }
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}x{}", self.nx(), self.ny(), self.nz())
    }
}

/// A problem with published checksums.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Class {
    /// 64×64×64, 6 iterations.
    S,
    /// 128×128×32, 6 iterations.
    W,
    /// 256×256×128, 6 iterations.
    A,
    /// 512×256×256, 20 iterations.
    B,
    /// 512×512×512, 20 iterations.
    C,
    /// 2048×1024×1024, 25 iterations.
    D,
    /// 4096×2048×2048, 25 iterations.
    E,
}

impl Class {
    const ALL: [Self; 7] = [Self::S, Self::W, Self::A, Self::B, Self::C, Self::D, Self::E];

    fn definition(self) -> (Size, &'static [[f64; 2]]) {
        match self {
            Self::S => (Size([64, 64, 64]), published::S),
            Self::W => (Size([128, 128, 32]), published::W),
            Self::A => (Size([256, 256, 128]), published::A),
            Self::B => (Size([512, 256, 256]), published::B),
            Self::C => (Size([512, 512, 512]), published::C),
            Self::D => (Size([2048, 1024, 1024]), published::D),
            Self::E => (Size([4096, 2048, 2048]), published::E),
        }
    }

    /// The class's size and iterations.
    pub fn problem(self) -> Problem {
        let (size, checksums) = self.definition();
        Problem { size, iterations: checksums.len() as u32 }
    }

    /// Compares a run's checksums with the published ones, to a relative 1e-12, and describes the
    /// first that differs.
    pub fn check(self, checksums: &[[f64; 2]]) -> Result<(), String> {
        let published = self.definition().1;
        if checksums.len() != published.len() {
            return Err(format!(
                "class {self} has {} checksums, not {}",
                published.len(),
                checksums.len()
            ));
        }
        for (iteration, (found, expected)) in (1..).zip(checksums.iter().zip(published)) {
            let [found, expected] = [found, expected].map(|&[re, im]| Complex64::new(re, im));
            let error = (found - expected).norm() / expected.norm();
            if error.is_nan() || error > TOLERANCE {
                return Err(format!(
                    "checksum {iteration} is {found}, but class {self} has {expected}"
                ));
            }
        }
        Ok(())
    }
}

impl FromStr for Class {
    type Err = ProblemError;

    fn from_str(text: &str) -> Result<Self, ProblemError> {
        let named = |class: &Self| class.to_string().eq_ignore_ascii_case(text);
        Self::ALL.into_iter().find(named).ok_or(ProblemError::UnknownClass)
    }
}

impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// What to compute.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Problem {
    /// The grid.
    pub size: Size,
    /// How often the spectrum is evolved and transformed back.
    pub iterations: u32,
}

impl Problem {
    /// A problem with these fields.
    pub fn new(size: Size, iterations: u32) -> Self {
        Self { size, iterations }
    }

    /// The class with this size and these iterations, if there is one.
    pub fn class(&self) -> Option<Class> {
        Class::ALL.into_iter().find(|class| class.problem() == *self)
    }

    /// The operations that NAS counts for the whole run, in millions.
    pub(crate) fn mega_operations(&self) -> f64 {
        let points = self.size.points() as f64;
        let once = 14.8157 + 7.19641 * points.ln();
        let each = 5.23518 + 7.21113 * points.ln();
        1e-6 * points * (once + each * f64::from(self.iterations))
    }
}
