// The matrix kernel for few rows and packed weights, whose time goes into reading those. SHARERS invocations take a
// tile of ROWS rows and four columns together. They deal out the chunks of 16 bytes along its depth, so that
// neighbours read neighbouring bytes, and add their sums up at the end.
//
// Prelude: SHARERS; HAS_SMALL_BLOCKS, if a chunk may hold codes of several blocks; the buffer `packed`, of chunks;
// params.tiles and tiles_across.
// Other files: gemm.wgsl, with one layer and one tap; gemm_packed.wgsl and packed.wgsl.
// The prelude's `unrolled_f(...)` calls f(index, ...) for each index of a loop.

const VECTOR_SPACING = 4;
const CHUNK_LENGTH = 128 / BITS;
const_assert VECTORS == 1 && ROWS <= SHARERS;

var<workgroup> partial_sums: array<array<vec4f, WORKGROUP_SIZE>, ROWS>;

// For each of the tile's columns:
var<private> weight_rows: vec4i;
var<private> chunks: array<vec4u, 4>;
var<private> scales: vec4f;
var<private> zero_points: vec4f;
var<private> offsets: vec4f;
var<private> quads: mat4x4f;

fn run(workgroup_index: i32, lane: i32) {
    let given_tile = (workgroup_index * WORKGROUP_SIZE + lane) / SHARERS;
    // Invocations past the last tile still reach the barrier, so they repeat that tile and store nothing.
    let tile = min(given_tile, params.tiles - 1);
    let sharer = lane % SHARERS;
    let first_row = tile / params.tiles_across * ROWS;
    let first_column = tile % params.tiles_across * 4;
    start_sums(0, first_row, first_column);
    // The bias counts once.
    if sharer > 0 {
        sums = array<array<Vector, 1>, ROWS>();
    }
    unrolled_start_tap(vec3i());
    weight_rows = packed_rows(0);

    for (var k = sharer * CHUNK_LENGTH; k < params.depth; k += SHARERS * CHUNK_LENGTH) {
        unrolled_load_chunk(k);
        unrolled_add_quad(k);
    }

    unrolled_share_sum(lane);
    workgroupBarrier();
    // Each of the first sharers finishes one row.
    if sharer < ROWS && given_tile == tile {
        var total = vec4f();
        for (var other = lane - sharer; other < lane - sharer + SHARERS; other++) {
            total += partial_sums[sharer][other];
        }
        sums[0][0] = total;
        store_vector(0, 0, first_row + sharer, first_column);
    }
}

fn load_chunk(column: i32, k: i32) {
    chunks[column] = packed[weight_rows[column] * (params.row_words >> 2) + k / CHUNK_LENGTH];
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
    let scaling = scaling_at(weight_rows[column], k);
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

fn share_sum(row: i32, lane: i32) {
    partial_sums[row][lane] = sums[row][0];
}
