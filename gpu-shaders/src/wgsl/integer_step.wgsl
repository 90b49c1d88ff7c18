// The inner step of gemm_registers.wgsl and gemm_few_rows.wgsl for bytes, which takes one word.
//
// Other files: gemm.wgsl and integer_dot.wgsl.
// The prelude's `unrolled_f(...)` calls f(index, ...) for each index of a loop.

const DEPTH_STEP = 1;

var<private> b_words: array<vec4i, VECTORS>;

// The stride of `b` is 1, so that `row_start` counts positions from the layer's start.
fn load_b_vector(vector: i32, row_start: i32) {
    b_words[vector] = words_of_b(vector, row_start - layer.b_start);
    padding_sums[vector] += products(vector, padding, b_words[vector]);
}

fn add_row(row: i32, k: i32) {
    unrolled_add_product(row, word_of_a(row, k));
}

fn add_product(vector: i32, row: i32, a_word: i32) {
    sums[row][vector] += products(vector, a_word, b_words[vector]);
}

fn add_step(k: i32) {
    unrolled_load_b_vector(layer.b_start + k);
    unrolled_add_row(k);
}
