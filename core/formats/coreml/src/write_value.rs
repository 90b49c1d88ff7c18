//! Writes types, operations and constants as a program's messages, and lays out the weight file.

use std::collections::HashMap;

use tensorlathe_format::draft::Draft;
use tensorlathe_ir::{Blob, Constant, DType, Dim, Result, Type};

use crate::codes::{BLOB_HEADER_BYTES, BLOB_SENTINEL, DTYPES, INT4, MODEL_FOLDER, STRING, UINT4};
use crate::proto::{
    Argument, Binding, BlobReference, Bools, Dimension, Elements, FixedDimension, Floats, FreeDimension, Immediate,
    Ints, NamedType, NamedValue, Operation, Parameter, RawBytes, TensorType, Texts, Value, ValueType,
};

/// The weight file's path from the model's file.
pub const WEIGHT_FILE: &str = "weights/weight.bin";
const WEIGHT_FILE_VERSION: u32 = 2;
/// The element types that go into the weight file, with their codes there.
const BLOB_DTYPES: [(DType, u32); 10] = [
    (DType::F16, 1),
    (DType::F32, 2),
    (DType::U8, 3),
    (DType::I8, 4),
    (INT4, 8),
    (DType::Other("uint1"), 9),
    (DType::Other("uint2"), 10),
    (UINT4, 11),
    (DType::Other("uint3"), 12),
    (DType::Other("uint6"), 13),
];
/// A constant with fewer elements stays in the program.
const FEWEST_IN_BLOB: u64 = 10;

pub fn dtype_word(dtype: DType) -> &'static str {
    DTYPES.iter().find(|entry| entry.0 == dtype).map_or("", |entry| entry.2)
}

pub fn dimension(size: &Dim) -> Dimension {
    let fixed = size.known().map(|size| FixedDimension { size: size as u64 });
    Dimension { free: fixed.is_none().then(FreeDimension::default), fixed }
}

pub fn value_type(ty: &Type) -> ValueType {
    let tensor = TensorType {
        data_type: DTYPES.iter().find(|entry| entry.0 == ty.dtype).map_or(0, |entry| entry.1),
        rank: ty.rank() as i64,
        dimensions: ty.dims.iter().map(dimension).collect(),
    };
    ValueType { tensor: Some(tensor), ..ValueType::default() }
}

pub fn named_type(name: &str, ty: &Type) -> NamedType {
    NamedType { name: name.into(), value_type: Some(value_type(ty)) }
}

fn immediate(ty: &Type, elements: Elements) -> Value {
    let immediate = Immediate { tensor: Some(elements), ..Immediate::default() };
    Value { value_type: Some(value_type(ty)), immediate: Some(immediate), blob: None }
}

pub fn text_value(text: &str) -> Value {
    let texts = Texts { values: vec![text.into()] };
    immediate(&Type::new(STRING, vec![]), Elements { texts: Some(texts), ..Elements::default() })
}

pub fn named_value(name: &str, value: Value) -> NamedValue {
    NamedValue { name: name.into(), value: Some(value) }
}

/// A parameter that takes the values of these names.
pub fn parameter(name: &str, values: impl IntoIterator<Item = String>) -> Parameter {
    let bindings = values.into_iter().map(|name| Binding { name, value: None }).collect();
    Parameter { name: name.into(), argument: Some(Argument { bindings }) }
}

/// A parameter whose value is written in place.
pub fn parameter_in_place(name: &str, value: Value) -> Parameter {
    let bindings = vec![Binding { name: String::new(), value: Some(value) }];
    Parameter { name: name.into(), argument: Some(Argument { bindings }) }
}

pub fn operation(op: &str, name: &str, parameters: Vec<Parameter>, outputs: Vec<NamedType>) -> Operation {
    let attributes = vec![named_value("name", text_value(name))];
    Operation { op: op.into(), parameters, outputs, blocks: vec![], attributes }
}

fn blob_code(dtype: DType) -> Option<u32> {
    BLOB_DTYPES.iter().find(|entry| entry.0 == dtype).map(|entry| entry.1)
}

/// The weight file so far. Equal constants lie in it once.
pub struct WeightFile {
    draft: Draft,
    offsets: HashMap<Constant, u64>,
}

impl WeightFile {
    pub fn new() -> Self {
        Self { draft: vec![0; BLOB_HEADER_BYTES as usize].into(), offsets: HashMap::new() }
    }

    /// The file starts with the number of its blobs and its version.
    pub fn finish(mut self) -> Draft {
        self.draft.patch(0, &[self.offsets.len() as u32, WEIGHT_FILE_VERSION].map(u32::to_le_bytes).concat());
        self.draft
    }

    /// A constant of a type that programs have, in the weight file if it belongs there.
    pub fn value(&mut self, constant: &Constant) -> Result<Value> {
        let ty = constant.ty();
        if constant.count() >= FEWEST_IN_BLOB && blob_code(ty.dtype).is_some() {
            return self.packed_value(&ty, if ty.dtype.is_numeric() { 8 * ty.dtype.size() } else { 4 }, constant);
        }
        let mut elements = Elements::default();
        match ty.dtype {
            DType::F32 => elements.floats = Some(Floats { values: constant.tensor()?.words().to_vec() }),
            DType::I32 => elements.ints = Some(Ints { values: constant.tensor()?.words().to_vec() }),
            DType::Bool => {
                elements.bools = Some(Bools { values: constant.bytes()?.iter().map(|&byte| byte != 0).collect() })
            }
            _ => elements.raw = Some(RawBytes { values: constant.bytes()? }),
        }
        Ok(immediate(&ty, elements))
    }

    /// A value of the type `ty` in the weight file, whose elements of `bits` are the bytes of `data`.
    pub fn packed_value(&mut self, ty: &Type, bits: usize, data: &Constant) -> Result<Value> {
        let Some((code, count)) = blob_code(ty.dtype).zip(ty.count()) else { bail!("a weight file cannot hold {ty}") };
        let offset = self.place(data, code, 8 * data.byte_count() - count * bits as u64);
        let blob = BlobReference { file_name: format!("{MODEL_FOLDER}{WEIGHT_FILE}"), offset };
        Ok(Value { value_type: Some(value_type(ty)), immediate: None, blob: Some(blob) })
    }

    /// The offset of a constant's header, which its data follows.
    fn place(&mut self, constant: &Constant, code: u32, spare_bits: u64) -> u64 {
        if let Some(&offset) = self.offsets.get(constant) {
            return offset;
        }
        let size = self.draft.size();
        let offset = size.next_multiple_of(BLOB_HEADER_BYTES);
        let mut header = vec![0; (offset - size) as usize];
        header.extend([BLOB_SENTINEL, code].map(u32::to_le_bytes).concat());
        header.extend([constant.byte_count(), offset + BLOB_HEADER_BYTES, spare_bits].map(u64::to_le_bytes).concat());
        header.resize((offset + BLOB_HEADER_BYTES - size) as usize, 0);
        self.draft.push(header, Some(constant.clone()));
        self.offsets.insert(constant.clone(), offset);
        offset
    }
}
