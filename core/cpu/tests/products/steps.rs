//! Runs an op as a session does, with a random bias and epilogue, and compares its result with exact sums.

use fastrand::Rng;
use tensorlathe_cpu::{Argument, Instruction, Program, Task, concrete_results, pack, run_task};
use tensorlathe_ir::prim::{Activation, Binary, Prim, Unary};
use tensorlathe_ir::{Constant, Tensor};

pub fn random(rng: &mut Rng, shape: &[usize]) -> Tensor {
    Tensor::new(shape, (0..shape.iter().product()).map(|_| 2.0 * rng.f32() - 1.0).collect::<Vec<f32>>()).unwrap()
}

pub fn random_activation(rng: &mut Rng) -> Activation {
    [Activation::None, Activation::None, Activation::Relu, Activation::Relu6][rng.usize(..4)]
}

pub fn result_shape(op: &Prim, x: &Tensor, weights: &Constant) -> Vec<usize> {
    concrete_results(op, &[x.ty(), weights.ty()]).unwrap().remove(0).1
}

/// A product, and what it must give before its bias and its activation.
pub struct Case<'a> {
    pub op: &'a Prim,
    pub activation: Activation,
    pub x: &'a Tensor,
    pub weights: &'a Constant,
    pub sums: &'a [f64],
}

impl Case<'_> {
    /// Checks that no element is off by more than 1e-5 of the largest finite sum.
    pub fn check(&self, rng: &mut Rng) {
        let shape = result_shape(self.op, self.x, self.weights);
        let columns = shape[shape.len() - 1];
        let mut operands = vec![self.x.clone()];
        let mut expected = self.sums.to_vec();
        if rng.bool() {
            operands.push(random(rng, &[columns]));
            expected.iter_mut().zip(operands[1].to_floats().iter().cycle()).for_each(|(sum, bias)| *sum += bias);
        }
        let (low, high) = self.activation.bounds();
        expected.iter_mut().for_each(|sum| *sum = sum.clamp(low.into(), high.into()));
        let task = if rng.bool() {
            Task::Op(self.op.clone())
        } else {
            let arity = operands.len() + 1;
            let (epilogue, addend) = random_epilogue(rng, &shape, &mut expected);
            operands.push(addend);
            Task::WithEpilogue { op: self.op.clone(), arity, epilogue }
        };
        let packed = pack(self.op, self.weights).unwrap();
        if packed.is_none() {
            operands.insert(1, self.weights.tensor().unwrap());
        }
        let result = run_task(&task, &operands, packed.as_ref(), &[(self.x.dtype(), shape)]).unwrap().remove(0);
        let largest = self.sums.iter().filter(|sum| sum.is_finite()).fold(1.0, |largest, sum| sum.abs().max(largest));
        assert_eq!(result.count(), expected.len());
        for (position, (got, wanted)) in result.to_floats().into_iter().zip(expected).enumerate() {
            let is_close = got == wanted || (got - wanted).abs() <= 1e-5 * largest || (got.is_nan() && wanted.is_nan());
            assert!(
                is_close,
                "{task:?} of {} and {:?} has {got} at {position}, not {wanted}",
                self.x.ty(),
                self.weights
            );
        }
    }
}

/// A sum with a tensor that may lack the last columns, and maybe one op more. It is applied to `expected`.
fn random_epilogue(rng: &mut Rng, shape: &[usize], expected: &mut [f64]) -> (Program, Tensor) {
    let (&columns, outer) = shape.split_last().unwrap();
    let length = if rng.bool() { columns } else { rng.usize(1..=columns) };
    let addend = random(rng, &[outer, &[length]].concat());
    for (sums, addend) in expected.chunks_mut(columns).zip(addend.to_floats().chunks(length)) {
        sums.iter_mut().zip(addend).for_each(|(sum, addend)| *sum += addend);
    }
    let mut program = Program::single(&Binary::Add.into(), 2);
    if length < columns {
        program.padded.push((1, columns));
    }
    let (last, apply): (Unary, fn(f64) -> f64) = match rng.usize(..3) {
        0 => (Unary::Relu, |x| x.clamp(0.0, f64::INFINITY)),
        1 => (Unary::Abs, f64::abs),
        _ => return (program, addend),
    };
    program.instructions.push(Instruction { op: last.into(), arguments: vec![Argument::Result(0)] });
    expected.iter_mut().for_each(|sum| *sum = apply(*sum));
    (program, addend)
}
