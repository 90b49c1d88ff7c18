//! A model with a list of edits.

use std::sync::Arc;

use tensorlathe_core::{Error, Files, Format, OpenOptions, Result, Size};
use tensorlathe_tree::{Op, Piece, Pieces, WeightPlace};

pub use crate::arrays::Given;
use crate::draft::{Draft, edited_shapes};
use crate::edit::{Edit, Place};
use crate::insert::Insertion;

/// The edits that every format has, as their JSON names them.
const COMMON_KINDS: &str = "rename rename_node add_output remove_output reorder_outputs cut set_shapes set_batch set_size \
    set_type make_constant make_input replace_weight set_attribute remove_node rewire insert store_shapes join";

/// A model's files, and the edits that have been made to them. Clones are cheap, and no weight of the files is held.
#[derive(Clone)]
pub struct Edited {
    pub(crate) edits: Vec<Edit>,
    /// The model before any edit, and after each.
    pub(crate) drafts: Vec<Arc<Draft>>,
}

pub fn is_editable(format: Format) -> bool {
    format.tree_maker().is_some()
}

/// The edits that a format has, as their JSON names them.
#[inline(never)]
pub fn kinds(format: Format) -> Vec<&'static str> {
    let Some(traits) = format.tree_maker().map(|empty_tree| empty_tree().traits()) else { return vec![] };
    let further = [traits.has_metadata.then_some("set_metadata"), traits.moves_weights.then_some("move_weights")];
    COMMON_KINDS.split_whitespace().chain(further.into_iter().flatten()).collect()
}

/// Finds the files that edits name in a set, by their paths or else by their names.
pub fn among(files: &Files) -> impl Fn(&str) -> Result<Files> {
    move |path| {
        let name = path.rsplit(['/', '\\']).next().unwrap_or(path);
        let by_path = files.all().iter().rfind(|file| file.path == path);
        let Some(main) = by_path.or_else(|| files.all().iter().rfind(|file| file.name() == name)).cloned() else {
            return Err(invalid!("the file {path} has not been given").about_file(path));
        };
        let mut found = Files::default();
        found.add(&main.path, Arc::new(Pieces::from(Piece::whole(&main))));
        let all = files.clone();
        found.find_side_files(move |side_path| {
            Some(Arc::new(Pieces::from(Piece::whole(&all.beside(&main, side_path).ok()?))) as _)
        });
        Ok(found)
    }
}

/// Puts the edit at `index` before an error's message.
pub(crate) fn blaming(index: usize, edit: &Edit, verdict: &str, error: Error) -> Error {
    error.blaming_the_caller().within(format!("edit {} ({edit}) {verdict}", index + 1))
}

impl Edited {
    /// Fails if the format cannot be edited in place. Where there are several signatures, edits are of that one.
    #[inline(never)]
    pub fn open(files: &Files, signature: Option<&str>) -> Result<Self> {
        Ok(Self { edits: vec![], drafts: vec![Arc::new(Draft::open(files, signature)?)] })
    }

    pub(crate) fn draft(&self) -> &Draft {
        &self.drafts[self.edits.len()]
    }

    /// Makes one more edit, even if it breaks the model. One that does not fit fails, and changes nothing.
    #[inline(never)]
    pub fn apply(&mut self, edit: &Edit, given: Given) -> Result<()> {
        let mut draft = Draft { has_rewritten_sizes: false, ..self.draft().clone() };
        draft.apply(edit, given).map_err(|error| blaming(self.edits.len(), edit, "does not fit", error))?;
        self.edits.push(edit.clone());
        self.drafts.push(Arc::new(draft));
        Ok(())
    }

    /// Makes all of some edits, or none.
    #[inline(never)]
    pub fn apply_all(&mut self, edits: &[Edit], given: Given) -> Result<()> {
        let mut edited = self.clone();
        edits.iter().try_for_each(|edit| edited.apply(edit, given))?;
        *self = edited;
        Ok(())
    }

    /// Takes back all but the first `count` edits.
    pub fn keep_first(&mut self, count: usize) {
        self.edits.truncate(count);
        self.drafts.truncate(self.edits.len() + 1);
    }

    pub fn format(&self) -> Format {
        self.draft().home.format
    }

