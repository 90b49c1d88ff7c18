//! Attributes, types and locations: VHLO's, and those of the built-in dialect that go with them.
//!
//! Each entry starts with a code for its kind, which each dialect numbers in its own way.

use tensorlathe_format::source::{Attr, Size, Stored, StoredQuantization};
use tensorlathe_ir::{DType, Result, Tensor, limits};
use tensorlathe_mlir_syntax::syntax::{QuantizedType, Ty, constant_of};

use super::cursor::Cursor;
use super::{Entry, Tables};

/// VHLO's element types, by their codes.
#[rustfmt::skip]
const DTYPES: [(u64, DType); 30] = {
    use DType::*;
    [
        (0, Bool), (2, BF16), (3, F16), (4, F32), (5, F64), (9, I64), (11, I8), (12, I16), (13, I32), (14, I64),
        (16, U8), (17, U16), (18, U32), (19, U64), (10, Other("int4")), (15, Other("uint4")), (31, Other("int2")),
        (32, Other("uint2")), (22, DType::TOKEN), (6, Other("float8_e4m3fn")), (7, Other("float8_e5m2")),
        (27, Other("float8_e4m3fnuz")), (28, Other("float8_e5m2fnuz")),
        (29, Other("f8E4M3B11FNUZ")), (35, Other("f8E4M3")),
        (36, Other("f8E3M4")), (37, Other("float4_e2m1")), (38, Other("f6E2M3FN")), (39, Other("f6E3M2FN")),
        (40, Other("float8_e8m0fnu")),
    ]
};

/// VHLO's enumerations, by their codes.
const ENUMS: [(u64, &str); 7] = [
    (3, "EQ NE GE GT LE LT"),
    (4, "NOTYPE FLOAT TOTALORDER SIGNED UNSIGNED"),
    (7, "FFT IFFT RFFT IRFFT"),
    (11, "DEFAULT HIGH HIGHEST"),
    (12, "DEFAULT THREE_FRY PHILOX"),
    (13, "INVALID UNIFORM NORMAL"),
    (16, "TRANSPOSE_INVALID NO_TRANSPOSE TRANSPOSE ADJOINT"),
];

/// What a decoded entry is taken to cost, in bytes.
const ENTRY_BYTES: usize = 16;
const UNKNOWN: DType = DType::Other("unknown");

// The codes of VHLO's quantized types.
const PER_TENSOR_QUANTIZED: u64 = 24;
const PER_AXIS_QUANTIZED: u64 = 30;

// The codes of the locations that can hold a name.
const CALL_SITE: u64 = 10;
const FUSED: u64 = 12;
const FUSED_WITH_METADATA: u64 = 13;
const NAMED: u64 = 14;
/// How deep in a location a name is looked for.
const DEEPEST_NAME: usize = 4;

fn element(dtype: DType) -> Ty {
    Ty { stored: Stored { dtype: Some(dtype), shape: None }, ..Ty::default() }
}

/// A built-in integer type has its signedness in the two lowest bits, and its width above those.
fn integer_dtype(packed: u64) -> DType {
    const UNSIGNED: u64 = 2;
    let width = packed >> 2;
    if width == 1 {
        return DType::Bool;
    }
    let prefix = if packed & 3 == UNSIGNED { "u" } else { "" };
    DType::from_name(&format!("{prefix}int{width}")).unwrap_or(UNKNOWN)
}

impl<'a> Tables<'a> {
    /// An entry's code, and what follows it. One that is stored as text has none.
    fn open(&self, entry: &Entry<'a>, depth: usize) -> Result<(u64, Cursor<'a>)> {
        let mut data = entry.data.clone();
        if depth == limits::NESTING {
            return Err(past_limit!("attributes or types nest past the limit of {depth}"));
        }
        self.spend(ENTRY_BYTES, &data)?;
        let is_known = entry.is_encoded && ["vhlo", "builtin"].contains(&entry.dialect);
        Ok((if is_known { data.number()? } else { u64::MAX }, data))
    }

