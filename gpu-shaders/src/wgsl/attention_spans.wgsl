// Stores what attention_shared.wgsl has summed over one of several spans of the keys, for attention_merge.wgsl.
//
// Prelude: the buffer `out`, of vectors; params.spans and width_vectors.

// Each span of each row has its sums, and then a vector with its largest score and its total weight.
fn store_sums(out_row: i32, span: i32, vector: i32, sum: vec4f, largest: f32, total: f32) {
    let start = (out_row * params.spans + span) * (params.width_vectors + 1);
    out[start + vector] = sum;
    if vector == 0 {
        out[start + params.width_vectors] = vec4(largest, total, 0.0, 0.0);
    }
}
