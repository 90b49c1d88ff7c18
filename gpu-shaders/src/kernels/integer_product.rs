//! Matmul and convolution of bytes, with packed dot products. `integer_dot.wgsl` says how zero points are dealt with.

use tensorlathe_ir::prim::{Activation, IntegerProduct, Prim, Rescaling};
use tensorlathe_ir::{DType, Tensor};
use tensorlathe_runtime::{DeviceTensor, Geometry, View, collapse};

use super::alignment::is_aligned_length;
use super::finish::{Epilogue, Finish};
use super::gemm::{Order, Product};
use super::integer::with_byte_range;
use super::movement::{all_dense, dense};
use super::tiling::Operands;
use super::window::{self, Pixels};
use crate::device::Device;
use crate::device::memory::{layout_of, viewed};
use crate::device::weights::weights_of;
use crate::shader::{Shader, wgsl};

const BYTES_IN_WORD: usize = 4;

/// An integer product with its operands.
struct Call<'a> {
    device: &'a Device,
    op: &'a IntegerProduct,
    data: &'a DeviceTensor,
    weights: &'a DeviceTensor,
    zero_point: &'a DeviceTensor,
    multipliers: &'a DeviceTensor,
    bias: &'a DeviceTensor,
    epilogue: Option<Epilogue<'a>>,
    out: &'a DeviceTensor,
}

pub fn launch(
    device: &Device,
    op: &IntegerProduct,
    geometry: Option<&Geometry>,
    x: &[DeviceTensor],
    epilogue: Option<Epilogue>,
    out: &DeviceTensor,
) -> Option<()> {
    let [data, weights, others @ ..] = x else { return None };
    let [zero_point, multipliers, bias] = &all_dense(device, others)?[..] else { return None };
    let channels = *out.shape.last()?;
    let multipliers = &match op.to_bytes {
        Some((Rescaling::Double, _)) => for_each_channel(device, multipliers, [1, channels, 2])?,
        Some((Rescaling::FixedPoint, _)) => for_each_channel(device, multipliers, [2, channels, 1])?,
        _ => for_each_channel(device, multipliers, [1, channels, 1])?,
    };
    let bias = &for_each_channel(device, bias, [1, channels, 1])?;
    let call = Call { device, op, data, weights, zero_point, multipliers, bias, epilogue, out };
    match &op.op {
        Prim::MatMul(_) => call.matmul(),
        Prim::Conv(_) if geometry?.is_depthwise() => call.depthwise(geometry?),
        _ => call.conv(geometry?),
    }
}

/// Words that are `[outer, channels, inner]`. If `x` has them once for all channels, they are repeated.
fn for_each_channel(device: &Device, x: &DeviceTensor, shape: [usize; 3]) -> Option<DeviceTensor> {
    let [outer, _, inner] = shape;
    let given = [outer, x.shape.iter().product::<usize>() / (outer * inner), inner];
    dense(device, &viewed(x.clone(), View::broadcast(&given, &shape)))
}

/// What makes each byte of a word signed, and 128 smaller if it was not.
fn flipped_bits(dtype: DType) -> &'static str {
    if dtype == DType::U8 { "-0x7f7f7f80" } else { "0" }
}

