//! A hash of a calibration text, by which a check can tell that it has been given the same one.

/// A check reads only a text's start, and a calibration text may go on with further files.
const HASHED_BYTES: usize = 1024;

/// FNV-1a, without the bytes in which editors differ.
pub fn fingerprint(text: &str) -> u64 {
    let bytes = text.trim_start_matches('\u{feff}').trim().bytes().filter(|&byte| byte != b'\r').take(HASHED_BYTES);
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}
