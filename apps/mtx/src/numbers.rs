//! Numbers as C, Fortran and people write them.

use crate::lines::quoted;

fn parse<T: std::str::FromStr>(word: &[u8]) -> Option<T> {
    std::str::from_utf8(word).ok()?.parse().ok()
}

/// A finite value. Fortran's `D` may stand for `E`.
pub(crate) fn real(word: &[u8]) -> Result<f64, String> {
    let fortran = || {
        let with_e = |&byte| if byte == b'd' || byte == b'D' { b'e' } else { byte };
        parse(&word.iter().map(with_e).collect::<Vec<u8>>())
    };
    match parse::<f64>(word).or_else(fortran) {
        Some(value) if value.is_finite() => Ok(value),
        Some(_) => Err(format!("the value {} is not finite", quoted(word))),
        None if word.contains(&b',') => {
            Err(format!("{} is not a number: use a decimal point and no commas", quoted(word)))
        }
        None => Err(format!("{} is not a number", quoted(word))),
    }
}

/// A size or an index. Programs that write a table of floats spell 3 as `3.0e+00`.
pub(crate) fn whole(word: &[u8], what: &str) -> Result<usize, String> {
    const EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
    if let Some(number) = parse(word) {
        return Ok(number);
    }
    match real(word) {
        Ok(value) if !(0.0..EXACT).contains(&value) => {
            Err(format!("the {what} {} is out of range", quoted(word)))
        }
        Ok(value) if value.fract() == 0.0 => Ok(value as usize),
        _ => Err(format!("the {what} {} is not a whole number", quoted(word))),
    }
}

/// A file's 1-based index as a 0-based one.
pub(crate) fn index(word: &[u8], what: &str, size: usize) -> Result<usize, String> {
    match whole(word, what)? {
        0 => Err(format!("the {what} 0 is out of range: indices count from 1")),
        index if index > size => Err(format!("the {what} {index} is out of range 1 to {size}")),
        index => Ok(index - 1),
    }
}
