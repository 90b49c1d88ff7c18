// Finds the index of each row's first extreme. A row is one invocation's.
//
// Prelude: Scalar, IS_FLOAT, SEEKS_LARGEST and NAN_ORDER; the buffers `x` and `out`; params.worst.
// Other files: rows.wgsl.

const NAN_WINS = 0;
const NAN_LOSES = 1;
// Nothing beats a NaN that comes first, and a later one beats nothing.
const NAN_IS_UNORDERED = 2;

// WGSL may assume that there is no NaN, so it is told by its bits.
fn is_nan(value: Scalar) -> bool {
    return IS_FLOAT && (bitcast<u32>(value) & 0x7fffffffu) > 0x7f800000u;
}

fn process_row(row: i32, start: i32, lane: i32) {
    var best_index = 0;
    var extreme = x[start];
    if IS_FLOAT && NAN_ORDER == NAN_LOSES {
        extreme = Scalar(params.worst);
    }
    for (var i = 0; i < params.length; i++) {
        let value = x[start + i * params.inner];
        if is_nan(value) {
            if NAN_ORDER == NAN_WINS || (NAN_ORDER == NAN_IS_UNORDERED && i == 0) {
                best_index = i;
                break;
            }
            continue;
        }
        if select((value < extreme), (value > extreme), SEEKS_LARGEST) {
            best_index = i;
            extreme = value;
        }
    }
    out[row] = best_index;
}
