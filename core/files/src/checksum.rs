//! CRC-32C, by which TensorFlow guards its files and a recipe knows its model and its data, and the CRC-32 of zips.

use std::sync::LazyLock;

use crc::{CRC_32_ISCSI, Crc, Table};

/// Its table is made when it is first needed, since it would add 16 KB to the page's download.
pub static CHECKSUM: LazyLock<Crc<u32, Table<16>>> = LazyLock::new(|| Crc::<u32, Table<16>>::new(&CRC_32_ISCSI));

const MASK_ROTATION: u32 = 15;
const MASK_DELTA: u32 = 0xa282_ead8;

/// The checksum as TensorFlow stores it, in records and in checkpoints.
pub fn masked_checksum(bytes: &[u8]) -> u32 {
    CHECKSUM.checksum(bytes).rotate_right(MASK_ROTATION).wrapping_add(MASK_DELTA)
}

#[cfg(not(target_arch = "wasm32"))]
pub(crate) use crc32fast::hash as zip_checksum;

/// A browser has no instruction for it, and crc32fast would bring its table along.
#[cfg(target_arch = "wasm32")]
pub(crate) fn zip_checksum(bytes: &[u8]) -> u32 {
    static ZIP: LazyLock<Crc<u32, Table<16>>> = LazyLock::new(|| Crc::<u32, Table<16>>::new(&crc::CRC_32_ISO_HDLC));
    ZIP.checksum(bytes)
}
