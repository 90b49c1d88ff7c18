//! Reads the weights of a neural network's layers: floats, halves, or codes of 1 to 8 bits with scales or a table.

use tensorlathe_builder::{constant_of, floats_of};
use tensorlathe_format::source::tensor_shape;
use tensorlathe_ir::prim::{Binary, Cast, Gather};
use tensorlathe_ir::{
    Constant, DType, Encoding, Packing, Quantization, Result, StoredForm, Tensor, element_count, list,
};

use crate::network_settings::Settings;
use crate::network_wire::Message;

// The fields of `WeightParams`.
const FLOATS: u32 = 1;
const HALVES: u32 = 2;
const CODES: u32 = 30;
const SIGNED_BYTES: u32 = 31;
const QUANTIZATION: u32 = 40;
// Those of `QuantizationParams`, and of the two messages in it.
const BITS: u32 = 1;
const LINEAR: u32 = 101;
const TABLE: u32 = 102;
const SCALES: u32 = 1;
const OFFSETS: u32 = 2;
const ENTRIES: u32 = 1;

/// How far from a whole step zero may lie, through the rounding of `float32`, and still be a zero point.
const MOST_NUDGE: f32 = 1e-4;

/// The weights in the field `name` of a layer of the kind `op`.
pub fn read(op: &str, name: &str, layer: Settings, stored: &Message) -> Result<Constant> {
    let floats = stored.bytes(FLOATS);
    let halves = stored.bytes(HALVES);
    let codes = stored.bytes(CODES);
    let quantization = stored.part(QUANTIZATION)?;
    let bits = quantization.as_ref().map_or(Ok(8), |quantization| quantization.int(BITS))?;
    ensure!((1..=8).contains(&bits), "a code cannot have {bits} bits");
    let length = floats.len() / 4 + halves.len() / 2 + (codes.len() as u64 * 8 / bits as u64) as usize;
    let shape = tensor_shape(shape_of(op, name, layer).unwrap_or(vec![length as i64]))?;
    let Some(quantization) = quantization.filter(|_| floats.is_empty() && halves.is_empty()) else {
        if halves.is_empty() {
            return Constant::from_bytes(DType::F32, &shape, floats);
        }
        return Constant::from_bytes(DType::F16, &shape, halves)?.cast(DType::F32);
    };

    let signed = stored.bytes(SIGNED_BYTES);
    let codes = match (bits as usize, signed.is_empty()) {
        (_, false) => Constant::from_bytes(DType::I8, &shape, signed)?,
        (8, true) => Constant::from_bytes(DType::U8, &shape, codes)?,
        (bits, true) => narrow_codes(bits, &shape, Constant::from_bytes(DType::U8, &[codes.len()], codes)?)?,
    };
    if let Some(table) = quantization.part(TABLE)? {
        let entries = table.floats(ENTRIES);
        ensure!(entries.len() == 1 << bits, "a table of {} entries does not fit codes of {bits} bits", entries.len());
        let indices = constant_of(Cast { to: DType::I32 }, vec![codes])?;
        return constant_of(
            Gather { axis: 0, wraps: false },
            vec![Tensor::new(&[entries.len()], entries)?.into(), indices],
        );
    }
    let Some(linear) = quantization.part(LINEAR)? else { bail!("its codes have neither scales nor a table") };
    // The scales run along the output's channels.
    let axis = usize::from(op == "Convolution" && name == "weights" && layer.flag("isDeconvolution"));
    scaled(codes, axis, linear.floats(SCALES), linear.floats(OFFSETS))
}

