// Turns the sums of attention into its result.
//
// Prelude: HAS_SINKS and `load_sinks`; `store_out`; params.heads, width and blind_result.
// Other files: exp_below.wgsl.

// `sum` adds up the weighted values, and `total` their weights. A key weighs exp(score - largest).
fn store_attended(out_row: i32, vector: i32, sum: vec4f, largest: f32, total: f32) {
    var result = vec4f(params.blind_result);
    if HAS_SINKS {
        let sink = load_sinks(out_row % params.heads);
        let largest_of_all = max(largest, sink);
        let rescale = exp_below(largest, largest_of_all);
        let total_of_all = total * rescale + exp_below(sink, largest_of_all);
        if !is_zero(total_of_all) {
            result = sum * rescale / total_of_all;
        }
    } else if !is_zero(total) {
        result = sum / total;
    }
    store_out(out_row * params.width + 4 * vector, result, params.width - 4 * vector);
}

// A comparison of floats might take NaN for zero.
fn is_zero(total: f32) -> bool {
    return bitcast<u32>(total) == 0u;
}
