// Rotates pairs of features. An item is a pair of a row, or one of the features after the last pair.
//
// Prelude: IS_INTERLEAVED; the buffers `x`, `cosines`, `sines` and `out`; for each operand, such as `x`, `x_row(row)`
// and params.x_step; params.pairs and features.

fn run_item(index: i32) {
    let items = params.features - params.pairs;
    let row = index / items;
    let item = index - row * items;
    let start = x_row(row);
    let out_start = row * params.features;
    if item >= params.pairs {
        out[out_start + params.pairs + item] = x[start + (params.pairs + item) * params.x_step];
        return;
    }
    let first = select(item, 2 * item, IS_INTERLEAVED);
    let second = first + select(params.pairs, 1, IS_INTERLEAVED);
    let a = x[start + first * params.x_step];
    let b = x[start + second * params.x_step];
    let cosine = cosines[cosines_row(row) + item * params.cosines_step];
    let sine = sines[sines_row(row) + item * params.sines_step];
    out[out_start + first] = a * cosine - b * sine;
    out[out_start + second] = a * sine + b * cosine;
}
