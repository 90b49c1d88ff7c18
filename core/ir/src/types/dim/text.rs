//! Dimensions as text, such as `2*((h+1)/2)-1`.

use std::fmt::{self, Display, Formatter};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Atom, Dim, Symbol};
use crate::{Error, Result, limits};

impl Display for Dim {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if let Self::Known(n) = self {
            return write!(f, "{n}");
        }
        let mut terms = self.terms();
        // Terms that are added come before those that are subtracted, and the constant is the last of its sign.
        terms.sort_by_key(|(atoms, coefficient)| (*coefficient < 0, atoms.is_empty()));
        for (position, (atoms, coefficient)) in terms.iter().enumerate() {
            let mut factors: Vec<String> = Vec::new();
            if coefficient.unsigned_abs() != 1 || atoms.is_empty() {
                factors.push(coefficient.unsigned_abs().to_string());
            }
            // Since `/` rounds, a quotient needs parentheses next to another factor or after a leading minus.
            let stands_alone = factors.len() + atoms.len() == 1 && (position > 0 || *coefficient > 0);
            factors.extend(atoms.iter().map(|atom| match atom {
                Atom::Div(..) if !stands_alone => format!("({atom})"),
                _ => atom.to_string(),
            }));
            let sign = match (position, *coefficient < 0) {
                (_, true) => "-",
                (0, false) => "",
                (_, false) => "+",
            };
            write!(f, "{sign}{}", factors.join("*"))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Dim {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl Display for Atom {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let operand = |dim: &Dim| match dim {
            Dim::Known(0..) => dim.to_string(),
            _ if dim.symbol().is_some() => dim.to_string(),
            _ => format!("({dim})"),
        };
        let arguments = || self.parts().iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
        match self {
            Self::Symbol(symbol) => f.write_str(symbol.name()),
            Self::Div(a, b) => write!(f, "{}/{}", operand(a), operand(b)),
            Self::Min(..) => write!(f, "min({})", arguments()),
            Self::Max(..) => write!(f, "max({})", arguments()),
            Self::Broadcast(_) => write!(f, "broadcast({})", arguments()),
            Self::Group(sum) => write!(f, "({sum})"),
        }
    }
}

impl FromStr for Dim {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut parser = Parser { rest: text };
        let dim = parser.sum(0).filter(|_| parser.rest.trim().is_empty());
        dim.ok_or_else(|| invalid!("\"{text}\" is not a size expression"))
    }
}

/// Parses by recursive descent. A method gives `None` at a mistake, and `depth` counts the open parentheses.
struct Parser<'a> {
    rest: &'a str,
}

impl Parser<'_> {
    /// Skips `token` if it comes next, and says whether it did.
    fn eat(&mut self, token: char) -> bool {
        let Some(rest) = self.rest.trim_start().strip_prefix(token) else { return false };
        self.rest = rest;
        true
    }

    fn sum(&mut self, depth: usize) -> Option<Dim> {
        let mut sum = if self.eat('-') { self.product(depth)? * -1 } else { self.product(depth)? };
        while !sum.is_unwieldy() {
            if self.eat('+') {
                sum = sum + self.product(depth)?;
            } else if self.eat('-') {
                sum = sum - self.product(depth)?;
            } else {
                break;
            }
        }
        Some(sum)
    }

    fn product(&mut self, depth: usize) -> Option<Dim> {
        let mut product = self.factor(depth)?;
        while !product.is_unwieldy() {
            if self.eat('*') {
                product = product * self.factor(depth)?;
            } else if self.eat('/') {
                product = product / self.factor(depth)?;
            } else {
                break;
            }
        }
        Some(product)
    }

    /// A number, a symbol, a sum in parentheses, or a call such as `min(a,b)`.
    fn factor(&mut self, depth: usize) -> Option<Dim> {
        let text = self.rest.trim_start();
        let word_length = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len());
        let (word, rest) = text.split_at(word_length);
        self.rest = rest;
        if depth < limits::NESTING && self.eat('(') {
            let mut value = self.sum(depth + 1)?;
            while self.eat(',') {
                let next = self.sum(depth + 1)?;
                value = match word {
                    "min" => value.least(next),
                    "max" => value.greatest(next),
                    "broadcast" => value.broadcast(&next)?,
                    _ => return None,
                };
            }
            return self.eat(')').then_some(value);
        }
        match word.chars().next()? {
            '0'..='9' => word.parse().ok().map(Dim::Known),
            _ => Some(Symbol::from(word.to_string()).into()),
        }
    }
}

impl Serialize for Dim {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        match self {
            Self::Known(n) => serializer.serialize_i64(*n),
            Self::Sum(_) => serializer.collect_str(self),
        }
    }
}

impl<'de> Deserialize<'de> for Dim {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged)]
        enum Written {
            Number(i64),
            Expression(String),
        }
        match Written::deserialize(deserializer)? {
            Written::Number(n) => Ok(Dim::Known(n)),
            Written::Expression(text) => text.parse().map_err(serde::de::Error::custom),
        }
    }
}
