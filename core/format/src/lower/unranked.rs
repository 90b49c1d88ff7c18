//! Inference through values of unknown rank.
//!
//! The node's rule is tried at each rank, with unknown sizes. What holds wherever the rule succeeds is kept: the
//! element type, often the rank, and the sizes that do not come from the unknown operand.

use tensorlathe_builder::Builder;
use tensorlathe_ir::{DType, Dim, Result, Symbol, Type, ValueId};

const RANKS: usize = 7;

pub(super) struct Partial {
    pub dtype: DType,
    pub dims: Option<Vec<Option<Dim>>>,
}

/// `dtypes` are those of the unranked operands, and `apply` runs the rule with values in their places.
pub(super) fn infer(b: &Builder, dtypes: &[DType], apply: &dyn Fn(&[ValueId]) -> Result<Vec<ValueId>>) -> Vec<Partial> {
    let mut joined = Vec::<Partial>::new();
    let mut successes = Vec::new();
    // Past two such operands, the later ones share a rank.
    let trials =
        (0..RANKS).flat_map(|first| (0..if dtypes.len() > 1 { RANKS } else { 1 }).map(move |rest| (first, rest)));
    for (first, rest) in trials {
        let mark = b.mark();
        let operand = |(at, &dtype): (usize, &DType)| {
            b.opaque(Type::new(dtype, (0..if at == 0 { first } else { rest }).map(|_| b.fresh_size()).collect()))
        };
        let results = apply(&dtypes.iter().enumerate().map(operand).collect::<Vec<_>>());
        let types = results.map(|results| results.into_iter().map(|value| b.ty(value)).collect::<Vec<_>>());
        b.undo(mark);
        let types = match types {
            Ok(types) => types,
            Err(error) if error.is_unsupported() => return vec![],
            Err(_) => continue,
        };
        successes.push(first.max(rest));
        for (at, ty) in types.into_iter().enumerate() {
            let is_plain = |size: &Dim| size.symbols().iter().all(Symbol::is_input);
            let dims: Vec<Option<Dim>> = ty.dims.into_iter().map(|size| Some(size).filter(is_plain)).collect();
            match joined.get_mut(at) {
                None => joined.push(Partial { dtype: ty.dtype, dims: Some(dims) }),
                Some(Partial { dims: own, .. }) => {
                    own.take_if(|own| own.len() != dims.len());
                    own.iter_mut()
                        .flatten()
                        .zip(dims)
                        .for_each(|(own, size)| drop(own.take_if(|own| Some(&*own) != size.as_ref())));
                }
            }
        }
    }
    // An op that only works at the highest rank tried may also work above it.
    if successes.iter().all(|&rank| rank == RANKS - 1) {
        joined.iter_mut().for_each(|partial| partial.dims = None);
    }
    joined
}
