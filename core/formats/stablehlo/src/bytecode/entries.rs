//! Attributes, types and locations: VHLO's, and those of the built-in dialect that go with them.

use tensorlathe_format::source::{Attr, Size, Stored, StoredQuantization};
use tensorlathe_ir::{DType, Result, Tensor, limits};
use tensorlathe_mlir_syntax::syntax::{Coding, Ty, constant_of};

use super::cursor::Cursor;
use super::{Entry, Tables};

/// VHLO's element types, by their codes.
#[rustfmt::skip]
const DTYPES: [(u64, DType); 30] = {
    use DType::*;
    [
        (0, Bool), (2, BF16), (3, F16), (4, F32), (5, F64), (9, I64), (11, I8), (12, I16), (13, I32), (14, I64),
        (16, U8), (17, U16), (18, U32), (19, U64), (10, Other("int4")), (15, Other("uint4")), (31, Other("int2")),
        (32, Other("uint2")), (22, DType::TOKEN), (6, Other("f8E4M3FN")), (7, Other("f8E5M2")),
        (27, Other("f8E4M3FNUZ")), (28, Other("f8E5M2FNUZ")), (29, Other("f8E4M3B11FNUZ")), (35, Other("f8E4M3")),
        (36, Other("f8E3M4")), (37, Other("f4E2M1FN")), (38, Other("f6E2M3FN")), (39, Other("f6E3M2FN")),
        (40, Other("f8E8M0FNU")),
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

fn element(dtype: DType) -> Ty {
    Ty { stored: Stored { dtype: Some(dtype), shape: None }, ..Ty::default() }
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

    pub(super) fn attr(&self, cursor: &mut Cursor, depth: usize) -> Result<Attr> {
        let entry = cursor.pick(&self.attrs, "attribute")?;
        let (code, mut data) = self.open(entry, depth)?;
        let depth = depth + 1;
        Ok(match (entry.dialect, code) {
            ("vhlo", 1) | ("builtin", 0) => Attr::List(data.list(|own| self.attr(own, depth))?),
            ("vhlo", 6) | ("builtin", 1) => {
                Attr::Dict(data.list(|own| Ok((self.attr(own, depth)?.to_string(), self.attr(own, depth)?)))?)
            }
            ("vhlo", 14) | ("builtin", 2 | 3) => self.string(&mut data)?,
            ("builtin", 4) => self.attr(&mut data, depth)?,
            ("builtin", 7) => true.into(),
            ("vhlo", 2) => (data.number()? != 0).into(),
            ("vhlo", 5) => Attr::Int(data.number()? as i64),
            ("vhlo", 8 | 9) | ("builtin", 8 | 9) => {
                let dtype = self.ty(&mut data, depth)?.stored.dtype.unwrap_or(UNKNOWN);
                let bytes = data.bits(8 * dtype.size())?.to_le_bytes()[..dtype.size()].to_vec();
                match Tensor::from_bytes(dtype, &[], bytes) {
                    Ok(own) if dtype.is_float() => Attr::Float(own.to_floats()[0] as f32),
                    Ok(own) => Attr::Int(own.to_ints()[0]),
                    Err(_) => dtype.into(),
                }
            }
            ("vhlo", 15) | ("builtin", 18) => {
                let ty = self.ty(&mut data, depth)?;
                let blob = data.blob()?;
                let constant = constant_of(&ty.stored, self.file.slice(blob.range.clone()));
                Attr::Tensor(constant.map_err(|error| blob.damaged(error))?)
            }
            ("vhlo", 17) | ("builtin", 6) => self.ty(&mut data, depth)?.stored.dtype.unwrap_or(UNKNOWN).into(),
            ("vhlo", _) if let Some((_, names)) = ENUMS.iter().find(|own| own.0 == code) => {
                (*data.pick(&names.split(' ').collect::<Vec<_>>(), "enumerator")?).into()
            }
            ("vhlo", 26..) => return Err(data.damaged(format!("no attribute has the code {code}"))),
            // Aliases, meshes, shardings and wishes for accuracy do not change what one device computes.
            _ => UNKNOWN.into(),
        })
    }

    pub(super) fn ty(&self, cursor: &mut Cursor, depth: usize) -> Result<Ty> {
        self.type_of(cursor.pick(&self.types, "type")?, depth)
    }

    pub(super) fn type_of(&self, entry: &Entry<'a>, depth: usize) -> Result<Ty> {
        let (code, mut data) = self.open(entry, depth)?;
        let depth = depth + 1;
        Ok(match (entry.dialect, code) {
            ("vhlo", 20 | 21 | 41) | ("builtin", 13 | 14) => {
                // An encoding holds the bounds of free sizes.
                data.repeat(matches!(code, 21 | 14).into(), Cursor::number)?;
                let shape = Some(self.numbers(&mut data)?.into_iter().map(Size::of_number).collect());
                let ty = self.ty(&mut data, depth)?;
                Ty { stored: Stored { shape, ..ty.stored }, ..ty }
            }
            ("vhlo", 25) | ("builtin", 18) => self.ty(&mut data, depth)?,
            ("vhlo", 23) | ("builtin", 15) => {
                Ty { parts: Some(data.list(|own| self.ty(own, depth))?), ..Ty::default() }
            }
            ("vhlo", 1) | ("builtin", 9) => {
                let is_wide = self.ty(&mut data, depth)?.stored.dtype == Some(DType::F64);
                element(DType::Other(if is_wide { "complex128" } else { "complex64" }))
            }
            ("vhlo", 24 | 30) => self.quantized(&mut data, code == 30, depth)?,
            ("vhlo", 43..) => return Err(data.damaged(format!("no type has the code {code}"))),
            ("vhlo", _) => element(DTYPES.iter().find(|own| own.0 == code).map_or(UNKNOWN, |own| own.1)),
            ("builtin", 0) => {
                let both = data.number()?;
                let name = format!("{}int{}", if both & 3 == 2 { "u" } else { "" }, both >> 2);
                element(if both >> 2 == 1 { DType::Bool } else { DType::from_name(&name).unwrap_or(UNKNOWN) })
            }
            ("builtin", 3..=6) => element([DType::BF16, DType::F16, DType::F32, DType::F64][code as usize - 3]),
            _ => element(UNKNOWN),
        })
    }

    fn quantized(&self, data: &mut Cursor, is_per_axis: bool, depth: usize) -> Result<Ty> {
        let is_signed = data.number()? & 1 == 1;
        let storage = self.ty(data, depth)?.stored.dtype.unwrap_or(UNKNOWN);
        let dtype = DType::from_name(&format!("{}{storage}", if is_signed { "" } else { "u" })).unwrap_or(storage);
        let expressed = self.ty(data, depth)?.stored.dtype.unwrap_or(UNKNOWN);
        let scale = |data: &mut Cursor| Ok(f64::from_bits(data.signed()? as u64) as f32);
        let (quantization, range) = if is_per_axis {
            let axis = data.number()? as i32;
            let range = [data.signed()?, data.signed()?];
            (StoredQuantization { axis, scales: data.list(scale)?, zero_points: self.numbers(data)? }, range)
        } else {
            let quantization =
                StoredQuantization { axis: 0, scales: vec![scale(data)?], zero_points: vec![data.signed()?] };
            (quantization, [data.signed()?, data.signed()?])
        };
        self.spend(4 * quantization.scales.len(), data)?;
        let coding = Coding { quantization, range: Some(range), expressed };
        Ok(Ty { is_quantized: true, coding: Some(coding.into()), ..element(dtype) })
    }

    /// The node's name in a location. A name that ends in a colon is the op's kind, and wraps the node's.
    pub(super) fn name_in(&self, cursor: &mut Cursor, depth: usize) -> Result<Option<String>> {
        let entry = cursor.pick(&self.attrs, "location")?;
        let (code, mut data) = self.open(entry, depth)?;
        match code {
            _ if depth == 4 => Ok(None),
            10 => self.name_in(&mut data, depth + 1),
            12 | 13 => Ok(data.list(|own| self.name_in(own, depth + 1))?.into_iter().flatten().next()),
            14 => match self.attr(&mut data, depth + 1)?.to_string() {
                kind if kind.ends_with(':') => self.name_in(&mut data, depth + 1),
                name => Ok(Some(name)),
            },
            _ => Ok(None),
        }
    }
}
