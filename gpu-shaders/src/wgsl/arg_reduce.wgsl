// The position of a row's first extreme. WGSL may assume that there is no NaN, so that is told by its bits.
fn each_row(row: i32, base: i32, first: i32) {
    var best = 0;
    @if(nan_loses) var extreme = p.worst;
    @else(nan_loses) var extreme = x[base];
    for (var i = 0; i < p.length; i++) {
        let value = x[base + i * p.inner];
        @if(float) if (bitcast<u32>(value) & 0x7fffffffu) > 0x7f800000u {
        @if(float)     if {{nan_wins}} { best = i; break; }
        @if(float)     continue;
        @if(float) }
        if value {{beats}} extreme { best = i; extreme = value; }
    }
    out[row] = best;
}
