//! Recurrent layers, and the normalizations, reductions and scans along a row.

use tensorlathe_ir::DType;
use tensorlathe_ir::prim::{
    ArgReduce, Cell, CumSum, Float, Fused, LayerNorm, NanOrder, Prim, Reduce, Reduction, Softmax,
};

use crate::harness::{assert_same_as_cpu, random_floats, random_integers, random_size, with_each_tuning};

#[test]
fn recurrence() {
    with_each_tuning(10, |gpu, rng| {
        let steps = rng.usize(1..5);
        let batch = rng.usize(1..5);
        let units = random_size(rng);
        let cell = match rng.usize(..3) {
            0 => Cell::Lstm { clip: Float(rng.choice([0.0, 0.4]).unwrap()) },
            1 => Cell::Gru { resets_after: true },
            _ => Cell::Gru { resets_after: false },
        };
        // The last operand is an LSTM's first cell, or the bias of a GRU's candidate.
        let (gates, last_shape) = match cell {
            Cell::Lstm { .. } => (4, vec![batch, units]),
            Cell::Gru { .. } => (3, vec![units]),
        };
        let shapes = [vec![steps, batch, gates * units], vec![units, gates * units], vec![batch, units], last_shape];
        let operands = shapes.map(|shape| random_floats(rng, &shape));
        assert_same_as_cpu(gpu, Prim::Fused(Fused::Recurrence(cell)), &operands);
    });
}

#[test]
fn rows() {
    with_each_tuning(12, |gpu, rng| {
        let rows = rng.usize(1..9);
        let length = rng.choice([1, 7, 64, 301, 5000]).unwrap();
        let floats = [random_floats(rng, &[rows, 2, length])];
        let scale = random_floats(rng, &[length]);
        let bias = random_floats(rng, &[length]);
        assert_same_as_cpu(gpu, LayerNorm { epsilon: Float(1e-3) }, &[floats[0].clone(), scale, bias]);
        assert_same_as_cpu(gpu, Softmax { log: rng.bool() }, &floats);

        let kind = rng.choice([Reduction::Sum, Reduction::Mean, Reduction::Max, Reduction::Min]).unwrap();
        let axes = rng.choice([vec![2], vec![0, 2], vec![1]]).unwrap();
        assert_same_as_cpu(gpu, Reduce { kind, axes }, &floats);
        let arg_reduce = ArgReduce { largest: rng.bool(), axis: 2, dtype: DType::I64, nan: NanOrder::Wins };
        assert_same_as_cpu(gpu, arg_reduce, &floats);

        let integers = [random_integers(rng, DType::I32, &[rows, length], 1000)];
        assert_same_as_cpu(gpu, Reduce { kind: Reduction::Sum, axes: vec![1] }, &integers);
        assert_same_as_cpu(gpu, CumSum { axis: 1, exclusive: rng.bool(), reverse: rng.bool() }, &integers);
    });
}
