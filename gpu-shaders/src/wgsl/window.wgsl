// Depthwise convolution and pooling. An invocation computes four channels of a few pixels of a row. It takes a run of
// a line's taps at a time, and loads each pixel that those read once.
fn run(group: i32, lane: i32) {
    let index = group * WORKGROUP + lane;
    if index >= p.count { return; }
    let strip = index / p.vectors;
    let channel = (index - strip * p.vectors) * 4;
    let out_line = strip / p.strips;
    let first = (strip - out_line * p.strips) * {{strip}};
    let plane = out_line / p.out_h;
    let image = plane / p.out_d;
    let place = vec3i(first, out_line - plane * p.out_h, plane - image * p.out_d);
    let corner = place * vec3i(p.stride_w, p.stride_h, p.stride_d) - vec3i(p.before_w, p.before_h, p.before_d);
    @if(conv) let initial = start(channel);
    @else(conv) let initial = V(p.initial);
    @else(conv) var has_pixel = false;
    var sum$x = initial;
    // These loops test at their end, which on SwiftShader takes two fifths off the time of a small window.
    var line = 0;
    loop {
        let layer = line / p.kernel_h;
        let at = corner.yz + vec2i(line - layer * p.kernel_h, layer) * vec2i(p.dilation_h, p.dilation_d);
        let row = ((image * p.in_d + at.y) * p.in_h + at.x) * p.in_w;
        if all(vec2u(at) < vec2u(vec2i(p.in_h, p.in_d))) {
            var tap = 0;
            loop {
                let left = corner.x + tap * p.dilation_w;
                @if(conv) let w$t = weights((line * p.kernel_w + tap + $t) * p.channels + channel);
                {{body}}
                continuing { tap += {{run}}; break if tap >= p.kernel_w; }
            }
        }
        continuing { line++; break if line >= p.kernel_d * p.kernel_h; }
    }
    @if(average) sum0 = divide(sum0, V(f32(covered(corner))));
    let sum{{strip}} = V();
    var x = first;
    loop {
        let pixel = out_line * p.out_w + x;
        put(pixel * p.channels + channel, finished(sum0, pixel, channel), p.channels - channel);
        sum$x = sum$x+;
        continuing { x++; break if x >= min(first + {{strip}}, p.out_w); }
    }
}

fn pixel_at(row: i32, x: i32, channel: i32) -> V {
    let at = (row + clamp(x, 0, p.in_w - 1)) * p.in_channels;
    @if(multiplied) let own = at + min(vec4(0, 1, 2, 3) + channel, vec4(p.channels - 1)) / (p.channels / p.in_channels);
    @if(multiplied) let value = V(data(own.x).x, data(own.y).x, data(own.z).x, data(own.w).x);
    @else(multiplied) let value = data(at + channel);
    return select(V(), value, u32(x) < u32(p.in_w));
}

// How many taps an average counts: those between the bounds.
@if(average) fn covered(corner: vec3i) -> i32 {
@if(average)     let dilations = vec3i(p.dilation_w, p.dilation_h, p.dilation_d);
@if(average)     let first = (max(vec3i(p.low_w, p.low_h, p.low_d) - corner, vec3i(0)) + dilations - 1) / dilations;
@if(average)     let end = (vec3i(p.high_w, p.high_h, p.high_d) - corner + dilations - 1) / dilations;
@if(average)     let counts = min(end, vec3i(p.kernel_w, p.kernel_h, p.kernel_d)) - first;
@if(average)     return counts.x * counts.y * counts.z;
@if(average) }
