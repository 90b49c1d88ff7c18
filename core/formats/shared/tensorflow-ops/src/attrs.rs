//! TensorFlow's attribute values, types and tensors.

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

pub fn dtype_of(code: i32) -> DType {
    // A reference to a type is that type's code plus 100.
    let known = usize::try_from(code % 100 - 1).ok().and_then(|at| DTYPES.get(at));
    known.map_or(DType::Other("unknown"), |(dtype, _)| *dtype)
}

pub fn code_of(dtype: DType) -> i32 {
    DTYPES.iter().position(|(known, name)| *known == dtype && !name.starts_with('Q')).map_or(0, |at| at as i32 + 1)
}

/// The code of a type that is spelled as in `DT_FLOAT`. One that is not known gets a code past the known ones.
pub fn code_named(name: &str) -> Option<i32> {
    let name = name.strip_prefix("DT_")?.trim_end_matches("_REF");
    Some(DTYPES.iter().position(|(_, own)| *own == name).map_or(99, |at| at as i32 + 1))
}

pub fn shape_of(shape: &proto::Shape) -> Option<Vec<Size>> {
    (!shape.unknown_rank).then(|| shape.dim.iter().map(|dim| Size::of_number(dim.size)).collect())
}

pub fn fixed_shape(shape: Option<&proto::Shape>) -> Result<Vec<usize>> {
    tensor_shape(shape.iter().flat_map(|shape| &shape.dim).map(|dim| dim.size))
}

pub fn attr_of(value: &proto::AttrValue) -> Result<Attr> {
    Ok(match &value.value {
        None => Attr::List(vec![]),
        Some(Value::S(bytes)) => Attr::text(bytes),
        Some(Value::I(n)) => Attr::Int(*n),
        Some(Value::F(x)) => Attr::Float(*x),
        Some(Value::B(holds)) => Attr::Bool(*holds),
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
pub fn read_node(bytes: bytes::Bytes) -> Result<(String, Attrs)> {
    let node: proto::Node = prost::Message::decode(bytes).map_err(tensorlathe_format::protobuf::damaged)?;
    let attrs = node.attr.iter().filter(|(name, _)| !name.starts_with('_'));
    let attrs = attrs.map(|(name, value)| Ok((name.clone(), attr_of(value)?))).collect::<Result<_>>()?;
    Ok((node.op, attrs))
}

/// A serialized `TensorProto`.
pub fn read_tensor(bytes: bytes::Bytes) -> Result<Tensor> {
    constant_of(&prost::Message::decode(bytes).map_err(tensorlathe_format::protobuf::damaged)?)?.tensor()
}

fn constant_of(tensor: &proto::Tensor) -> Result<Constant> {
    let dtype = dtype_of(tensor.dtype);
    let shape = fixed_shape(tensor.tensor_shape.as_ref())?;
    let part = dtype.complex_part();
    if !tensor.tensor_content.is_empty() || !part.unwrap_or(dtype).is_numeric() {
        return Constant::from_bytes(dtype, &shape, tensor.tensor_content.clone());
    }
    fn bytes<T: bytemuck::Pod>(values: &[T]) -> Vec<u8> {
        bytemuck::cast_slice(values).to_vec()
    }
    let low_bytes =
        |words: &[i32]| words.iter().flat_map(|word| word.to_le_bytes().into_iter().take(dtype.size())).collect();
    let given = match dtype {
        _ if part == Some(DType::F32) => bytes(&tensor.scomplex_val),
        _ if part == Some(DType::F64) => bytes(&tensor.dcomplex_val),
        DType::F32 => bytes(&tensor.float_val),
        DType::F64 => bytes(&tensor.double_val),
        DType::I64 => bytes(&tensor.int64_val),
        DType::U32 => bytes(&tensor.uint32_val),
        DType::U64 => bytes(&tensor.uint64_val),
        DType::Bool => tensor.bool_val.iter().map(|&holds| holds.into()).collect(),
        DType::F16 | DType::BF16 => low_bytes(&tensor.half_val),
        _ => low_bytes(&tensor.int_val),
    };
    match part {
        Some(part) => Constant::complex(filled_up(part, [shape, vec![2]].concat(), given, 2 * part.size())?),
        None => filled_up(dtype, shape, given, dtype.size()),
    }
}

/// Elements of `width` bytes each, the last of which repeats to fill the tensor. None at all means zeros.
#[derive(PartialEq)]
struct FilledUp {
    given: Vec<u8>,
    width: usize,
}

impl Encoding for FilledUp {
    fn decode(&self, _parts: &[Tensor], dtype: DType, shape: &[usize]) -> Result<Tensor> {
        let Self { given, width } = self;
        let last = given.rchunks(*width).next().map_or(vec![0; *width], <[u8]>::to_vec);
        let missing = (element_count(dtype, shape)? * dtype.size()).saturating_sub(given.len()) / width;
        Tensor::from_bytes(dtype, shape, [given.clone(), last.repeat(missing)].concat())
    }
}

fn filled_up(dtype: DType, shape: Vec<usize>, given: Vec<u8>, width: usize) -> Result<Constant> {
    Constant::encoded(dtype, &shape, FilledUp { given, width }, vec![])
}
