// One step of a recurrent layer, for one unit of one sequence. `out` holds the first output and then each step's, and
// `kept` an LSTM's cell, or the product of a GRU's output and reset gate if that comes before the candidate's weights.
fn run(group: i32, lane: i32) {
    let index = group * WORKGROUP + lane;
    if index >= p.count { return; }
    let unit = index % p.units;
    let row = index - unit;
    let before = p.step * p.count;
    let width = {{gates}} * p.units;
    var input = F();
    input[$g] = inputs[(before + row) * {{gates}} + $g * p.units + unit];
    var sums = F();
    for (var k = 0; k < p.units; k++) {
        var factors = F(out[before + row + k]);
        @if(reset_output) factors.z = kept[row + k];
        sums[$g] += factors[$g] * weights[k * width + $g * p.units + unit];
    }
    let gates = sigmoid(input + sums);
    @if(lstm) let cell = gates.y * kept[index] + gates.x * safe_tanh(input + sums).z;
    @if(lstm) kept[index] = select(cell, clamp(cell, -p.clip, p.clip), p.clip > 0.0);
    @if(lstm) out[before + p.count + index] = gates.w * safe_tanh(F(kept[index])).x;
    @if(reset) kept[index] = gates.y * out[before + index];
    @if(reset_output) let candidate = safe_tanh(input + sums).z;
    @if(reset_after) let candidate = safe_tanh(input + gates.y * (sums + late_bias[unit])).z;
    @if(gru) out[before + p.count + index] = gates.x * out[before + index] + (1.0 - gates.x) * candidate;
}
