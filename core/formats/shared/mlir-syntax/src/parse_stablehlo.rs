//! Parses StableHLO's custom forms and its own attributes. They give the names that its bytecode has.

use tensorlathe_format::source::{Attr, Attrs};
use tensorlathe_ir::{Result, limits};

use crate::parse::{NAME, Parser};
use crate::syntax::{Argument, Op, Region, Ty};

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
    /// What follows the name of an op of StableHLO, or of a dialect that comes with it.
    pub(crate) fn stablehlo_form(&mut self, op: &mut Op<'a>) -> Result<()> {
        // A constant whose type is not its value's, as a quantized one's, is printed like any op.
        let has_separate_type = op.name.ends_with(".constant") && self.s.eat("()");
        match op.name.trim_start_matches("stablehlo.") {
            "constant" | "chlo.constant" if !has_separate_type => {
                op.attrs = self.attrs()?;
                let value = self.attr()?;
                let Attr::Tensor(constant) = &value else { bail!("expected a tensor") };
                op.types = vec![Ty { stored: (&constant.ty()).into(), ..Ty::default() }];
                op.attrs.push(("value".into(), value));
            }
            "return" if !self.s.peek("%") => {}
            "optimization_barrier" if self.s.eat("()") => {}
            "sdy.mesh" => {
                // A mesh of devices does not change what is computed, so nothing of it is kept.
                self.attr()?;
                self.s.expect("=")?;
                self.bracketed()?;
                self.attrs()?;
            }
            "reduce" => self.reduce(op)?,
            "while" => self.while_loop(op)?,
            _ => self.clauses_and_types(op)?,
        }
        Ok(())
    }

    fn clauses_and_types(&mut self, op: &mut Op<'a>) -> Result<()> {
        while !self.s.eat(":") {
            self.clause(op)?;
        }
        self.trailing_types(op)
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
            op.types = self.result_types()?;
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
            Some(b'(') if self.s.peek("({") => op.regions = self.regions()?,
            Some(b'(') => drop(self.list("()", |parser| parser.clause(op))?),
            Some(b'[') if op.name == "stablehlo.slice" => op.attrs.extend(self.slice_ranges()?),
            Some(b'[') => {
                if let Some(index) = self.list("[]", Self::attr)?.pop() {
                    op.attrs.push(("index".into(), index));
                }
            }
            _ => {
                let word = self.s.word("_")?;
                if self.s.eat("=") {
                    return self.setting(word, op);
                }
                ensure!(op.name.ends_with("compare"), "expected `=` after {word}");
                // A direction, such as `LT`, has two letters. A type, such as `FLOAT`, has more.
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

    /// Reads `[0:4, 1:5:2]`.
    fn slice_ranges(&mut self) -> Result<Attrs> {
        let ranges = self.list("[]", Self::range)?;
        let mut attrs = Vec::new();
        for (field, name) in ["start_indices", "limit_indices", "strides"].into_iter().enumerate() {
            let values: Vec<i64> = ranges.iter().map(|range| range[field]).collect();
            attrs.push((name.into(), values.into()));
        }
        Ok(attrs)
    }

    /// A start, a limit and a stride, which is 1 if it is left out.
    fn range(&mut self) -> Result<[i64; 3]> {
        let start = self.integer()?;
        self.s.expect(":")?;
        Ok([start, self.integer()?, if self.s.eat(":") { self.integer()? } else { 1 }])
    }

    /// A number, a word, a string or a list of such. Unlike an attribute, it has no type after it.
    fn untyped_attr(&mut self) -> Result<Attr> {
        Ok(match self.s.rest().as_bytes().first() {
            Some(b'[') => Attr::List(self.list("[]", Self::untyped_attr)?),
            Some(b'<') => self.bracketed()?.into(),
            Some(b'"') => self.attr()?,
            Some(b'-' | b'0'..=b'9') => self.integer()?.into(),
            _ => self.s.word(NAME).map(|word| word.parse().map_or(word.into(), Attr::Bool))?,
        })
    }

    /// The value after `keyword =`.
    fn setting(&mut self, keyword: &str, op: &mut Op<'a>) -> Result<()> {
        match keyword {
            "dim_numbers" => op.attrs.extend(self.conv_dimensions()?),
            "window" => drop(self.list("{}", |parser| parser.clause(op))?),
            "batching_dims" | "contracting_dims" => {
                let name = |side: &str| format!("{side}_{}", keyword.replace("dims", "dimensions"));
                op.attrs.push((name("lhs"), self.untyped_attr()?));
                self.s.expect("x")?;
                op.attrs.push((name("rhs"), self.untyped_attr()?));
            }
            "format" => {
                let counts = self.s.word("")?.trim_start_matches('e').split('m');
                for (name, count) in ["exponent_bits", "mantissa_bits"].into_iter().zip(counts) {
                    let bits = count.parse().map_err(|_| invalid!("expected a format like e5m10"))?;
                    op.attrs.push((name.into(), Attr::Int(bits)));
                }
            }
            _ => op.attrs.push((attr_name(&op.name, keyword).into(), self.untyped_attr()?)),
        }
        Ok(())
    }

    /// Reads `[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]`.
    fn conv_dimensions(&mut self) -> Result<Attrs> {
        let data = [("b", "batch"), ("f", "feature")];
        let kernel = [("i", "input_feature"), ("o", "output_feature")];
        let mut attrs = Vec::new();
        for (side, letters, separator) in [("input", data, "x"), ("kernel", kernel, "->"), ("output", data, "")] {
            let labels = self.list("[]", |parser| parser.s.word(""))?;
            let axis_of = |label: &str| {
                labels
                    .iter()
                    .position(|listed| *listed == label)
                    .ok_or_else(|| invalid!("the {side} has no axis {label}"))
            };
            for (letter, role) in letters {
                attrs.push((format!("{side}_{role}_dimension"), axis_of(letter)?.into()));
            }
            ensure!(labels.len() <= limits::RANK, "the {side} has too many axes");
            let spatial = (0..labels.len() - 2).map(|index| axis_of(&index.to_string())).collect::<Result<Vec<_>>>()?;
            attrs.push((format!("{side}_spatial_dimensions"), spatial.into()));
            ensure!(separator.is_empty() || self.s.eat(separator), "expected `{separator}`");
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
            attrs.push((field.into(), self.untyped_attr()?));
            self.s.eat(",");
        }
        Ok(Attr::Dict(attrs))
    }

    /// Reads `(%x init: %zero) applies stablehlo.add across dimensions = [1] : type`. Without `applies`, a region
    /// follows.
    fn reduce(&mut self, op: &mut Op<'a>) -> Result<()> {
        let mut initial_values = Vec::new();
        while self.s.eat("(") {
            op.operands.push(self.value()?);
            self.s.expect("init:")?;
            initial_values.push(self.value()?);
            self.s.expect(")")?;
            self.s.eat(",");
        }
        op.operands.extend(initial_values);
        let applies_one_op = self.s.eat("applies");
        if applies_one_op {
            let name = self.s.word(NAME)?.trim_start_matches("stablehlo.");
            op.attrs.push(("applies".into(), name.into()));
        }
        self.s.expect("across")?;
        self.clauses_and_types(op)?;
        if !applies_one_op {
            op.regions.push(self.reducer()?);
        }
        Ok(())
    }

    /// The text pairs each operand's two arguments, whereas the region takes all left ones and then all right ones.
    fn reducer(&mut self) -> Result<Region<'a>> {
        self.s.expect("reducer")?;
        let mut left = Vec::new();
        let mut right = Vec::new();
        while self.s.peek("(") {
            let mut pair = self.arguments()?.into_iter();
            left.extend(pair.next());
            right.extend(pair.next());
        }
        left.append(&mut right);
        self.region(left)
    }

    /// Reads `(%i = %zero) : type cond {…} do {…}`. Both regions take the carried values under these names.
    fn while_loop(&mut self, op: &mut Op<'a>) -> Result<()> {
        let names = self.list("()", |parser| {
            let name = parser.value()?;
            parser.s.expect("=")?;
            op.operands.push(parser.value()?);
            Ok(name)
        })?;
        while self.s.eat(":") || self.s.eat(",") {
            op.types.push(self.ty()?);
        }
        ensure!(op.types.len() == names.len(), "the loop's values and types differ in number");
        if self.s.eat("attributes") {
            op.attrs = self.attrs()?;
        }
        for keyword in ["cond", "do"] {
            self.s.expect(keyword)?;
            let arguments = names.iter().cloned().zip(op.types.iter().cloned()).map(Argument::from).collect();
            op.regions.push(self.region(arguments)?);
        }
        Ok(())
    }
}
