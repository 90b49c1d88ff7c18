//! Lowers lookup tables. The reader has made each table's contents attributes of its handle, so a lookup is a search in
//! constants.

use std::collections::BTreeSet;

use tensorlathe_format::lower::{Cx, Rule};
use tensorlathe_format::source::Attr;
use tensorlathe_ir::{Constant, DType, Error, Result, Type, ValueId};

const HANDLES: &str = "HashTable HashTableV2 AnonymousHashTable MutableHashTable MutableHashTableV2 \
    MutableHashTableOfTensors MutableHashTableOfTensorsV2";

pub const RULES: &[(&str, Rule)] =
    &[(HANDLES, handle), ("LookupTableFind LookupTableFindV2", find), ("LookupTableSize LookupTableSizeV2", size)];

/// The attributes that the reader gives a handle. They are in no file.
pub const CONTENTS: [&str; 2] = ["keys", "values"];

/// Whether an op gives a table's handle.
pub fn is_handle(op: &str) -> bool {
    HANDLES.split_whitespace().any(|handle| handle == op)
}

/// Whether a table may have keys or values of this type.
pub fn is_held(dtype: DType) -> bool {
    dtype.is_numeric() || dtype == DType::STRING
}

/// A bundle of the keys and the values.
pub fn handle(c: &Cx) -> Result<ValueId> {
    if let [Some(Attr::Tensor(keys)), Some(Attr::Tensor(values))] = CONTENTS.map(|name| c.attr(name)) {
        if c.node.op.starts_with("Mutable") {
            c.warn("it is taken to keep the contents that it was saved with");
        }
        return Ok(c.bundle(DType::RESOURCE, &[c.constant(keys.clone()), c.constant(values.clone())]));
    }
    let dtypes = [c.dtype_attr("key_dtype", DType::I64)?, c.dtype_attr("value_dtype", DType::I64)?];
    let reason = match dtypes.into_iter().find(|&dtype| !is_held(dtype)) {
        Some(dtype) => format!("tables of {dtype} are not supported"),
        None => {
            "tables whose contents are neither in the graph nor in its checkpoint or assets are not supported".into()
        }
    };
    c.defer(Error::unsupported(reason));
    Ok(c.opaque(Type::new(DType::RESOURCE, vec![])))
}

/// The keys and the values of the table that is the first input. Without them the node only gets its type.
fn contents(c: &Cx) -> Result<Option<[Constant; 2]>> {
    let parts = c.parts(c.x()?).unwrap_or_default();
    let contents: Vec<Constant> = parts.into_iter().filter_map(|part| c.as_constant(part)).collect();
    let contents = contents.try_into().ok();
    if contents.is_none() {
        c.defer(Error::unsupported("tables whose contents are not in the file are not supported"));
    }
    Ok(contents)
}

pub fn size(c: &Cx) -> Result<ValueId> {
    let Some([keys, _]) = contents(c)? else { return Ok(c.opaque(Type::new(DType::I64, vec![]))) };
    let keys = keys.tensor()?;
    let count = match keys.strings() {
        Some(strings) => BTreeSet::from_iter(strings).len(),
        None => BTreeSet::from_iter(keys.to_ints()).len(),
    };
    c.scalar(DType::I64, count as f64)
}

pub fn find(c: &Cx) -> Result<ValueId> {
    let queries = c.arg(1)?;
    let default = c.arg(2)?;
    match contents(c)? {
        Some([keys, values]) => c.look_up_any(queries, &keys.tensor()?, values.tensor()?, default),
        None => Ok(c.opaque(Type::new(c.dtype(default), c.dims(queries)))),
    }
}
