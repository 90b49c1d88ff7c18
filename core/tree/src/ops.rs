//! What an op takes and gives, as far as inserting it and changing its attributes need to know.

use serde::Serialize;
use tensorlathe_ir::DType;

#[derive(Clone, Serialize)]
pub struct Op {
    pub name: String,
    pub operands: Vec<Operand>,
    #[serde(skip)]
    pub results: Vec<Operand>,
    pub attributes: Vec<Attribute>,
}

/// An operand or a result.
#[derive(Clone, Serialize)]
pub struct Operand {
    pub name: String,
    pub is_optional: bool,
    pub is_repeated: bool,
    /// An element type, or the name of one that all the operands with that name share.
    #[serde(skip)]
    pub ty: String,
    /// The attribute that says how often it is repeated, if there is one.
    #[serde(skip)]
    pub count: String,
    /// A letter for each numeric type that `ty` may be. It is empty if any will do, or if an earlier operand tells.
    #[serde(skip)]
    allowed: String,
}

#[derive(Clone, Serialize)]
pub struct Attribute {
    pub name: String,
    pub kind: Kind,
    /// The texts that it may be, if they are few.
    pub choices: Vec<String>,
    pub is_required: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Int,
    Float,
    Bool,
    Text,
    DType,
    Shape,
    Ints,
    Floats,
    Texts,
    /// A tensor, a graph or the like, which no edit sets.
    Other,
}

/// The letters by which a table gives the kinds.
const KINDS: [(char, Kind); 9] = {
    use Kind::*;
    [
        ('i', Int),
        ('f', Float),
        ('b', Bool),
        ('s', Text),
        ('t', DType),
        ('d', Shape),
        ('I', Ints),
        ('F', Floats),
        ('S', Texts),
    ]
};

/// The letters by which a table gives the types, in the order of [`DType::NUMERIC`].
const DTYPE_LETTERS: &str = "bcsilCSILhgfd";

impl Op {
    /// Reads a line of a table, such as `Concat;values:T=fd*N;result:T;axis:i! mode:s=near/far`.
    ///
    /// It has the op, its operands, its results and its attributes. `?` marks an optional operand, `*` a repeated one,
    /// and `!` a required attribute. Anything after a space in the first part is left to the format. The letters
    /// after an operand's `=` are the types that it may have.
    pub fn parse(line: &str) -> Self {
        let mut parts = line.split(';');
        let mut next_words = || parts.next().unwrap_or_default().split_whitespace();
        Self {
            name: next_words().next().unwrap_or_default().into(),
            operands: next_words().map(Operand::parse).collect(),
            results: next_words().map(Operand::parse).collect(),
            attributes: next_words().map(Attribute::parse).collect(),
        }
    }

    /// Whether a line of a table is for the op `name`.
    pub fn is_in_line(name: &str, line: &str) -> bool {
        line.strip_prefix(name).is_some_and(|rest| rest.starts_with([' ', ';']))
    }

    /// What the operand at `position` is, of a node that has `count`.
    pub fn operand(&self, position: usize, count: usize) -> Option<&Operand> {
        match self.operands.iter().position(|operand| operand.is_repeated) {
            Some(repeated) if position > repeated => {
                self.operands.get((position + self.operands.len()).saturating_sub(count).max(repeated))
            }
            _ => self.operands.get(position),
        }
    }

    /// Whether that operand may have a numeric type.
    pub fn takes(&self, position: usize, count: usize, dtype: DType) -> bool {
        let Some(operand) = self.operand(position, count) else { return true };
        if let Some(fixed) = DType::from_name(&operand.ty) {
            return fixed == dtype;
        }
        let first_alike = self.operands.iter().find(|other| other.ty == operand.ty && !operand.ty.is_empty());
        let allowed = &first_alike.unwrap_or(operand).allowed;
        let mut letters = DType::NUMERIC.into_iter().zip(DTYPE_LETTERS.chars());
        allowed.is_empty() || letters.any(|(listed, letter)| listed == dtype && allowed.contains(letter))
    }

    /// Whether an edit can give all that a node of this op needs.
    pub fn can_be_inserted(&self) -> bool {
        let is_out_of_reach = |attribute: &Attribute| attribute.is_required && attribute.kind == Kind::Other;
        !self.operands.is_empty() && !self.results.is_empty() && !self.attributes.iter().any(is_out_of_reach)
    }
}

impl Operand {
    fn parse(word: &str) -> Self {
        let (name, ty) = word.split_once(':').unwrap_or((word, ""));
        let (bare_type, count) = ty.split_once(['*', '?']).unwrap_or((ty, ""));
        let (bare_type, allowed) = bare_type.split_once('=').unwrap_or((bare_type, ""));
        Self {
            name: name.into(),
            is_optional: ty.contains('?'),
            is_repeated: ty.contains('*'),
            ty: bare_type.into(),
            count: count.into(),
            allowed: allowed.into(),
        }
    }
}

impl Attribute {
    fn parse(word: &str) -> Self {
        let (name, rest) = word.split_once(':').unwrap_or((word, ""));
        let (marks, choices) = rest.split_once('=').unwrap_or((rest, ""));
        let kind = KINDS.iter().find(|(letter, _)| marks.starts_with(*letter)).map_or(Kind::Other, |(_, kind)| *kind);
        let choices = choices.split_terminator('/').map(String::from).collect();
        Self { name: name.into(), kind, choices, is_required: marks.ends_with('!') }
    }
}