impl Call<'_> {
    fn matmul(&self) -> Option<()> {
        let (base, view) = layout_of(self.data);
        let data = self.in_words(&base, view, Some(self.zero_point))?;
        let (weights, row_words) = self.weights_in_words(1)?;
        let product = Product::of_matmul(self.device, &data, &weights, Order::ByColumn, self.out)?;
        self.multiply(&product, &weights, row_words, data.shape.iter().product())
    }

    fn conv(&self, geometry: &Geometry) -> Option<()> {
        let depth = geometry.in_channels / geometry.groups;
        let pixels = self.data.shape.iter().product::<usize>() / geometry.in_channels;
        let runs = View::dense(&[pixels, geometry.groups, depth]);
        let mut data = self.in_words(&dense(self.device, self.data)?, runs, Some(self.zero_point))?;
        data.shape = vec![pixels, geometry.groups * depth.div_ceil(BYTES_IN_WORD)];
        let (weights, row_words) = self.weights_in_words(geometry.taps())?;
        let product = Product::of_conv(geometry, &data, &weights, Order::ByColumn);
        self.multiply(&product, &weights, row_words, data.shape.iter().product())
    }

    /// Packs the last axis of a view into words. One more word, after those, holds the zero point.
    fn in_words(&self, base: &DeviceTensor, view: View, zero_point: Option<&DeviceTensor>) -> Option<DeviceTensor> {
        let View { mut shape, mut strides, offset } = view;
        let run_length = shape.pop()?;
        let step = strides.pop()?;
        let run_words = run_length.div_ceil(BYTES_IN_WORD);
        let runs = View { shape: shape.clone(), strides, offset };
        let count = runs.count() * run_words + 1;
        let words = self.device.allocate(DType::I32, &[count])?;
        let shader = Shader::new(wgsl!("integer_words"))
            .constant("FLIPPED_BITS", flipped_bits(base.dtype))
            .view("run_start", &collapse(vec![runs])[0])
            .param("run_length", run_length)
            .param("run_words", run_words)
            .param("step", step)
            .optional_input("zero_point", "i32", zero_point)
            .input("x", "i32", base)
            .output("i32", &words);
        self.device.for_each(count, shader)?;
        shape.push(run_words);
        Some(DeviceTensor { shape, ..words })
    }

    /// The weights with a row of words for each column, and the length of such a row. They keep their shape. A constant
    /// lies so already.
    fn weights_in_words(&self, taps: usize) -> Option<(DeviceTensor, usize)> {
        if let Some(packed) = weights_of(self.weights) {
            return Some((self.weights.clone(), packed.row_bytes / BYTES_IN_WORD));
        }
        let shape = &self.weights.shape;
        let &[.., depth, columns] = &shape[..] else { return None };
        let layers = shape.iter().product::<usize>() / (taps * depth * columns);
        let strides = [taps * depth * columns, 1, depth * columns, columns].map(|stride| stride as isize).to_vec();
        let by_column = View { shape: vec![layers, columns, taps, depth], strides, offset: 0 };
        let words = self.in_words(&dense(self.device, self.weights)?, by_column, None)?;
        Some((DeviceTensor { shape: shape.clone(), ..words }, taps * depth.div_ceil(BYTES_IN_WORD)))
    }

    fn multiply(
        &self,
        product: &Product,
        weights: &DeviceTensor,
        row_words: usize,
        padding_position: usize,
    ) -> Option<()> {
        let device = self.device;
        let tiling = product.tiling(device, Operands::Bytes)?;
        let (slabs, flipped_weight_bits) = match weights_of(weights) {
            Some(packed) => (
                packed.slabs.iter().map(|slab| (&slab.words, slab.rows.clone())).collect(),
                flipped_bits(weights.dtype),
            ),
            None => (vec![(weights, 0..product.columns())], "0"),
        };
        let dot = if device.uses_packed_dots() { wgsl!("integer_dot_builtin") } else { wgsl!("integer_dot_unpacked") };
        let signed_by = if self.weights.dtype == DType::U8 { 128 } else { 0 };
        for (words, columns) in slabs {
            let shader = self
                .with_weight_zero_points(tiling.shader(Operands::Bytes, false), signed_by)?
                .with(dot)
                .constant("FLIPPED_WEIGHT_BITS", flipped_weight_bits)
                .param("row_words", row_words)
                .param("padding_position", padding_position)
                .input("a", "i32", product.left_operand())
                .input("weights", "i32", words);
            product.queue(
                device,
                self.finished(shader, is_aligned_length(device, product.columns()))?,
                tiling,
                columns,
            )?;
        }
        Some(())
    }

    /// Each channel has but a few weights, so there is nothing to pack.
    fn depthwise(&self, geometry: &Geometry) -> Option<()> {
        let device = self.device;
        let is_aligned = window::has_aligned_channels(device, geometry);
        let shader = self
            .with_weight_zero_points(window::depthwise_shader(geometry), 0)?
            .optional_input("zero_point", "i32", Some(self.zero_point))
            .vector_input("bytes", is_aligned, &dense(device, self.weights)?)
            .declare(
                "fn load_weights(position: i32) -> vec4i \
                 { return load_bytes(position) - weight_zero_points(position % params.channels); }",
            );
        let shader = self.finished(shader, is_aligned)?;
        window::slide(
            device,
            geometry,
            window::STRIP_LENGTH,
            shader,
            &dense(device, self.data)?,
            Pixels::Less("load_zero_point(0)"),
        )
    }

    /// Declares `weight_zero_points(column)`, which are `lowered_by` less than the op's.
    fn with_weight_zero_points(&self, shader: Shader, lowered_by: i32) -> Option<Shader> {
        let zero_points: Vec<i32> = self.op.weight_zero_points.iter().map(|point| point - lowered_by).collect();
        let first = *zero_points.first()?;
        let mut shader = shader.constant("HAS_WEIGHT_ZERO_POINTS", zero_points.iter().any(|&point| point != 0));
        let value = if zero_points.iter().all(|&point| point == first) {
            shader = shader.param("weight_zero_point", first);
            "vec4(params.weight_zero_point)"
        } else {
            let table = self.device.upload(&Tensor::new(&[zero_points.len()], zero_points).ok()?)?;
            shader = shader.vector_input("zero_point_table", false, &table);
            "load_zero_point_table(column)"
        };
        Some(shader.declare(format_args!("fn weight_zero_points(column: i32) -> vec4i {{ return {value}; }}")))
    }

    /// Completes a shader with all that follows its sums.
    fn finished(&self, shader: Shader, is_aligned: bool) -> Option<Shader> {
        let Self { device, op, bias, epilogue, out, .. } = *self;
        let Some((rescaling, range)) = op.to_bytes else {
            let activation = match &op.op {
                Prim::Conv(conv) => conv.activation,
                Prim::MatMul(matmul) => matmul.activation,
                _ => Activation::None,
            };
            let shader = shader
                .with(wgsl!("integer_to_floats"))
                .vector_input("multipliers", is_aligned, self.multipliers)
                .vector_input("float_bias", is_aligned, bias);
            return Finish { bias: None, activation, epilogue }
                .declare_for_integer_sums(device, shader, is_aligned, out);
        };
        let rescaling = match rescaling {
            Rescaling::Single => "SINGLE",
            Rescaling::Double => "DOUBLE",
            Rescaling::FixedPoint => "FIXED_POINT",
        };
        let shader = with_byte_range(shader, range)
            .with(wgsl!("integer_to_bytes"))
            .constant("RESCALING", rescaling)
            .param("multiplier_count", *out.shape.last()?)
            .vector_input("multipliers", false, &DeviceTensor { dtype: DType::I32, ..self.multipliers.clone() });
        Finish { bias: Some(bias), ..Finish::NOTHING }.declare_for_integer_sums(device, shader, is_aligned, out)
    }
}
