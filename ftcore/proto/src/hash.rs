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

/// A few instructions with no loads, for the path of every direct flush. It mixes as XXH3 does.
#[inline(always)]
pub fn of_four([a, b, c, d]: [u64; 4]) -> u64 {
    let folded = |x: u64, y: u64| {
        let product = u128::from(x) * u128::from(y);
        product as u64 ^ (product >> 64) as u64
    };
    let sum = folded(a ^ 0x243f_6a88_85a3_08d3, b ^ 0x1319_8a2e_0370_7344)
        .wrapping_add(folded(c ^ 0xa409_3822_299f_31d0, d ^ 0x082e_fa98_ec4e_6c89));
    folded(sum ^ sum >> 37, 0x9e37_79b9_7f4a_7c15)
}
