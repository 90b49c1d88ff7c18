// The exponential of softmax and attention.
//
// This file stands alone.

// exp(x - largest). A mask is often the lowest float, on which the difference, or the product inside exp, overflows.
fn exp_below(x: f32, largest: f32) -> f32 {
    // Below this the result rounds to zero.
    const LEAST = -110.0;
    return exp(select(x - largest, LEAST, x < largest + LEAST));
}
