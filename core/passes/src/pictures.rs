//! Puts a picture's scaling and the order of its channels into a graph, whose input then takes plain levels.

use serde::{Deserialize, Serialize};
use tensorlathe_builder::Builder;
use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{DType, Graph, Quantization, Result, Tensor, Type, ValueId};

use crate::quantized::only_moves;
use crate::widen::copy_nodes;

/// An input with a shorter side than this is unlikely to be meant for pictures.
const LEAST_SIDE: i64 = 4;
const BRIGHTEST_LEVEL: f64 = 255.0;

/// How a picture's levels, from 0 to 255, become the numbers that a model takes: `(level - mean) / std`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PictureScaling {
    /// One number, or one for each channel in the model's order.
    pub mean: Vec<f32>,
    /// Likewise.
    pub std: Vec<f32>,
    /// Whether the model's channels are blue, green and red, in that order.
    pub bgr: bool,
}

impl Default for PictureScaling {
    /// From 0 to 1.
    fn default() -> Self {
        Self { mean: vec![0.0], std: vec![255.0], bgr: false }
    }
}

/// The input of a graph that takes pictures.
#[derive(Clone, Copy, Debug)]
pub struct PictureInput {
    /// Among the graph's inputs.
    pub position: usize,
    pub channel_axis: usize,
    /// 1 or 3.
    pub channels: usize,
}

/// The inputs that have the shape of a picture, or of a batch of them. Those in colour come first.
pub fn picture_inputs(graph: &Graph) -> Vec<PictureInput> {
    let mut inputs = Vec::new();
    for (position, port) in graph.given_inputs().iter().enumerate() {
        let sizes: Vec<Option<i64>> = graph.ty(port.value).dims.iter().map(|dim| dim.known()).collect();
        let (channel_axis, channels, sides) = match sizes[..] {
            [_, height, width, Some(channels @ (1 | 3))] => (3, channels, [height, width]),
            [_, Some(channels @ (1 | 3)), height, width] => (1, channels, [height, width]),
            [height, width, Some(3)] if height.is_some() == width.is_some() => (2, 3, [height, width]),
            [Some(3), height, width] if height.is_some() == width.is_some() => (0, 3, [height, width]),
            _ => continue,
        };
        if sides.iter().flatten().all(|&side| side >= LEAST_SIDE) {
            let place = if channels == 3 { inputs.partition_point(PictureInput::has_colour) } else { inputs.len() };
            inputs.insert(place, PictureInput { position, channel_axis, channels: channels as usize });
        }
    }
    inputs
}

/// The input that a scaling is for.
pub fn picture_input(graph: &Graph) -> Option<PictureInput> {
    picture_inputs(graph).first().copied()
}

impl PictureInput {
    fn has_colour(&self) -> bool {
        self.channels == 3
    }
}

impl PictureScaling {
    /// Fails unless the numbers suit a picture of so many channels.
    #[doc(hidden)]
    pub fn check(&self, channels: usize) -> Result<()> {
        for (name, numbers) in [("mean", &self.mean), ("std", &self.std)] {
            let count = numbers.len();
            ensure_option!(
                count == 1 || count == channels,
                "the {name} has {count} numbers, and the picture has {channels} channels"
            );
            ensure_option!(numbers.iter().all(|number| number.is_finite()), "the {name} must be finite");
        }
        ensure_option!(self.std.iter().all(|deviation| deviation.is_normal()), "the std must not be 0");
        ensure_option!(!self.bgr || channels == 3, "a grey picture has no blue channel to put first");
        Ok(())
    }

    /// The levels, with red first, of the picture that is nearest to the model's input `scaled`.
    #[doc(hidden)]
    pub fn levels_of(&self, scaled: &Tensor, input: PictureInput, dtype: DType) -> Result<Tensor> {
        let values = scaled.to_floats();
        let levels = (0..values.len()).map(|index| {
            let source = self.counterpart(scaled, input, index);
            let [mean, std] = self.of_element(scaled, input, source);
            (values[source] * std + mean).round().clamp(0.0, BRIGHTEST_LEVEL)
        });
        Tensor::from_floats(DType::F32, scaled.shape(), levels)?.cast(dtype)
    }

    /// The model's input for a picture of these `levels`.
    #[doc(hidden)]
    pub fn scaled(&self, levels: &Tensor, input: PictureInput, dtype: DType) -> Result<Tensor> {
        let values = levels.to_floats();
        let scaled = (0..values.len()).map(|index| {
            let [mean, std] = self.of_element(levels, input, index);
            (values[self.counterpart(levels, input, index)] - mean) / std
        });
        Tensor::from_floats(dtype, levels.shape(), scaled)
    }

