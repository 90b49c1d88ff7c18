fn each_row(row: i32, base: i32, first: i32) {
    var share = {{start}};
    for (var i = first; i < p.length; i += STEP) { share = combine(share, x[base + i * p.inner], {{kind}}); }
    let total = gathered(share, first, {{kind}});
    @if(mean) if first == 0 { out[row] = divide(vec4(total), vec4(f32(p.length))).x; }
    @else(mean) if first == 0 { out[row] = total; }
}
