// Rounds float32 bits to the nearest float16 or bfloat16, with halves to even.
fn run(group: i32, lane: i32) {
    let index = group * WORKGROUP + lane;
    if index >= p.count { return; }
    let size = out[index] & 0x7fffffffu;
    if size >= 0x7f800000u { return; }
    @if(float16) const DROPPED = 13u;
    @else(float16) const DROPPED = 16u;
    var rounded = ((size + (1u << (DROPPED - 1u)) - 1u + ((size >> DROPPED) & 1u)) >> DROPPED) << DROPPED;
    // float16 ends at 65504, and its steps are never finer than 2 to the -24.
    @if(float16) if rounded > 0x477fe000u { rounded = 0x7f800000u; }
    @if(float16) if size < 0x38800000u { rounded = bitcast<u32>(round(bitcast<f32>(size) * 0x1p24f) * 0x1p-24f); }
    out[index] = rounded | (out[index] & 0x80000000u);
}
