//! Writes lookups of strings as hash tables.

use tensorlathe_format::raise::{Emitter, Raised};
use tensorlathe_format::source::{Attr, Node, ValueId};
use tensorlathe_ir::{Constant, DType, Dim, Result, Tensor, Type};

use crate::hash_tables::{HANDLE, IMPORT, TABLE_ID};

/// LiteRT numbers tables and variables alike, and counts the variables from 0.
const FIRST_TABLE_ID: usize = 1 << 24;

/// Until [`fill`] has run, the handle takes the table's keys and values, since raising drops an op without results.
#[inline(never)]
pub fn look_up(e: &Emitter, strings: ValueId, keys: ValueId, ty: &Type) -> Result<ValueId> {
    let Some(count) = e.as_constant(keys).map(|keys| keys.count() as usize) else {
        unsupported!("a table's keys must be constants")
    };
    let positions = e.constant(Tensor::new(&[count], (0..count as i64).collect())?);
    let attrs = [(TABLE_ID, Attr::Int(0)), ("key_dtype", DType::STRING.into()), ("value_dtype", DType::I64.into())];
    let table = e.node(HANDLE, &[keys, positions], &attrs, &Type::new(DType::RESOURCE, vec![Dim::ONE]));
    Ok(e.node("HASHTABLE_FIND", &[table, strings, e.scalar(DType::I64, count as f64)?], &[], ty))
}

/// Follows each handle with the op that fills its table, which LiteRT carries out only once.
pub fn fill(raised: &mut Raised) {
    raised.regions.iter_mut().for_each(fill);
    for mut node in std::mem::take(&mut raised.graph.nodes) {
        let import = (node.op == HANDLE && !node.inputs.is_empty()).then(|| {
            let inputs = [vec![Some(node.outputs[0])], std::mem::take(&mut node.inputs)].concat();
            Node { op: IMPORT.into(), inputs, ..Node::default() }
        });
        raised.graph.nodes.push(node);
        raised.graph.nodes.extend(import);
    }
}

/// Gives the tables of a file their ids. `known_keys` has those of each table so far, and equal keys share a table.
pub fn number(graphs: &mut [Raised], known_keys: &mut Vec<Constant>) {
    for Raised { graph, regions, .. } in graphs {
        number(regions, known_keys);
        for position in 1..graph.nodes.len() {
            let import = Some(&graph.nodes[position]).filter(|node| node.op == IMPORT);
            let Some(keys) = import.and_then(|import| graph[import.inputs[1]?].constant.clone()) else { continue };
            let index = known_keys.iter().position(|known| *known == keys).unwrap_or(known_keys.len());
            if index == known_keys.len() {
                known_keys.push(keys);
            }
            for (_, id) in graph.nodes[position - 1].attrs.iter_mut().filter(|(name, _)| name == TABLE_ID) {
                *id = (FIRST_TABLE_ID + index).into();
            }
        }
    }
}
