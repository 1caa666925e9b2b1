//! Other formats in which matrices come, so that an error can name them.

const SIGNATURES: [(&[u8], &str); 8] = [
    (b"PK\x03\x04", "a zip archive: unpack it first"),
    (b"BZh", "compressed with bzip2: unpack it, or use gzip"),
    (b"\xfd7zXZ", "compressed with xz: unpack it, or use gzip"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd: unpack it, or use gzip"),
    (b"MATLAB ", "a MATLAB file: convert it to Matrix Market"),
    (b"\x89HDF", "an HDF5 file: convert it to Matrix Market"),
    (b"\x93NUMPY", "a NumPy file: convert it to Matrix Market, with scipy.io.mmwrite"),
    (b"\x00\x12\x7b\x50", "a PETSc binary file: convert it to Matrix Market"),
];

/// What a file that begins with these bytes is, if that is known and not Matrix Market.
pub(crate) fn format_of(start: &[u8]) -> Option<String> {
    let signed = SIGNATURES.iter().find(|(signature, _)| start.starts_with(signature));
    let boeing = "a Harwell-Boeing or Rutherford-Boeing file: convert it to Matrix Market";
    let format = signed.map(|&(_, format)| format).or(is_boeing(start).then_some(boeing))?;
    Some(format!("it is {format}"))
}

/// After a title come the counts of lines, and then a type such as RSA with the matrix's size.
fn is_boeing(start: &[u8]) -> bool {
    let text = String::from_utf8_lossy(start).to_ascii_lowercase();
    let mut lines = text.lines().skip(1).map(|line| line.split_whitespace().collect::<Vec<_>>());
    let (counts, size) = (lines.next().unwrap_or_default(), lines.next().unwrap_or_default());
    let are_numbers = |words: &[&str]| words.iter().all(|word| word.parse::<u64>().is_ok());
    let is_type = |word: &str| {
        let letters = ["rcipq", "suhzr", "ae"];
        word.len() == 3 && word.chars().zip(letters).all(|(letter, of)| of.contains(letter))
    };
    counts.len() >= 3
        && are_numbers(&counts)
        && size.len() >= 4
        && is_type(size[0])
        && are_numbers(&size[1..])
}