    pub fn edits(&self) -> &[Edit] {
        &self.edits
    }

    /// The edited model, to be opened like any other. Its weights are read from the source's files.
    #[inline(never)]
    pub fn files(&self) -> Result<Files> {
        self.draft().files_of(&self.draft().graph)
    }

    /// The `options` to open those files with. They gain the names that edits gave to free sizes, which not every
    /// format holds.
    #[inline(never)]
    pub fn naming_sizes(&self, options: &OpenOptions) -> OpenOptions {
        let mut options = options.clone();
        // A cut may leave an input out, and then a shape for it would be refused.
        if !options.inputs.is_empty() || !options.outputs.is_empty() {
            return options;
        }
        for (input, shape) in edited_shapes(&self.draft().graph) {
            if shape.iter().any(|size| matches!(size, Size::Named(_))) {
                options.shapes.entry(input).or_insert(shape);
            }
        }
        options
    }

    /// What the edits have assumed.
    pub fn warnings(&self) -> Vec<String> {
        self.draft().warnings.clone()
    }

    /// The ops that can be inserted.
    #[inline(never)]
    pub fn ops(&self) -> Vec<Op> {
        self.draft().tree.ops().into_iter().filter(Op::can_be_inserted).collect()
    }
}

impl Draft {
    fn apply(&mut self, edit: &Edit, given: Given) -> Result<()> {
        let mut old_graph = self.graph.clone();
        match edit {
            Edit::Rename { name, to } => self.rename(name, to)?,
            Edit::RenameNode { node, to } => self.rename_node(node, to)?,
            Edit::AddOutput { tensor } => self.add_output(tensor)?,
            Edit::RemoveOutput { output } => self.remove_output(output)?,
            Edit::ReorderOutputs { outputs } => self.reorder_outputs(outputs)?,
            Edit::Cut { inputs, outputs } => self.cut(inputs, outputs)?,
            Edit::SetShapes { shapes } => self.set_shapes(shapes)?,
            Edit::SetBatch { size } => self.set_batch(size)?,
            Edit::SetSize { name, size } => self.set_size(name, size)?,
            Edit::SetType { input, dtype, cast } => self.set_type(input, *dtype, *cast)?,
            Edit::MakeConstant { input, value } => self.make_constant(input, &value.read(given)?)?,
            Edit::MakeInput { tensor } => self.make_input(tensor)?,
            Edit::ReplaceWeight { weight, value } => self.replace_weight(weight, &value.read(given)?)?,
            Edit::SetAttribute { node, attribute, value } => self.set_attribute(node, attribute, value)?,
            Edit::RemoveNode { node, operand } => self.remove_node(node, *operand)?,
            Edit::Rewire { node, operand, tensor } => self.rewire(node, *operand, tensor.as_deref())?,
            Edit::Insert { op, after, operands, attributes, name, outputs } => {
                let insertion =
                    Insertion { op, after: after.as_deref(), operands, attributes, name: name.as_deref(), outputs };
                self.insert(&insertion, given)?;
            }
            Edit::SetMetadata { key, value } => {
                ensure_option!(self.traits().has_metadata, "this format has no metadata");
                ensure_option!(!key.is_empty(), "a key cannot be empty");
                self.graph.metadata.push((key.clone(), value.clone()));
            }
            Edit::MoveWeights { to } => {
                ensure_option!(self.traits().moves_weights, "this format keeps its weights in the model's file");
                self.graph.weight_place =
                    Some(if *to == Place::Inside { WeightPlace::Inside } else { WeightPlace::Outside });
            }
            Edit::StoreShapes => self.store_shapes(),
            Edit::Join { model, wires } => old_graph = self.join(&given(model)?, wires)?,
        }
        match edit {
            // These change no type, so it is enough that the format can hold them.
            Edit::Rename { .. } | Edit::RenameNode { .. } | Edit::SetMetadata { .. } | Edit::MoveWeights { .. } => {
                self.tree.complete(&mut self.graph)?;
                self.files_of(&self.graph).map(drop)
            }
            Edit::SetShapes { .. } | Edit::SetBatch { .. } | Edit::SetSize { .. } | Edit::Join { .. } => {
                self.follow(&old_graph, true)
            }
            _ => self.follow(&old_graph, false),
        }
    }
}
