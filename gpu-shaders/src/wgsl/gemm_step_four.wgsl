// The inner step of gemm_registers.wgsl that takes four elements of each row of `a`.
//
// Prelude: `load_a` and `load_b`.
// Other files: gemm.wgsl.
// The prelude's `unrolled_f(...)` calls f(index, ...) for each index of a loop.

const DEPTH_STEP = 4;

// The same vector of four rows of `b`.
alias Block = array<Vector, 4>;
var<private> b_blocks: array<Block, VECTORS>;

fn load_b_vector(vector: i32, row_start: i32) {
    let start = row_start + b_columns[vector];
    b_blocks[vector] = Block(
        load_b(start),
        load_b(start + params.b_stride),
        load_b(start + 2 * params.b_stride),
        load_b(start + 3 * params.b_stride),
    );
}

fn add_row(row: i32, k: i32) {
    let start = tap_starts[row];
    unrolled_add_product(row, select(Vector(), load_a(max(start, 0) + k), start >= 0));
}

fn add_product(vector: i32, row: i32, factors: Vector) {
    let block = b_blocks[vector];
    sums[row][vector] += factors.x * block[0] + factors.y * block[1] + factors.z * block[2] + factors.w * block[3];
}
