//! Parses types and attributes.

use bytes::Bytes;
use tensorlathe_format::source::{Attr, Attrs, Size, Stored, StoredQuantization};
use tensorlathe_ir::{Constant, DType, Result, Tensor};

use crate::parse::{NAME, Parser};
use crate::syntax::{Coding, Ty, constant_of};
use crate::text::dtype_name;

const OTHER_DTYPES: &str = "string resource variant qint8 quint8 qint16 quint16 qint32 control token int2 uint2 int4 \
    uint4 f4E2M1FN f6E2M3FN f6E3M2FN f8E3M4 f8E4M3 f8E4M3FN f8E4M3FNUZ f8E4M3B11FNUZ f8E5M2 f8E5M2FNUZ f8E8M0FNU tf32";

fn other(name: &str) -> Option<DType> {
    OTHER_DTYPES.split(' ').find(|own| *own == name).map(DType::Other)
}

fn unescape(text: &[u8]) -> Option<(u8, usize)> {
    let digit = |at: usize| char::from(*text.get(at)?).to_digit(16);
    let named = || b"\"\\nt".iter().position(|name| Some(name) == text.first()).map(|at| (b"\"\\\n\t"[at], 1));
    digit(0).zip(digit(1)).map(|(high, low)| ((16 * high + low) as u8, 2)).or_else(named)
}

fn numeric(name: &str) -> Option<DType> {
    let name = name.strip_prefix('s').unwrap_or(name);
    DType::NUMERIC.into_iter().find(|&dtype| dtype_name(dtype) == name)
}

