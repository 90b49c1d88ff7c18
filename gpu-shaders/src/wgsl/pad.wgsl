// Each axis's position goes back to the input as the mode says. An element may be a vector of four.
fn source(at: i32, length: i32) -> i32 {
    {{source}}
}

fn modulo(at: i32, length: i32) -> i32 {
    return (at % length + length) % length;
}

fn run(group: i32, lane: i32) {
    let index = group * WORKGROUP + lane;
    if index >= p.count { return; }
    var rest = index;
    var at = 0;
    var is_inside = true;
    let own$a = source(rest % p.size$a - p.before$a, p.length$a); rest /= p.size$a;
    at += own$a * p.stride$a; is_inside &= u32(own$a) < u32(p.length$a);
    @if(fill) if !is_inside { out[index] = {{element}}(fill[0]); return; }
    out[index] = x[at];
}
