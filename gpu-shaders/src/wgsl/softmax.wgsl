// Softmax, or its logarithm, along the last axis.
//
// Prelude: IS_LOG; the buffers `x` and `out`.
// Other files: rows.wgsl, combine.wgsl and exp_below.wgsl.

fn process_row(row: i32, start: i32, lane: i32) {
    var share = x[start];
    for (var i = lane; i < params.length; i += LANES) {
        share = max(share, x[start + i]);
    }
    let largest = combine_lanes(share, lane, LARGEST);
    if IS_LOG {
        store_log_softmax(start, lane, largest);
    } else {
        store_softmax(start, lane, largest);
    }
}

fn store_softmax(start: i32, lane: i32, largest: f32) {
    var share = 0.0;
    for (var i = lane; i < params.length; i += LANES) {
        share += exp_below(x[start + i], largest);
    }
    let sum = combine_lanes(share, lane, SUM);
    for (var i = lane; i < params.length; i += LANES) {
        out[start + i] = exp_below(x[start + i], largest) / sum;
    }
}

// The largest element's term, 1, is kept out of the logarithm's sum, whose rounding would swallow tiny terms.
fn store_log_softmax(start: i32, lane: i32, largest: f32) {
    var share = 0.0;
    var ties = 0.0;
    for (var i = lane; i < params.length; i += LANES) {
        if x[start + i] == largest {
            ties += 1.0;
        } else {
            share += exp_below(x[start + i], largest);
        }
    }
    let other_ties = combine_lanes(ties, lane, SUM) - 1.0;
    let log_sum = log1p(combine_lanes(share, lane, SUM) + other_ties);
    for (var i = lane; i < params.length; i += LANES) {
        out[start + i] = (x[start + i] - largest) - log_sum;
    }
}

// log(1 + y), which near zero comes from the Taylor series.
fn log1p(y: f32) -> f32 {
    let series = y * (1.0 - y * (0.5 - y * (1.0 / 3.0 - y * (0.25 - y * 0.2))));
    return select(log(1.0 + y), series, y < 0.05);
}
