//! How the reader and the rules of a neural network read a layer's fields. One that is missing is 0, or empty.

use tensorlathe_format::lower::Cx;
use tensorlathe_format::source::Attr;
use tensorlathe_ir::{DType, Dim, Result, ValueId};

use crate::network_wire::UNKNOWN_FIELD;

#[derive(Clone, Copy, Default)]
pub struct Settings<'a>(pub &'a [(String, Attr)]);

impl<'a> Settings<'a> {
    /// The kinds of layer have not changed since 2020, so a rule answers for every field that the table has.
    pub fn of(c: &Cx<'a>) -> Self {
        for (name, _) in c.node.attrs.iter().filter(|(name, _)| !name.starts_with(UNKNOWN_FIELD)) {
            c.attr(name);
        }
        Self(&c.node.attrs)
    }

    fn get(self, name: &str) -> Option<&'a Attr> {
        self.0.iter().find(|(key, _)| key == name).map(|(_, attr)| attr)
    }

    fn items(self, name: &str) -> &'a [Attr] {
        self.get(name).map_or(&[], |attr| attr.as_list().unwrap_or(std::slice::from_ref(attr)))
    }

    pub fn int(self, name: &str) -> i64 {
        self.get(name).and_then(Attr::as_int).unwrap_or(0)
    }

    pub fn flag(self, name: &str) -> bool {
        self.int(name) != 0
    }

    pub fn float(self, name: &str) -> f64 {
        self.get(name).and_then(Attr::as_float).unwrap_or(0.0).into()
    }

    /// A number for which 0 stands for `default`.
    pub fn float_or(self, name: &str, default: f64) -> f64 {
        if self.float(name) == 0.0 { default } else { self.float(name) }
    }

    pub fn word(self, name: &str) -> &'a str {
        self.get(name).and_then(Attr::as_text).unwrap_or_default()
    }

    pub fn ints(self, name: &str) -> Vec<i64> {
        self.items(name).iter().filter_map(Attr::as_int).collect()
    }

    pub fn floats(self, name: &str) -> Vec<f32> {
        self.items(name).iter().filter_map(Attr::as_float).collect()
    }

    pub fn sizes(self, name: &str) -> Vec<Dim> {
        self.ints(name).into_iter().map(Dim::from).collect()
    }

    /// A number for the height and one for the width, which are `default` if the list is empty.
    pub fn pair(self, name: &str, default: i64) -> Vec<i64> {
        Some(self.ints(name)).filter(|given| !given.is_empty()).unwrap_or(vec![default; 2])
    }

    /// The fields whose names are `stem` and then `Depth`, `Height` and `Width`.
    pub fn triple(self, stem: &str) -> Vec<i64> {
        ["Depth", "Height", "Width"].iter().map(|axis| self.int(&format!("{stem}{axis}"))).collect()
    }

    /// The messages of a field.
    pub fn parts(self, name: &str) -> Vec<Self> {
        let part = |attr: &'a Attr| if let Attr::Dict(attrs) = attr { Some(Self(attrs)) } else { None };
        self.items(name).iter().filter_map(part).collect()
    }

    pub fn part(self, name: &str) -> Option<Self> {
        self.parts(name).pop()
    }

    /// The amounts before and after the height and the width.
    pub fn borders(self, name: &str) -> Vec<(i64, i64)> {
        let edges = self.part(name).unwrap_or_default().parts("borderAmounts");
        let amounts = edges.iter().map(|edge| (edge.int("startEdgeSize"), edge.int("endEdgeSize")));
        if edges.is_empty() { vec![(0, 0); 2] } else { amounts.collect() }
    }

    pub fn weights(self, c: &Cx, name: &str) -> Result<ValueId> {
        let Some(&Attr::Operand { position, .. }) = self.get(name) else { bail!("its weights {name} are missing") };
        c.arg(position)
    }

    /// The weights `name`, if the switch `flag` is on.
    pub fn weights_if(self, c: &Cx, flag: &str, name: &str) -> Result<Option<ValueId>> {
        self.flag(flag).then(|| self.weights(c, name)).transpose()
    }

    /// The name of the weights that are a node's input at `position`.
    pub fn name_of_input(self, position: usize) -> Option<&'a str> {
        self.0.iter().find_map(|(name, attr)| match attr {
            Attr::Operand { position: given, .. } => (*given == position).then_some(name.as_str()),
            _ => self.parts(name).into_iter().find_map(|part| part.name_of_input(position)),
        })
    }

    /// The layer's input at `position`, unless it has fewer and that is one of its weights.
    pub fn input(self, c: &Cx, position: usize) -> Option<ValueId> {
        c.optional(position).filter(|_| (0..=position).all(|earlier| self.name_of_input(earlier).is_none()))
    }
}

/// All tensors of a network are floats, even those that hold indices, sizes or truth values.
pub fn as_floats(c: &Cx, x: ValueId) -> Result<ValueId> {
    c.cast(x, DType::F32)
}

pub fn integers_at(c: &Cx, position: usize) -> Result<ValueId> {
    c.cast(c.arg(position)?, DType::I32)
}

/// A network has no scalars, and holds one number in a vector.
pub fn at_least_a_vector(c: &Cx, x: ValueId) -> Result<ValueId> {
    c.with_rank(x, 1)
}

/// Applies `op` to `x` with all axes before the last three as one batch.
pub fn on_images(c: &Cx, x: ValueId, op: &dyn Fn(ValueId) -> Result<ValueId>) -> Result<ValueId> {
    let dims = c.dims(x);
    let (leading, image) = dims.split_at(c.axis(x, -3)?);
    let result = op(c.reshape(x, [&[Dim::product(leading)], image].concat())?)?;
    c.reshape(result, [leading, &c.dims(result)[1..]].concat())
}

/// Lays a vector along the channels, which are the third axis from the end. Other weights stay as they are.
pub fn by_channel(c: &Cx, weights: ValueId) -> Result<ValueId> {
    if c.rank(weights) == 1 { c.lay_along(weights, 0, 3) } else { Ok(weights) }
}
