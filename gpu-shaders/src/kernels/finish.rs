//! What a convolution, a matrix product or a pooling does with its sums, in the same shader.

use tensorlathe_ir::prim::Activation;
use tensorlathe_runtime::{DeviceTensor, Program};

use super::elementwise;
use super::movement::dense;
use crate::device::Device;
use crate::shader::{Shader, scalar_type, wgsl};

/// The elementwise ops that follow a convolution or matmul, and their operands other than its result.
#[derive(Clone, Copy)]
pub struct Epilogue<'a> {
    pub program: &'a Program,
    pub operands: &'a [DeviceTensor],
}

/// The steps between a sum of products and the stored result, in their order.
#[derive(Clone, Copy)]
pub struct Finish<'a> {
    pub bias: Option<&'a DeviceTensor>,
    pub activation: Activation,
    pub epilogue: Option<Epilogue<'a>>,
}

impl Finish<'_> {
    pub const NOTHING: Self = Self { bias: None, activation: Activation::None, epilogue: None };

    /// Gives a shader `load_bias(column)`, `store_out`, and `finished(sum, row, column)`, which applies the activation
    /// and the epilogue. A row is one of `out`, along its last axis. With `is_aligned`, columns come in multiples of 4.
    pub fn declare(self, device: &Device, shader: Shader, is_aligned: bool, out: &DeviceTensor) -> Option<Shader> {
        let shader =
            shader.alias("Sum", "Vector").declare("fn completed(sum: Sum, column: i32) -> Vector { return sum; }");
        self.declare_after_completion(device, shader, is_aligned, out)
    }

    /// The same for sums of `i32`, whatever the result's type. The shader must have `completed(sum, column)`.
    pub fn declare_for_integer_sums(
        self,
        device: &Device,
        shader: Shader,
        is_aligned: bool,
        out: &DeviceTensor,
    ) -> Option<Shader> {
        self.declare_after_completion(device, shader.alias("Sum", "vec4i"), is_aligned, out)
    }

    fn declare_after_completion(
        self,
        device: &Device,
        shader: Shader,
        is_aligned: bool,
        out: &DeviceTensor,
    ) -> Option<Shader> {
        let mut shader = shader
            .with(wgsl!("finish"))
            .alias("Scalar", scalar_type(out.dtype))
            .constant("IS_FLOAT", out.dtype.is_float());
        shader = match self.bias {
            Some(bias) => shader.vector_input("bias", is_aligned, &dense(device, bias)?),
            None => shader.optional_input("bias", "Sum", None),
        };

        let (low, high) = self.activation.bounds();
        shader = with_bound(shader, "low", low);
        shader = with_bound(shader, "high", high);
        shader = shader.vector_output(is_aligned, out);

        match self.epilogue {
            Some(Epilogue { program, operands }) => {
                elementwise::declare_epilogue(device, shader, program, operands, is_aligned, out)
            }
            None => Some(shader.declare("fn chain(sum: Vector, row: i32, column: i32) -> Vector { return sum; }")),
        }
    }
}

/// Declares `params.name` and `params.has_name`. An infinite bound is left out, since WGSL may assume that no value is
/// infinite.
fn with_bound(shader: Shader, name: &str, bound: f32) -> Shader {
    let finite_bound = if bound.is_finite() { bound } else { 0.0 };
    shader.param(format_args!("has_{name}"), bound.is_finite()).float_param(name, finite_bound)
}
