//! Parses ops: any in the generic form, and the custom forms that TensorFlow prints. StableHLO's have a file of their
//! own.

use std::collections::HashMap;

use tensorlathe_format::scanner::Scanner;
use tensorlathe_format::source::{Attr, Attrs};
use tensorlathe_ir::{Result, limits};

use crate::syntax::{Argument, Op, Parsed, Region};

/// The characters that an identifier may have besides letters and digits.
pub(crate) const NAME: &str = "_.$-";

/// A recursive descent parser. Each method is named for what it reads.
pub(crate) struct Parser<'a> {
    pub s: Scanner<'a>,
    pub(crate) depth: usize,
    op_count: usize,
    /// The blobs that follow the ops, in hexadecimal, by name.
    pub(crate) resources: HashMap<&'a str, &'a str>,
}

/// Parses a whole text. An error says where in it the parser stopped.
pub fn parse(text: &str) -> Result<Parsed<'_>> {
    let mut parser = Parser::new(text);
    parser.resources = resources(text);
    let parsed = parser.file().map_err(|error| parser.s.stopped_by(error))?;
    Ok(Parsed { text: Some(text), ..parsed })
}

/// The `name: "0x…"` lines of the metadata, which comes last but is needed by the constants before it.
fn resources(text: &str) -> HashMap<&str, &str> {
    let (_, metadata) = text.rsplit_once("{-#").unwrap_or_default();
    let entries = metadata.lines().filter_map(|line| line.split_once(": \""));
    entries.map(|(name, blob)| (name.trim().trim_matches('"'), blob.split('"').next().unwrap_or(blob))).collect()
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { s: Scanner::new(text, "//"), depth: 0, op_count: 0, resources: HashMap::new() }
    }

    fn file(&mut self) -> Result<Parsed<'a>> {
        let mut parsed = Parsed::default();
        while !self.s.is_done() {
            if self.s.eat("{-#") {
                self.s.until("#-}")?;
            } else if self.s.eat("#") {
                let name = self.s.word(NAME)?;
                self.s.expect("=")?;
                // Only the aliases of locations are needed. Those of other attributes are passed over.
                let location = if self.s.peek("loc(") { self.location()? } else { self.attr().map(|_| "")? };
                parsed.locations.insert(name, location);
            } else {
                parsed.ops.push(self.op()?);
            }
        }
        Ok(parsed)
    }

    /// Runs `parse` one level deeper. The depth is limited, so that a text cannot overflow the stack.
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
        self.nested(|parser| {
            let mut items = Vec::new();
            while !parser.s.eat(close) {
                ensure!(items.is_empty() || parser.s.eat(","), "expected `,` or `{close}`");
                items.push(item(parser)?);
            }
            Ok(items)
        })
    }

    /// The text inside `loc(…)`, or none if no location comes next.
    fn location(&mut self) -> Result<&'a str> {
        if self.s.peek("loc(") && self.s.eat("loc") { self.bracketed() } else { Ok("") }
    }

    /// A value's name, without its `%`. The first of several results goes without `#0`.
    pub(crate) fn value(&mut self) -> Result<String> {
        self.s.expect("%")?;
        Ok(self.s.word("_.$-#")?.trim_end_matches("#0").into())
    }

    fn op(&mut self) -> Result<Op<'a>> {
        self.op_count += 1;
        ensure_limit!(self.op_count <= 4 * limits::NODES, "the text is past the limit of {} nodes", limits::NODES);
        let place = self.s.rest().len();
        let mut op = Op { place, results: self.result_names()?, ..Op::default() };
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

    /// The left side of an op, as in `%a, %b:2 =`.
    fn result_names(&mut self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        while self.s.peek("%") {
            let name = self.value()?;
            let count: Option<usize> = if self.s.eat(":") { self.s.word("")?.parse().ok() } else { Some(1) };
            let Some(count) = count.filter(|&count| count <= limits::RESULTS - names.len()) else {
                bail!("expected a count of at most {} results", limits::RESULTS)
            };
            names.extend((0..count).map(|index| if index == 0 { name.clone() } else { format!("{name}#{index}") }));
            ensure!(self.s.eat(",") || self.s.eat("="), "expected `=`");
        }
        Ok(names)
    }

    /// The form that any op can be printed in: `"name"(operands) <{properties}> (regions) {attributes} : type`.
    fn generic(&mut self, op: &mut Op<'a>) -> Result<()> {
        op.operands = self.list("()", Self::value)?;
        op.attrs = self.properties()?;
        if self.s.peek("(") {
            op.regions = self.regions()?;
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
        let attrs = self.attrs()?;
        self.s.expect(">")?;
        Ok(attrs)
    }

    /// A block's or a function's argument, and its attributes.
    pub(crate) fn argument(&mut self) -> Result<(Argument<'a>, Attr)> {
        let mut name = String::new();
        if self.s.peek("%") {
            name = self.value()?;
            self.s.expect(":")?;
        }
        let ty = self.ty()?;
        let attrs = self.attrs()?;
        Ok((Argument { name, ty, location: self.location()?.into() }, Attr::Dict(attrs)))
    }

    /// A list of arguments, without their attributes.
    pub(crate) fn arguments(&mut self) -> Result<Vec<Argument<'a>>> {
        self.list("()", |parser| parser.argument().map(|(argument, _)| argument))
    }

    pub(crate) fn regions(&mut self) -> Result<Vec<Region<'a>>> {
        self.list("()", |parser| parser.region(vec![]))
    }

    /// `arguments` are those that the op has declared. A block's label replaces them.
    pub(crate) fn region(&mut self, mut arguments: Vec<Argument<'a>>) -> Result<Region<'a>> {
        self.s.expect("{")?;
        if self.s.eat("^") {
            self.s.word(NAME)?;
            if self.s.peek("(") {
                arguments = self.arguments()?;
            }
            self.s.expect(":")?;
        }
        self.nested(|parser| {
            let mut ops = Vec::new();
            while !parser.s.eat("}") {
                if parser.s.peek("^") {
                    unsupported!("regions of several blocks are not supported");
                }
                ops.push(parser.op()?);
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
            name if ["stablehlo.", "chlo.", "sdy."].iter().any(|dialect| name.starts_with(dialect)) => {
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
            op.attrs.push(("res_attrs".into(), self.result_attrs()?.into()));
        }
        if self.s.eat("attributes") {
            op.attrs.extend(self.attrs()?);
        }
        if self.s.peek("{") {
            op.regions.push(self.region(arguments)?);
        }
        Ok(())
    }

    /// Reads a function's result types, and gives the attributes of each. A lone type without brackets has none.
    fn result_attrs(&mut self) -> Result<Vec<Attr>> {
        if !self.s.peek("(") {
            self.ty()?;
            return Ok(vec![]);
        }
        self.list("()", |parser| parser.argument().map(|(_, attrs)| attrs))
    }

    /// An island holds a region, or in its short form wraps one op.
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
        let mut inputs = if self.s.peek("(") { self.list("()", Self::replica_input)? } else { vec![] };
        inputs.sort_by_key(|input| input.is_packed);
        op.operands = inputs.iter().flat_map(|input| input.operands.clone()).collect();
        op.attrs = self.attrs()?;
        op.regions.push(self.region(inputs.into_iter().map(|input| input.argument).collect())?);
        Ok(())
    }

    /// Reads `[%a, %b] as %x: type`, or for a packed input `%a as %x: type`.
    fn replica_input(&mut self) -> Result<ReplicaInput<'a>> {
        let is_packed = !self.s.peek("[");
        let operands = if is_packed { vec![self.value()?] } else { self.list("[]", Self::value)? };
        self.s.expect("as")?;
        let name = self.value()?;
        self.s.expect(":")?;
        Ok(ReplicaInput { is_packed, operands, argument: Argument::from((name, self.ty()?)) })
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

/// An input of `tf_device.replicate`.
struct ReplicaInput<'a> {
    /// Whether all replicas share one operand.
    is_packed: bool,
    operands: Vec<String>,
    argument: Argument<'a>,
}
