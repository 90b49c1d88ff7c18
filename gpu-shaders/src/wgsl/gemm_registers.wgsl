// The matrix kernel in which each invocation loads its operands by itself. An item is a tile of the result.
//
// Prelude: params.tiles_down and tiles_across.
// Other files: gemm.wgsl; DEPTH_STEP, `load_b_vector` and `add_row`, from gemm_step_*.wgsl or integer_step.wgsl.
// The prelude's `unrolled_f(...)` calls f(index, ...) for each index of a loop.

// The columns from one of an invocation's vectors to the next.
const VECTOR_SPACING = 4;

fn run_item(index: i32) {
    let tile_row = index / params.tiles_across;
    let first_column = (index - tile_row * params.tiles_across) * VECTORS * 4;
    let first_row = tile_row % params.tiles_down * ROWS;
    start_sums(tile_row / params.tiles_down, first_row, first_column);

    var b_row_start = layer.b_start;
    for (var tap = 0; tap < params.taps; tap++) {
        unrolled_start_tap(reach_of(tap));
        for (var k = 0; k < params.depth; k += DEPTH_STEP) {
            unrolled_load_b_vector(b_row_start);
            unrolled_add_row(k);
            b_row_start += DEPTH_STEP * params.b_stride;
        }
    }
    end_depth();

    // All rows pass through the first, so that the epilogue is compiled for one row only.
    for (var row = 0; row < min(ROWS, params.rows - first_row); row++) {
        unrolled_store_vector(0, first_row + row, first_column);
        unrolled_move_row_up();
    }
}

fn move_row_up(row: i32) {
    sums[row - 1] = sums[row];
}