    fn string(&self, cursor: &mut Cursor) -> Result<Attr> {
        let text = *cursor.pick(&self.strings, "string")?;
        self.spend(text.len(), cursor).map(|()| text.into())
    }

    fn numbers(&self, cursor: &mut Cursor) -> Result<Vec<i64>> {
        let numbers = cursor.list(Cursor::signed)?;
        self.spend(8 * numbers.len(), cursor).map(|()| numbers)
    }

    /// Decodes the attribute whose index comes next. `depth` counts the entries that it is nested in.
    pub(super) fn attr(&self, cursor: &mut Cursor, depth: usize) -> Result<Attr> {
        let entry = cursor.pick(&self.attrs, "attribute")?;
        let (code, mut data) = self.open(entry, depth)?;
        let depth = depth + 1;
        Ok(match (entry.dialect, code) {
            // An array.
            ("vhlo", 1) | ("builtin", 0) => Attr::List(data.list(|cursor| self.attr(cursor, depth))?),
            // A dictionary.
            ("vhlo", 6) | ("builtin", 1) => {
                Attr::Dict(data.list(|cursor| Ok((self.attr(cursor, depth)?.to_string(), self.attr(cursor, depth)?)))?)
            }
            ("vhlo", 14) | ("builtin", 2 | 3) => self.string(&mut data)?,
            // A reference to a symbol, which is read as its name.
            ("builtin", 4) => self.attr(&mut data, depth)?,
            // A unit attribute, which is true by being there.
            ("builtin", 7) => true.into(),
            // A boolean.
            ("vhlo", 2) => (data.number()? != 0).into(),
            // The version of a custom call's interface.
            ("vhlo", 5) => Attr::Int(data.number()? as i64),
            // A float or an integer.
            ("vhlo", 8 | 9) | ("builtin", 8 | 9) => {
                let dtype = self.dtype(&mut data, depth)?;
                let bytes = data.bits(8 * dtype.size())?.to_le_bytes()[..dtype.size()].to_vec();
                match Tensor::from_bytes(dtype, &[], bytes) {
                    Ok(scalar) if dtype.is_float() => Attr::Float(scalar.to_floats()[0] as f32),
                    Ok(scalar) => Attr::Int(scalar.to_ints()[0]),
                    Err(_) => dtype.into(),
                }
            }
            // A dense tensor.
            ("vhlo", 15) | ("builtin", 18) => {
                let ty = self.ty(&mut data, depth)?;
                let blob = data.blob()?;
                let constant = constant_of(&ty.stored, self.file.slice(blob.range.clone()));
                Attr::Tensor(constant.map_err(|error| blob.damaged(error))?)
            }
            // A type.
            ("vhlo", 17) | ("builtin", 6) => self.dtype(&mut data, depth)?.into(),
            ("vhlo", _) if let Some((_, names)) = ENUMS.iter().find(|(listed, _)| *listed == code) => {
                (*data.pick(&names.split(' ').collect::<Vec<_>>(), "enumerator")?).into()
            }
            ("vhlo", 26..) => return Err(data.damaged(format!("no attribute has the code {code}"))),
            // Aliases, meshes, shardings and wishes for accuracy do not change what one device computes.
            _ => UNKNOWN.into(),
        })
    }

    /// Decodes the type whose index comes next.
    pub(super) fn ty(&self, cursor: &mut Cursor, depth: usize) -> Result<Ty> {
        self.type_of(cursor.pick(&self.types, "type")?, depth)
    }

    /// The element type of the type whose index comes next.
    fn dtype(&self, cursor: &mut Cursor, depth: usize) -> Result<DType> {
        Ok(self.ty(cursor, depth)?.stored.dtype.unwrap_or(UNKNOWN))
    }

