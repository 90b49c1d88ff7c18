//! TensorFlow's attribute values, types and tensors.

use bytes::Bytes;
use prost::Message;
use tensorlathe_format::protobuf::damaged;
use tensorlathe_format::source::{Attr, Attrs, Size, tensor_shape};
use tensorlathe_ir::{Constant, DType, Encoding, Result, Tensor, element_count};

use crate::proto;
use crate::proto::attr_value::Value;

/// Element types from code 1 on, with their names in the text format. A quantized type is read as its integers.
#[rustfmt::skip]
const DTYPES: [(DType, &str); 23] = {
    use DType::*;
    [
        (F32, "FLOAT"), (F64, "DOUBLE"), (I32, "INT32"), (U8, "UINT8"), (I16, "INT16"), (I8, "INT8"),
        (Other("string"), "STRING"), (Other("complex64"), "COMPLEX64"), (I64, "INT64"), (Bool, "BOOL"),
        (I8, "QINT8"), (U8, "QUINT8"), (I32, "QINT32"), (BF16, "BFLOAT16"),
        (I16, "QINT16"), (U16, "QUINT16"), (U16, "UINT16"), (Other("complex128"), "COMPLEX128"),
        (F16, "HALF"), (DType::RESOURCE, "RESOURCE"), (DType::VARIANT, "VARIANT"), (U32, "UINT32"), (U64, "UINT64"),
    ]
};

/// The code of a reference to a type is that type's code plus this.
const REFERENCE_OFFSET: i32 = 100;
/// A code past the known ones.
const UNKNOWN_CODE: i32 = 99;
/// The code of `DT_INVALID`.
const INVALID_CODE: i32 = 0;

/// The element type that a code of TensorFlow's `DataType` stands for.
pub fn dtype_of(code: i32) -> DType {
    let row = usize::try_from(code % REFERENCE_OFFSET - 1).ok().and_then(|index| DTYPES.get(index));
    row.map_or(DType::Other("unknown"), |(dtype, _)| *dtype)
}

/// The code of an element type. Integers get that of their plain type, not of the quantized one.
pub fn code_of(dtype: DType) -> i32 {
    let index = DTYPES.iter().position(|(listed, name)| *listed == dtype && !name.starts_with('Q'));
    index.map_or(INVALID_CODE, |index| index as i32 + 1)
}

/// The code of a type that is spelled as in `DT_FLOAT`. One that is not known gets a code past the known ones.
pub fn dtype_code_named(name: &str) -> Option<i32> {
    let name = name.strip_prefix("DT_")?.trim_end_matches("_REF");
    let index = DTYPES.iter().position(|(_, listed)| *listed == name);
    Some(index.map_or(UNKNOWN_CODE, |index| index as i32 + 1))
}

/// A shape's sizes, or `None` if its rank is unknown.
pub fn shape_of(shape: &proto::Shape) -> Option<Vec<Size>> {
    (!shape.unknown_rank).then(|| shape.dim.iter().map(|dim| Size::of_number(dim.size)).collect())
}

/// The shape of a stored tensor, whose sizes must all be known. A missing shape is a scalar's.
pub fn fixed_shape(shape: Option<&proto::Shape>) -> Result<Vec<usize>> {
    tensor_shape(shape.iter().flat_map(|shape| &shape.dim).map(|dim| dim.size))
}

