// Fills the slab of `a` in gemm_shared.wgsl, and multiplies the slabs, for elements that are numbers.
//
// Prelude: USES_FLOAT16, with which products are summed in float16 within a slab, and then in float32; `load_a`.
// Other files: gemm.wgsl and gemm_shared.wgsl.
// The prelude's `unrolled_f(...)` calls f(index, ...) for each index of a loop.

alias SlabSums = array<array<Held, VECTORS>, ROWS>;
var<private> slab_sums: SlabSums;

// Each invocation loads four elements of each of its rows of `a`. What lies in the padding or past the depth is zero.
fn share_a_row(row: i32, slab_start: i32) {
    let start = tap_starts[row];
    let k = slab_start + across * 4;
    let exists = (vec4(0, 1, 2, 3) + k < vec4(params.depth)) & vec4(start >= 0);
    let loaded = load_a(max(start, 0) + within(k, params.depth));
    a_slab[down * ROWS + row][across] = Held(select(Vector(), loaded, exists));
}

fn add_slab(depth: i32) {
    if USES_FLOAT16 {
        slab_sums = SlabSums();
    }
    for (var k = 0; k < depth; k += 4) {
        unrolled_load_b_vector(k);
        unrolled_add_row(k);
    }
    if USES_FLOAT16 {
        unrolled_widen_row();
    }
}

fn add_product(vector: i32, row: i32, factors: Held) {
    let block = b_blocks[vector];
    let product = factors.x * block[0] + factors.y * block[1] + factors.z * block[2] + factors.w * block[3];
    if USES_FLOAT16 {
        slab_sums[row][vector] += product;
    } else {
        sums[row][vector] += Vector(product);
    }
}

fn widen_row(row: i32) {
    unrolled_widen_vector(row);
}

fn widen_vector(vector: i32, row: i32) {
    sums[row][vector] += Vector(slab_sums[row][vector]);
}
