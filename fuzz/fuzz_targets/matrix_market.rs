//! Matrix Market files, plain and gzipped.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let Ok(reader) = mtx::Reader::open(file.path()) else { return };
    let (rows, cols) = (reader.header().rows, reader.header().cols);
    for entry in reader.map_while(Result::ok) {
        assert!(entry.row < rows && entry.col < cols && entry.value.is_finite());
    }
});
