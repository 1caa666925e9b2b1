//! Hashes that are stored or compared between processes, and so are the same on every CPU.

/// CRC-64/NVME. Carry-less multiplication makes it several times as fast as a copy.
pub(crate) fn of_bytes(bytes: &[u8]) -> u64 {
    crc_fast::crc64_nvme(bytes)
}

/// Mixes a few words. Unlike a CRC it is not linear, so its results can be summed.
pub(crate) fn of_words(words: &[u64]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(bytemuck::cast_slice(words))
}
