//! Inference through values of unknown rank.
//!
//! The node's rule is tried at each rank, with unknown sizes. What holds wherever the rule succeeds is kept: the
//! element type, often the rank, and the sizes that do not come from the unknown operand.

use tensorlathe_builder::Builder;
use tensorlathe_ir::{DType, Dim, Result, Symbol, Type, ValueId};

/// The ranks that are tried are those below this.
const RANKS: usize = 7;

/// What holds of a result at every rank that has worked.
pub(super) struct Partial {
    pub dtype: DType,
    pub dims: Option<Vec<Option<Dim>>>,
}

impl Partial {
    /// Forgets what differs in `dims`: single sizes, or even the rank.
    fn keep_common(&mut self, dims: Vec<Option<Dim>>) {
        match &mut self.dims {
            Some(common) if common.len() == dims.len() => {
                for (common_size, size) in common.iter_mut().zip(dims) {
                    if *common_size != size {
                        *common_size = None;
                    }
                }
            }
            _ => self.dims = None,
        }
    }
}

/// `dtypes` are those of the unranked operands, and `apply` runs the rule with values in their places.
pub(super) fn infer(b: &Builder, dtypes: &[DType], apply: &dyn Fn(&[ValueId]) -> Result<Vec<ValueId>>) -> Vec<Partial> {
    let mut joined = Vec::<Partial>::new();
    let mut working_ranks = Vec::new();
    // Past two such operands, the later ones share a rank.
    let later_ranks = if dtypes.len() > 1 { RANKS } else { 1 };
    let trials = (0..RANKS).flat_map(|first_rank| (0..later_ranks).map(move |later_rank| (first_rank, later_rank)));
    for (first_rank, later_rank) in trials {
        let mark = b.mark();
        let operand = |(position, &dtype): (usize, &DType)| {
            let rank = if position == 0 { first_rank } else { later_rank };
            b.opaque(Type::new(dtype, (0..rank).map(|_| b.fresh_size()).collect()))
        };
        let results = apply(&dtypes.iter().enumerate().map(operand).collect::<Vec<_>>());
        let types = results.map(|results| results.into_iter().map(|value| b.ty(value)).collect::<Vec<_>>());
        b.undo(mark);
        let types = match types {
            Ok(types) => types,
            Err(error) if error.is_unsupported() => return vec![],
            Err(_) => continue,
        };
        working_ranks.push(first_rank.max(later_rank));
        for (position, ty) in types.into_iter().enumerate() {
            let follows_from_inputs = |size: &Dim| size.symbols().iter().all(Symbol::is_input);
            let dims: Vec<Option<Dim>> =
                ty.dims.into_iter().map(|size| Some(size).filter(follows_from_inputs)).collect();
            match joined.get_mut(position) {
                None => joined.push(Partial { dtype: ty.dtype, dims: Some(dims) }),
                Some(partial) => partial.keep_common(dims),
            }
        }
    }
    // An op that only works at the highest rank tried may also work above it.
    if working_ranks.iter().all(|&rank| rank == RANKS - 1) {
        for partial in &mut joined {
            partial.dims = None;
        }
    }
    joined
}
