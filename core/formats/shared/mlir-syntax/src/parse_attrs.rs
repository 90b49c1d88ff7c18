//! Parses attributes: <https://mlir.llvm.org/docs/Dialects/Builtin/#attributes>.

use tensorlathe_format::source::{Attr, Attrs, Stored};
use tensorlathe_ir::{DType, Result};

use crate::parse::{NAME, Parser};
use crate::parse_constants::{elements, hexadecimal_byte};

/// The byte that the text after a backslash stands for, and how many characters that takes.
fn unescape(text: &[u8]) -> Option<(u8, usize)> {
    if let Some(byte) = hexadecimal_byte(text) {
        return Some((byte, 2));
    }
    match text.first()? {
        b'"' => Some((b'"', 1)),
        b'\\' => Some((b'\\', 1)),
        b'n' => Some((b'\n', 1)),
        b't' => Some((b'\t', 1)),
        _ => None,
    }
}

impl<'a> Parser<'a> {
    pub(crate) fn string_bytes(&mut self) -> Result<Vec<u8>> {
        self.s.quoted(unescape)
    }

    pub(crate) fn string(&mut self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.string_bytes()?).into_owned())
    }

    /// The name of a symbol or of a dictionary's entry, which may be quoted.
    fn name(&mut self) -> Result<String> {
        if self.s.peek("\"") { self.string() } else { Ok(self.s.word(NAME)?.into()) }
    }

    /// The text inside the bracket that comes next.
    pub(crate) fn bracketed(&mut self) -> Result<&'a str> {
        let start = self.s.rest();
        let mut depth = 0usize;
        ensure!(start.starts_with(['(', '<']), "expected a bracket");
        loop {
            let rest = self.s.rest();
            let Some(offset) = rest.find(['(', ')', '<', '>', '"']) else {
                bail!("the file is cut short: a bracket is not closed")
            };
            self.s.take(offset);
            match rest.as_bytes()[offset] {
                b'"' => {
                    self.string()?;
                    continue;
                }
                b'(' | b'<' => depth += 1,
                // The head of an arrow closes nothing.
                b'>' if rest[..offset].ends_with('-') => {}
                _ => depth -= 1,
            }
            self.s.take(1);
            if depth == 0 {
                return Ok(&start[1..start.len() - rest.len() + offset]);
            }
        }
    }

    /// A dictionary, if one comes next. An entry with no value is true.
    pub(crate) fn attrs(&mut self) -> Result<Attrs> {
        if !self.s.peek("{") {
            return Ok(vec![]);
        }
        self.list("{}", |parser| {
            let name = parser.name()?;
            Ok((name, if parser.s.eat("=") { parser.attr()? } else { Attr::Bool(true) }))
        })
    }

    pub(crate) fn attr(&mut self) -> Result<Attr> {
        Ok(match self.s.rest().as_bytes().first() {
            Some(b'"') => Attr::Text(self.string()?),
            Some(b'[') => Attr::List(self.list("[]", Self::attr)?),
            Some(b'{') => Attr::Dict(self.attrs()?),
            Some(b'(') => self.function_type().map(|_| "a function type".into())?,
            Some(b'@') if self.s.eat("@") => Attr::Text(self.name()?),
            Some(b'#') => self.dialect_attr()?,
            Some(b'-' | b'0'..=b'9') => self.number()?,
            _ if self.s.eat("dense<") => Attr::Tensor(self.dense()?),
            _ if self.s.eat("dense_resource<") => Attr::Tensor(self.dense_resource()?),
            _ if self.s.eat("true") || self.s.eat("unit") => Attr::Bool(true),
            _ if self.s.eat("false") => Attr::Bool(false),
            _ if self.s.eat("array<") => Attr::List(self.array()?),
            _ => match self.ty()?.stored {
                Stored { dtype: Some(dtype), shape: None } => Attr::DType(dtype),
                Stored { shape, .. } => Attr::Shape(shape),
            },
        })
    }

    /// A number, which may have a type after it. It is a float if that type is one, or if it has a point.
    fn number(&mut self) -> Result<Attr> {
        let literal = self.s.word(".+-")?;
        let declared = if self.s.eat(":") { self.ty()?.stored.dtype } else { None };
        let float_dtype = match declared {
            Some(dtype) if dtype.is_float() => dtype,
            _ if literal.contains('.') => DType::F32,
            _ => return Ok(Attr::Int(elements(DType::I64, &[literal])?.to_ints()[0])),
        };
        Ok(Attr::Float(elements(float_dtype, &[literal])?.to_floats()[0] as f32))
    }

    /// What follows `array<` in `array<i64: 1, 2>`.
    fn array(&mut self) -> Result<Vec<Attr>> {
        let _element_type = self.ty()?;
        let mut items = Vec::new();
        while self.s.eat(":") || self.s.eat(",") {
            items.push(self.nested(Self::attr)?);
        }
        self.s.expect(">")?;
        Ok(items)
    }

    /// An attribute such as `#tf_type.shape<2x3>`. One that has no meaning here is kept as its text.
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
        let mut parser = Parser::new(text);
        Ok(match name {
            "tf_type.shape" | "tf.shape" => Attr::Shape(parser.sizes()?),
            "tf_type.func" if parser.s.peek("@") => parser.attr()?,
            // An enumerator comes after the name of its type.
            "tfl" | "stablehlo" | "chlo" => text.rsplit(' ').next().unwrap_or_default().into(),
            _ => text.into(),
        })
    }
}
