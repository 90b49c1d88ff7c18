// Decodes weights that stay packed. Each output has a row of codes, and each block of a row a scale. A quad is four
// neighbours in a row, from a multiple of 4 on, and lies in one block.
//
// Prelude: CODE, BITS, SCALING and HAS_HALF_SCALES; `word_at`; params.row_words, block_size, blocks_in_row,
// scales_start, shifts_start and levels_start.

// What a code is.
const FLOAT32 = 0;
const FLOAT16 = 1;
const BFLOAT16 = 2;
const UNSIGNED = 3;
const SIGNED = 4;
const LEVEL = 5;

// What each block has.
const UNSCALED = 0;
const SYMMETRIC = 1;
const ZERO_POINTS = 2;
const OFFSETS = 3;

// Branches that are not taken are compiled too, and may not shift by 32.
const INTEGER_BITS = u32(min(BITS, 8));
// With its top bit flipped, a signed code counts from the lowest.
const TOP_BITS = select(select(0xaaaaaaaau, 0x88888888u, BITS == 4), 0x80808080u, BITS == 8);
const FLIPPED_BITS = select(0u, TOP_BITS, CODE == SIGNED);

// A weight is scale * (code - zero_point) + offset.
struct BlockScaling { scale: f32, zero_point: f32, offset: f32 }

// The scaling of the block that holds a position of a row.
fn scaling_at(row: i32, position: i32) -> BlockScaling {
    var scaling = BlockScaling(1.0, 0.0, 0.0);
    let block = row * params.blocks_in_row + position / params.block_size;
    if SCALING != UNSCALED {
        scaling.scale = block_float(params.scales_start, block);
    }
    if SCALING == SYMMETRIC && CODE == UNSIGNED {
        scaling.zero_point = f32(1u << (INTEGER_BITS - 1u));
    }
    if SCALING == ZERO_POINTS {
        let bytes = word_at(params.shifts_start + (block >> 2));
        scaling.zero_point = f32((bytes >> u32(8 * (block & 3))) & 0xffu);
    }
    if SCALING == OFFSETS {
        scaling.offset = block_float(params.shifts_start, block);
    }
    return scaling;
}

fn block_float(start: i32, block: i32) -> f32 {
    if !HAS_HALF_SCALES {
        return bitcast<f32>(word_at(start + block));
    }
    let bits = word_at(start + (block >> 1)) >> u32(16 * (block & 1));
    // Scales are often subnormal in float16, and unpacking may flush those to zero.
    let subnormal = f32(bits & 0x3ffu) * select(0x1p-24f, -0x1p-24f, (bits & 0x8000u) != 0u);
    return select(unpack2x16float(bits).x, subnormal, (bits & 0x7c00u) == 0u);
}

// The codes of the quad that starts at a bit of the first of `words`.
fn codes_of(words: vec4u, first_bit: u32) -> vec4f {
    if CODE == FLOAT32 {
        return bitcast<vec4f>(words);
    }
    if CODE == FLOAT16 {
        return vec4f(unpack2x16float(words.x), unpack2x16float(words.y));
    }
    if CODE == BFLOAT16 {
        return bitcast<vec4f>((words.xxyy << vec4(16u, 0u, 16u, 0u)) & vec4(0xffff0000u));
    }
    let shifts = first_bit + vec4(0u, 1u, 2u, 3u) * INTEGER_BITS;
    let codes = (vec4(words.x ^ FLIPPED_BITS) >> shifts) & vec4((1u << INTEGER_BITS) - 1u);
    if CODE == LEVEL {
        let places = params.levels_start + vec4i(codes);
        return bitcast<vec4f>(vec4(word_at(places.x), word_at(places.y), word_at(places.z), word_at(places.w)));
    }
    return vec4f(codes);
}

// The weights of the quad at a position of a row.
fn quad_at(row: i32, position: i32) -> vec4f {
    let bit = position * BITS;
    let first = row * params.row_words + (bit >> 5);
    var words = vec4(word_at(first));
    if BITS >= 16 {
        words.y = word_at(first + 1);
    }
    if BITS == 32 {
        words = vec4(words.xy, word_at(first + 2), word_at(first + 3));
    }
    let scaling = scaling_at(row, position);
    return scaling.scale * (codes_of(words, u32(bit & 31)) - scaling.zero_point) + scaling.offset;
}
