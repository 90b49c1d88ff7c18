// Fills and multiplies the slabs of gemm_shared.wgsl, for bytes.
//
// Other files: gemm.wgsl, gemm_shared.wgsl and integer_dot.wgsl.
// The prelude's `unrolled_f(...)` calls f(index, ...) for each index of a loop.

fn share_a_row(row: i32, slab_start: i32) {
    let k = slab_start + across * 4;
    let words = vec4(word_of_a(row, k), word_of_a(row, k + 1), word_of_a(row, k + 2), word_of_a(row, k + 3));
    a_slab[down * ROWS + row][across] = words;
}

fn share_b(tap: i32, slab_start: i32) {
    unrolled_share_b_row(tap, slab_start);
}

// Past the depth any word will do, since `a` is padded there.
fn share_b_row(row: i32, tap: i32, slab_start: i32) {
    let slab_row = down * 4 + row;
    unrolled_share_b_vector(slab_row, tap * params.depth + min(slab_start + slab_row, params.depth - 1));
}

fn share_b_vector(vector: i32, slab_row: i32, position: i32) {
    b_slab[slab_row][across + SIDE * vector] = words_of_b(vector, position);
}

fn add_slab(depth: i32) {
    for (var k = 0; k < depth; k += 4) {
        unrolled_load_b_vector(k);
        unrolled_add_padding();
        unrolled_add_row(k);
    }
}

fn block_products(vector: i32, words: vec4i) -> vec4i {
    let block = b_blocks[vector];
    let first_half = products(vector, words.x, block[0]) + products(vector, words.y, block[1]);
    return first_half + products(vector, words.z, block[2]) + products(vector, words.w, block[3]);
}

fn add_padding(vector: i32) {
    padding_sums[vector] += block_products(vector, vec4(padding));
}

fn add_product(vector: i32, row: i32, words: vec4i) {
    sums[row][vector] += block_products(vector, words);
}
