//! The options of opening a model, as edits.

use std::collections::BTreeMap;
use std::mem::take;

use tensorlathe_core::{OpenOptions, Size};

use crate::edit::Edit;

/// Takes the shapes, sizes, types, cuts and renames out of some options, and gives the edits that do the same.
#[inline(never)]
pub fn take_edits(options: &mut OpenOptions) -> Vec<Edit> {
    let inputs = take(&mut options.inputs);
    let outputs = take(&mut options.outputs);
    let is_of_cut = |name: &String| inputs.contains(name);
    let (cut_shapes, shapes): (BTreeMap<_, _>, _) =
        take(&mut options.shapes).into_iter().partition(|(name, _)| is_of_cut(name));
    let (cut_dtypes, dtypes): (Vec<_>, _) =
        take(&mut options.dtypes).into_iter().partition(|(name, _)| is_of_cut(name));
    let set_shapes = |shapes: BTreeMap<_, _>| (!shapes.is_empty()).then_some(Edit::SetShapes { shapes });
    let set_type = |(input, dtype)| Edit::SetType { input, dtype, cast: false };

    // The file's inputs come first, since the tensors at a cut get their types from them.
    let mut edits = Vec::from_iter(set_shapes(shapes));
    edits.extend(dtypes.into_iter().map(set_type));
    edits.extend(
        take(&mut options.dims).into_iter().map(|(name, size)| Edit::SetSize { name, size: Size::of_number(size) }),
    );
    if !inputs.is_empty() || !outputs.is_empty() {
        edits.push(Edit::Cut { inputs, outputs });
    }
    edits.extend(set_shapes(cut_shapes));
    edits.extend(cut_dtypes.into_iter().map(set_type));
    edits.extend(take(&mut options.renames).into_iter().map(|(name, to)| Edit::Rename { name, to }));
    edits
}
