//! Parses one function of ops in MLIR's generic form.

use std::collections::HashMap;

use super::{NAME_ATTR, dtype_name};
use crate::ir::{Constant, DType, Tensor, element_count};
use crate::source::{Attr, Attrs, Format, Graph, Node, Port, Size, Source, Stored, ValueId};
use crate::{Result, limits};

pub fn read(text: &str) -> Result<Source> {
    let mut parser =
        Parser { rest: text.trim_start_matches('\u{feff}'), depth: 0, graph: Graph::default(), names: HashMap::new() };
    parser.module().map_err(|error| {
        let read = &text[..text.len() - parser.rest.len()];
        let column = read.rsplit('\n').next().unwrap_or_default().chars().count();
        error.within(format!("line {}, column {}", read.matches('\n').count() + 1, column + 1))
    })?;
    Ok(Source::new(Format::Mlir, parser.graph))
}

struct Parser<'a> {
    rest: &'a str,
    depth: usize,
    graph: Graph,
    names: HashMap<&'a str, ValueId>,
}

impl<'a> Parser<'a> {
    fn peek(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_start();
        while self.rest.starts_with("//") {
            self.rest = self.rest.split_once('\n').unwrap_or_default().1.trim_start();
        }
        self.rest.starts_with(token)
    }

    fn eat(&mut self, token: &str) -> bool {
        let is_there = self.peek(token);
        self.rest = &self.rest[if is_there { token.len() } else { 0 }..];
        is_there
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        ensure!(self.eat(token), "expected `{token}`");
        Ok(())
    }