    /// The mean and the deviation for an element of the model's input.
    fn of_element(&self, tensor: &Tensor, input: PictureInput, index: usize) -> [f64; 2] {
        let channel = index / channel_stride(tensor, input) % input.channels;
        [&self.mean, &self.std].map(|numbers| numbers[channel % numbers.len()].into())
    }

    /// Where an element lies in the other order of the channels.
    fn counterpart(&self, tensor: &Tensor, input: PictureInput, index: usize) -> usize {
        let stride = channel_stride(tensor, input);
        let channel = index / stride % input.channels;
        if self.bgr { index - channel * stride + (input.channels - 1 - channel) * stride } else { index }
    }
}

fn channel_stride(tensor: &Tensor, input: PictureInput) -> usize {
    tensor.shape().iter().skip(input.channel_axis + 1).product()
}

/// The graph with an input that takes `float32` levels, with red first, and scales them itself.
#[inline(never)]
pub fn taking_levels(graph: &Graph, input: PictureInput, scaling: &PictureScaling) -> Result<Graph> {
    let port = &graph.inputs[input.position];
    let ty = graph.ty(port.value);
    ensure_option!(ty.dtype.is_float(), "the input \"{}\" is {} already, so it takes no scaling", port.name, ty.dtype);
    with_input(graph, input.position, DType::F32, &|b, levels| {
        let by_channel = |numbers: Vec<f32>| -> Result<ValueId> {
            if numbers.iter().all(|&number| number == numbers[0]) {
                return b.scalar(DType::F32, numbers[0].into());
            }
            let vector = b.constant(Tensor::new(&[numbers.len()], numbers)?);
            b.lay_along(vector, input.channel_axis, ty.rank())
        };
        let ordered = if scaling.bgr { b.reverse(levels, &[input.channel_axis])? } else { levels };
        let centred = b.sub(ordered, by_channel(scaling.mean.clone())?)?;
        // Runtimes multiply integers, and do not divide them.
        let scaled = b.mul(centred, by_channel(scaling.std.iter().map(|deviation| deviation.recip()).collect())?)?;
        b.cast(scaled, ty.dtype)
    })
}

/// A graph that takes levels, quantized since or not, with `uint8` ones in their place.
///
/// For a runtime that cannot cast bytes, they are dequantized with a scale of 1.
#[inline(never)]
pub fn taking_bytes(graph: &Graph, position: usize, casts_bytes: bool) -> Result<Graph> {
    let input = graph.inputs[position].value;
    let as_bytes = Quantization::single(DType::U8, 1.0, 0);
    let takes_floats = graph.ty(input).dtype.is_float();
    // A `Dequantize` and a `Quantize` become one op on integers, so a device needs no floats.
    with_input(graph, position, DType::U8, &|b, bytes| match first_quantization(graph, input) {
        Some(quantization) if takes_floats => b.fake_quantize(b.dequantize(bytes, &as_bytes)?, &quantization),
        Some(quantization) if quantization == as_bytes => Ok(bytes),
        Some(quantization) => b.quantize(b.dequantize(bytes, &as_bytes)?, &quantization),
        None if !takes_floats => bail!("the picture's input has no scale"),
        None if casts_bytes => b.cast(bytes, DType::F32),
        None => b.dequantize(bytes, &as_bytes),
    })
}

/// How an input is quantized, once its channels have perhaps been moved.
fn first_quantization(graph: &Graph, input: ValueId) -> Option<Quantization> {
    let mut moved = input;
    for node in graph.live_nodes() {
        if node.operands.first() != Some(&moved) {
            continue;
        }
        if matches!(node.op, Prim::Quantize(_) | Prim::Dequantize(_)) {
            return Quantization::of(graph.constant(node.operands[1])?, graph.constant(node.operands[2])?);
        }
        moved = *node.results.first().filter(|_| only_moves(&node.op, None))?;
    }
    None
}

/// The graph with another type for one input. `prepare` makes the old input of the new one.
fn with_input(
    graph: &Graph,
    position: usize,
    dtype: DType,
    prepare: &dyn Fn(&Builder, ValueId) -> Result<ValueId>,
) -> Result<Graph> {
    let b = Builder::after(graph);
    let mut inputs = Vec::new();
    for (index, port) in graph.inputs.iter().enumerate() {
        let ty = graph.ty(port.value);
        inputs.push(b.input(&port.name, Type::new(if index == position { dtype } else { ty.dtype }, ty.dims.clone())));
    }
    b.set_origin(graph.inputs[position].name.as_str().into());
    inputs[position] = prepare(&b, inputs[position])?;
    let outputs = copy_nodes(&b, graph, inputs, |node, operands| b.emit_all(node.op.clone(), operands))?;
    let mut changed = b.finish(outputs);
    changed.states = graph.states.clone();
    Ok(changed)
}
