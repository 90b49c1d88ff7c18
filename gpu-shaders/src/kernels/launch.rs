//! Picks the kernel for a task, and makes room for its results.

use tensorlathe_ir::DType;
use tensorlathe_ir::prim::{Activation, Fused, Prim};
use tensorlathe_runtime::{ConcreteType, DeviceTensor, Geometry, Program, Task, View};

use super::finish::{Epilogue, Finish};
use super::movement::{all_dense, dense};
use super::support::supports;
use super::{attention, elementwise, gemm, integer, movement, packed, recurrence, rotary, rows, search, window};
use crate::device::Device;
use crate::device::weights::weights_of;

/// A window's coordinates must stay below this, to fit a shader's integers.
const COORDINATE_LIMIT: i64 = 1 << 29;

/// Queues the kernels for a task, and gives the tensors that they will fill.
pub fn launch(
    device: &Device,
    task: &Task,
    operands: &[DeviceTensor],
    results: &[ConcreteType],
) -> Option<Vec<DeviceTensor>> {
    let (operands, epilogue) = task.split(operands);
    let (dtype, shape) = results.first()?;
    match task {
        Task::Elementwise(program) => {
            let out = device.allocate(*dtype, shape)?;
            elementwise::launch(device, program, operands, &out)?;
            Some(vec![out])
        }
        Task::Op(op) | Task::WithEpilogue { op, .. } => {
            let dtypes: Vec<DType> = operands.iter().map(|operand| operand.dtype).collect();
            if !supports(op, &dtypes) {
                return None;
            }
            let epilogue = epilogue.map(|(program, operands)| Epilogue { program, operands });
            launch_op(op, &Call { device, operands, results }, epilogue)
        }
    }
}

fn launch_op(op: &Prim, call: &Call, epilogue: Option<Epilogue>) -> Option<Vec<DeviceTensor>> {
    let Call { device, operands, results } = *call;
    let first = &operands[0];
    let (_, shape) = &results[0];
    let geometry = || Geometry::of(op, &first.shape, shape).filter(has_small_coordinates);
    match op {
        Prim::Unary(_)
        | Prim::Binary(_)
        | Prim::Select(_)
        | Prim::Cast(_)
        | Prim::Quantize(_)
        | Prim::Dequantize(_) => {
            let program = Program::single(op, operands.len());
            call.compute(&|out| elementwise::launch(device, &program, operands, out))
        }

        Prim::Reshape(_) => Some(vec![movement::reshape(device, first, shape)?]),
        Prim::Transpose(_) | Prim::Broadcast(_) | Prim::Slice(_) => Some(vec![movement::restride(op, first, shape)?]),
        Prim::Tile(_) | Prim::DepthToSpace(_) => {
            call.fill(&|out| movement::copy(device, &dense(device, first)?, View::of(op, &first.shape, shape)?, out))
        }
        Prim::Concat(op) => call.fill(&|out| movement::concat(device, operands, op.axis, 0, out)),
        Prim::Pad(op) => call.fill(&|out| movement::pad(device, op, &all_dense(device, operands)?, out)),
        Prim::Gather(op) => match weights_of(first) {
            Some(table) => call.compute_on_dense(&|x, out| packed::gather(device, table, &x[1], out)),
            None => {
                call.fill(&|out| movement::gather(device, &all_dense(device, operands)?, op.axis..op.axis + 1, out))
            }
        },
        Prim::GatherNd(_) => {
            let indexed_axes = *operands[1].shape.last()?;
            call.fill(&|out| movement::gather(device, &all_dense(device, operands)?, 0..indexed_axes, out))
        }
        Prim::Resize(op) => call.compute_on_dense(&|x, out| movement::resize(device, op, &x[0], out)),

        Prim::Reduce(op) => call.compute_on_dense(&|x, out| rows::reduce(device, op, &x[0], out)),
        Prim::ArgReduce(op) => call.compute_on_dense(&|x, out| rows::arg_reduce(device, op, &x[0], out)),
        Prim::CumSum(op) => call.compute_on_dense(&|x, out| rows::cumsum(device, op, &x[0], out)),
        Prim::Softmax(op) => call.compute_on_dense(&|x, out| rows::softmax(device, op, &x[0], out)),
        Prim::LayerNorm(op) => call.compute_on_dense(&|x, out| rows::layer_norm(device, op, x, out)),

        Prim::MatMul(op) => {
            let finish = Finish { bias: operands.get(2), activation: op.activation, epilogue };
            call.compute(&|out| gemm::matmul(device, operands, finish, out))
        }
        Prim::Conv(op) => call.compute_on_dense(&|x, out| {
            let geometry = geometry()?;
            let finish = Finish { bias: x.get(2), activation: op.activation, epilogue };
            if geometry.is_depthwise() {
                window::depthwise(device, &geometry, x, finish, out)
            } else {
                gemm::conv(device, &geometry, x, finish, out)
            }
        }),
        Prim::ConvTranspose(_) => call.compute_on_dense(&|x, out| {
            let finish = Finish { bias: x.get(2), activation: Activation::None, epilogue };
            gemm::conv(device, &geometry()?, x, finish, out)
        }),
        Prim::Pool(op) => call.compute_on_dense(&|x, out| window::pool(device, &geometry()?, op.kind, &x[0], out)),

        Prim::TopK(_) => {
            let outs = call.allocate_results()?;
            search::top_k(device, &dense(device, first)?, &outs[0], &outs[1])?;
            call.rounded(outs)
        }
        Prim::Scatter(op) => call.compute_on_dense(&|x, out| search::scatter(device, op, x, out)),
        Prim::Fused(Fused::Histogram { .. }) => call.compute_on_dense(&|x, out| search::histogram(device, x, out)),

        Prim::Attention(op) => Some(vec![attention::launch(device, op, operands, shape)?]),
        Prim::RmsNorm(op) => call.compute_on_dense(&|x, out| rows::rms_norm(device, op, x, out)),
        Prim::Rotary(op) => call.compute(&|out| rotary::launch(device, op, operands, out)),
        // The session does this with `cache::write`, since it knows whether the cache must be copied first.
        Prim::CacheWrite(_) => None,
        Prim::Fused(Fused::Integer(op)) => {
            let geometry =
                op.float_op().and_then(|op| Geometry::of(op, &first.shape, shape)).filter(has_small_coordinates);
            call.fill(&|out| integer::launch(device, op, geometry.as_ref(), operands, epilogue, out))
        }
        Prim::Fused(Fused::Recurrence(cell)) => recurrence::launch(device, *cell, operands, shape),

        Prim::Fused(
            Fused::Lstm { .. }
            | Fused::Gru { .. }
            | Fused::Log1p
            | Fused::Fence
            | Fused::Watch(_)
            | Fused::Slopes
            | Fused::Target(_),
        )
        | Prim::Fourier(_)
        | Prim::Const(_)
        | Prim::Opaque(_)
        | Prim::If(_)
        | Prim::While(_)
        | Prim::Sizes(_)
        | Prim::Bind(_)
        | Prim::Iota(_)
        | Prim::NonZero(_)
        | Prim::Unique(_)
        | Prim::Lookup(_)
        | Prim::Suppress(_)
        | Prim::Random(_) => None,
    }
}

