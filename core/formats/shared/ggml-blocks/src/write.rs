//! Rounds weights to the types of blocks that are written, and puts the codes where `layouts` finds them.

use tensorlathe_ir::{Result, interrupt};
use tensorlathe_rounding::{Feedback, Group, Levels, Listed, Rounded, ScaledGrid, Sharing};

use crate::BlockType;
use crate::layouts::NON_LINEAR_LEVELS;

/// Fills a block of zeros, from its groups and its codes.
type Pack = fn(&mut [u8], &[Group], &[u8]);

const fn alone(levels: Levels) -> ScaledGrid {
    ScaledGrid { levels, group_size: 32, sharing: None }
}

const fn k_grid(greatest: u8) -> ScaledGrid {
    ScaledGrid { sharing: Some(Sharing { groups: 8, multiples: [0, 63] }), ..alone(Levels::Offset(greatest)) }
}

const Q6_K_GRID: ScaledGrid = ScaledGrid {
    levels: Levels::Around([-32, 31]),
    group_size: 16,
    sharing: Some(Sharing { groups: 16, multiples: [-128, 127] }),
};

static NON_LINEAR: Listed = Listed::new(NON_LINEAR_LEVELS);

static WRITTEN: [(&str, ScaledGrid, Pack); 8] = [
    ("Q4_0", alone(Levels::Around([-8, 7])), pack_nibbles),
    ("IQ4_NL", alone(Levels::Listed(&NON_LINEAR)), pack_nibbles),
    ("Q5_0", alone(Levels::Around([-16, 15])), |block, groups, codes| {
        put_scale(block, groups);
        put_five_bits(&mut block[2..], codes);
    }),
    ("Q5_1", alone(Levels::Offset(31)), |block, groups, codes| {
        put_scale(block, groups);
        block[2..4].copy_from_slice(&(-groups[0].depth.unit).to_le_bytes());
        put_five_bits(&mut block[4..], codes);
    }),
    // The kernels of llama.cpp take the negative of a byte, and so cannot have -128.
    ("Q8_0", alone(Levels::Around([-127, 127])), |block, groups, codes| {
        put_scale(block, groups);
        block[2..].iter_mut().zip(codes).for_each(|(byte, code)| *byte = code.wrapping_sub(127));
    }),
    ("Q4_K", k_grid(15), |block, groups, codes| {
        put_k_scales(block, groups);
        put_fields(&mut block[16..], codes, 32, 0..4);
    }),
    ("Q5_K", k_grid(31), |block, groups, codes| {
        put_k_scales(block, groups);
        put_fields(&mut block[16..], codes, 32, 4..5);
        put_fields(&mut block[48..], codes, 32, 0..4);
    }),
    ("Q6_K", Q6_K_GRID, |block, groups, codes| {
        put_fields(block, codes, 64, 0..4);
        put_fields(&mut block[128..], codes, 32, 4..6);
        block[192..].iter_mut().zip(groups).for_each(|(byte, group)| *byte = group.scale.multiple as u8);
        put_scale(&mut block[208..], groups);
    }),
];

impl BlockType {
    /// The blocks of rows of `columns` weights, which must be whole blocks.
    #[inline(never)]
    pub fn round(&self, weights: &[f32], columns: usize, feedback: Option<&Feedback>) -> Result<Vec<u8>> {
        let Some((_, grid, pack)) = WRITTEN.iter().find(|(name, ..)| *name == self.name) else {
            unsupported!("{} blocks are not written", self.name)
        };
        ensure!(columns.is_multiple_of(self.elements), "rows of {columns} are not whole blocks of {}", self.name);
        interrupt::poll();
        let Rounded { codes, blocks: groups } = grid.round(weights, columns, feedback)?;
        let mut bytes = vec![0; weights.len() / self.elements * self.bytes];
        let contents = groups.chunks(self.elements / grid.group_size).zip(codes.chunks(self.elements));
        for (block, (groups, codes)) in bytes.chunks_mut(self.bytes).zip(contents) {
            pack(block, groups, codes);
        }
        Ok(bytes)
    }
}

/// Puts these `bits` of each code into the fields that `layouts::field` reads.
#[inline(always)]
fn put_fields(bytes: &mut [u8], codes: &[u8], run: usize, bits: std::ops::Range<usize>) {
    let mask = u8::MAX >> (8 - bits.len());
    for (bytes, codes) in bytes.chunks_mut(run).zip(codes.chunks(run * 8 / bits.len())) {
        for (layer, codes) in codes.chunks(run).enumerate() {
            for (byte, code) in bytes.iter_mut().zip(codes) {
                *byte |= ((code >> bits.start) & mask) << (layer * bits.len());
            }
        }
    }
}

fn put_scale(bytes: &mut [u8], groups: &[Group]) {
    bytes[..2].copy_from_slice(&groups[0].scale.unit.to_le_bytes());
}

fn pack_nibbles(block: &mut [u8], groups: &[Group], codes: &[u8]) {
    put_scale(block, groups);
    put_fields(&mut block[2..], codes, 16, 0..4);
}

fn put_five_bits(bytes: &mut [u8], codes: &[u8]) {
    put_fields(bytes, codes, 1, 4..5);
    put_fields(&mut bytes[4..], codes, 16, 0..4);
}

/// The two units of `Q4_K` and `Q5_K`, and then the 6-bit multiples of each.
fn put_k_scales(block: &mut [u8], groups: &[Group]) {
    put_scale(block, groups);
    block[2..4].copy_from_slice(&groups[0].depth.unit.to_le_bytes());
    let packed = &mut block[4..16];
    for (position, group) in groups.iter().enumerate() {
        for (kind, number) in [group.scale, group.depth].into_iter().enumerate() {
            let multiple = number.multiple as u8;
            if position < 4 {
                packed[4 * kind + position] |= multiple;
            } else {
                packed[4 * kind + position - 4] |= (multiple >> 4) << 6;
                packed[4 + position] |= (multiple & 15) << (4 * kind);
            }
        }
    }
}
