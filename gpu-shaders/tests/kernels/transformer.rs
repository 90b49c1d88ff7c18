//! Attention, RMS normalization and rotary embedding.

use fastrand::Rng;
use pollster::block_on;
use tensorlathe_cpu as cpu;
use tensorlathe_gpu::{Gpu, Tuning};
use tensorlathe_ir::prim::{Attention, Float, Prim, RmsNorm, Rotary};
use tensorlathe_ir::{DType, Tensor};
use tensorlathe_runtime::{Accelerator, Task};

use crate::harness::{assert_gives, assert_same_as_cpu, launch, random_floats, random_size, with_each_tuning};

/// A shape in which each axis may be 1.
fn maybe_broadcast(rng: &mut Rng, shape: &[usize]) -> Vec<usize> {
    shape.iter().map(|&size| if rng.u8(..3) == 0 { 1 } else { size }).collect()
}

fn for_each_sequence(rng: &mut Rng, values: std::ops::Range<i32>) -> Tensor {
    let count = rng.usize(1..=2);
    Tensor::new(&[count], (0..count).map(|_| rng.i32(values.clone())).collect()).unwrap()
}

/// Attention on two sequences, with each option about every other time.
fn random_attention(rng: &mut Rng, [queries, keys, depth, width]: [usize; 4]) -> (Attention, Vec<Tensor>) {
    let op = Attention {
        scale: Float(0.7),
        soft_cap: rng.bool().then_some(Float(1.5)),
        behind: rng.bool().then(|| rng.u32(..keys as u32)),
        ahead: rng.bool().then(|| rng.u32(..2)),
        zeroes_blind_queries: true,
        has_mask: rng.bool(),
        has_offsets: rng.bool(),
        has_lengths: rng.bool(),
        has_sinks: rng.bool(),
    };
    let key_heads = rng.choice([1, 2, 6]).unwrap();
    let key_batch = rng.choice([1, 2, 2]).unwrap();
    let shapes = [[2, 6, queries, depth], [key_batch, key_heads, keys, depth], [2, key_heads, keys, width]];
    let mut operands = shapes.map(|shape| random_floats(rng, &shape)).to_vec();
    if op.has_mask {
        let shape = maybe_broadcast(rng, &[2, 6, queries, keys]);
        let dtype = rng.choice([DType::Bool, DType::F32]).unwrap();
        let hidden = if dtype == DType::Bool { 0.0 } else { f64::NEG_INFINITY };
        let entries = random_floats(rng, &shape).to_floats().into_iter().map(|x| if x < -0.5 { hidden } else { x });
        operands.push(Tensor::from_floats(dtype, &shape, entries).unwrap());
    }
    if op.has_offsets {
        operands.push(for_each_sequence(rng, -3..keys as i32));
    }
    if op.has_lengths {
        operands.push(for_each_sequence(rng, keys as i32 / 2..keys as i32 + 3));
    }
    if op.has_sinks {
        operands.push(random_floats(rng, &[6]));
    }
    (op, operands)
}

#[test]
fn attention_with_its_options() {
    with_each_tuning(1, |gpu, rng| {
        for sizes in [[1, 70, 8, 12], [3, 5, 7, 3]] {
            let (op, operands) = random_attention(rng, sizes);
            assert_same_as_cpu(gpu, op, &operands);
        }
    });
}

#[test]
#[ignore = "the slow suite runs it"]
fn attention_at_many_sizes() {
    with_each_tuning(14, |gpu, rng| {
        let features = |rng: &mut Rng| rng.choice([1, 4, 8, 8, 12, 19, 64, 260]).unwrap();
        let sizes = [random_size(rng), rng.choice([1, 5, 64, 131, 300]).unwrap(), features(rng), features(rng)];
        let (op, operands) = random_attention(rng, sizes);
        assert_same_as_cpu(gpu, op, &operands);
    });
}

#[test]
fn one_token_attends_to_a_long_cache_in_spans() {
    let gpu = block_on(Gpu::open_with(Some(Tuning::Hardware))).unwrap();
    let rng = &mut Rng::with_seed(2);
    for keys in [256, 1025] {
        let (op, operands) = random_attention(rng, [1, keys, 32, 20]);
        assert_same_as_cpu(&gpu, op.clone(), &operands);
        let uploaded: Vec<_> = operands.iter().map(|operand| gpu.upload(operand).unwrap()).collect();
        let task = Task::Op(op.into());
        let queue = || launch(&gpu, &task, &uploaded, &[(DType::F32, vec![2, 6, 1, 20])]);
        // A kernel starts over at each shader that is new.
        queue();
        let dispatches_before = gpu.dispatches();
        queue();
        assert_eq!(gpu.dispatches() - dispatches_before, 2, "one for the spans, and one that merges them");
    }
}

#[test]
fn a_query_that_sees_nothing_gives_nan_and_hidden_keys_are_not_read() {
    with_each_tuning(1, |gpu, rng| {
        let op = Prim::from(Attention { has_lengths: true, ..Attention::default() });
        let cache = [[0.5f32; 4], [f32::NAN; 4]].concat().repeat(2);
        let cache = Tensor::new(&[2, 1, 2, 4], cache).unwrap();
        let operands =
            [random_floats(rng, &[2, 1, 1, 4]), cache.clone(), cache, Tensor::new(&[2], vec![0, 1]).unwrap()];
        let uploaded = operands.map(|operand| gpu.upload(&operand).unwrap());
        let results = launch(gpu, &Task::Op(op), &uploaded, &[(DType::F32, vec![2, 1, 1, 4])]);
        let result = block_on(gpu.download(&results)).unwrap()[0].to_floats();
        assert!(result[..4].iter().all(|x| x.is_nan()) && result[4..] == [0.5; 4], "{result:?}");
    });
}

#[test]
fn sixteen_bit_attention_is_rounded_once() {
    with_each_tuning(1, |gpu, rng| {
        let op = Prim::from(Attention { ahead: Some(0), ..Attention::default() });
        let operands = [0; 3].map(|_| random_floats(rng, &[1, 2, 9, 8]).cast(DType::F16).unwrap());
        let expected = cpu::eval(&op, &operands).unwrap();
        assert_gives(gpu, &Task::Op(op), &operands, &[expected], 5e-4);
    });
}

#[test]
fn rms_norm_and_rotary() {
    with_each_tuning(8, |gpu, rng| {
        let length = rng.choice([1, 7, 64, 301, 5000]).unwrap();
        let operands = [random_floats(rng, &[3, 2, length]), random_floats(rng, &[length])];
        assert_same_as_cpu(gpu, RmsNorm { epsilon: Float(1e-3) }, &operands);

        let pairs = random_size(rng);
        let unrotated = rng.choice([0, 0, 3]).unwrap();
        let table = [maybe_broadcast(rng, &[2, 3, 5]), vec![pairs]].concat();
        let operands = [&[2, 3, 5, 2 * pairs + unrotated][..], &table, &table].map(|shape| random_floats(rng, shape));
        assert_same_as_cpu(gpu, Rotary { interleaved: rng.bool() }, &operands);
    });
}
