// The inner step of gemm_few_rows.wgsl for packed weights, which takes a chunk of 16 bytes of each column of `b`.
//
// Prelude: HAS_SMALL_BLOCKS, if a chunk may hold codes of several blocks; the buffer `packed`, of chunks.
// Other files: gemm.wgsl, gemm_packed.wgsl and packed.wgsl.
// The prelude's `unrolled_f(...)` calls f(index, ...) for each index of a loop.

const DEPTH_STEP = 128 / BITS;

// For each of the tile's columns:
var<private> chunks: array<vec4u, 4>;
var<private> scales: vec4f;
var<private> zero_points: vec4f;
var<private> offsets: vec4f;
var<private> quads: mat4x4f;

fn add_step(k: i32) {
    unrolled_load_chunk(k);
    unrolled_add_quad(k);
}

fn load_chunk(column: i32, k: i32) {
    chunks[column] = packed[packed_rows(0)[column] * (params.row_words >> 2) + k / DEPTH_STEP];
}

fn add_quad(quad: i32, chunk_start: i32) {
    let k = chunk_start + 4 * quad;
    if k < params.depth {
        if HAS_SMALL_BLOCKS || quad == 0 {
            unrolled_load_scaling(k);
        }
        unrolled_decode_quad(4 * quad * BITS);
        unrolled_add_row(k);
    }
}

fn load_scaling(column: i32, k: i32) {
    let scaling = scaling_at(packed_rows(0)[column], k);
    scales[column] = scaling.scale;
    zero_points[column] = scaling.zero_point;
    offsets[column] = scaling.offset;
}

fn decode_quad(column: i32, bit: i32) {
    let chunk = chunks[column];
    let words = vec4(chunk[bit >> 5], chunk[((bit >> 5) + 1) & 3], chunk.zw);
    quads[column] = codes_of(words, u32(bit & 31)) - zero_points[column];
}

// The scale is applied to a quad's sum, and not to each of its weights.
fn add_row(row: i32, k: i32) {
    let factors = quad_of_a(row, k);
    sums[row][0] += scales * (factors * quads);
    if SCALING == OFFSETS {
        sums[row][0] += offsets * dot(factors, vec4f(1.0));
    }
}
