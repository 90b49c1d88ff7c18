// Combines the shares of a workgroup's invocations in pairs, through workgroup memory.
//
// Prelude: Scalar and WORKGROUP_SIZE.
// Other files: combine.wgsl.

var<workgroup> shares: array<Scalar, WORKGROUP_SIZE>;

fn combine_lanes(share: Scalar, lane: i32, kind: i32) -> Scalar {
    shares[lane] = share;
    for (var half = WORKGROUP_SIZE / 2; half > 0; half /= 2) {
        workgroupBarrier();
        if lane < half {
            shares[lane] = combine(shares[lane], shares[lane + half], kind);
        }
    }
    return workgroupUniformLoad(&shares[0]);
}
