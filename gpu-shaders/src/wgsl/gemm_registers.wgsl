// Each invocation keeps a tile of the result in registers, and loads its own operands.
fn run(group: i32, lane: i32) {
    let index = group * WORKGROUP + lane;
    if index >= p.count { return; }
    let column = index % p.tiles_across * {{tile_columns}};
    let row = index / p.tiles_across % p.tiles_down * {{tile_rows}};
    let layer = layer_at(index / p.tiles_across / p.tiles_down);
    let place$r = locate(row + $r);
    var sum$r_$c = vec4f(0.0);
    for (var tap = 0; tap < {{taps}}; tap++) {
        let start$r = tap_start(layer, place$r, tap);
        for (var k = 0; k < p.depth; k += 4) {
            let b$c_$k = load_b(layer, tap, k + $k, column + 4 * $c);
            let a$r = load_a(start$r, k);
            sum$r_$c += a$r.x * b$c_0 + a$r.y * b$c_1 + a$r.z * b$c_2 + a$r.w * b$c_3;
        }
    }
    store(layer, row + $r, column + 4 * $c, sum$r_$c);
}
