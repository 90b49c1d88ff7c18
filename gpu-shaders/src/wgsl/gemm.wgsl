// What both matrix kernels share: out[rows, columns] = a[rows, taps * depth] * b[taps * depth, columns].
// For a convolution a row is an output pixel, and each tap is a run of channels in the image, so nothing is unfolded.
// A layer is one matrix of a batch, or one group of a convolution.

struct Layer { a: i32, b: i32, out: i32, bias: i32 }

fn layer_at(index: i32) -> Layer {
    @if(conv) return Layer(index * p.depth, index * p.columns, index * p.columns, index * p.columns);
    @else(conv) return Layer(matrix_a(index) * p.rows * p.depth, matrix_b(index) * p.depth * p.columns, index * p.rows * p.columns, 0);
}

// The first input row of a row's image, and the output pixel's y and x.
fn locate(row: i32) -> vec3i {
    let last = min(row, p.rows - 1);
    @if(windowed) return vec3i(last / (p.out_h * p.out_w) * p.in_h, last / p.out_w % p.out_h, last % p.out_w);
    @else(windowed) return vec3i(last, 0, 0);
}

// Where a tap's run starts in `a`, or a negative number if it lies in the padding.
fn tap_start(layer: Layer, place: vec3i, tap: i32) -> i32 {
    @else(windowed) return layer.a + place.x * p.a_stride;
    @if(windowed) let reach = vec2i(tap / {{kernel_w}}, tap % {{kernel_w}}) * vec2i({{dilations}});
    @if(windowed) let before = vec2i(p.before_h, p.before_w);
    @if(windowed) @else(transposed) let at = place.yz * vec2i({{strides}}) + reach - before;
    @if(windowed) @if(transposed) let spread = place.yz + before - reach;
    @if(windowed) @if(transposed) let at = select(vec2i(-1), spread / vec2i({{strides}}), spread % vec2i({{strides}}) == vec2i(0));
    @if(windowed) let inside = all(at >= vec2i(0)) && all(at < vec2i(p.in_h, p.in_w));
    @if(windowed) return select(-1, layer.a + ((place.x + at.x) * p.in_w + at.y) * p.a_stride, inside);
}

// Four elements of a run, from `k` on.
fn load_a(start: i32, k: i32) -> vec4f {
    @if(windowed) if start < 0 { return vec4f(0.0); }
    @if(vector_a) return a[(start + k) >> 2];
    @else(vector_a) let at = start + min(vec4i(0, 1, 2, 3) + k, vec4i(p.depth - 1));
    @else(vector_a) return select(vec4f(0.0), vec4f(a[at.x], a[at.y], a[at.z], a[at.w]), vec4i(0, 1, 2, 3) + k < vec4i(p.depth));
}

// Four columns of a tap's row `k`. Columns past the end repeat the last ones, and are never stored.
fn load_b(layer: Layer, tap: i32, k: i32, column: i32) -> vec4f {
    @else(vector_a) if k >= p.depth { return vec4f(0.0); }
    let start = layer.b + (tap * p.depth + k) * p.stride;
    @if(vector_b) return b[(start + min(column, p.columns - 4)) >> 2];
    @else(vector_b) let at = start + min(vec4i(0, 1, 2, 3) + column, vec4i(p.columns - 1));
    @else(vector_b) return vec4f(b[at.x], b[at.y], b[at.z], b[at.w]);
}

fn store(layer: Layer, row: i32, column: i32, sum: vec4f) {
    if row >= p.rows || column >= p.columns { return; }
    let at = layer.out + row * p.stride + column;
    @if(vector_b) var value = sum;
    @if(vector_b) @if(bias) value += bias[(layer.bias + column) >> 2];
    @if(vector_b) out[at >> 2] = {{activated}};
    @else(vector_b) for (var i = 0; i < min(4, p.columns - column); i++) {
    @else(vector_b)     var value = sum[i];
    @else(vector_b)     @if(bias) value += bias[layer.bias + column + i];
    @else(vector_b)     out[at + i] = {{activated}};
    @else(vector_b) }
}