impl<'a> Parser<'a> {
    pub(crate) fn string(&mut self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.s.quoted(unescape)?).into_owned())
    }

    /// The text inside the bracket that comes next.
    pub(crate) fn bracketed(&mut self) -> Result<&'a str> {
        let start = self.s.rest();
        let mut depth = 0usize;
        ensure!(start.starts_with(['(', '<']), "expected a bracket");
        loop {
            let rest = self.s.rest();
            let Some(at) = rest.find(['(', ')', '<', '>', '"']) else {
                bail!("the file is cut short: a bracket is not closed")
            };
            self.s.take(at);
            match rest.as_bytes()[at] {
                b'"' => {
                    self.string()?;
                    continue;
                }
                b'(' | b'<' => depth += 1,
                b'>' if rest[..at].ends_with('-') => {}
                _ => depth -= 1,
            }
            self.s.take(1);
            if depth == 0 {
                return Ok(&start[1..start.len() - rest.len() + at]);
            }
        }
    }

    /// Parses `(…) -> …`, and gives the results' types.
    pub(crate) fn function_type(&mut self) -> Result<Vec<Ty>> {
        self.list("()", Self::ty)?;
        self.s.expect("->")?;
        if self.s.peek("(") { self.list("()", Self::ty) } else { Ok(vec![self.ty()?]) }
    }

    /// The sizes before an element type, each with an `x` after it unless it is the last thing in brackets.
    fn sizes(&mut self) -> Result<Option<Vec<Size>>> {
        if self.s.eat("*") {
            self.s.eat("x");
            return Ok(None);
        }
        let mut sizes = Vec::new();
        while let length @ 1.. = self.s.rest().find(|c: char| !c.is_ascii_digit() && c != '?').unwrap_or(0) {
            sizes.push(match self.s.take(length) {
                "?" => Size::Unknown,
                size => size.parse().map(Size::Fixed).map_err(|_| invalid!("{size} is not a size"))?,
            });
            self.s.eat("x");
        }
        Ok(Some(sizes))
    }

    pub(crate) fn ty(&mut self) -> Result<Ty> {
        if self.s.peek("tuple<") && self.s.eat("tuple") {
            return Ok(Ty { parts: Some(self.list("<>", Self::ty)?), ..Ty::default() });
        }
        if !self.s.eat("tensor<") {
            return self.element_type();
        }
        let mut shape = self.sizes()?;
        let ty = self.nested(Self::element_type)?;
        if self.s.eat(",") {
            let names = self.attr()?;
            let free = shape.iter_mut().flatten().filter(|size| **size == Size::Unknown);
            free.zip(names.as_list().unwrap_or_default())
                .for_each(|(size, name)| *size = Size::Named(name.to_string()));
        }
        self.s.expect(">")?;
        Ok(Ty { stored: Stored { shape, ..ty.stored }, ..ty })
    }

    fn element_type(&mut self) -> Result<Ty> {
        let is_own = self.s.eat("!");
        let name = self.s.word("_.")?;
        let inner = if self.s.touches("<") { self.bracketed()? } else { "" };
        let short = name.rsplit('.').next().unwrap_or(name).trim_end_matches("ref");
        let mut ty = Ty::default();
        ty.stored.dtype = Some(match (short, inner) {
            ("uniform", _) => {
                ty.is_quantized = true;
                ty.coding = coding(inner).map(Box::new);
                let storage = inner.split([':', '<']).next().unwrap_or_default();
                numeric(&storage.replace('u', "ui")).unwrap_or(DType::Other("int4"))
            }
            ("complex", _) => DType::Other(if inner == "f64" { "complex128" } else { "complex64" }),
            _ if is_own => {
                let mut inner = Parser::new(inner);
                inner.depth = self.depth;
                ty.subtype = inner.s.peek("tensor<").then(|| inner.ty()).transpose()?.map(|ty| ty.stored);
                let plain = short.replace("uint", "ui").replace("int", "i").replace("bool", "i1");
                numeric(&plain).or(other(short)).unwrap_or(DType::Other("unknown"))
            }
            ("none" | "index", _) => DType::Other("unknown"),
            _ => numeric(short)
                .or(other(&short.replace('i', "int")))
                .ok_or_else(|| invalid!("{name} is not an element type"))?,
        });
        Ok(ty)
    }

    /// A dictionary, if one comes next. An entry with no value is true.
    pub(crate) fn attrs(&mut self) -> Result<Attrs> {
        if !self.s.peek("{") {
            return Ok(vec![]);
        }
        self.list("{}", |p| {
            let name = if p.s.peek("\"") { p.string()? } else { p.s.word(NAME)?.to_string() };
            Ok((name, if p.s.eat("=") { p.attr()? } else { Attr::Bool(true) }))
        })
    }

    pub(crate) fn attr(&mut self) -> Result<Attr> {
        Ok(match self.s.rest().as_bytes().first() {
            Some(b'"') => Attr::Text(self.string()?),
            Some(b'[') => Attr::List(self.list("[]", Self::attr)?),
            Some(b'{') => Attr::Dict(self.attrs()?),
            Some(b'(') => self.function_type().map(|_| "a function type".into())?,
            Some(b'@') if self.s.eat("@") => {
                Attr::Text(if self.s.peek("\"") { self.string()? } else { self.s.word(NAME)?.into() })
            }
            Some(b'#') => self.dialect_attr()?,
            Some(b'-' | b'0'..=b'9') => {
                let word = self.s.word(".+-")?;
                let dtype = if self.s.eat(":") { self.ty()?.stored.dtype } else { None };
                match dtype.filter(|dtype| dtype.is_float()).or(word.contains('.').then_some(DType::F32)) {
                    Some(dtype) => Attr::Float(elements(dtype, &[word])?.to_floats()[0] as f32),
                    None => Attr::Int(elements(DType::I64, &[word])?.to_ints()[0]),
                }
            }
            _ if self.s.eat("dense<") => Attr::Tensor(self.dense()?),
            _ if self.s.eat("dense_resource<") => Attr::Tensor(self.dense_resource()?),
            _ if self.s.eat("true") || self.s.eat("unit") => Attr::Bool(true),
            _ if self.s.eat("false") => Attr::Bool(false),
            _ if self.s.eat("array<") => {
                let _ = self.ty()?;
                let mut items = Vec::new();
                while self.s.eat(":") || self.s.eat(",") {
                    items.push(self.nested(Self::attr)?);
                }
                self.s.expect(">").map(|()| Attr::List(items))?
            }
            _ => match self.ty()?.stored {
                Stored { dtype: Some(dtype), shape: None } => Attr::DType(dtype),
                Stored { shape, .. } => Attr::Shape(shape),
            },
        })
    }

    fn dialect_attr(&mut self) -> Result<Attr> {
        self.s.expect("#")?;
        let name = self.s.word("_.")?;
        if let Some("conv" | "dot" | "gather" | "scatter") = name.strip_prefix("stablehlo.") {
            return self.dimension_numbers(name);
        }
        let text = if self.s.touches("<") { self.bracketed()? } else { name };
        if self.s.eat(":") {
            self.ty()?;
        }
        let mut inner = Parser::new(text);
        Ok(match name {
            "tf_type.shape" | "tf.shape" => Attr::Shape(inner.sizes()?),
            "tf_type.func" if inner.s.peek("@") => inner.attr()?,
            // An enumerator comes after the name of its type.
            "tfl" | "stablehlo" | "chlo" => text.rsplit(' ').next().unwrap_or_default().into(),
            _ => text.into(),
        })
    }

    fn dense(&mut self) -> Result<Constant> {
        let mut words = Vec::new();
        let mut text = None;
        while !self.s.eat(">") {
            match self.s.rest().as_bytes().first() {
                Some(b'[' | b']' | b'(' | b')' | b',') => drop(self.s.take(1)),
                Some(b'"') => text = Some(self.s.quoted(unescape)?),
                _ => words.push(self.s.word(".+-")?),
            }
        }
        self.s.expect(":")?;
        let ty = self.ty()?.stored;
        let spelled = ty.dtype.map(|dtype| dtype.complex_part().unwrap_or(dtype));
        let bytes = match (spelled.filter(|dtype| dtype.is_numeric()), text) {
            (None, _) => Bytes::new(),
            (_, Some(text)) => from_hexadecimal(&text)?,
            // One boolean fills the tensor, and is not eight packed ones.
            (Some(DType::Bool), _) if words == ["true"] || words == ["1"] => vec![255].into(),
            (Some(dtype), _) => elements(dtype, &words)?.shared_bytes(),
        };
        constant_of(&ty, bytes)
    }

    /// A constant whose elements follow the ops, after four bytes for their alignment.
    fn dense_resource(&mut self) -> Result<Constant> {
        let Some(&blob) = self.resources.get(self.s.until(">")?.trim_matches('"')) else {
            unsupported!("the text was printed without its weights")
        };
        self.s.expect(":")?;
        let bytes = from_hexadecimal(blob.as_bytes())?;
        constant_of(&self.ty()?.stored, bytes.slice(bytes.len().min(4)..))
    }
}

