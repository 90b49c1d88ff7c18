// Counts the elements other than zero in bins. An item is an element.
//
// Prelude: the buffers `x`, `binning` and `out`; params.bins.

fn run_item(index: i32) {
    let first_bin_start = binning[0];
    let bins_per_unit = binning[1];
    let bin = clamp((x[index] - first_bin_start) * bins_per_unit, 0.0, f32(params.bins - 1));
    if x[index] != 0.0 {
        atomicAdd(&out[clamp(i32(bin), 0, params.bins - 1)], 1);
    }
}
