// Merges the sums that attention_spans.wgsl has stored. An item is a vector of the result.
//
// Prelude: the buffer `span_sums`; params.spans and width_vectors.
// Other files: attention_result.wgsl and exp_below.wgsl.

fn run_item(index: i32) {
    let out_row = index / params.width_vectors;
    let vector = index % params.width_vectors;
    let stride = params.width_vectors + 1;
    let first = out_row * params.spans * stride;
    let end = first + params.spans * stride;

    var largest = span_sums[first + params.width_vectors].x;
    for (var start = first + stride; start < end; start += stride) {
        largest = max(largest, span_sums[start + params.width_vectors].x);
    }
    var sum = vec4f();
    var total = 0.0;
    for (var start = first; start < end; start += stride) {
        let largest_and_total = span_sums[start + params.width_vectors];
        let rescale = exp_below(largest_and_total.x, largest);
        sum += span_sums[start + vector] * rescale;
        total += largest_and_total.y * rescale;
    }
    store_attended(out_row, vector, sum, largest, total);
}
