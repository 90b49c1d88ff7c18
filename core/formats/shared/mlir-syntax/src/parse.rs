//! Parses ops: any in the generic form, and the custom forms that TensorFlow prints. StableHLO's have a file of their own.

use std::collections::HashMap;

use tensorlathe_format::scanner::Scanner;
use tensorlathe_format::source::{Attr, Attrs};
use tensorlathe_ir::{Result, limits};

use crate::syntax::{Argument, Op, Parsed, Region};

pub(crate) const NAME: &str = "_.$-";

pub struct Parser<'a> {
    pub s: Scanner<'a>,
    pub(crate) depth: usize,
    ops: usize,
    /// The blobs that follow the ops, in hexadecimal, by name.
    pub(crate) resources: HashMap<&'a str, &'a str>,
}

pub fn parse(text: &str) -> Result<Parsed<'_>> {
    let mut parser = Parser::new(text);
    let blobs = text.rsplit_once("{-#").unwrap_or_default().1.lines().filter_map(|line| line.split_once(": \""));
    parser.resources =
        blobs.map(|(name, blob)| (name.trim().trim_matches('"'), blob.split('"').next().unwrap_or(blob))).collect();
    let parsed = parser.file().map_err(|error| parser.s.located(error))?;
    Ok(Parsed { text: Some(text), ..parsed })
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { s: Scanner::new(text, "//"), depth: 0, ops: 0, resources: HashMap::new() }
    }

    fn file(&mut self) -> Result<Parsed<'a>> {
        let mut parsed = Parsed::default();
        while !self.s.is_done() {
            if self.s.eat("{-#") {
                self.s.until("#-}")?;
            } else if self.s.eat("#") {
                let name = self.s.word(NAME)?;
                self.s.expect("=")?;
                let location = if self.s.peek("loc(") { self.location()? } else { self.attr().map(|_| "")? };
                parsed.locations.insert(name, location);
            } else {
                parsed.ops.push(self.op()?);
            }
        }
        Ok(parsed)
    }

    pub(crate) fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.depth += 1;
        ensure_limit!(self.depth <= limits::NESTING, "brackets nest past the limit of {}", limits::NESTING);
        let parsed = parse(self)?;
        self.depth -= 1;
        Ok(parsed)
    }

    /// Items with commas between them, inside the two brackets.
    pub(crate) fn list<T>(&mut self, brackets: &str, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let (open, close) = brackets.split_at(1);
        self.s.expect(open)?;
        self.nested(|p| {
            let mut items = Vec::new();
            while !p.s.eat(close) {
                ensure!(items.is_empty() || p.s.eat(","), "expected `,` or `{close}`");
                items.push(item(p)?);
            }
            Ok(items)
        })
    }

    fn location(&mut self) -> Result<&'a str> {
        if self.s.peek("loc(") && self.s.eat("loc") { self.bracketed() } else { Ok("") }
    }

    pub(crate) fn value(&mut self) -> Result<String> {
        self.s.expect("%")?;
        Ok(self.s.word("_.$-#")?.trim_end_matches("#0").into())
    }

    fn op(&mut self) -> Result<Op<'a>> {
        self.ops += 1;
        ensure_limit!(self.ops <= 4 * limits::NODES, "the text is past the limit of {} nodes", limits::NODES);
        let mut op = Op { place: self.s.rest().len(), ..Op::default() };
        while self.s.peek("%") {
            let name = self.value()?;
            let count = if self.s.eat(":") { self.s.word("")?.parse().ok() } else { Some(1) };
            let count = count.filter(|count| op.results.len() + count.min(&limits::NODES) <= limits::RESULTS);
            let count = count.ok_or_else(|| invalid!("expected a count of at most {} results", limits::RESULTS))?;
            op.results.extend((0..count).map(|at| if at == 0 { name.to_string() } else { format!("{name}#{at}") }));
            ensure!(self.s.eat(",") || self.s.eat("="), "expected `=`");
        }
        if self.s.peek("\"") {
            op.name = self.string()?;
            self.generic(&mut op)?;
        } else {
            op.name = self.s.word(NAME)?.to_string();
            self.custom(&mut op)?;
        }
        op.location = self.location()?.into();
        Ok(op)
    }

    fn generic(&mut self, op: &mut Op<'a>) -> Result<()> {
        op.operands = self.list("()", Self::value)?;
        op.attrs = self.properties()?;
        if self.s.peek("(") {
            op.regions = self.list("()", |p| p.region(vec![]))?;
        }
        op.attrs.extend(self.attrs()?);
        self.s.expect(":")?;
        op.types = self.function_type()?;
        ensure!(
            op.results.is_empty() || op.types.len() == op.results.len(),
            "the op's results and types differ in number"
        );
        Ok(())
    }

    fn properties(&mut self) -> Result<Attrs> {
        if !(self.s.peek("<{") && self.s.eat("<")) {
            return Ok(vec![]);
        }
        self.attrs().and_then(|attrs| self.s.expect(">").map(|()| attrs))
    }

    /// A block's or a function's argument, and its attributes.
    pub(crate) fn argument(&mut self) -> Result<(Argument<'a>, Attr)> {
        let name = self.s.peek("%").then(|| self.value().and_then(|name| self.s.expect(":").map(|()| name)));
        let name = name.transpose()?.unwrap_or_default();
        let ty = self.ty()?;
        let attrs = self.attrs()?;
        Ok((Argument { name, ty, location: self.location()?.into() }, Attr::Dict(attrs)))
    }

    pub(crate) fn region(&mut self, mut arguments: Vec<Argument<'a>>) -> Result<Region<'a>> {
        self.s.expect("{")?;
        if self.s.eat("^") {
            self.s.word(NAME)?;
            if self.s.peek("(") {
                arguments = self.list("()", |p| Ok(p.argument()?.0))?;
            }
            self.s.expect(":")?;
        }
        self.nested(|p| {
            let mut ops = Vec::new();
            while !p.s.eat("}") {
                if p.s.peek("^") {
                    unsupported!("regions of several blocks are not supported");
                }
                ops.push(p.op()?);
            }
            Ok(Region { arguments, ops })
        })
    }

    fn custom(&mut self, op: &mut Op<'a>) -> Result<()> {
        match op.name.as_str() {
            "module" | "builtin.module" => {
                op.name = "builtin.module".into();
                if self.s.peek("@") {
                    self.attr()?;
                }
                op.attrs = if self.s.eat("attributes") { self.attrs()? } else { vec![] };
                op.regions.push(self.region(vec![])?);
            }
            "func.func" | "func" => self.function(op)?,
            "tf_executor.graph" => op.regions.push(self.region(vec![])?),
            "tf_executor.island" => self.island(op)?,
            "tf_device.replicate" => self.replicate(op)?,
            "arith.constant" | "constant" => {
                op.attrs = self.attrs()?;
                op.attrs.push(("value".into(), self.attr()?));
            }
            name if ["stablehlo.", "chlo.", "sdy."].iter().any(|own| name.starts_with(own)) => {
                self.stablehlo_form(op)?;
            }
            _ => self.short_form(op)?,
        }
        Ok(())
    }

    fn function(&mut self, op: &mut Op<'a>) -> Result<()> {
        op.name = "func.func".into();
        if !self.s.peek("@") {
            op.attrs.push(("sym_visibility".into(), self.s.word("")?.into()));
        }
        op.attrs.push(("sym_name".into(), self.attr()?));
        let (arguments, attrs): (Vec<_>, Vec<Attr>) = self.list("()", Self::argument)?.into_iter().unzip();
        op.attrs.push(("arg_attrs".into(), attrs.into()));
        if self.s.eat("->") {
            let attrs =
                if self.s.peek("(") { self.list("()", |p| Ok(p.argument()?.1))? } else { self.ty().map(|_| vec![])? };
            op.attrs.push(("res_attrs".into(), attrs.into()));
        }
        if self.s.eat("attributes") {
            op.attrs.extend(self.attrs()?);
        }
        if self.s.peek("{") {
            op.regions.push(self.region(arguments)?);
        }
        Ok(())
    }

    fn island(&mut self, op: &mut Op<'a>) -> Result<()> {
        if self.s.peek("(") {
            op.operands = self.list("()", Self::value)?;
        }
        if !self.s.eat("wraps") {
            op.regions.push(self.region(vec![])?);
            return self.attrs().map(drop);
        }
        // The wrapped op takes over the island's results, but for the last, which is for control.
        let mut wrapped = self.nested(Self::op)?;
        wrapped.results = op.results[..op.results.len().saturating_sub(1)].to_vec();
        op.results.drain(..wrapped.results.len());
        op.regions.push(Region { arguments: vec![], ops: vec![wrapped] });
        Ok(())
    }

    /// As in the generic form, the operands that differ by replica come before those that do not.
    fn replicate(&mut self, op: &mut Op<'a>) -> Result<()> {
        let input = |p: &mut Self| {
            let is_packed = !p.s.peek("[");
            let operands = if is_packed { vec![p.value()?] } else { p.list("[]", Self::value)? };
            p.s.expect("as")?;
            let name = p.value()?;
            p.s.expect(":")?;
            Ok((is_packed, operands, Argument::from((name, p.ty()?))))
        };
        let mut inputs = if self.s.peek("(") { self.list("()", input)? } else { vec![] };
        inputs.sort_by_key(|(is_packed, ..)| *is_packed);
        op.operands = inputs.iter().flat_map(|(_, operands, _)| operands.clone()).collect();
        op.attrs = self.attrs()?;
        op.regions.push(self.region(inputs.into_iter().map(|(.., argument)| argument).collect())?);
        Ok(())
    }

    /// The other custom forms are operands and keywords, then attributes and types. They stay on one line.
    fn short_form(&mut self, op: &mut Op<'a>) -> Result<()> {
        while !self.s.is_at_line_end() && !self.s.peek("loc(") && !self.s.peek("}") {
            match self.s.rest().as_bytes().first() {
                Some(b'%') => op.operands.push(self.value()?),
                Some(b'(') => op.operands.extend(self.list("()", Self::value)?),
                Some(b'[') => op.operands.extend(self.list("[]", Self::value)?),
                Some(b',') => self.s.expect(",")?,
                Some(b'@') => op.attrs.push(("callee".into(), self.attr()?)),
                Some(b'{') => op.attrs.extend(self.attrs()?),
                Some(b'<') if self.s.peek("<{") => op.attrs.extend(self.properties()?),
                Some(b':') => {
                    self.s.expect(":")?;
                    op.types = if self.s.peek("(") { self.function_type()? } else { vec![self.ty()?] };
                    while self.s.eat(",") {
                        self.ty()?;
                    }
                }
                _ => match self.s.word(NAME)? {
                    "frame" => op.attrs.push(("frame_name".into(), Attr::Text(self.string()?))),
                    "parallel_iterations" | "of" => drop(self.s.word("")?),
                    "constant" => op.attrs.push(("is_constant".into(), true.into())),
                    _ => unsupported!("the custom form of {} is not supported; print the generic form", op.name),
                },
            }
        }
        Ok(())
    }
}
