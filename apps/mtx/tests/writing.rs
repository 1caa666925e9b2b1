//! A written file reads back exactly, and appears whole or not at all.

use std::fs;

use mtx::{Reader, Writer};

#[test]
fn values_read_back_bit_for_bit() {
    let directory = tempfile::tempdir().unwrap();
    let spread = (0u64..).map(|i| f64::from_bits(i.wrapping_mul(0x9e37_79b9_7f4a_7c15)));
    let edges = [-0.0, 0.1, f64::MAX, f64::MIN_POSITIVE, 5e-324];
    let values: Vec<f64> =
        edges.into_iter().chain(spread.filter(|v| v.is_finite())).take(30_000).collect();
    for name in ["plain.mtx", "packed.mtx.gz"] {
        let path = directory.path().join(name);
        let mut writer = Writer::create(&path, 10_000, 3).unwrap();
        values.chunks(7001).for_each(|piece| writer.write(piece).unwrap());
        writer.finish().unwrap();
        assert_eq!(fs::read(&path).unwrap().starts_with(b"\x1f\x8b"), name.ends_with(".gz"));
        let entries = Reader::open(&path).unwrap().map(Result::unwrap);
        let found = entries.map(|entry| (entry.row + 10_000 * entry.col, entry.value.to_bits()));
        assert!(found.eq(values.iter().map(|value| value.to_bits()).enumerate()));
    }
}

#[test]
fn a_write_that_fails_leaves_the_old_file_and_nothing_else() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("x.mtx");
    fs::write(&path, "old").unwrap();
    mtx::NewFile::check(&path, []).unwrap();
    let mut writer = Writer::create(&path, 3, 1).unwrap();
    assert!(writer.write(&[1.0, f64::NAN]).unwrap_err().to_string().contains("value 2 is NaN"));
    assert!(writer.finish().unwrap_err().to_string().contains("1 values were given for 3"));
    assert_eq!(fs::read_to_string(&path).unwrap(), "old");
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
}

#[test]
fn writers_with_one_destination_each_finish_a_file_of_their_own() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("x.mtx");
    let writers = [1.0, 2.0, 3.0].map(|value| {
        let mut writer = Writer::create(&path, 30_000, 1).unwrap();
        writer.write(&[value; 30_000]).unwrap();
        (writer, value)
    });
    for (writer, value) in writers {
        writer.finish().unwrap();
        assert!(Reader::open(&path).unwrap().all(|entry| entry.unwrap().value == value));
    }
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
}

#[test]
fn a_private_file_stays_private() {
    use std::os::unix::fs::PermissionsExt;
    let file = tempfile::NamedTempFile::new().unwrap();
    Writer::create(&file, 0, 0).unwrap().finish().unwrap();
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_link_is_written_through_and_other_destinations_are_refused() {
    let directory = tempfile::tempdir().unwrap();
    let (target, link) = (directory.path().join("target"), directory.path().join("link"));
    fs::write(&target, "old").unwrap();
    std::os::unix::fs::symlink(&target, &link).unwrap();
    Writer::create(&link, 0, 0).unwrap().finish().unwrap();
    assert!(link.is_symlink() && Reader::open(&target).is_ok());
    for name in ["", "missing/x.mtx", "missing/"] {
        let error = mtx::NewFile::check(&directory.path().join(name), []).unwrap_err();
        assert!(error.to_string().contains("cannot be written"), "{error}");
    }
}
