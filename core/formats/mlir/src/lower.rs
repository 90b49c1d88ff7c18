//! Lowers the `prim` dialect, whose attributes are the fields of the primitives.

use serde_json::Value as Json;
use tensorlathe_format::lower::{Cx, MultiRule};
use tensorlathe_format::source::{Attr, Size};
use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{Dim, Result, Symbol, ValueId};

pub const RULES: &[(&str, MultiRule)] =
    &[(Prim::TEXT_NAMES, primitive), ("prim.if", |c| named(c, c.two_way_branch()?)), ("prim.while", repeat)];

fn primitive(c: &Cx) -> Result<Vec<ValueId>> {
    let name = c.node.op.trim_start_matches("prim.").to_string();
    let json = Json::Object([(name, json_of(&Attr::Dict(c.node.attrs.clone())))].into_iter().collect());
    let op: Prim = serde_json::from_value(json).map_err(|error| invalid!("its attributes do not fit: {error}"))?;
    if let Some(symbol) = op.used_symbols().iter().find(|symbol| c.alias(symbol.name()).is_none()) {
        bail!("the size {} is used before it is defined", symbol.name());
    }
    // The text's names for sizes stand for whatever those sizes are now.
    let mut op = op.substitute(&|symbol| c.alias(symbol.name()));
    if let Prim::Bind(bind) = &op {
        op.infer(&c.args().iter().map(|&value| c.ty(value)).collect::<Vec<_>>().iter().collect::<Vec<_>>())?;
        let is_signed = bind.symbols.iter().any(|symbol| symbol.admits(-1));
        let sizes = if is_signed { c.values_at(0)? } else { c.sizes_at(0)? };
        bind.symbols.iter().zip(sizes).for_each(|(symbol, size)| c.set_alias(symbol.name(), size));
        return Ok(vec![]);
    }
    for symbol in op.defined_symbols_mut() {
        let own = std::mem::replace(symbol, c.fresh(Symbol::size));
        c.limit(symbol, &Dim::product(&c.dims(c.x()?)));
        c.set_alias(own.name(), symbol.clone().into());
    }
    c.emit_all(op, &c.args())
}

/// Lets the sizes that the results' types name for the first time stand for the actual ones.
fn named(c: &Cx, results: Vec<ValueId>) -> Result<Vec<ValueId>> {
    for (stored, &result) in c.all_stored().zip(&results) {
        let pairs = stored.shape.iter().flatten().zip(c.dims(result));
        let pairs: Vec<(&String, Dim)> = pairs
            .filter_map(|(own, size)| if let Size::Named(name) = own { Some((name, size)) } else { None })
            .collect();
        pairs.into_iter().filter(|(name, _)| c.alias(name).is_none()).for_each(|(name, size)| c.set_alias(name, size));
    }
    Ok(results)
}

/// The body gives whether to go on, so that is carried along.
fn repeat(c: &Cx) -> Result<Vec<ValueId>> {
    let args = c.args();
    let count = 1 + c.node.outputs.len();
    let Some((start, captured)) = args.split_at_checked(count) else { bail!("it has fewer operands than results") };
    let turn = |state: &[ValueId]| c.region(0, &[&state[1..], captured].concat());
    named(c, c.repeat_while(start, &|state| Ok(state[0]), &turn)?.split_off(1))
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
