// What both matrix kernels share: out[rows, columns] = a[rows, taps * depth] * b[taps * depth, columns].
// For a convolution a row is an output pixel, and each tap is a run of channels in the image, so nothing is unfolded.
// A layer is one matrix of a batch, or one group of a convolution.
// An invocation sums ROWS rows of VECTORS vectors, each of four columns.
//
// Prelude: ROWS, VECTORS, IS_WINDOWED, IS_VOLUME and IS_TRANSPOSED; `layer_start_in_a`, `layer_start_in_b`, `load_bias`
// and `store_out`; the params of the window and of the matrices.
// Other files: finish.wgsl; VECTOR_SPACING, from gemm_registers.wgsl, gemm_shared.wgsl or gemm_few_rows.wgsl;
// `start_depth` and `end_depth`, which go around a kernel's loops, from integer_dot.wgsl or else from the prelude.
// The prelude's `unrolled_f(...)` calls f(index, ...) for each index of a loop.

// Where a layer starts in `a` and in `b`, and its first row and column in the result.
struct Layer { a_start: i32, b_start: i32, row: i32, column: i32 }

var<private> layer: Layer;
// For each row: its pixel, and where the current tap starts in `a`.
var<private> pixels: array<vec4i, ROWS>;
var<private> tap_starts: array<i32, ROWS>;
// For each vector: the column of `b` from which it is loaded.
var<private> b_columns: array<i32, VECTORS>;
var<private> sums: array<array<Sum, VECTORS>, ROWS>;

// Finds an invocation's rows and columns, and starts its sums from the bias.
fn start_sums(layer_index: i32, first_row: i32, first_column: i32) {
    layer.a_start = layer_start_in_a(layer_index);
    layer.b_start = layer_start_in_b(layer_index);
    layer.row = layer_index * params.layer_rows;
    layer.column = params.first_column + layer_index * params.layer_columns;
    unrolled_start_vector(first_column);
    unrolled_start_row(first_row);
    start_depth();
}

fn start_vector(vector: i32, first_column: i32) {
    b_columns[vector] = within(first_column + VECTOR_SPACING * vector, params.columns);
    sums[0][vector] = load_bias(layer.column + b_columns[vector]);
}

fn start_row(row: i32, first_row: i32) {
    pixels[row] = pixel_of(min(first_row + row, params.rows - 1));
    sums[row] = sums[0];
}

fn start_tap(row: i32, reach: vec3i) {
    tap_starts[row] = tap_start(pixels[row], reach);
}

// A row's x, y, z and image.
fn pixel_of(row: i32) -> vec4i {
    if !IS_WINDOWED {
        return vec4i(row, 0, 0, 0);
    }
    let line = row / params.out_w;
    let plane = line / params.out_h;
    var image = plane;
    if IS_VOLUME {
        image = plane / params.out_d;
    }
    return vec4i(row - line * params.out_w, line - plane * params.out_h, plane - image * params.out_d, image);
}

// How far a tap reaches from its window's place, along x, y and z.
fn reach_of(tap: i32) -> vec3i {
    if !IS_WINDOWED {
        return vec3i();
    }
    let line = tap / params.kernel_w;
    let in_kernel = vec3i(tap - line * params.kernel_w, line % params.kernel_h, line / params.kernel_h);
    let dilations = vec3i(params.dilation_w, params.dilation_h, params.dilation_d);
    return in_kernel * dilations - vec3i(params.before_w, params.before_h, params.before_d);
}

// Where a tap's run starts in `a`, or a negative number if it lies in the padding.
fn tap_start(pixel: vec4i, reach: vec3i) -> i32 {
    if !IS_WINDOWED {
        return layer.a_start + pixel.x * params.a_stride;
    }
    let strides = vec3i(params.stride_w, params.stride_h, params.stride_d);
    var tapped: vec3i;
    if IS_TRANSPOSED {
        let spread = pixel.xyz - reach;
        tapped = select(vec3i(-1), spread / strides, spread % strides == vec3i(0));
    } else {
        tapped = pixel.xyz * strides + reach;
    }
    let is_inside = all(vec3u(tapped) < vec3u(vec3i(params.in_w, params.in_h, params.in_d)));
    let a_row = ((pixel.w * params.in_d + tapped.z) * params.in_h + tapped.y) * params.in_w + tapped.x;
    return select(-1, layer.a_start + a_row * params.a_stride, is_inside);
}

// A tile may reach past the last of `count` columns. It then loads the last vector again, and so stays in its buffer.
fn within(column: i32, count: i32) -> i32 {
    return min(column, (count - 1) & ~3);
}

// Finishes and stores a vector of `sums[row]`, which is row `layer_row` of its layer.
fn store_vector(vector: i32, row: i32, layer_row: i32, first_column: i32) {
    let column = first_column + VECTOR_SPACING * vector;
    if layer_row < params.rows && column < params.columns {
        let out_row = layer.row + layer_row;
        let out_column = layer.column + column;
        let value = finished(sums[row][vector], out_row, out_column);
        store_out(out_row * params.out_stride + out_column, value, params.columns - column);
    }
}
