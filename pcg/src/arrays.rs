//! Small helpers for filling protected arrays.

use bytemuck::Pod;
use ftcore::{Array, Error, Result, Step};

/// The bits of a float that give the power of two at or below it.
const EXPONENT: u64 = 0x7ff << 52;

/// Makes `array` a copy of `values`.
pub(crate) fn store<T: Pod>(step: &mut Step, array: &Array<T>, values: &[T]) -> Result<()> {
    step.resize_array(array, values.len())?;
    step.local_mut(array)?.copy_from_slice(values);
    Ok(())
}

/// An index within one rank's part of the matrix.
pub(crate) fn narrow(index: usize) -> Result<u32> {
    index
        .try_into()
        .map_err(|_| Error::input("a rank's part of the matrix is too large: use more ranks"))
}

/// The normal power of two at or just below a number. Scaling by it is exact.
pub(crate) fn power_of_two(number: f64) -> f64 {
    f64::from_bits(number.to_bits() & EXPONENT).max(f64::MIN_POSITIVE)
}

pub(crate) fn require_finite(values: &[f64], name: &str, first_row: usize) -> Result<()> {
    match values.iter().position(|value| !value.is_finite()) {
        Some(at) => {
            Err(Error::input(format!("{name} is not finite in row {}", first_row + at + 1)))
        }
        None => Ok(()),
    }
}
