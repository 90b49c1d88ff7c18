// For each axis, `sources` lists the input position that each output position copies, or -1 for the fill.
fn run(group: i32, lane: i32) {
    let index = group * WORKGROUP + lane;
    if index >= p.count { return; }
    let at$a = sources[p.table$a + index / p.out_stride$a % p.size$a];
    var at = 0;
    var least = 0;
    at += at$a * p.stride$a; least = min(least, at$a);
    @if(fill) if least < 0 { out[index] = fill[0]; return; }
    out[index] = x[at];
}
