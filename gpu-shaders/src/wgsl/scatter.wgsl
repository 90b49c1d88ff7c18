// Combines updates into the rows of `out`. `pairs` lists a row (x) and its update (y), sorted by row. An item is a
// column of a pair, and those of a row's first pair apply all its updates in order.
//
// Prelude: KIND; the buffers `pairs`, `updates` and `out`; params.pair_count and inner.
// Other files: combine.wgsl.

fn run_item(index: i32) {
    let first_pair = index / params.inner;
    let row = pairs[first_pair].x;
    if first_pair > 0 && pairs[first_pair - 1].x == row {
        return;
    }
    let column = index % params.inner;
    var value = out[row * params.inner + column];
    for (var pair = first_pair; pair < params.pair_count && pairs[pair].x == row; pair++) {
        value = combine(value, updates[pairs[pair].y * params.inner + column], KIND);
    }
    out[row * params.inner + column] = value;
}
