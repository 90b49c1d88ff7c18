// A workgroup computes 32 x 32 results, 4 x 4 in each invocation. Its invocations load the operands together, 32 deep
// at a time, into workgroup memory.
var<workgroup> tile_a: array<array<vec4f, 9>, 32>;
var<workgroup> tile_b: array<array<vec4f, 8>, 32>;

fn run(group: i32, lane: i32) {
    let across = lane % 8;
    let down = lane / 8 * 4;
    let column = group % p.tiles_across * 32 + across * 4;
    let row = group / p.tiles_across % p.tiles_down * 32 + down;
    let layer = layer_at(group / p.tiles_across / p.tiles_down);
    let place$r = locate(row + $r);
    var sum$r = vec4f(0.0);
    for (var tap = 0; tap < {{taps}}; tap++) {
        let start$r = tap_start(layer, place$r, tap);
        for (var first = 0; first < p.depth; first += 32) {
            if first + across * 4 < p.depth {
                tile_a[down + $r][across] = load_a(start$r, first + across * 4);
            }
            if first + down < p.depth {
                tile_b[down + $k][across] = load_b(layer, tap, first + down + $k, column);
            }
            workgroupBarrier();
            for (var k = 0; k < min(32, p.depth - first); k += 4) {
                let b$k = tile_b[k + $k][across];
                let a$r = tile_a[down + $r][k >> 2];
                sum$r += a$r.x * b0 + a$r.y * b1 + a$r.z * b2 + a$r.w * b3;
            }
            workgroupBarrier();
        }
    }
    store(layer, row + $r, column, sum$r);
}
