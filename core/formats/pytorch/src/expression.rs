//! Parses expressions in sizes, as SymPy prints them (`Mul(Integer(2), Symbol('s0'))`) and as Python's guards have
//! them (`L['x'].size()[1] % 2 == 0`). A condition gives 1 where it holds, and 0 elsewhere.

use tensorlathe_ir::{Dim, limits};

/// A power with a larger exponent is not multiplied out.
const HIGHEST_POWER: i64 = 4;

/// Python's operators, each with how tightly it binds and the name of SymPy's function. Longer spellings come first.
const OPERATORS: [(&str, u8, &str); 14] = [
    ("or ", 1, "Or"),
    ("and ", 2, "And"),
    ("==", 3, "Equality"),
    ("!=", 3, "Unequality"),
    ("<=", 3, "LessThan"),
    (">=", 3, "GreaterThan"),
    ("<", 3, "StrictLessThan"),
    (">", 3, "StrictGreaterThan"),
    ("+", 4, "Add"),
    ("-", 4, "Sub"),
    ("**", 6, "Pow"),
    ("*", 5, "Mul"),
    ("//", 5, "FloorDiv"),
    ("%", 5, "Mod"),
];
const COMPARISON: u8 = 3;
const PRODUCT: u8 = 5;

/// What a name in an expression stands for.
pub enum Variable<'a> {
    /// One of SymPy's symbols, such as `s0`.
    Symbol(&'a str),
    /// An axis of an input, whose path is spelled as in `['pair'][0]`.
    Axis { path: &'a str, axis: usize },
}

/// Gives `None` if the expression is not one of integers, or has a variable that `value_of` does not know.
pub fn parse(text: &str, value_of: &dyn Fn(Variable) -> Option<Dim>) -> Option<Dim> {
    let mut parser = Parser { rest: text, value_of };
    parser.expression(0, 0).filter(|_| parser.rest.trim().is_empty())
}

struct Parser<'a> {
    rest: &'a str,
    value_of: &'a dyn Fn(Variable) -> Option<Dim>,
}

impl<'a> Parser<'a> {
    /// Skips `token` if it comes next, and says whether it did.
    fn eat(&mut self, token: &str) -> bool {
        let Some(rest) = self.rest.trim_start().strip_prefix(token) else { return false };
        self.rest = rest;
        true
    }

    /// The text up to `end`, which is skipped too.
    fn until(&mut self, end: &str) -> Option<&'a str> {
        let (text, rest) = self.rest.split_once(end)?;
        self.rest = rest;
        Some(text)
    }

    /// Operands, joined by the operators that bind more tightly than `outer`.
    fn expression(&mut self, outer: u8, depth: usize) -> Option<Dim> {
        let mut value = self.operand(depth + 1)?;
        let mut is_comparison = false;
        while let Some((spelling, binding, function)) = self.next_operator().filter(|operator| operator.1 > outer) {
            // `a < b < c` does not mean `(a < b) < c`.
            if is_comparison && binding == COMPARISON {
                return None;
            }
            is_comparison = binding == COMPARISON;
            self.eat(spelling);
            value = apply(function, &value, &self.expression(binding, depth + 1)?)?;
        }
        Some(value)
    }

    fn next_operator(&self) -> Option<(&'static str, u8, &'static str)> {
        OPERATORS.into_iter().find(|(spelling, ..)| self.rest.trim_start().starts_with(spelling))
    }

    fn operand(&mut self, depth: usize) -> Option<Dim> {
        if depth > limits::NESTING {
            return None;
        }
        if self.eat("-") {
            return Some(self.expression(PRODUCT, depth)? * -1);
        }
        if self.eat("not ") {
            return Some(self.expression(COMPARISON - 1, depth)?.is_equal(0));
        }
        let text = self.rest.trim_start();
        let (word, rest) = text.split_at(text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len()));
        self.rest = rest;
        match word {
            "Symbol" if self.eat("('") => {
                let name = self.until("'")?;
                self.until(")")?;
                (self.value_of)(Variable::Symbol(name))
            }
            "L" => {
                let path = self.until(".size()[").filter(|path| !path.contains(' '))?;
                let axis = self.until("]")?.parse().ok()?;
                (self.value_of)(Variable::Axis { path, axis })
            }
            _ if self.eat("(") => self.call(word, depth),
            _ => word.parse().ok().map(Dim::Known).or_else(|| (self.value_of)(Variable::Symbol(word))),
        }
    }

    /// What follows the opening parenthesis. Plain parentheses are a call of a function without a name.
    fn call(&mut self, function: &str, depth: usize) -> Option<Dim> {
        let mut value = self.expression(0, depth)?;
        let mut has_one_argument = true;
        while self.eat(",") {
            value = apply(function, &value, &self.expression(0, depth)?)?;
            has_one_argument = false;
        }
        match function {
            _ if !self.eat(")") => None,
            "Not" => Some(value.is_equal(0)),
            "" | "Integer" | "Identity" => Some(value),
            _ => (!has_one_argument).then_some(value),
        }
    }
}

/// A function of two integers, by SymPy's name for it.
fn apply(function: &str, a: &Dim, b: &Dim) -> Option<Dim> {
    let value = match function {
        "Add" => a + b,
        "Sub" => a - b,
        "Mul" => a * b,
        "FloorDiv" | "CleanDiv" => a / b,
        "Mod" | "PythonMod" => a - a / b * b,
        "Pow" | "PowByNatural" => {
            let exponent = b.known().filter(|exponent| (0..=HIGHEST_POWER).contains(exponent))?;
            Dim::product((0..exponent).map(|_| a))
        }
        "Min" | "min" | "And" => a.least(b),
        "Max" | "max" | "Or" => a.greatest(b),
        "Equality" | "Eq" => a.is_equal(b),
        "Unequality" | "Ne" => Dim::ONE - a.is_equal(b),
        "StrictLessThan" => a.is_less(b),
        "StrictGreaterThan" => b.is_less(a),
        "LessThan" => Dim::ONE - b.is_less(a),
        "GreaterThan" => Dim::ONE - a.is_less(b),
        _ => return None,
    };
    (!value.is_unwieldy()).then_some(value)
}
