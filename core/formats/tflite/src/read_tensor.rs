//! Reads one of a subgraph's tensors: its type, its quantization and any data that it has.

use bytes::Bytes;
use tensorlathe_format::flatbuffer::Table;
use tensorlathe_format::source::{Size, Stored, StoredQuantization, Value, tensor_shape};
use tensorlathe_ir::{Constant, DType, FileRange, Result, Tensor};

use crate::schema::{self, quantization, tensor};
use crate::sparse;

pub fn read_tensor(position: usize, table: Table, buffers: &[FileRange]) -> Result<Value> {
    let mut name = table.text(tensor::NAME)?;
    if name.is_empty() {
        name = format!("tensor_{position}");
    }
    let dtype = schema::dtype_of(table.scalar(tensor::DTYPE, 0)?);
    // A tensor with free sizes has a signature, with -1 for them. Its shape then holds their defaults.
    let sizes = table.vector::<i32>(tensor::SHAPE)?;
    let signature = table.vector::<i32>(tensor::SIGNATURE)?;
    let declared_sizes = if signature.is_empty() { &sizes } else { &signature };
    let shape = declared_sizes.iter().map(|&size| Size::of_number(size.into())).collect();
    let quantization = read_quantization(table, dtype)?;
    let storage = Storage {
        sparsity: table.table(tensor::SPARSITY)?,
        is_variable: table.scalar(tensor::IS_VARIABLE, 0u8)? != 0,
        buffer: table.scalar(tensor::BUFFER, 0u32)? as usize,
    };
    let constant =
        storage.constant(dtype, &sizes, buffers).map_err(|error| error.within(format!("tensor \"{name}\"")))?;
    let stored = Stored { dtype: Some(dtype), shape: Some(shape) };
    Ok(Value { name, stored, constant, quantization, range: read_range(table), ..Value::default() })
}

/// A tensor of floats, or one whose scales are all zero, counts as not quantized.
fn read_quantization(tensor: Table, dtype: DType) -> Result<Option<Box<StoredQuantization>>> {
    let Some(table) = tensor.table(tensor::QUANTIZATION)? else { return Ok(None) };
    let stored = StoredQuantization {
        scales: table.vector(quantization::SCALE)?,
        zero_points: table.vector(quantization::ZERO_POINT)?,
        axis: table.scalar(quantization::AXIS, 0)?,
    };
    let is_quantized = !dtype.is_float() && stored.scales.iter().any(|&scale| scale != 0.0);
    Ok(is_quantized.then(|| Box::new(stored)))
}

/// No kernel reads the range, so one that is damaged is left out.
fn read_range(tensor: Table) -> Option<[f32; 2]> {
    let table = tensor.table(tensor::QUANTIZATION).ok()??;
    let least = table.vector::<f32>(quantization::MIN).ok()?.into_iter().reduce(f32::min)?;
    let greatest = table.vector::<f32>(quantization::MAX).ok()?.into_iter().reduce(f32::max)?;
    Some([least, greatest])
}

/// Makes the scales of a vector run along its only axis, and says whether the file names another.
///
/// Early converters gave the bias of a depthwise convolution its filter's axis. TFLite Micro never looks at that.
pub fn mend_quantization_axis(value: &mut Value) -> bool {
    let Some(quantization) = &mut value.quantization else { return false };
    let count = quantization.scales.len();
    let has_one_for_each = value.stored.shape.as_deref() == Some(&[Size::Fixed(count as u64)]);
    let is_wrong = count > 1 && has_one_for_each && quantization.axis != 0;
    if is_wrong {
        quantization.axis = 0;
    }
    is_wrong
}

/// How a tensor's elements are stored.
struct Storage<'a> {
    sparsity: Option<Table<'a>>,
    is_variable: bool,
    /// An index into the model's buffers, of which the first is empty.
    buffer: usize,
}

impl Storage<'_> {
    /// A weight's data, or a variable's initial zeros. A tensor that is computed has neither, unless it is empty.
    fn constant(self, dtype: DType, sizes: &[i32], buffers: &[FileRange]) -> Result<Option<Constant>> {
        let shape = || tensor_shape(sizes.iter().map(|&size| size.into()));
        Ok(Some(match (buffers.get(self.buffer), self.sparsity) {
            (None, _) if self.buffer > 0 => bail!("its buffer {} is missing", self.buffer),
            (Some(data), Some(sparsity)) if dtype.is_numeric() => {
                sparse::read(sparsity, dtype, shape()?, data.clone())?
            }
            _ if self.is_variable => zeros(dtype, &shape()?)?,
            (Some(data), _) if data.length() > 0 && dtype == DType::STRING => strings(&shape()?, data)?,
            (Some(data), _) if data.length() > 0 => Constant::from_range(dtype, &shape()?, data.clone())?,
            _ if sizes.contains(&0) => Constant::from_bytes(dtype, &shape()?, Bytes::new())?,
            _ => return Ok(None),
        }))
    }
}

fn zeros(dtype: DType, shape: &[usize]) -> Result<Constant> {
    if !dtype.is_numeric() {
        return Constant::unreadable(dtype, shape);
    }
    Constant::splat(Tensor::from_bytes(dtype, &[], vec![0; dtype.size()])?, shape)
}

/// Strings that are damaged are only shown, so that the model still opens.
fn strings(shape: &[usize], data: &FileRange) -> Result<Constant> {
    match Tensor::from_bytes(DType::STRING, shape, data.read()?) {
        Ok(tensor) => Ok(tensor.into()),
        Err(_) => Constant::unreadable(DType::STRING, shape),
    }
}
