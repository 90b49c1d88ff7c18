// The matrix kernel in which a workgroup takes a tile of the result. Its SIDE x SIDE invocations load the operands
// together into workgroup memory, one slab of their depth at a time.
//
// Prelude: Held, the vector in workgroup memory; params.tiles_down and tiles_across.
// Other files: gemm.wgsl; `share_a_row`, `share_b`, `add_slab` and `add_product`, from integer_slab.wgsl, or from
// gemm_slab_plain.wgsl with gemm_share_plain.wgsl or gemm_share_packed.wgsl.
// The prelude's `unrolled_f(...)` calls f(index, ...) for each index of a loop.

const SIDE = 8;
const SLAB_DEPTH = 4 * SIDE;
// The columns from one of an invocation's vectors to the next.
const VECTOR_SPACING = 4 * SIDE;

var<workgroup> a_slab: array<array<Held, SIDE>, SIDE * ROWS>;
var<workgroup> b_slab: array<array<Held, SIDE * VECTORS>, SLAB_DEPTH>;

// This invocation's place in its workgroup.
var<private> across: i32;
var<private> down: i32;

// The same vector of four rows of `b`.
alias Block = array<Held, 4>;
var<private> b_blocks: array<Block, VECTORS>;

fn run(tile: i32, lane: i32) {
    across = lane % SIDE;
    down = lane / SIDE;
    let tile_row = tile / params.tiles_across;
    let first_column = tile % params.tiles_across * VECTORS * VECTOR_SPACING + across * 4;
    let first_row = (tile_row % params.tiles_down * SIDE + down) * ROWS;
    start_sums(tile_row / params.tiles_down, first_row, first_column);

    for (var tap = 0; tap < params.taps; tap++) {
        unrolled_start_tap(reach_of(tap));
        for (var slab_start = 0; slab_start < params.depth; slab_start += SLAB_DEPTH) {
            unrolled_share_a_row(slab_start);
            share_b(tap, slab_start);
            workgroupBarrier();
            add_slab(min(SLAB_DEPTH, params.depth - slab_start));
            workgroupBarrier();
        }
    }
    end_depth();
    unrolled_store_row(first_row, first_column);
}

fn load_b_vector(vector: i32, k: i32) {
    let column = across + SIDE * vector;
    b_blocks[vector] = Block(b_slab[k][column], b_slab[k + 1][column], b_slab[k + 2][column], b_slab[k + 3][column]);
}

fn add_row(row: i32, k: i32) {
    unrolled_add_product(row, a_slab[down * ROWS + row][k >> 2]);
}

fn store_row(row: i32, first_row: i32, first_column: i32) {
    unrolled_store_vector(row, first_row + row, first_column);
}
