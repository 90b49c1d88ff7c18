// Pads a tensor. An item is an Element of `out`: one word, or a vector of four. Axes count from the innermost.
//
// Prelude: Element, MODE and HAS_FILL; the buffers `x` and `out`, and `load_fill`;
// `axis_length`, `padded_length`, `padding_before` and `axis_stride`, each of an axis.
// The prelude's `unrolled_f(...)` calls f(index, ...) for each index of a loop.

const CONSTANT = 0;
const EDGE = 1;
const WRAP = 2;
const REFLECT = 3;
const SYMMETRIC = 4;

// The item's index, less the axes that have been followed.
var<private> outer_index: i32;
// Where those axes lead in `x`, and whether they all stay within it.
var<private> position: i32;
var<private> is_inside: bool;

fn run_item(index: i32) {
    outer_index = index;
    position = 0;
    is_inside = true;
    unrolled_follow_axis();
    if HAS_FILL && !is_inside {
        out[index] = Element(load_fill(0));
    } else {
        out[index] = x[position];
    }
}

fn follow_axis(axis: i32) {
    let length = axis_length(axis);
    let coordinate = source_coordinate(outer_index % padded_length(axis) - padding_before(axis), length);
    outer_index /= padded_length(axis);
    position += coordinate * axis_stride(axis);
    is_inside &= u32(coordinate) < u32(length);
}

// Takes a coordinate in the padding back into the input, unless the padding is a constant.
fn source_coordinate(coordinate: i32, length: i32) -> i32 {
    if MODE == EDGE {
        return clamp(coordinate, 0, length - 1);
    }
    if MODE == WRAP {
        return modulo(coordinate, length);
    }
    if MODE == REFLECT {
        let phase = modulo(coordinate, max(2 * length - 2, 1));
        return min(phase, 2 * length - 2 - phase);
    }
    if MODE == SYMMETRIC {
        let phase = modulo(coordinate, 2 * length);
        return min(phase, 2 * length - 1 - phase);
    }
    return coordinate;
}

fn modulo(coordinate: i32, period: i32) -> i32 {
    return (coordinate % period + period) % period;
}