pub fn attr_of(value: &proto::AttrValue) -> Result<Attr> {
    Ok(match &value.value {
        None => Attr::List(vec![]),
        Some(Value::S(bytes)) => Attr::text(bytes),
        Some(Value::I(integer)) => Attr::Int(*integer),
        Some(Value::F(float)) => Attr::Float(*float),
        Some(Value::B(flag)) => Attr::Bool(*flag),
        Some(Value::Type(code)) => Attr::DType(dtype_of(*code)),
        Some(Value::Shape(shape)) => Attr::Shape(shape_of(shape)),
        Some(Value::Tensor(tensor)) => Attr::Tensor(constant_of(tensor)?),
        Some(Value::Func(function)) => Attr::Text(function.name.clone()),
        Some(Value::List(list)) => {
            let mut items: Vec<Attr> = list.s.iter().map(|bytes| Attr::text(bytes)).collect();
            items.extend(list.i.iter().copied().map(Attr::Int));
            items.extend(list.f.iter().copied().map(Attr::Float));
            items.extend(list.b.iter().copied().map(Attr::Bool));
            items.extend(list.r#type.iter().map(|&code| Attr::DType(dtype_of(code))));
            items.extend(list.shape.iter().map(|shape| Attr::Shape(shape_of(shape))));
            items.extend(list.func.iter().map(|function| Attr::Text(function.name.clone())));
            Attr::List(items)
        }
    })
}

/// The op and the attributes of a serialized `NodeDef`.
pub fn read_node(bytes: Bytes) -> Result<(String, Attrs)> {
    let node = proto::Node::decode(bytes).map_err(damaged)?;
    let attrs = node.attr.iter().filter(|(name, _)| !name.starts_with('_'));
    let attrs = attrs.map(|(name, value)| Ok((name.clone(), attr_of(value)?))).collect::<Result<_>>()?;
    Ok((node.op, attrs))
}

/// A serialized `TensorProto`.
pub fn read_tensor(bytes: Bytes) -> Result<Tensor> {
    constant_of(&proto::Tensor::decode(bytes).map_err(damaged)?)?.tensor()
}

/// A tensor holds its elements either as raw bytes, or in a list for its type.
fn constant_of(tensor: &proto::Tensor) -> Result<Constant> {
    let dtype = dtype_of(tensor.dtype);
    let shape = fixed_shape(tensor.tensor_shape.as_ref())?;
    if dtype == DType::STRING
        && let Some(strings) = listed_strings(tensor, &shape)
    {
        return Ok(strings.into());
    }
    let complex_part = dtype.complex_part();
    if !tensor.tensor_content.is_empty() || !complex_part.unwrap_or(dtype).is_numeric() {
        return Constant::from_bytes(dtype, &shape, tensor.tensor_content.clone());
    }
    let listed = listed_bytes(tensor, dtype);
    let Some(part) = complex_part else {
        return Constant::encoded(dtype, &shape, RepeatingLast { listed, element_size: dtype.size() }, vec![]);
    };
    // A complex tensor is kept as its pairs of floats.
    let encoding = RepeatingLast { listed, element_size: 2 * part.size() };
    Constant::complex(Constant::encoded(part, &[shape, vec![2]].concat(), encoding, vec![])?)
}

/// The strings that a tensor lists, of which the last repeats to fill it, unless that would make very many.
fn listed_strings(tensor: &proto::Tensor, shape: &[usize]) -> Option<Tensor> {
    const MOST_REPEATS: usize = 1 << 10;
    let mut strings: Vec<&[u8]> = tensor.string_val.iter().map(|string| &string[..]).collect();
    let count = element_count(DType::STRING, shape).ok()?;
    if !tensor.tensor_content.is_empty() || count > strings.len() + MOST_REPEATS {
        return None;
    }
    strings.resize(count, strings.last().copied().unwrap_or_default());
    Tensor::from_strings(shape, &strings).ok()
}

/// The bytes of the elements that a tensor lists.
fn listed_bytes(tensor: &proto::Tensor, dtype: DType) -> Vec<u8> {
    fn bytes<T: bytemuck::Pod>(values: &[T]) -> Vec<u8> {
        bytemuck::cast_slice(values).to_vec()
    }
    // Narrow elements are listed as 32-bit integers.
    let low_bytes =
        |words: &[i32]| words.iter().flat_map(|word| word.to_le_bytes().into_iter().take(dtype.size())).collect();
    match dtype {
        _ if dtype.complex_part() == Some(DType::F32) => bytes(&tensor.scomplex_val),
        _ if dtype.complex_part() == Some(DType::F64) => bytes(&tensor.dcomplex_val),
        DType::F32 => bytes(&tensor.float_val),
        DType::F64 => bytes(&tensor.double_val),
        DType::I64 => bytes(&tensor.int64_val),
        DType::U32 => bytes(&tensor.uint32_val),
        DType::U64 => bytes(&tensor.uint64_val),
        DType::Bool => tensor.bool_val.iter().map(|&flag| flag.into()).collect(),
        DType::F16 | DType::BF16 => low_bytes(&tensor.half_val),
        _ => low_bytes(&tensor.int_val),
    }
}

/// Listed elements, the last of which repeats to fill the tensor. None at all means zeros.
#[derive(PartialEq)]
struct RepeatingLast {
    listed: Vec<u8>,
    element_size: usize,
}

impl Encoding for RepeatingLast {
    fn decode(&self, _parts: &[Tensor], dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let Self { listed, element_size } = self;
        let last = listed.rchunks(*element_size).next().map_or(vec![0; *element_size], <[u8]>::to_vec);
        let missing_bytes = (element_count(dtype, shape)? * dtype.size()).saturating_sub(listed.len());
        Tensor::from_bytes(dtype, shape, [listed.clone(), last.repeat(missing_bytes / element_size)].concat())
    }
}