fn has_small_coordinates(geometry: &Geometry) -> bool {
    geometry.axes.iter().all(|axis| {
        // A strip of pixels may reach past the end of its line.
        let farthest = axis.reach(axis.output + window::STRIP_LENGTH, axis.kernel);
        farthest.max(axis.before.abs()) < COORDINATE_LIMIT
    })
}

/// Fills the tensor that it is given.
type Kernel<'a> = &'a dyn Fn(&DeviceTensor) -> Option<()>;
/// The same for a kernel that cannot follow strides, which is first given its operands with their elements in order.
type DenseKernel<'a> = &'a dyn Fn(&[DeviceTensor], &DeviceTensor) -> Option<()>;

/// One op's operands, and the types and shapes of its results.
struct Call<'a> {
    device: &'a Device,
    operands: &'a [DeviceTensor],
    results: &'a [ConcreteType],
}

impl Call<'_> {
    fn allocate_results(&self) -> Option<Vec<DeviceTensor>> {
        self.results.iter().map(|(dtype, shape)| self.device.allocate(*dtype, shape)).collect()
    }

    /// Runs a kernel that only moves elements, so that its result needs no rounding.
    fn fill(&self, kernel: Kernel) -> Option<Vec<DeviceTensor>> {
        let outs = self.allocate_results()?;
        kernel(&outs[0])?;
        Some(outs)
    }

    fn compute(&self, kernel: Kernel) -> Option<Vec<DeviceTensor>> {
        self.rounded(self.fill(kernel)?)
    }

    fn compute_on_dense(&self, kernel: DenseKernel) -> Option<Vec<DeviceTensor>> {
        self.compute(&|out| kernel(&all_dense(self.device, self.operands)?, out))
    }

    /// Kernels compute in `f32`, so a first result of a 16-bit type is rounded afterwards.
    fn rounded(&self, outs: Vec<DeviceTensor>) -> Option<Vec<DeviceTensor>> {
        elementwise::round(self.device, &outs[0])?;
        Some(outs)
    }
}
