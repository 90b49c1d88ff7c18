// Each invocation keeps a tile of the result in registers, and loads its own operands: four deep at a time if `deep`.
fn run(group: i32, lane: i32) {
    let index = group * WORKGROUP + lane;
    if index >= p.count { return; }
    let tile = index / p.tiles_across;
    let column = (index - tile * p.tiles_across) * {{tile_columns}};
    let row = tile % p.tiles_down * {{tile_rows}};
    let layer = layer_at(tile / p.tiles_down);
    let place$r = locate(row + $r);
    let column$c = within(column + 4 * $c, p.columns);
    let bias$c = start(layer.column + column$c);
    var sum$r_$c = bias$c;
    var at = layer.b;
    for (var tap = 0; tap < p.taps; tap++) {
        let reach = reach_of(tap);
        let start$r = tap_start(layer, place$r, reach);
        @if(deep) for (var k = 0; k < p.depth; k += 4) {
        @if(deep)     let b$c_$k = b(at + $k * p.b_stride + column$c);
        @if(deep)     let a$r = select(V(), a(max(start$r, 0) + k), start$r >= 0);
        @if(deep)     sum$r_$c += a$r.x * b$c_0 + a$r.y * b$c_1 + a$r.z * b$c_2 + a$r.w * b$c_3;
        @if(deep)     at += 4 * p.b_stride;
        @else(deep) for (var k = 0; k < p.depth; k++) {
        @else(deep)     let b$c = b(at + column$c);
        @else(deep)     let a$r = select({{scalar}}(), a[max(start$r, 0) + k], start$r >= 0);
        @else(deep)     sum$r_$c += a$r * b$c;
        @else(deep)     at += p.b_stride;
        }
    }
    // The sums pass through one place, so that the epilogue is compiled once.
    let sum{{tile_rows}}_$c = V();
    for (var r = 0; r < min({{tile_rows}}, p.rows - row); r++) {
        store(layer, row + r, column + 4 * $c, sum0_$c);
        sum$r_$c = sum$r+_$c;
    }
}
