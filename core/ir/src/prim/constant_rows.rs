//! Some rows of a constant, for those who must not hold all of a large one.

use std::ops::Range;

use super::Prim;
use super::definition::Definition;
use super::encoding::Retyped;
use crate::{Constant, FileRange, Result, Tensor};

impl Constant {
    /// A range of the first axis, which must lie within it. It is `None` if that takes computing all the elements.
    pub fn rows(&self, rows: Range<usize>) -> Result<Option<Tensor>> {
        match self.definition() {
            Definition::File(FileRange::Unloaded { blob, offset, length }) => {
                let row_bytes = length / self.shape()[0].max(1) as u64;
                let offset = offset + rows.start as u64 * row_bytes;
                let range = FileRange::Unloaded { blob: blob.clone(), offset, length: rows.len() as u64 * row_bytes };
                let shape = [&[rows.len()], &self.shape()[1..]].concat();
                Tensor::from_bytes(self.dtype(), &shape, range.read()?).map(Some)
            }
            Definition::File(FileRange::Loaded(_)) | Definition::Literal(_) => self.tensor()?.rows(rows).map(Some),
            Definition::Encoded { parts, .. } if self.encoding::<Retyped>().is_some() => {
                parts[0].rows(rows)?.map(|part| part.cast(self.dtype())).transpose()
            }
            Definition::Op { op: op @ Prim::Binary(_), operands, kernel } => {
                let mut parts = vec![];
                for operand in operands {
                    let is_broadcast = operand.shape().len() != self.shape().len() || operand.shape()[0] == 1;
                    let part = if is_broadcast { Some(operand.tensor()?) } else { operand.rows(rows.clone())? };
                    let Some(part) = part else { return Ok(None) };
                    parts.push(part);
                }
                kernel(op, &parts).map(Some)
            }
            // The factors of an adapter are thin, and so cheap to compute whole.
            Definition::Op { op: op @ Prim::MatMul(_), operands, kernel } if self.shape().len() == 2 => {
                let [left, right] = &operands[..] else { return Ok(None) };
                kernel(op, &[left.tensor()?.rows(rows)?, right.tensor()?]).map(Some)
            }
            _ => Ok(None),
        }
    }
}
