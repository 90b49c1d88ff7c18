// Gives the matrix kernels bytes to multiply. Their depth counts words, each of four signed bytes. Each column of `b`
// is a row of the buffer `weights`, and `layer.b_start` is the layer's first such row.
//
// A sum is that of (a - its zero point) * (b - its zero point). Wherever `a` has no byte, it has its zero point. So the
// kernels add up a * (b - its zero point), and take away what a row of nothing but zero points would have given.
//
// Prelude: `packed_dot`; HAS_WEIGHT_ZERO_POINTS and `weight_zero_points(column)`; FLIPPED_WEIGHT_BITS, which make a
// word of weights signed; the buffers `a` and `weights`; params.padding_position and row_words.
// Other files: gemm.wgsl.
// The prelude's `unrolled_f(...)` calls f(index, ...) for each index of a loop.

// For each vector:
var<private> column_zero_points: array<vec4i, VECTORS>;
var<private> padding_sums: array<vec4i, VECTORS>;

// Four times the zero point of `a`, which lies after its last word.
var<private> padding: i32;

fn start_depth() {
    padding = a[params.padding_position];
    unrolled_load_zero_points();
}

fn load_zero_points(vector: i32) {
    column_zero_points[vector] = weight_zero_points(layer.column + b_columns[vector]);
}

// A word of a row of `a`.
fn word_of_a(row: i32, k: i32) -> i32 {
    let start = tap_starts[row];
    return select(padding, a[max(start, 0) + min(k, params.depth - 1)], start >= 0 && k < params.depth);
}

// A word of each of a vector's columns. The last column stands in for those past the end.
fn words_of_b(vector: i32, position: i32) -> vec4i {
    let columns = min(b_columns[vector] + vec4(0, 1, 2, 3), vec4(params.columns - 1));
    let places = (layer.b_start + columns) * params.row_words + position;
    return vec4(weights[places.x], weights[places.y], weights[places.z], weights[places.w]) ^ vec4(FLIPPED_WEIGHT_BITS);
}

fn products(vector: i32, a_word: i32, b: vec4i) -> vec4i {
    let dots = vec4(packed_dot(a_word, b.x), packed_dot(a_word, b.y), packed_dot(a_word, b.z), packed_dot(a_word, b.w));
    if HAS_WEIGHT_ZERO_POINTS {
        return dots - column_zero_points[vector] * packed_dot(a_word, 0x01010101);
    }
    return dots;
}

fn end_depth() {
    unrolled_subtract_from_row();
}

fn subtract_from_row(row: i32) {
    unrolled_subtract_from_vector(row);
}

fn subtract_from_vector(vector: i32, row: i32) {
    sums[row][vector] -= padding_sums[vector];
}
