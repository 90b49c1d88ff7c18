fn each_row(row: i32, base: i32, first: i32) {
    var share = x[base];
    for (var i = first; i < p.length; i += STEP) { share = max(share, x[base + i]); }
    let largest = gathered(share, first, LARGEST);
    share = 0.0;
    for (var i = first; i < p.length; i += STEP) { share += exp(x[base + i] - largest); }
    let sum = gathered(share, first, SUM);
    @if(log) for (var i = first; i < p.length; i += STEP) { out[base + i] = x[base + i] - largest - log(sum); }
    @else(log) for (var i = first; i < p.length; i += STEP) { out[base + i] = exp(x[base + i] - largest) / sum; }
}
