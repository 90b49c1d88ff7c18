// The dot product of two words of four signed bytes, for a WGSL that lacks `packed_4x8_integer_dot_product`.
//
// This file stands alone.

fn packed_dot(a: i32, b: i32) -> i32 {
    return dot(signed_bytes(a), signed_bytes(b));
}

fn signed_bytes(word: i32) -> vec4i {
    return bitcast<vec4i>(vec4(bitcast<u32>(word)) << vec4(24u, 16u, 8u, 0u)) >> vec4(24u);
}
