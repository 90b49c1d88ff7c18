fn each_row(row: i32, base: i32, first: i32) {
    var share = x[base];
    for (var i = first; i < p.length; i += STEP) { share = max(share, x[base + i]); }
    let largest = gathered(share, first, LARGEST);
    share = 0.0;
    @else(log) for (var i = first; i < p.length; i += STEP) { share += exp_below(x[base + i], largest); }
    @else(log) let sum = gathered(share, first, SUM);
    @else(log) for (var i = first; i < p.length; i += STEP) { out[base + i] = exp_below(x[base + i], largest) / sum; }
    // The largest element's term, 1, is kept out of the logarithm's sum, whose rounding would swallow tiny terms.
    @if(log) var ties = 0.0;
    @if(log) for (var i = first; i < p.length; i += STEP) {
    @if(log)     if x[base + i] == largest { ties += 1.0; } else { share += exp_below(x[base + i], largest); }
    @if(log) }
    @if(log) let other_ties = gathered(ties, first, SUM) - 1.0;
    @if(log) let log_sum = log1p(gathered(share, first, SUM) + other_ties);
    @if(log) for (var i = first; i < p.length; i += STEP) { out[base + i] = (x[base + i] - largest) - log_sum; }
}

fn log1p(x: f32) -> f32 {
    return select(log(1.0 + x), x * (1.0 - x * (0.5 - x * (1.0 / 3.0 - x * (0.25 - x * 0.2)))), x < 0.05);
}
