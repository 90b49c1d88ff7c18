// The ways in which a reduction or a scatter combines two values.
//
// Prelude: Scalar.

const SUM = 0;
const PRODUCT = 1;
const LARGEST = 2;
const SMALLEST = 3;
const LATEST = 4;

fn combine(a: Scalar, b: Scalar, kind: i32) -> Scalar {
    switch kind {
        case PRODUCT: { return a * b; }
        case LARGEST: { return max(a, b); }
        case SMALLEST: { return min(a, b); }
        case LATEST: { return b; }
        default: { return a + b; }
    }
}
