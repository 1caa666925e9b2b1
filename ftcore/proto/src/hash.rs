//! Hashes that are stored or compared between processes, and so are the same on every CPU.

use twox_hash::XxHash3_64;

/// CRC-64/NVME, for finding damage. It is linear, so data that carries its own CRC can change and
/// keep this one: equal values never show that data is unchanged.
pub fn crc(bytes: &[u8]) -> u64 {
    crc_fast::crc64_nvme(bytes)
}

/// XXH3. It is not linear, so its results can be compared and summed.
#[inline]
pub fn of_bytes(bytes: &[u8]) -> u64 {
    XxHash3_64::oneshot(bytes)
}

/// XXH3 of bytes that follow others, whose hash is `earlier`.
pub fn after(earlier: u64, bytes: &[u8]) -> u64 {
    XxHash3_64::oneshot_with_seed(earlier, bytes)
}

#[inline]
pub fn of_words(words: &[u64]) -> u64 {
    of_bytes(bytemuck::cast_slice(words))
}
