// A workgroup's 8 x 8 invocations load the operands together, 32 deep at a time, into workgroup memory. Each computes
// 4 or 8 rows of 4 or 8 columns. With `half`, products are summed in float16 for that depth, and then in float32.
@if(half) alias Held = vec4h;
@else(half) alias Held = V;
const TALL = {{tile_rows}} / 8;
var<workgroup> tile_a: array<array<Held, 8>, {{tile_rows}}>;
var<workgroup> tile_b: array<array<Held, {{tile_columns}} / 4>, 32>;

fn run(group: i32, lane: i32) {
    let across = lane % 8;
    let down = lane / 8;
    let column = group % p.tiles_across * {{tile_columns}} + across * 4;
    let row = group / p.tiles_across % p.tiles_down * {{tile_rows}} + down * TALL;
    let layer = layer_at(group / p.tiles_across / p.tiles_down);
    let place$r = locate(row + $r);
    let column$c = within(column + 32 * $c, p.columns);
    var sum$r_$c = start(layer.column + column$c);
    for (var tap = 0; tap < p.taps; tap++) {
        let reach = reach_of(tap);
        let start$r = tap_start(layer, place$r, reach);
        for (var first = 0; first < p.depth; first += 32) {
            let exists = vec4(0, 1, 2, 3) + first + across * 4 < vec4(p.depth);
            tile_a[down * TALL + $r][across] = Held(select(V(), a(max(start$r, 0) + within(first + across * 4, p.depth)), exists & vec4(start$r >= 0)));
            let at$k = layer.b + (tap * p.depth + min(first + down * 4 + $k, p.depth - 1)) * p.b_stride;
            tile_b[down * 4 + $k][across + 8 * $c] = Held(select(V(), b(at$k + column$c), first + down * 4 + $k < p.depth));
            workgroupBarrier();
            @if(half) var part$r_$c = Held();
            for (var k = 0; k < min(32, p.depth - first); k += 4) {
                let b$c_$k = tile_b[k + $k][across + 8 * $c];
                let a$r = tile_a[down * TALL + $r][k >> 2];
                @if(half) part$r_$c += a$r.x * b$c_0 + a$r.y * b$c_1 + a$r.z * b$c_2 + a$r.w * b$c_3;
                @else(half) sum$r_$c += a$r.x * b$c_0 + a$r.y * b$c_1 + a$r.z * b$c_2 + a$r.w * b$c_3;
            }
            @if(half) sum$r_$c += V(part$r_$c);
            workgroupBarrier();
        }
    }
    store(layer, row + $r, column + 32 * $c, sum$r_$c);
}
