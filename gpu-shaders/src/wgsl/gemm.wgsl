// What both matrix kernels share: out[rows, columns] = a[rows, taps * depth] * b[taps * depth, columns].
// For a convolution a row is an output pixel, and each tap is a run of channels in the image, so nothing is unfolded.
// A layer is one matrix of a batch, or one group of a convolution.

// Where a layer starts in `a` and in `b`, and its first row and column in the result.
struct Layer { a: i32, b: i32, row: i32, column: i32 }

fn layer_at(index: i32) -> Layer {
    return Layer(layer_a(index), layer_b(index), index * p.layer_rows, index * p.layer_columns);
}

// A row's x, y, z and image.
fn locate(row: i32) -> vec4i {
    let last = min(row, p.rows - 1);
    @else(windowed) return vec4i(last, 0, 0, 0);
    @if(windowed) let line = last / p.out_w;
    @if(windowed) let plane = line / p.out_h;
    @if(windowed) @if(volume) let image = plane / p.out_d;
    @if(windowed) @else(volume) let image = plane;
    @if(windowed) return vec4i(last - line * p.out_w, line - plane * p.out_h, plane - image * p.out_d, image);
}

// How far a tap reaches from a window's own place, along x, y and z.
fn reach_of(tap: i32) -> vec3i {
    @else(windowed) return vec3i();
    @if(windowed) let line = tap / p.kernel_w;
    @if(windowed) let at = vec3i(tap - line * p.kernel_w, line % p.kernel_h, line / p.kernel_h);
    @if(windowed) return at * vec3i(p.dilation_w, p.dilation_h, p.dilation_d) - vec3i(p.before_w, p.before_h, p.before_d);
}

// Where a tap's run starts in `a`, or a negative number if it lies in the padding.
fn tap_start(layer: Layer, place: vec4i, reach: vec3i) -> i32 {
    @else(windowed) return layer.a + place.x * p.a_stride;
    @if(windowed) let strides = vec3i(p.stride_w, p.stride_h, p.stride_d);
    @if(windowed) @else(transposed) let at = place.xyz * strides + reach;
    @if(windowed) @if(transposed) let spread = place.xyz - reach;
    @if(windowed) @if(transposed) let at = select(vec3i(-1), spread / strides, spread % strides == vec3i(0));
    @if(windowed) let inside = all(vec3u(at) < vec3u(vec3i(p.in_w, p.in_h, p.in_d)));
    @if(windowed) return select(-1, layer.a + (((place.w * p.in_d + at.z) * p.in_h + at.y) * p.in_w + at.x) * p.a_stride, inside);
}

// A tile may reach past the last of `count` columns. It then loads the last vector again, and so stays in its buffer.
fn within(column: i32, count: i32) -> i32 {
    return min(column, (count - 1) & ~3);
}

fn store(layer: Layer, row: i32, column: i32, sum: V) {
    if row < p.rows && column < p.columns {
        let value = finished(sum, layer.row + row, layer.column + column);
        put((layer.row + row) * p.out_stride + layer.column + column, value, p.columns - column);
    }
}

