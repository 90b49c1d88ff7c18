//! Parses StableHLO's custom forms and its own attributes. They give the names that its bytecode has.

use tensorlathe_format::source::{Attr, Attrs};
use tensorlathe_ir::Result;

use crate::parse::{NAME, Parser};
use crate::syntax::{Op, Ty};

/// The attribute that a keyword in an op's custom form stands for.
fn attr_name<'k>(op: &str, keyword: &'k str) -> &'k str {
    match (op.trim_start_matches("stablehlo.").trim_start_matches("dynamic_"), keyword) {
        ("broadcast_in_dim", "dims") => "broadcast_dimensions",
        ("transpose", "dims") => "permutation",
        (_, "dims") => "dimensions",
        ("iota", "dim") => "iota_dimension",
        (_, "dim") => "dimension",
        ("broadcast", "sizes") => "broadcast_sizes",
        (_, "sizes") => "slice_sizes",
        (_, "low") => "edge_padding_low",
        (_, "high") => "edge_padding_high",
        (_, "interior") => "interior_padding",
        (_, "precision") => "precision_config",
        (_, "type") => "fft_type",
        (_, "length") => "fft_length",
        (_, "distribution") => "rng_distribution",
        ("rng_bit_generator", "algorithm") => "rng_algorithm",
        (_, "config") => "einsum_config",
        (_, "stride") => "window_strides",
        (_, "pad") => "padding",
        (_, "lhs_dilate") => "lhs_dilation",
        (_, "rhs_dilate") => "rhs_dilation",
        (_, "reverse") => "window_reversal",
        _ => keyword,
    }
}

impl<'a> Parser<'a> {
    pub(crate) fn stablehlo_form(&mut self, op: &mut Op<'a>) -> Result<()> {
        // A constant whose type is not its value's, as a quantized one's, is printed like any op.
        let has_own_type = op.name.ends_with(".constant") && self.s.eat("()");
        match op.name.trim_start_matches("stablehlo.") {
            "constant" | "chlo.constant" if !has_own_type => {
                op.attrs = self.attrs()?;
                let value = self.attr()?;
                let Attr::Tensor(constant) = &value else { bail!("expected a tensor") };
                op.types = vec![Ty { stored: (&constant.ty()).into(), ..Ty::default() }];
                op.attrs.push(("value".into(), value));
            }
            "return" if !self.s.peek("%") => {}
            "optimization_barrier" if self.s.eat("()") => {}
            "sdy.mesh" => {
                self.attr().and_then(|_| self.s.expect("="))?;
                self.bracketed().and_then(|_| self.attrs())?;
            }
            "reduce" => self.reduce(op)?,
            "while" => self.while_loop(op)?,
            _ => {
                while !self.s.eat(":") {
                    self.clause(op)?;
                }
                self.trailing_types(op)?;
            }
        }
        Ok(())
    }

    /// The types after the colon: a function's, or else the results' alone. A select's starts with its condition's.
    fn trailing_types(&mut self, op: &mut Op) -> Result<()> {
        if self.s.peek("(") {
            op.types = self.function_type()?;
        } else {
            op.types = vec![self.ty()?];
        }
        while self.s.eat(",") {
            op.types.push(self.ty()?);
        }
        if self.s.eat("->") {
            op.types = if self.s.peek("(") { self.list("()", Self::ty)? } else { vec![self.ty()?] };
        } else if op.name == "stablehlo.select" {
            op.types.drain(..op.types.len().saturating_sub(1));
        }
        let fits = op.results.is_empty() || op.types.len() == op.results.len();
        ensure!(fits, "the op's results and types differ in number");
        Ok(())
    }

    /// One of the things between an op's name and its colon.
    fn clause(&mut self, op: &mut Op<'a>) -> Result<()> {
        match self.s.rest().as_bytes().first() {
            Some(b'%') => op.operands.push(self.value()?),
            Some(b',') => self.s.expect(",")?,
            Some(b'@') => op.attrs.push(("call_target_name".into(), self.attr()?)),
            Some(b'"') => op.attrs.push(("name".into(), self.attr()?)),
            Some(b'{') => op.attrs.extend(self.attrs()?),
            Some(b'<') => drop(self.bracketed()?),
            Some(b'(') if self.s.peek("({") => op.regions = self.list("()", |p| p.region(vec![]))?,
            Some(b'(') => drop(self.list("()", |p| p.clause(op))?),
            Some(b'[') if op.name == "stablehlo.slice" => {
                let ranges = self.list("[]", Self::range)?;
                let part = |at: usize| ranges.iter().map(|own| own[at]).collect::<Vec<_>>().into();
                let names = ["start_indices", "limit_indices", "strides"].into_iter().enumerate();
                op.attrs.extend(names.map(|(at, name)| (name.into(), part(at))));
            }
            Some(b'[') => op.attrs.extend(self.list("[]", Self::attr)?.pop().map(|own| ("index".into(), own))),
            _ => {
                let word = self.s.word("_")?;
                if self.s.eat("=") {
                    return self.setting(word, op);
                }
                ensure!(op.name.ends_with("compare"), "expected `=` after {word}");
                let name = if word.len() == 2 { "comparison_direction" } else { "compare_type" };
                op.attrs.push((name.into(), word.into()));
            }
        }
        Ok(())
    }

    fn integer(&mut self) -> Result<i64> {
        let word = self.s.word("-")?;
        word.parse().map_err(|_| invalid!("{word} is not an integer"))
    }

    fn range(&mut self) -> Result<[i64; 3]> {
        let start = self.integer()?;
        self.s.expect(":")?;
        Ok([start, self.integer()?, if self.s.eat(":") { self.integer()? } else { 1 }])
    }

