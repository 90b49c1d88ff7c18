//! Lowers the `prim` dialect, whose attributes are the fields of the primitives.

use serde_json::Value as Json;
use tensorlathe_format::lower::{Cx, MultiRule};
use tensorlathe_format::source::{Attr, Size};
use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{Dim, Result, Symbol, Type, ValueId};

pub const RULES: &[(&str, MultiRule)] = &[
    (Prim::TEXT_NAMES, primitive),
    ("prim.if", |c| Ok(alias_result_sizes(c, c.two_way_branch()?))),
    ("prim.while", while_loop),
];

fn primitive(c: &Cx) -> Result<Vec<ValueId>> {
    let op = deserialize(c)?;
    if let Some(symbol) = op.used_symbols().iter().find(|symbol| c.alias(symbol.name()).is_none()) {
        bail!("the size {} is used before it is defined", symbol.name());
    }
    // The text's names for sizes stand for whatever those sizes are now.
    let mut op = op.substitute(&|symbol| c.alias(symbol.name()));
    if let Prim::Bind(bind) = &op {
        let operand_types: Vec<Type> = c.args().iter().map(|&value| c.ty(value)).collect();
        op.infer(&operand_types.iter().collect::<Vec<_>>())?;
        alias_bound_symbols(c, &bind.symbols)?;
        return Ok(vec![]);
    }
    for symbol in op.defined_symbols_mut() {
        let in_text = std::mem::replace(symbol, c.fresh(Symbol::size));
        c.limit(symbol, &Dim::product(&c.dims(c.x()?)));
        c.set_alias(in_text.name(), symbol.clone().into());
    }
    c.emit_all(op, &c.args())
}

fn deserialize(c: &Cx) -> Result<Prim> {
    let name = c.node.op.trim_start_matches("prim.").to_string();
    let fields = json_of(&Attr::Dict(c.node.attrs.clone()));
    let json = Json::Object([(name, fields)].into_iter().collect());
    serde_json::from_value(json).map_err(|error| invalid!("its attributes do not fit: {error}"))
}

/// Lets the symbols of a `prim.bind` stand for the elements of its operand.
fn alias_bound_symbols(c: &Cx, symbols: &[Symbol]) -> Result<()> {
    let is_signed = symbols.iter().any(|symbol| symbol.admits(-1));
    let sizes = if is_signed { c.values_at(0)? } else { c.sizes_at(0)? };
    for (symbol, size) in symbols.iter().zip(sizes) {
        c.set_alias(symbol.name(), size);
    }
    Ok(())
}

/// Lets the sizes that the results' types name for the first time stand for the actual ones.
fn alias_result_sizes(c: &Cx, results: Vec<ValueId>) -> Vec<ValueId> {
    for (stored, &result) in c.all_stored().zip(&results) {
        for (declared, actual) in stored.shape.iter().flatten().zip(c.dims(result)) {
            if let Size::Named(name) = declared
                && c.alias(name).is_none()
            {
                c.set_alias(name, actual);
            }
        }
    }
    results
}

/// The body's first result is the condition for the next iteration, so that is carried before the loop's results.
fn while_loop(c: &Cx) -> Result<Vec<ValueId>> {
    let args = c.args();
    let Some((initial, captured)) = args.split_at_checked(1 + c.node.outputs.len()) else {
        bail!("it has fewer operands than results")
    };
    let body = |carried: &[ValueId]| c.region(0, &[&carried[1..], captured].concat());
    let results = c.repeat_while(initial, &|carried| Ok(carried[0]), &body)?.split_off(1);
    Ok(alias_result_sizes(c, results))
}

fn json_of(attr: &Attr) -> Json {
    match attr {
        Attr::Bool(flag) => (*flag).into(),
        Attr::Int(integer) => (*integer).into(),
        Attr::Float(float) => (*float).into(),
        Attr::List(items) => items.iter().map(json_of).collect(),
        Attr::Dict(entries) => entries.iter().map(|(name, attr)| (name.clone(), json_of(attr))).collect(),
        text => text.to_string().into(),
    }
}
