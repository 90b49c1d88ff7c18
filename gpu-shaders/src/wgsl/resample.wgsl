// Resizes the middle axis of [outer, length, inner]. `taps` holds a row and a weight's bits for each tap of each position.
fn run(group: i32, lane: i32) {
    let index = group * WORKGROUP + lane;
    if index >= p.count { return; }
    let position = index / p.inner % p.size;
    let base = index / p.inner / p.size * p.length * p.inner + index % p.inner;
    let tap$t = taps[position * {{taps}} + $t];
    var sum = 0.0;
    sum += x[base + tap$t.x * p.inner] * bitcast<f32>(tap$t.y);
    out[index] = sum;
}
