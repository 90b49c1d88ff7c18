//! The graph of primitives as text, in MLIR's generic syntax.
//!
//! ```text
//! func.func @main(%x: tensor<?x4xf32, ["batch"]>) -> (tensor<?x4xf32, ["batch"]> {tensorlathe.name = "y"}) {
//!   %0 = "prim.unary"(%x) {kind = "relu"} : (tensor<?x4xf32, ["batch"]>) -> tensor<?x4xf32, ["batch"]>
//!   return %0 : tensor<?x4xf32, ["batch"]>
//! }
//! ```
//!
//! A type's encoding lists the expressions of its `?` sizes. An op's attributes are the fields of its primitive.

mod parse;
mod print;

use serde_json::Value as Json;

pub use parse::read;
pub use print::print;

use crate::Result;
use crate::ir::{DType, Dim, Symbol, ValueId};
use crate::lower::{Cx, Dialect};
use crate::prim::Prim;
use crate::source::Attr;

const NAME_ATTR: &str = "tensorlathe.name";

pub const DIALECT: Dialect = Dialect {
    rules: &[],
    multi_rules: &[(Prim::TEXT_NAMES, lower)],
    shape_rules: &[],
    idle_attrs: None,
    is_dropped: |_| false,
};

fn dtype_name(dtype: DType) -> String {
    match dtype {
        DType::Bool => "i1".into(),
        _ => dtype.name().replace("uint", "ui").replace("int", "i").replace("float", "f"),
    }
}

fn lower(c: &Cx) -> Result<Vec<ValueId>> {
    let name = c.node.op.trim_start_matches("prim.").to_string();
    let json = Json::Object([(name, json_of(&Attr::Dict(c.node.attrs.clone())))].into_iter().collect());
    let op: Prim = serde_json::from_value(json).map_err(|error| invalid!("its attributes do not fit: {error}"))?;
    op.defined_symbols().iter().for_each(|symbol| c.reserve(symbol));
    // The text's names for the inputs' sizes stand for whatever those sizes are now.
    let sizes = c.input_sizes();
    let actual = |symbol: &Symbol| -> Option<Dim> {
        sizes.iter().find(|(name, _)| name == symbol.name()).map(|(_, size)| size.clone())
    };
    c.emit_all(op.substitute(&actual), &c.args())
}

fn json_of(attr: &Attr) -> Json {
    match attr {
        Attr::Bool(holds) => (*holds).into(),
        Attr::Int(n) => (*n).into(),
        Attr::Float(x) => (*x).into(),
        Attr::List(items) => items.iter().map(json_of).collect(),
        Attr::Dict(entries) => entries.iter().map(|(name, attr)| (name.clone(), json_of(attr))).collect(),
        text => text.to_string().into(),
    }
}
