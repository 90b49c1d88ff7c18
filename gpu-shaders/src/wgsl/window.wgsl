// Slides a window over each channel, for depthwise convolution and pooling. An item is four channels of a strip of
// pixels in a line of the result. It takes a run of the taps in a line of the window at a time.
//
// Prelude: STRIP_LENGTH, RUN_LENGTH and HAS_MULTIPLIER; `load_image` and `store_out`; the params of the window;
// params.channels, in_channels, vectors and strips.
// Other files: finish.wgsl; `initial_sum`, `add_run` and `complete_sums`, from depthwise.wgsl, max_pool.wgsl or
// average_pool.wgsl.
// The prelude's `unrolled_f(...)` calls f(index, ...) for each index of a loop.

// One for each pixel of the strip.
var<private> sums: array<Sum, STRIP_LENGTH>;

fn run_item(index: i32) {
    let strip = index / params.vectors;
    let channel = (index - strip * params.vectors) * 4;
    let out_line = strip / params.strips;
    let first_x = (strip - out_line * params.strips) * STRIP_LENGTH;
    let plane = out_line / params.out_h;
    let image = plane / params.out_d;
    let first_pixel = vec3i(first_x, out_line - plane * params.out_h, plane - image * params.out_d);
    let strides = vec3i(params.stride_w, params.stride_h, params.stride_d);
    let corner = first_pixel * strides - vec3i(params.before_w, params.before_h, params.before_d);

    unrolled_start_sum(initial_sum(channel));
    add_window(image, corner, channel);
    complete_sums(corner);
    store_strip(out_line, first_x, channel);
}

fn start_sum(pixel: i32, initial: Sum) {
    sums[pixel] = initial;
}

// These loops test at their end, which on SwiftShader takes two fifths off the time of a small window.
fn add_window(image: i32, corner: vec3i, channel: i32) {
    var line = 0;
    loop {
        let plane = line / params.kernel_h;
        let in_kernel = vec2i(line - plane * params.kernel_h, plane);
        let y_and_z = corner.yz + in_kernel * vec2i(params.dilation_h, params.dilation_d);
        let line_start = ((image * params.in_d + y_and_z.y) * params.in_h + y_and_z.x) * params.in_w;
        if all(vec2u(y_and_z) < vec2u(vec2i(params.in_h, params.in_d))) {
            var tap = 0;
            loop {
                add_run(line_start, corner.x + tap * params.dilation_w, channel, line * params.kernel_w + tap);
                continuing {
                    tap += RUN_LENGTH;
                    break if tap >= params.kernel_w;
                }
            }
        }
        continuing {
            line++;
            break if line >= params.kernel_d * params.kernel_h;
        }
    }
}

// All sums pass through the first, so that the epilogue is compiled once.
fn store_strip(out_line: i32, first_x: i32, channel: i32) {
    var x = first_x;
    loop {
        let pixel = out_line * params.out_w + x;
        store_out(pixel * params.channels + channel, finished(sums[0], pixel, channel), params.channels - channel);
        unrolled_move_sum_up();
        continuing {
            x++;
            break if x >= min(first_x + STRIP_LENGTH, params.out_w);
        }
    }
}

fn move_sum_up(pixel: i32) {
    sums[pixel - 1] = sums[pixel];
}

// What four channels of the result read from a pixel of the image. The padding is zero.
fn pixel_at(line_start: i32, x: i32, channel: i32) -> Sum {
    let start = (line_start + clamp(x, 0, params.in_w - 1)) * params.in_channels;
    var value: Sum;
    if HAS_MULTIPLIER {
        let multiplier = params.channels / params.in_channels;
        let starts = start + min(vec4(0, 1, 2, 3) + channel, vec4(params.channels - 1)) / multiplier;
        value = Sum(load_image(starts.x).x, load_image(starts.y).x, load_image(starts.z).x, load_image(starts.w).x);
    } else {
        value = load_image(start + channel);
    }
    return select(Sum(), value, u32(x) < u32(params.in_w));
}
