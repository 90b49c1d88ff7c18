// The matrix kernel for few rows and weights that lie by column, whose time goes into reading those. SHARERS invocations
// take a tile of ROWS rows and four columns together. They deal out the steps along its depth, so that neighbours read
// neighbouring bytes, and add their sums up at the end.
//
// Prelude: SHARERS; params.tiles and tiles_across.
// Other files: gemm.wgsl, with one layer and one tap; DEPTH_STEP and `add_step`, from gemm_chunk.wgsl or
// integer_step.wgsl.
// The prelude's `unrolled_f(...)` calls f(index, ...) for each index of a loop.

const VECTOR_SPACING = 4;
const_assert VECTORS == 1 && ROWS <= SHARERS;

var<workgroup> partial_sums: array<array<Sum, WORKGROUP_SIZE>, ROWS>;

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
        sums = array<array<Sum, 1>, ROWS>();
    }
    unrolled_start_tap(vec3i());
    for (var k = sharer * DEPTH_STEP; k < params.depth; k += SHARERS * DEPTH_STEP) {
        add_step(k);
    }
    end_depth();

    unrolled_share_sum(lane);
    workgroupBarrier();
    // Each of the first sharers finishes one row.
    if sharer < ROWS && given_tile == tile {
        var total = Sum();
        for (var other = lane - sharer; other < lane - sharer + SHARERS; other++) {
            total += partial_sums[sharer][other];
        }
        sums[0][0] = total;
        store_vector(0, 0, first_row + sharer, first_column);
    }
}

fn share_sum(row: i32, lane: i32) {
    partial_sums[row][lane] = sums[row][0];
}