    /// A name or a number.
    fn word(&mut self) -> Result<&'a str> {
        self.peek("");
        let end =
            self.rest.find(|c: char| !c.is_ascii_alphanumeric() && !"_.$-+?*".contains(c)).unwrap_or(self.rest.len());
        ensure!(end > 0, "expected a name or a number");
        let word;
        (word, self.rest) = self.rest.split_at(end);
        Ok(word)
    }

    fn string(&mut self) -> Result<String> {
        self.expect("\"")?;
        let (mut bytes, mut rest) = (Vec::new(), self.rest);
        loop {
            let Some(stop) = rest.find(['"', '\\']) else { bail!("this string does not end") };
            bytes.extend(&rest.as_bytes()[..stop]);
            let (is_end, after) = (rest[stop..].starts_with('"'), &rest[stop + 1..]);
            if is_end {
                self.rest = after;
                return Ok(String::from_utf8_lossy(&bytes).into_owned());
            }
            let hex = after.get(..2).and_then(|digits| Some((u8::from_str_radix(digits, 16).ok()?, 2)));
            let named = || {
                [("\"", b'"'), ("\\", b'\\'), ("n", b'\n'), ("t", b'\t')]
                    .into_iter()
                    .find(|(name, _)| after.starts_with(name))
            };
            let (byte, length) =
                hex.or_else(|| Some((named()?.1, 1))).ok_or_else(|| invalid!("this string has a bad escape"))?;
            bytes.push(byte);
            rest = &after[length..];
        }
    }

    /// Items with commas between them, inside the two brackets.
    fn list<T>(&mut self, brackets: &str, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let (open, close) = brackets.split_at(1);
        self.expect(open)?;
        self.depth += 1;
        ensure!(self.depth <= limits::NESTING, "brackets nest past the limit of {}", limits::NESTING);
        let mut items = Vec::new();
        while !self.eat(close) {
            ensure!(items.is_empty() || self.eat(","), "expected `,` or `{close}`");
            items.push(item(self)?);
        }
        self.depth -= 1;
        Ok(items)
    }

    fn module(&mut self) -> Result<()> {
        let is_wrapped = self.eat("module") && self.expect("{").map(|()| true)?;
        self.function()?;
        ensure!(
            (!is_wrapped || self.eat("}")) && self.peek("") && self.rest.is_empty(),
            "expected the end, after one function"
        );
        Ok(())
    }

    fn function(&mut self) -> Result<()> {
        self.expect("func.func")?;
        self.expect("@")?;
        self.word()?;
        self.graph.inputs = self.list("()", |p| {
            let name = p.value_name()?;
            p.expect(":")?;
            let stored = p.ty()?;
            Ok(Port { value: p.define(name, stored)?, name: p.port_name()?.unwrap_or(name.to_string()) })
        })?;
        self.expect("->")?;
        let names = if self.peek("(") {
            self.list("()", |p| p.ty().and_then(|_| p.port_name()))?
        } else {
            self.ty().map(|_| vec![None])?
        };
        self.expect("{")?;
        while !(self.eat("return") || self.eat("func.return")) {
            self.op()?;
        }
        for (at, name) in names.into_iter().enumerate() {
            ensure!(at == 0 || self.eat(","), "expected another result");
            let value = self.value()?;
            self.graph.outputs.push(Port { name: name.unwrap_or(format!("output_{at}")), value });
        }
        while self.eat(":") || self.eat(",") {
            self.ty()?;
        }
        self.expect("}")
    }

    fn port_name(&mut self) -> Result<Option<String>> {
        Ok(self.attrs()?.into_iter().find(|(name, _)| name == NAME_ATTR).map(|(_, name)| name.to_string()))
    }

    fn value_name(&mut self) -> Result<&'a str> {
        self.expect("%")?;
        self.word()
    }

    fn value(&mut self) -> Result<ValueId> {
        let name = self.value_name()?;
        self.names.get(name).copied().ok_or_else(|| invalid!("%{name} is not defined"))
    }

    fn define(&mut self, name: &'a str, stored: Stored) -> Result<ValueId> {
        let value = self.graph.add_value(name, stored);
        ensure!(self.names.insert(name, value).is_none(), "%{name} is defined twice");
        Ok(value)
    }

    fn op(&mut self) -> Result<()> {
        let result = if self.peek("%") {
            Some(self.value_name().and_then(|name| self.expect("=").map(|()| name))?)
        } else {
            None
        };
        let (op, inputs, attrs) = (self.string()?, self.list("()", |p| p.value().map(Some))?, self.attrs()?);
        self.expect(":")?;
        self.list("()", Self::ty)?;
        self.expect("->")?;
        let types = if self.peek("(") { self.list("()", Self::ty)? } else { vec![self.ty()?] };
        ensure!(types.len() == usize::from(result.is_some()), "the op's results and types differ in number");
        let outputs = result
            .into_iter()
            .zip(types)
            .map(|(name, stored)| self.define(name, stored))
            .collect::<Result<Vec<_>>>()?;
        let node = Node { name: result.unwrap_or(&op).to_string(), op, attrs, inputs, outputs, ..Node::default() };
        match (node.outputs.first(), node.attr("value")) {
            (Some(&value), Some(Attr::Tensor(constant))) if node.op == "prim.const" => {
                self.graph[value].constant = Some(constant.clone())
            }
            (None, _) => self.graph.effects.push(self.graph.nodes.len()),
            _ => {}
        }
        self.graph.add_node(node)
    }

    fn ty(&mut self) -> Result<Stored> {
        self.expect("tensor<")?;
        let word = self.word()?;
        let (sizes, element) = word.rsplit_once('x').unwrap_or(("", word));
        let dtype = DType::NUMERIC.into_iter().find(|&dtype| dtype_name(dtype) == element);
        ensure!(dtype.is_some(), "{element} is not an element type");
        let mut expressions = if self.eat(",") { self.list("[]", Self::string)? } else { vec![] }.into_iter();
        self.expect(">")?;
        let size = |size: &str| match size {
            "?" => Ok(expressions.next().map_or(Size::Unknown, Size::Named)),
            _ => size.parse().map(Size::Fixed).map_err(|_| invalid!("{size} is not a size")),
        };
        Ok(Stored {
            dtype,
            shape: (sizes != "*").then(|| sizes.split_terminator('x').map(size).collect()).transpose()?,
        })
    }

    fn attrs(&mut self) -> Result<Attrs> {
        if !self.peek("{") {
            return Ok(vec![]);
        }
        self.list("{}", |p| {
            let name = p.word()?.to_string();
            p.expect("=")?;
            Ok((name, p.attr()?))
        })
    }

    fn attr(&mut self) -> Result<Attr> {
        match () {
            () if self.peek("\"") => self.string().map(Attr::Text),
            () if self.peek("[") => self.list("[]", Self::attr).map(Attr::List),
            () if self.peek("{") => self.attrs().map(Attr::Dict),
            () if self.depth == 1 && self.eat("dense<") => self.dense().map(Attr::Tensor),
            () => {
                let word = self.word()?;
                let parsed = word.parse().map(Attr::Bool).or(word.parse().map(Attr::Int));
                parsed.or(word.parse().map(Attr::Float)).map_err(|_| invalid!("{word} is not a value"))
            }
        }
    }

    fn dense(&mut self) -> Result<Constant> {
        fn flatten(attr: Attr, into: &mut Vec<Attr>) {
            match attr {
                Attr::List(items) => items.into_iter().for_each(|item| flatten(item, into)),
                scalar => into.push(scalar),
            }
        }
        let mut items = Vec::new();
        if !self.peek(">") {
            self.depth += 1;
            flatten(self.attr()?, &mut items);
            self.depth -= 1;
        }
        self.expect(">")?;
        self.expect(":")?;
        let Stored { dtype: Some(dtype), shape: Some(sizes) } = self.ty()? else { bail!("a constant needs a rank") };
        let fixed = |size: Size| if let Size::Fixed(size) = size { usize::try_from(size).ok() } else { None };
        let shape: Vec<usize> = sizes
            .into_iter()
            .map(fixed)
            .collect::<Option<_>>()
            .ok_or_else(|| invalid!("a constant needs fixed sizes"))?;
        if let [Attr::Text(text)] = items.as_slice() {
            let byte = |at: usize| u8::from_str_radix(text.get(at..at + 2)?, 16).ok();
            let bytes: Option<Vec<u8>> = (2..text.len()).step_by(2).map(byte).collect();
            return Constant::from_bytes(
                dtype,
                &shape,
                bytes.ok_or_else(|| invalid!("expected hexadecimal bytes"))?.into(),
            );
        }
        let given = match items.iter().map(Attr::as_int).collect::<Option<Vec<_>>>() {
            Some(ints) => Tensor::from_ints(dtype, &[items.len()], ints)?,
            None => {
                let floats = items.iter().filter_map(|item| item.as_float().or(item.as_int().map(|n| n as f32)));
                Tensor::from_floats(dtype, &[items.len()], floats.map(f64::from))?
            }
        };
        let repeats =
            if items.len() == 1 { element_count(dtype, &shape)? } else { given.reshaped(&shape).map(|_| 1)? };
        Constant::deferred(dtype, &shape.clone(), 1, move || {
            Tensor::from_bytes(dtype, &shape, given.bytes().repeat(repeats))
        })
    }
}
