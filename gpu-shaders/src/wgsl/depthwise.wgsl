// Depthwise convolution.
//
// Prelude: `load_bias` and `load_weights`; `add_run`, which is generated so that it loads each pixel once, however many
// of the strip's windows read it.
// Other files: window.wgsl.

fn initial_sum(channel: i32) -> Sum {
    return load_bias(channel);
}

fn weights_at(tap: i32, channel: i32) -> Sum {
    return load_weights(tap * params.channels + channel);
}

// The sums need nothing more.
fn complete_sums(corner: vec3i) {}