fn from_hexadecimal(text: &[u8]) -> Result<Bytes> {
    let byte =
        |pair: &[u8]| Some((char::from(pair[0]).to_digit(16)? * 16 + char::from(*pair.get(1)?).to_digit(16)?) as u8);
    let bytes = text.strip_prefix(b"0x").and_then(|digits| digits.chunks(2).map(byte).collect());
    bytes.ok_or_else(|| invalid!("expected hexadecimal bytes"))
}

/// Reads the inside of `!quant.uniform<i8<-127:127>:f32:1, {0.5:3, 0.25}>`.
fn coding(text: &str) -> Option<Coding> {
    let (types, numbers) = text.split_once(',')?;
    let range = types.split_once('<').and_then(|(_, rest)| rest.split_once('>')?.0.split_once(':'));
    let range = range.and_then(|(low, high)| Some([low.trim().parse().ok()?, high.trim().parse().ok()?]));
    let mut fields = types.rsplit('>').next()?.split(':').skip(1).map(str::trim);
    let expressed = numeric(fields.next()?)?;
    let axis = fields.next().unwrap_or("0").parse().ok()?;
    let pair = |text: &str| {
        let (scale, zero) = text.split_once(':').unwrap_or((text, "0"));
        Some((scale.trim().parse::<f32>().ok()?, zero.trim().parse::<i64>().ok()?))
    };
    let pairs: Vec<_> = numbers.trim_matches([' ', '{', '}']).split(',').map(pair).collect::<Option<_>>()?;
    let (scales, zero_points) = pairs.into_iter().unzip();
    Some(Coding { quantization: StoredQuantization { scales, zero_points, axis }, range, expressed })
}

/// A vector of numbers. A float in hexadecimal is its bits.
fn elements(dtype: DType, words: &[&str]) -> Result<Tensor> {
    let mut bytes = Vec::with_capacity(words.len() * dtype.size());
    for &word in words {
        let bits = match word.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16).ok(),
            None if dtype == DType::F32 => word.parse().ok().map(|x: f32| x.to_bits().into()),
            None if dtype == DType::F64 => word.parse().ok().map(f64::to_bits),
            None if dtype == DType::F16 => word.parse().ok().map(|x| half::f16::from_f64(x).to_bits().into()),
            None if dtype == DType::BF16 => word.parse().ok().map(|x| half::bf16::from_f64(x).to_bits().into()),
            None => word.parse().map(|n: i128| n as u64).or(word.parse::<bool>().map(u64::from)).ok(),
        };
        bytes.extend(&bits.ok_or_else(|| invalid!("{word} is not a {dtype} value"))?.to_le_bytes()[..dtype.size()]);
    }
    Tensor::from_bytes(dtype, &[words.len()], bytes)
}
