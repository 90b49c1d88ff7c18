// The dot product of two words of four signed bytes, as one instruction of most GPUs.
//
// This file stands alone.

fn packed_dot(a: i32, b: i32) -> i32 {
    return dot4I8Packed(bitcast<u32>(a), bitcast<u32>(b));
}
