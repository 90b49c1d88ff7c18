// Depthwise convolution and pooling. An invocation computes one channel or four, for a few pixels of a row.
alias F = {{float}};

fn run(group: i32, lane: i32) {
    let index = group * WORKGROUP + lane;
    if index >= p.count { return; }
    let channel = index % p.channels;
    let first_x = index / p.channels % p.strips * {{strip}};
    let out_row = index / p.channels / p.strips;
    let image = out_row / p.out_h;
    let corner = vec2i(out_row % p.out_h, first_x) * vec2i({{strides}}) - vec2i(p.before_h, p.before_w);
    var sum$x = F({{start}});
    for (var ky = 0; ky < {{kernel_h}}; ky++) {
        let y = corner.x + ky * vec2i({{dilations}}).x;
        if y < 0 || y >= p.in_h { continue; }
        let row = (image * p.in_h + y) * p.in_w;
        for (var kx = 0; kx < {{kernel_w}}; kx++) {
            @if(conv) let weight = weights[(ky * {{kernel_w}} + kx) * p.channels + channel];
            let x$x = corner.y + $x * vec2i({{strides}}).y + kx * vec2i({{dilations}}).y;
            if x$x >= 0 && x$x < p.in_w { let value = data[(row + x$x) * p.in_channels + channel / {{multiplier}}]; sum$x = {{combined}}; }
        }
    }
    if first_x + $x < p.out_w { out[(out_row * p.out_w + first_x + $x) * p.channels + channel] = finish(sum$x, channel, corner + vec2i(0, $x) * vec2i({{strides}})); }
}

fn finish(sum: F, channel: i32, corner: vec2i) -> F {
    var value = sum;
    @if(bias) value += bias[channel];
    @if(average) let dilations = vec2i({{dilations}});
    @if(average) let first = (max(vec2i(p.low_h, p.low_w) - corner, vec2i(0)) + dilations - 1) / dilations;
    @if(average) let end = min((vec2i(p.high_h, p.high_w) - corner + dilations - 1) / dilations, vec2i({{kernel_h}}, {{kernel_w}}));
    @if(average) value /= f32((end.x - first.x) * (end.y - first.y));
    return {{activated}};
}
