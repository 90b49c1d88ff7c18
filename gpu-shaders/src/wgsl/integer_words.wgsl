// Packs runs of bytes, which the device holds in 32 bits each, into words of four signed bytes. Each run is padded to
// whole words with the zero point, and a last word holds nothing else. An item is a word of `out`.
//
// Prelude: FLIPPED_BITS, which make a word signed; the buffers `x` and `out`; `run_start(run)` and `load_zero_point`;
// params.count, run_length, run_words and step.

fn run_item(index: i32) {
    var bytes = vec4(load_zero_point(0));
    if index < params.count - 1 {
        let run = index / params.run_words;
        let positions = 4 * (index - run * params.run_words) + vec4(0, 1, 2, 3);
        let places = run_start(run) + min(positions, vec4(params.run_length - 1)) * params.step;
        let loaded = vec4(x[places.x], x[places.y], x[places.z], x[places.w]);
        bytes = select(bytes, loaded, positions < vec4(params.run_length));
    }
    let placed = (bitcast<vec4u>(bytes) & vec4(0xffu)) << vec4(0u, 8u, 16u, 24u);
    out[index] = bitcast<i32>(placed.x | placed.y | placed.z | placed.w) ^ FLIPPED_BITS;
}