    pub(super) fn type_of(&self, entry: &Entry<'a>, depth: usize) -> Result<Ty> {
        let (code, mut data) = self.open(entry, depth)?;
        let depth = depth + 1;
        Ok(match (entry.dialect, code) {
            // A ranked tensor or buffer.
            ("vhlo", 20 | 21 | 41) | ("builtin", 13 | 14) => {
                // An encoding holds the bounds of free sizes.
                if matches!(code, 21 | 14) {
                    let _encoding = data.number()?;
                }
                let shape = Some(self.numbers(&mut data)?.into_iter().map(Size::of_number).collect());
                let ty = self.ty(&mut data, depth)?;
                Ty { stored: Stored { shape, ..ty.stored }, ..ty }
            }
            // An unranked tensor.
            ("vhlo", 25) | ("builtin", 18) => self.ty(&mut data, depth)?,
            // A tuple.
            ("vhlo", 23) | ("builtin", 15) => {
                Ty { parts: Some(data.list(|cursor| self.ty(cursor, depth))?), ..Ty::default() }
            }
            // A complex number.
            ("vhlo", 1) | ("builtin", 9) => {
                let is_wide = self.ty(&mut data, depth)?.stored.dtype == Some(DType::F64);
                element(DType::Other(if is_wide { "complex128" } else { "complex64" }))
            }
            ("vhlo", PER_TENSOR_QUANTIZED | PER_AXIS_QUANTIZED) => self.quantized(&mut data, code, depth)?,
            ("vhlo", 43..) => return Err(data.damaged(format!("no type has the code {code}"))),
            ("vhlo", _) => {
                element(DTYPES.iter().find(|(listed, _)| *listed == code).map_or(UNKNOWN, |&(_, dtype)| dtype))
            }
            ("builtin", 0) => element(integer_dtype(data.number()?)),
            ("builtin", 3..=6) => element([DType::BF16, DType::F16, DType::F32, DType::F64][code as usize - 3]),
            _ => element(UNKNOWN),
        })
    }

    fn quantized(&self, data: &mut Cursor, code: u64, depth: usize) -> Result<Ty> {
        let is_signed = data.number()? & 1 == 1;
        let storage = self.dtype(data, depth)?;
        let dtype = DType::from_name(&format!("{}{storage}", if is_signed { "" } else { "u" })).unwrap_or(storage);
        let expressed = self.dtype(data, depth)?;
        let scale = |data: &mut Cursor| Ok(f64::from_bits(data.signed()? as u64) as f32);
        let (quantization, range) = if code == PER_AXIS_QUANTIZED {
            let axis = data.number()? as i32;
            let range = [data.signed()?, data.signed()?];
            (StoredQuantization { axis, scales: data.list(scale)?, zero_points: self.numbers(data)? }, range)
        } else {
            let quantization =
                StoredQuantization { axis: 0, scales: vec![scale(data)?], zero_points: vec![data.signed()?] };
            (quantization, [data.signed()?, data.signed()?])
        };
        self.spend(4 * quantization.scales.len(), data)?;
        let coding = QuantizedType { quantization, range: Some(range), expressed };
        Ok(Ty { is_quantized: true, coding: Some(coding.into()), ..element(dtype) })
    }

    /// The node's name in a location. A name that ends in a colon is the op's kind, and wraps the node's.
    pub(super) fn name_in(&self, cursor: &mut Cursor, depth: usize) -> Result<Option<String>> {
        let entry = cursor.pick(&self.attrs, "location")?;
        let (code, mut data) = self.open(entry, depth)?;
        match code {
            _ if depth == DEEPEST_NAME => Ok(None),
            CALL_SITE => self.name_in(&mut data, depth + 1),
            FUSED | FUSED_WITH_METADATA => {
                Ok(data.list(|cursor| self.name_in(cursor, depth + 1))?.into_iter().flatten().next())
            }
            NAMED => match self.attr(&mut data, depth + 1)?.to_string() {
                kind if kind.ends_with(':') => self.name_in(&mut data, depth + 1),
                name => Ok(Some(name)),
            },
            _ => Ok(None),
        }
    }
}
