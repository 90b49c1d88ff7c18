//! Gives buffers offsets in the arena, so that no two overlap while both are in use.
//!
//! Buffers are placed one by one, each in the lowest gap that holds it. So the order in which they are taken decides the
//! height, and the search is over such orders.

use std::cmp::Reverse;

use super::kernels::aligned;
use super::program::Program;
use super::timeline::{Span, Timeline};

/// The search compares about this many pairs of buffers, for each order that it starts from.
const MOST_COMPARISONS: usize = 20_000_000;
const MOST_ROUNDS: usize = 200;

/// A run of bytes, and when it is in use.
#[derive(Clone, Copy)]
pub struct Block {
    pub bytes: u64,
    pub span: Span,
}

/// Where a program's tensors lie.
pub struct Layout {
    /// One for each tensor. Those outside the arena have none.
    pub offsets: Vec<Option<u64>>,
    pub height: u64,
}

/// The blocks that are placed so far, by rising offset.
#[derive(Default)]
pub struct Arena {
    placed: Vec<(u64, Block)>,
}

impl Arena {
    pub fn place_at(&mut self, offset: u64, block: Block) {
        let position = self.placed.partition_point(|&(other, _)| other <= offset);
        self.placed.insert(position, (offset, block));
    }

    /// Places a block in the lowest gap that holds it, and gives its offset.
    pub fn place(&mut self, block: Block) -> u64 {
        let mut offset = 0;
        for (start, other) in self.placed.iter().filter(|(_, other)| other.span.overlaps(block.span)) {
            if *start >= offset + block.bytes {
                break;
            }
            offset = offset.max(start + other.bytes);
        }
        self.place_at(offset, block);
        offset
    }

    pub fn height(&self) -> u64 {
        self.placed.iter().map(|(offset, block)| offset + block.bytes).max().unwrap_or(0)
    }
}

/// What a plan must place: a block for each set of tensors that share a place, and one for each operator's scratch.
pub struct Blocks {
    blocks: Vec<Block>,
    /// For each tensor in the arena, the position of its block.
    block_of_tensor: Vec<Option<usize>>,
}

impl Blocks {
    pub fn of(program: &Program, timeline: &Timeline) -> Self {
        let mut blocks: Vec<Block> = Vec::new();
        let mut block_of_tensor: Vec<Option<usize>> = vec![None; program.tensors.len()];
        let holders = program.place_holders();
        for (index, tensor) in program.tensors.iter().enumerate().filter(|(_, tensor)| tensor.is_in_arena()) {
            let span = timeline.span_of(index);
            let position = *block_of_tensor[holders[index]].get_or_insert_with(|| {
                blocks.push(Block { bytes: aligned(tensor.bytes()), span });
                blocks.len() - 1
            });
            blocks[position].span = blocks[position].span.joined(span);
            block_of_tensor[index] = Some(position);
        }
        // The runtime places scratch buffers by itself, and finds the gap that this leaves for them.
        blocks.extend(timeline.scratch.iter().map(|(sizes, span)| Block { bytes: sizes.iter().sum(), span: *span }));
        Self { blocks, block_of_tensor }
    }

    /// The bytes that are in use at each time.
    pub fn loads(&self, timeline: &Timeline) -> Vec<u64> {
        let mut loads = vec![0; timeline.end + 1];
        for block in &self.blocks {
            for load in &mut loads[block.span.first..=block.span.last] {
                *load += block.bytes;
            }
        }
        loads
    }
}

/// The lowest layout that the search finds.
pub fn tightest(program: &Program) -> Layout {
    let timeline = Timeline::of(program);
    let all = Blocks::of(program, &timeline);
    let loads = all.loads(&timeline);
    let least_possible = loads.iter().copied().max().unwrap_or(0);
    let busiest_time = |block: &Block| loads[block.span.first..=block.span.last].iter().copied().max().unwrap_or(0);
    // Blocks are taken by falling priority. The first is how TFLite Micro takes them when it has no plan.
    let priorities: [&dyn Fn(&Block) -> u64; 4] =
        [&|block| block.bytes, &busiest_time, &|block| block.bytes.saturating_mul(block.span.length()), &|block| {
            (timeline.end - block.span.first) as u64
        }];

    let mut best = Trial { offsets: vec![], height: u64::MAX };
    for priority in priorities {
        let mut order: Vec<usize> = (0..all.blocks.len()).rev().collect();
        order.sort_by_cached_key(|&position| Reverse(priority(&all.blocks[position])));
        improve(&all.blocks, order, least_possible, &mut best);
    }
    let offsets = all.block_of_tensor.iter().map(|position| position.map(|position| best.offsets[position])).collect();
    Layout { offsets, height: best.height }
}

/// An offset for each block.
struct Trial {
    offsets: Vec<u64>,
    height: u64,
}

/// Places the blocks in `order`, then takes the one that reached highest first, and so on.
fn improve(blocks: &[Block], mut order: Vec<usize>, least_possible: u64, best: &mut Trial) {
    let rounds = (MOST_COMPARISONS / blocks.len().saturating_pow(2).max(1)).clamp(1, MOST_ROUNDS);
    for _ in 0..rounds {
        if best.height == least_possible {
            return;
        }
        let mut arena = Arena::default();
        let mut offsets = vec![0; blocks.len()];
        for &position in &order {
            offsets[position] = arena.place(blocks[position]);
        }
        let height = arena.height();
        if let Some(highest) = order.iter().position(|&position| offsets[position] + blocks[position].bytes == height) {
            order[..=highest].rotate_right(1);
        }
        if height < best.height {
            *best = Trial { offsets, height };
        }
    }
}
