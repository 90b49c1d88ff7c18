//! Parses types: <https://mlir.llvm.org/docs/Dialects/Builtin/#types>.

use tensorlathe_format::source::{Size, Stored, StoredQuantization};
use tensorlathe_ir::{DType, Result};

use crate::parse::Parser;
use crate::syntax::{NARROW_FLOATS, QuantizedType, Ty, dtype_name};

/// The element types that are known by name only.
const OTHER_DTYPES: &str = "string resource variant qint8 quint8 qint16 quint16 qint32 control token int2 uint2 int4 \
    uint4 f6E2M3FN f6E3M2FN f8E3M4 f8E4M3 f8E4M3B11FNUZ tf32";
const UNKNOWN: DType = DType::Other("unknown");

fn other_dtype(name: &str) -> Option<DType> {
    let narrow_float = NARROW_FLOATS.iter().find(|(spelling, _)| *spelling == name).map(|(_, dtype)| *dtype);
    narrow_float.or(OTHER_DTYPES.split(' ').find(|listed| *listed == name)).map(DType::Other)
}

/// A signed integer type, such as `si32`, is read as the signless one.
fn numeric_dtype(name: &str) -> Option<DType> {
    let name = name.strip_prefix('s').unwrap_or(name);
    DType::NUMERIC.into_iter().find(|&dtype| dtype_name(dtype) == name)
}

impl Parser<'_> {
    /// Parses `(…) -> …`, and gives the results' types.
    pub(crate) fn function_type(&mut self) -> Result<Vec<Ty>> {
        self.list("()", Self::ty)?;
        self.s.expect("->")?;
        self.result_types()
    }

    /// What follows an arrow: one type, or a list in brackets.
    pub(crate) fn result_types(&mut self) -> Result<Vec<Ty>> {
        if self.s.peek("(") { self.list("()", Self::ty) } else { Ok(vec![self.ty()?]) }
    }

    pub(crate) fn ty(&mut self) -> Result<Ty> {
        if self.s.peek("tuple<") && self.s.eat("tuple") {
            return Ok(Ty { parts: Some(self.list("<>", Self::ty)?), ..Ty::default() });
        }
        if !self.s.eat("tensor<") {
            return self.element_type();
        }
        let mut shape = self.sizes()?;
        let element = self.nested(Self::element_type)?;
        if self.s.eat(",") {
            // In the `prim` dialect, the encoding lists the names of the free sizes.
            let encoding = self.attr()?;
            let free_sizes = shape.iter_mut().flatten().filter(|size| **size == Size::Unknown);
            for (size, name) in free_sizes.zip(encoding.as_list().unwrap_or_default()) {
                *size = Size::Named(name.to_string());
            }
        }
        self.s.expect(">")?;
        Ok(Ty { stored: Stored { shape, ..element.stored }, ..element })
    }

    /// The sizes before an element type, each with an `x` after it unless it is the last thing in brackets. An unranked
    /// tensor has none.
    pub(crate) fn sizes(&mut self) -> Result<Option<Vec<Size>>> {
        if self.s.eat("*") {
            self.s.eat("x");
            return Ok(None);
        }
        let mut sizes = Vec::new();
        while let Some(length @ 1..) = self.s.rest().find(|next: char| !next.is_ascii_digit() && next != '?') {
            sizes.push(match self.s.take(length) {
                "?" => Size::Unknown,
                size => size.parse().map(Size::Fixed).map_err(|_| invalid!("{size} is not a size"))?,
            });
            self.s.eat("x");
        }
        Ok(Some(sizes))
    }

    fn element_type(&mut self) -> Result<Ty> {
        let is_of_dialect = self.s.eat("!");
        let full_name = self.s.word("_.")?;
        let parameters = if self.s.touches("<") { self.bracketed()? } else { "" };
        // A reference type of TensorFlow's, such as `!tf_type.f32ref`, is read as what it refers to.
        let name = full_name.rsplit('.').next().unwrap_or(full_name).trim_end_matches("ref");
        let mut ty = Ty::default();
        ty.stored.dtype = Some(match name {
            "uniform" => {
                ty.is_quantized = true;
                ty.coding = quantized_type(parameters).map(Box::new);
                let storage = parameters.split([':', '<']).next().unwrap_or_default();
                numeric_dtype(&storage.replace('u', "ui")).unwrap_or(DType::Other("int4"))
            }
            "complex" => DType::Other(if parameters == "f64" { "complex128" } else { "complex64" }),
            _ if is_of_dialect => {
                ty.subtype = self.subtype(parameters)?;
                let builtin_name = name.replace("uint", "ui").replace("int", "i").replace("bool", "i1");
                numeric_dtype(&builtin_name).or(other_dtype(name)).unwrap_or(UNKNOWN)
            }
            "none" | "index" => UNKNOWN,
            _ => numeric_dtype(name)
                .or(other_dtype(&name.replace('i', "int")))
                .ok_or_else(|| invalid!("{full_name} is not an element type"))?,
        });
        Ok(ty)
    }

    /// The tensor type among the parameters of a type such as `!tf_type.resource<tensor<2xf32>>`.
    fn subtype(&self, parameters: &str) -> Result<Option<Stored>> {
        let mut parser = Parser::new(parameters);
        parser.depth = self.depth;
        Ok(if parser.s.peek("tensor<") { Some(parser.ty()?.stored) } else { None })
    }
}

/// Reads the parameters of `!quant.uniform<i8<-127:127>:f32:1, {0.5:3, 0.25}>`: the storage type and its range, the
/// expressed type, the axis, and each scale with its zero point.
fn quantized_type(parameters: &str) -> Option<QuantizedType> {
    let (types, numbers) = parameters.split_once(',')?;
    let mut after_storage = types.rsplit('>').next()?.split(':').skip(1).map(str::trim);
    let expressed = numeric_dtype(after_storage.next()?)?;
    let axis = after_storage.next().unwrap_or("0").parse().ok()?;
    let mut quantization = StoredQuantization { scales: vec![], zero_points: vec![], axis };
    for pair in numbers.trim_matches([' ', '{', '}']).split(',') {
        let (scale, zero_point) = pair.split_once(':').unwrap_or((pair, "0"));
        quantization.scales.push(scale.trim().parse().ok()?);
        quantization.zero_points.push(zero_point.trim().parse().ok()?);
    }
    Some(QuantizedType { quantization, range: storage_range(types), expressed })
}

/// The bounds in a text such as `i8<-127:127>:f32`.
fn storage_range(types: &str) -> Option<[i64; 2]> {
    let (_, rest) = types.split_once('<')?;
    let (bounds, _) = rest.split_once('>')?;
    let (low, high) = bounds.split_once(':')?;
    Some([low.trim().parse().ok()?, high.trim().parse().ok()?])
}
