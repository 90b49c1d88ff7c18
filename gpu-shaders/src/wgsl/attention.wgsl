// Softmax(queries * keys * scale + bias) * values, with no matrix of scores: each sum is rescaled whenever a larger
// score turns up. A query's keys are dealt out to SHARERS invocations. Positions in the buffers count vectors of four.
const SHARERS = {{sharers}};
@if(together) var<workgroup> partial: array<vec4f, WORKGROUP>;

@if(together) fn pooled(share: vec4f, lane: i32, is_largest: bool) -> vec4f {
@if(together)     workgroupBarrier();
@if(together)     partial[lane] = share;
@if(together)     workgroupBarrier();
@if(together)     let first = lane / SHARERS * SHARERS;
@if(together)     var all = partial[first];
@if(together)     for (var i = 1; i < SHARERS; i++) { all = select(all + partial[first + i], max(all, partial[first + i]), is_largest); }
@if(together)     return all;
@if(together) }

fn run(group: i32, lane: i32) {
    let index = (group * WORKGROUP + lane) / SHARERS;
    let head = min(index / p.tiles, p.all_heads - 1);
    let first = index % p.tiles * {{tile}};
    let query$q = min(first + $q, p.queries - 1);
    let q$q_$d = queries[queries_head(head) + query$q * p.queries_step + $d] * p.scale;
    @if(bias) let biases$q = bias_head(head) + query$q * p.bias_step;
    var largest$q = -0x1.fffffep127f;
    var total$q = 0.0;
    var sum$q_$v = vec4f();
    let keys_start = keys_head(head);
    let values_start = values_head(head);
    for (var key = lane % SHARERS; key < p.keys; key += SHARERS) {
        let k$d = keys[keys_start + key * p.keys_step + $d];
        let v$v = values[values_start + key * p.values_step + $v];
        let products$q = {{products}};
        @if(bias) let score$q = dot(products$q, vec4f(1.0)) + bias[biases$q + key * p.bias_key];
        @else(bias) let score$q = dot(products$q, vec4f(1.0));
        let larger$q = max(largest$q, score$q);
        let shares$q = vec2f(exp_below(largest$q, larger$q), exp_below(score$q, larger$q));
        largest$q = larger$q;
        total$q = total$q * shares$q.x + shares$q.y;
        sum$q_$v = sum$q_$v * shares$q.x + v$v * shares$q.y;
    }
    @if(together) let factor = exp_below(largest0, pooled(vec4f(largest0), lane, true).x);
    @if(together) total0 = pooled(vec4f(total0 * factor), lane, false).x;
    @if(together) sum0_$v = pooled(sum0_$v * factor, lane, false);
    // The result is laid out by position and then by head, which is how the next layer wants it.
    if lane % SHARERS == 0 && index < p.all_heads * p.tiles {
        let at$q = ((head / p.heads * p.queries + query$q) * p.heads + head % p.heads) * {{vectors}};
        out[at$q + $v] = sum$q_$v / total$q;
    }
}
