// Work along the middle axis of [outer, length, inner]. A row is one invocation's, or with `together` one workgroup's.
@if(together) var<workgroup> partial: array<f32, WORKGROUP>;
@if(together) const STEP = WORKGROUP;
@else(together) const STEP = 1;

fn combine(a: f32, b: f32, kind: i32) -> f32 {
    switch kind {
        case PRODUCT: { return a * b; }
        case LARGEST: { return max(a, b); }
        case SMALLEST: { return min(a, b); }
        default: { return a + b; }
    }
}
const SUM = 0;
const PRODUCT = 1;
const LARGEST = 2;
const SMALLEST = 3;

// Combines the shares of a row's invocations.
fn gathered(share: f32, first: i32, kind: i32) -> f32 {
    @else(together) return share;
    @if(together) partial[first] = share;
    @if(together) for (var half = WORKGROUP / 2; half > 0; half /= 2) {
    @if(together)     workgroupBarrier();
    @if(together)     if first < half { partial[first] = combine(partial[first], partial[first + half], kind); }
    @if(together) }
    @if(together) return workgroupUniformLoad(&partial[0]);
}

fn run(group: i32, lane: i32) {
    @if(together) let row = group;
    @if(together) let first = lane;
    @else(together) let row = group * WORKGROUP + lane;
    @else(together) let first = 0;
    @else(together) if row >= p.count { return; }
    each_row(row, row / p.inner * p.length * p.inner + row % p.inner, first);
}

