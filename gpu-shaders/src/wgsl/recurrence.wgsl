// One step of a recurrent layer. An item is one unit of one sequence, and a vector has a component for each gate: an
// LSTM's input, forget, candidate and output, or a GRU's update, reset and candidate.
//
// Prelude: PHASE; `load_candidate_bias`; params.units, step and clip; and these buffers:
// - `inputs`, which have passed their weights, and the recurrent `weights`.
// - `out`, the first output and then each step's.
// - `state`, an LSTM's cell, or the product of a GRU's output and its reset gate.
// Other files: functions.wgsl.

const LSTM = 0;
const GRU_RESET_AFTER = 1;
// A GRU whose reset gate comes before the candidate's weights takes two phases for a step.
const GRU_RESET = 2;
const GRU_OUTPUT = 3;

const GATES = select(3, 4, PHASE == LSTM);

fn run_item(index: i32) {
    let unit = index % params.units;
    let sequence_start = index - unit;
    let step_start = params.step * params.count;
    let previous_position = step_start + index;
    let next_position = previous_position + params.count;

    let input = gate_inputs((step_start + sequence_start) * GATES + unit);
    let recurrent = recurrent_sums(step_start, sequence_start, unit);
    let gates = sigmoid(input + recurrent);

    if PHASE == LSTM {
        let cell = gates.y * state[index] + gates.x * safe_tanh(input + recurrent).z;
        state[index] = select(cell, clamp(cell, -params.clip, params.clip), params.clip > 0.0);
        out[next_position] = gates.w * safe_tanh(vec4f(state[index])).x;
    } else if PHASE == GRU_RESET {
        state[index] = gates.y * out[previous_position];
    } else {
        var candidate: f32;
        if PHASE == GRU_RESET_AFTER {
            candidate = safe_tanh(input + gates.y * (recurrent + load_candidate_bias(unit))).z;
        } else {
            candidate = safe_tanh(input + recurrent).z;
        }
        out[next_position] = gates.x * out[previous_position] + (1.0 - gates.x) * candidate;
    }
}

// `start` is where the first gate's input lies.
fn gate_inputs(start: i32) -> vec4f {
    var input = vec4f(inputs[start], inputs[start + params.units], inputs[start + 2 * params.units], 0.0);
    if GATES == 4 {
        input.w = inputs[start + 3 * params.units];
    }
    return input;
}

// The product of a sequence's previous output and one unit's weights.
fn recurrent_sums(step_start: i32, sequence_start: i32, unit: i32) -> vec4f {
    var sums = vec4f();
    for (var k = 0; k < params.units; k++) {
        var factors = vec4f(out[step_start + sequence_start + k]);
        if PHASE == GRU_OUTPUT {
            factors.z = state[sequence_start + k];
        }
        let start = k * GATES * params.units + unit;
        sums.x += factors.x * weights[start];
        sums.y += factors.y * weights[start + params.units];
        sums.z += factors.z * weights[start + 2 * params.units];
        if GATES == 4 {
            sums.w += factors.w * weights[start + 3 * params.units];
        }
    }
    return sums;
}
