//! Keeps weights that are indices into palettes so, under the op that looks them up when a model is loaded.

use tensorlathe_builder::{reshaped, transposed};
use tensorlathe_ir::prim::Prim;
use tensorlathe_ir::{Constant, DType, Result, Tensor, Type};

use crate::encodings::{Palettes, packed};
use crate::proto::Operation;
use crate::target_limits::{IOS_WITH_GROUPED_PALETTES, IOS_WITH_PALETTES};
use crate::write_value::{WeightFile, named_type, named_value, operation, parameter_in_place};

/// The widths that an index may have, each with its type.
const INDEX_DTYPES: [(usize, DType); 6] = [
    (1, DType::Other("uint1")),
    (2, DType::Other("uint2")),
    (3, DType::Other("uint3")),
    (4, DType::Other("uint4")),
    (6, DType::Other("uint6")),
    (8, DType::U8),
];

/// A weight in palettes of single numbers.
pub struct Palettized {
    /// Of `uint8`.
    indices: Constant,
    /// `[groups…, entries, 1]`.
    tables: Constant,
    bits: usize,
    index_dtype: DType,
}

impl Palettized {
    /// The form of a weight that its source holds so.
    pub fn of(constant: &Constant) -> Result<Option<Self>> {
        if let Some(Palettes { indices, tables, .. }) = constant.encoding() {
            return Ok(Self::new(indices.clone(), tables.clone()));
        }
        let Some((op, operands)) = constant.recipe() else { return Ok(None) };
        let with_one_table = |indices: Constant, table: &Constant| {
            let shape = [vec![1; indices.shape().len()], vec![table.count() as usize, 1]].concat();
            Ok(Self::new(indices, reshaped(table, &shape)?))
        };
        if let (Prim::Gather(_), [table, indices]) = (&op, operands) {
            return match (table.shape(), indices.recipe()) {
                ([_], Some((Prim::Cast(_), [bytes]))) => with_one_table(bytes.clone(), table),
                _ => Ok(None),
            };
        }
        let [source] = operands else { return Ok(None) };
        let Some(source) = Self::of(source)? else { return Ok(None) };
        match op {
            Prim::Cast(cast) => Ok(Some(Self { tables: source.tables.cast(cast.to)?, ..source })),
            Prim::Reshape(_) if source.has_one_table() => {
                with_one_table(reshaped(&source.indices, constant.shape())?, &source.tables)
            }
            Prim::Transpose(transpose) => {
                let rank = transpose.perm.len();
                let tables = transposed(&source.tables, &[&transpose.perm[..], &[rank, rank + 1]].concat())?;
                Ok(Self::new(transposed(&source.indices, &transpose.perm)?, tables))
            }
            _ => Ok(None),
        }
    }

    fn new(indices: Constant, tables: Constant) -> Option<Self> {
        let &[.., entries, 1] = tables.shape() else { return None };
        let (bits, index_dtype) = INDEX_DTYPES.into_iter().find(|&(bits, _)| entries == 1 << bits)?;
        (indices.dtype() == DType::U8 && tables.dtype().is_float()).then_some(Self {
            indices,
            tables,
            bits,
            index_dtype,
        })
    }

    fn has_one_table(&self) -> bool {
        self.tables.count() == 1 << self.bits
    }

    pub fn lowest_ios(&self) -> u32 {
        if self.has_one_table() && self.bits != 3 { IOS_WITH_PALETTES } else { IOS_WITH_GROUPED_PALETTES }
    }

    /// The op that gives the weight as floats of `dtype`, if this version of iOS has one.
    pub fn decoding(&self, name: &str, dtype: DType, ios: u32, file: &mut WeightFile) -> Result<Option<Operation>> {
        if ios < self.lowest_ios() {
            return Ok(None);
        }
        let dims = self.indices.ty().dims;
        let outputs = vec![named_type(name, &Type::new(dtype, dims.clone()))];
        let tables = self.tables.cast(dtype)?;
        let bytes = packed(self.bits, &self.indices)?;
        let mut lookup = operation("constexpr_lut_to_dense", name, vec![], outputs);
        if ios >= IOS_WITH_GROUPED_PALETTES {
            let indices = file.packed_value(&Type::new(self.index_dtype, dims), self.bits, &bytes)?;
            lookup.parameters =
                vec![parameter_in_place("indices", indices), parameter_in_place("lut", file.value(&tables)?)];
        } else {
            let sizes = Vec::from_iter(self.indices.shape().iter().map(|&size| size as i64));
            let shape = Tensor::from_ints(DType::U32, &[sizes.len()], sizes)?;
            lookup.attributes.extend([
                named_value("indices", file.value(&bytes)?),
                named_value("lut", file.value(&reshaped(&tables, &[1 << self.bits])?)?),
                named_value("shape", file.value(&shape.into())?),
            ]);
        }
        Ok(Some(lookup))
    }
}
