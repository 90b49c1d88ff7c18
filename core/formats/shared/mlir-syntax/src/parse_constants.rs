//! Parses the attributes that hold a tensor's elements, as literals or as hexadecimal bytes.

use bytes::Bytes;
use tensorlathe_ir::{Constant, DType, Packing, Result, Tensor};

use crate::parse::Parser;
use crate::syntax::constant_of;

/// A resource starts with its alignment, in this many bytes.
const ALIGNMENT_BYTES: usize = 4;

impl Parser<'_> {
    /// What follows `dense<`. The type gives the shape, so the brackets among the elements are passed over.
    pub(crate) fn dense(&mut self) -> Result<Constant> {
        let mut literals = Vec::new();
        let mut hexadecimal = None;
        while !self.s.eat(">") {
            match self.s.rest().as_bytes().first() {
                Some(b'[' | b']' | b'(' | b')' | b',') => drop(self.s.take(1)),
                Some(b'"') => hexadecimal = Some(self.string_bytes()?),
                _ => literals.push(self.s.word(".+-")?),
            }
        }
        self.s.expect(":")?;
        let ty = self.ty()?.stored;
        let literal_dtype = ty.dtype.map(|dtype| dtype.complex_part().unwrap_or(dtype));
        let bytes =
            match (literal_dtype.filter(|&dtype| dtype.is_numeric() || Packing::of(dtype).is_some()), hexadecimal) {
                (None, _) => Bytes::new(),
                (_, Some(text)) => from_hexadecimal(&text)?,
                // One boolean fills the tensor, and is not eight packed ones.
                (Some(DType::Bool), _) if literals == ["true"] || literals == ["1"] => vec![u8::MAX].into(),
                (Some(dtype), _) if let Some(packing) = Packing::of(dtype) => codes(packing, &literals)?,
                (Some(dtype), _) => elements(dtype, &literals)?.shared_bytes(),
            };
        constant_of(&ty, bytes)
    }

    /// What follows `dense_resource<`: the name of a blob that comes after the ops, and its type.
    pub(crate) fn dense_resource(&mut self) -> Result<Constant> {
        let Some(&blob) = self.resources.get(self.s.until(">")?.trim_matches('"')) else {
            unsupported!("the text was printed without its weights")
        };
        self.s.expect(":")?;
        let bytes = from_hexadecimal(blob.as_bytes())?;
        constant_of(&self.ty()?.stored, bytes.slice(bytes.len().min(ALIGNMENT_BYTES)..))
    }
}

/// The byte that the first two characters of `text` spell, if both are hexadecimal digits.
pub(crate) fn hexadecimal_byte(text: &[u8]) -> Option<u8> {
    let digit = |index: usize| char::from(*text.get(index)?).to_digit(16);
    Some((16 * digit(0)? + digit(1)?) as u8)
}

fn from_hexadecimal(text: &[u8]) -> Result<Bytes> {
    let bytes = text.strip_prefix(b"0x").and_then(|digits| digits.chunks(2).map(hexadecimal_byte).collect());
    bytes.ok_or_else(|| invalid!("expected hexadecimal bytes"))
}

/// A byte for each literal of a narrow type. One in decimal is printed with few digits, so the nearest number is taken.
fn codes(packing: Packing, literals: &[&str]) -> Result<Bytes> {
    let levels = packing.levels();
    let code_of = |literal: &str| {
        if let Some(digits) = literal.strip_prefix("0x") {
            return u8::from_str_radix(digits, 16).ok();
        }
        let number: f64 = literal.parse().ok()?;
        let distances = (0..=u8::MAX).zip(&levels).map(|(code, level)| (code, (level - number).abs()));
        distances.min_by(|(_, first), (_, second)| first.total_cmp(second)).map(|(code, _)| code)
    };
    literals
        .iter()
        .map(|literal| code_of(literal).ok_or_else(|| invalid!("{literal} is not a {} value", packing.dtype())))
        .collect()
}

/// A vector of the numbers that the literals spell.
pub(crate) fn elements(dtype: DType, literals: &[&str]) -> Result<Tensor> {
    let mut bytes = Vec::with_capacity(literals.len() * dtype.size());
    for &literal in literals {
        let bits = bits_of(dtype, literal).ok_or_else(|| invalid!("{literal} is not a {dtype} value"))?;
        bytes.extend(&bits.to_le_bytes()[..dtype.size()]);
    }
    Tensor::from_bytes(dtype, &[literals.len()], bytes)
}

/// A literal in hexadecimal is the element's bits, even for a float.
fn bits_of(dtype: DType, literal: &str) -> Option<u64> {
    if let Some(digits) = literal.strip_prefix("0x") {
        return u64::from_str_radix(digits, 16).ok();
    }
    Some(match dtype {
        DType::F32 => literal.parse::<f32>().ok()?.to_bits().into(),
        DType::F64 => literal.parse::<f64>().ok()?.to_bits(),
        DType::F16 => half::f16::from_f64(literal.parse().ok()?).to_bits().into(),
        DType::BF16 => half::bf16::from_f64(literal.parse().ok()?).to_bits().into(),
        _ => match literal {
            "true" => 1,
            "false" => 0,
            _ => literal.parse::<i128>().ok()? as u64,
        },
    })
}