/// The shape that the layer's fields give to some of its weights. Any others are a vector.
fn shape_of(op: &str, name: &str, layer: Settings) -> Option<Vec<i64>> {
    let sizes = |names: &[&str]| names.iter().map(|name| layer.int(name)).collect::<Vec<_>>();
    let groups = layer.int("nGroups").max(1);
    let outputs = layer.int("outputChannels");
    let is_transposed = layer.flag("isDeconvolution");
    Some(match (op, name) {
        ("Convolution", "weights") => {
            let inputs = layer.int("kernelChannels");
            let channels = if is_transposed { vec![inputs, outputs / groups] } else { vec![outputs, inputs] };
            [channels, layer.pair("kernelSize", 3)].concat()
        }
        ("Convolution3D", "weights") => {
            let inputs = layer.int("inputChannels");
            // The specification has the outputs first if it is transposed, but coremltools writes the inputs first.
            let channels = if is_transposed { vec![inputs, outputs / groups] } else { vec![outputs, inputs / groups] };
            [channels, layer.triple("kernel")].concat()
        }
        ("InnerProduct", "weights") => sizes(&["outputChannels", "inputChannels"]),
        ("Embedding", "weights") => sizes(&["outputChannels", "inputDim"]),
        ("EmbeddingND", "weights") => sizes(&["embeddingSize", "vocabSize"]),
        ("BatchedMatMul", "weights") => sizes(&["weightMatrixSecondDimension", "weightMatrixFirstDimension"]),
        ("Convolution" | "Convolution3D" | "InnerProduct" | "Embedding", _) => vec![outputs],
        ("EmbeddingND", _) => sizes(&["embeddingSize"]),
        ("BatchedMatMul", _) => sizes(&["weightMatrixSecondDimension"]),
        ("Batchnorm", _) => sizes(&["channels"]),
        ("LayerNormalization", _) => layer.ints("normalizedShape"),
        ("Bias" | "LoadConstant" | "LoadConstantND", _) => layer.ints("shape"),
        ("Scale", "scale") => layer.ints("shapeScale"),
        ("Scale", _) => layer.ints("shapeBias"),
        _ if name.ends_with("ecursionMatrix") => sizes(&["outputVectorSize"; 2]),
        _ if name.ends_with("Matrix") => sizes(&["outputVectorSize", "inputVectorSize"]),
        _ if name.ends_with("Vector") => sizes(&["outputVectorSize"]),
        _ => return None,
    })
}

/// Codes of fewer than 8 bits, as `uint8`. Those that fit are marked as of 2 or 4 bits, so that a target packs them.
fn narrow_codes(bits: usize, shape: &[usize], bytes: Constant) -> Result<Constant> {
    let needed = (element_count(DType::U8, shape)? as u64 * bits as u64).div_ceil(8);
    ensure!(bytes.count() == needed, "{} codes of {bits} bits do not take {} bytes", list(shape), bytes.count());
    let codes = Constant::encoded(DType::U8, shape, HighestBitFirst { bits }, vec![bytes])?;
    match Packing::of_integers(bits.next_power_of_two().max(2), DType::U8) {
        Some(packing) => Constant::unpacked(packing, shape, codes.packed_bytes(packing)?),
        None => Ok(codes),
    }
}

/// Codes that follow one another in the bytes of the one part, each with its highest bit first.
#[derive(PartialEq)]
struct HighestBitFirst {
    bits: usize,
}

impl Encoding for HighestBitFirst {
    fn decode(&self, parts: &[Tensor], dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let mut bits = parts[0].bytes().iter().flat_map(|byte| (0..8).rev().map(move |place| (byte >> place) & 1));
        let code = |_| bits.by_ref().take(self.bits).fold(0_u8, |code, bit| (code << 1) | bit);
        Tensor::new(shape, (0..element_count(dtype, shape)?).map(code).collect())
    }
}

/// `codes * scales + offsets`. Where zero is a whole code, that is the usual form with zero points.
fn scaled(codes: Constant, axis: usize, scales: Vec<f32>, mut offsets: Vec<f32>) -> Result<Constant> {
    if offsets.is_empty() {
        offsets = vec![0.0; scales.len()];
    }
    let fits = offsets.len() == scales.len() && (scales.len() == 1 || codes.shape().get(axis) == Some(&scales.len()));
    ensure!(fits, "{} scales and {} offsets do not fit {}", scales.len(), offsets.len(), codes.ty());
    let dtype = codes.dtype();
    let (lowest, highest) = dtype.range();
    let zero_point = |(scale, offset): (&f32, &f32)| {
        let exact = -offset / scale;
        let is_whole = (exact - exact.round()).abs() < MOST_NUDGE && (lowest..=highest).contains(&exact.round().into());
        (is_whole && scale.is_normal() && *scale > 0.0).then_some(exact.round() as i64)
    };
    if let Some(zero_points) = scales.iter().zip(&offsets).map(zero_point).collect() {
        let quantization =
            Some(Quantization { dtype, axis: if scales.len() > 1 { axis } else { 0 }, scales, zero_points });
        return floats_of(StoredForm { values: codes, quantization, is_hybrid: dtype == DType::I8 });
    }
    let shape: Vec<usize> =
        (0..codes.shape().len()).map(|other| if other == axis { scales.len() } else { 1 }).collect();
    let steps = constant_of(Cast { to: DType::F32 }, vec![codes])?;
    let products = constant_of(Binary::Mul, vec![steps, Tensor::new(&shape, scales)?.into()])?;
    constant_of(Binary::Add, vec![products, Tensor::new(&shape, offsets)?.into()])
}