    /// A number, a word, a string or a list of such. Unlike an attribute, it has no type after it.
    fn plain(&mut self) -> Result<Attr> {
        Ok(match self.s.rest().as_bytes().first() {
            Some(b'[') => Attr::List(self.list("[]", Self::plain)?),
            Some(b'<') => self.bracketed()?.into(),
            Some(b'"') => self.attr()?,
            Some(b'-' | b'0'..=b'9') => self.integer()?.into(),
            _ => self.s.word(NAME).map(|word| word.parse().map_or(word.into(), Attr::Bool))?,
        })
    }

    fn setting(&mut self, keyword: &str, op: &mut Op<'a>) -> Result<()> {
        match keyword {
            "dim_numbers" => op.attrs.extend(self.conv_dimensions()?),
            "window" => drop(self.list("{}", |p| p.clause(op))?),
            "batching_dims" | "contracting_dims" => {
                let name = |side: &str| format!("{side}_{}", keyword.replace("dims", "dimensions"));
                op.attrs.push((name("lhs"), self.plain()?));
                self.s.expect("x")?;
                op.attrs.push((name("rhs"), self.plain()?));
            }
            "format" => {
                let bits = self.s.word("")?.trim_start_matches('e').split('m').map(str::parse);
                for (name, bits) in ["exponent_bits", "mantissa_bits"].into_iter().zip(bits) {
                    op.attrs
                        .push((name.into(), Attr::Int(bits.map_err(|_| invalid!("expected a format like e5m10"))?)));
                }
            }
            _ => op.attrs.push((attr_name(&op.name, keyword).into(), self.plain()?)),
        }
        Ok(())
    }

    /// Reads `[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]`.
    fn conv_dimensions(&mut self) -> Result<Attrs> {
        let plain = [("b", "batch"), ("f", "feature")];
        let kernel = [("i", "input_feature"), ("o", "output_feature")];
        let mut attrs = Vec::new();
        for (side, letters, next) in [("input", plain, "x"), ("kernel", kernel, "->"), ("output", plain, "")] {
            let labels = self.list("[]", |p| p.s.word(""))?;
            let place = |label: &str| {
                labels.iter().position(|own| *own == label).ok_or_else(|| invalid!("the {side} has no axis {label}"))
            };
            for (letter, role) in letters {
                attrs.push((format!("{side}_{role}_dimension"), place(letter)?.into()));
            }
            ensure!(labels.len() <= tensorlathe_ir::limits::RANK, "the {side} has too many axes");
            let spatial = (0..labels.len() - 2).map(|at| place(&at.to_string())).collect::<Result<Vec<_>>>()?;
            attrs.push((format!("{side}_spatial_dimensions"), spatial.into()));
            ensure!(next.is_empty() || self.s.eat(next), "expected `{next}`");
        }
        Ok(attrs)
    }

    /// The fields of a set of dimension numbers, whose name has been read.
    pub(crate) fn dimension_numbers(&mut self, name: &str) -> Result<Attr> {
        self.s.expect("<")?;
        let mut attrs = Vec::new();
        if name == "stablehlo.conv" && !self.s.eat("raw") {
            attrs = self.conv_dimensions()?;
        }
        while !self.s.eat(">") {
            let field = self.s.word("_")?;
            self.s.expect("=")?;
            attrs.push((field.into(), self.plain()?));
            self.s.eat(",");
        }
        Ok(Attr::Dict(attrs))
    }

    fn reduce(&mut self, op: &mut Op<'a>) -> Result<()> {
        let mut starts = Vec::new();
        while self.s.eat("(") {
            op.operands.push(self.value()?);
            self.s.expect("init:")?;
            starts.push(self.value()?);
            self.s.expect(")")?;
            self.s.eat(",");
        }
        op.operands.extend(starts);
        let applies = self.s.eat("applies").then(|| self.s.word(NAME)).transpose()?;
        op.attrs.extend(applies.map(|name| ("applies".into(), name.trim_start_matches("stablehlo.").into())));
        self.s.expect("across")?;
        while !self.s.eat(":") {
            self.clause(op)?;
        }
        self.trailing_types(op)?;
        if applies.is_none() {
            self.s.expect("reducer")?;
            // The text pairs each operand's two arguments, and the region takes all first ones first.
            let mut sides = [vec![], vec![]];
            while self.s.peek("(") {
                let pair = self.list("()", |p| Ok(p.argument()?.0))?;
                sides.iter_mut().zip(pair).for_each(|(side, argument)| side.push(argument));
            }
            op.regions.push(self.region(sides.into_iter().flatten().collect())?);
        }
        Ok(())
    }

    fn while_loop(&mut self, op: &mut Op<'a>) -> Result<()> {
        let carried = self.list("()", |p| Ok((p.value()?, p.s.expect("=").and_then(|()| p.value())?)))?;
        op.operands = carried.iter().map(|own| own.1.clone()).collect();
        while self.s.eat(":") || self.s.eat(",") {
            op.types.push(self.ty()?);
        }
        ensure!(op.types.len() == carried.len(), "the loop's values and types differ in number");
        if self.s.eat("attributes") {
            op.attrs = self.attrs()?;
        }
        for keyword in ["cond", "do"] {
            self.s.expect(keyword)?;
            let arguments = carried.iter().zip(&op.types).map(|(own, ty)| (own.0.clone(), ty.clone()).into());
            let region = self.region(arguments.collect())?;
            op.regions.push(region);
        }
        Ok(())
    }
}
