//! A model after some edits: its tree, its graph, and what inference finds in it.

use std::sync::Arc;

use tensorlathe_core::{Blob, Error, Files, Format, Model, OpenOptions, Result, Size};
use tensorlathe_files::File;
use tensorlathe_tree::{Graph, Piece, Pieces, TensorId, Traits, Tree};

use crate::inference::{Fault, Inference};

/// The files that the first model was opened from.
pub struct Home {
    pub format: Format,
    pub main: File,
    pub all: Files,
    pub signature: Option<String>,
}

#[derive(Clone)]
pub struct Draft {
    pub home: Arc<Home>,
    pub tree: Arc<dyn Tree>,
    pub graph: Graph,
    /// During an edit, it is of the graph before that edit.
    pub inference: Arc<Inference>,
    /// What was wrong with the files before any edit.
    pub old_faults: Vec<Fault>,
    pub warnings: Vec<String>,
    /// Whether the last edit has rewritten sizes that were built into constants.
    pub has_rewritten_sizes: bool,
}

/// The shapes of the inputs that edits have changed, by their names.
pub fn edited_shapes(graph: &Graph) -> impl Iterator<Item = (String, Vec<Size>)> {
    let changed = graph.inputs.iter().filter(|port| graph[port.tensor].is_retyped);
    changed.filter_map(|port| Some((graph.port_name(port).into(), graph[port.tensor].stored.shape.clone()?)))
}

pub fn open_model(files: &Files, signature: Option<&str>) -> Result<Model> {
    let mut options = OpenOptions::default();
    options.signature = signature.map(String::from);
    Model::open(files, &options)
}

impl Draft {
    pub fn open(files: &Files, signature: Option<&str>) -> Result<Self> {
        let model = open_model(files, signature)?;
        let Some(empty_tree) = model.format().tree_maker() else {
            let error = Error::unsupported(format!(
                "{} files cannot be edited in place; convert it to ONNX, TFLite or a frozen graph first",
                model.format()
            ));
            return Err(error.in_file(model.name()));
        };
        let (main, all) = tensorlathe_core::main_file(files)?;
        let (tree, graph) = empty_tree().read(&main, &all, &model.source).map_err(|error| error.in_file(&main.path))?;
        let inference = Inference::new(&model, &graph, &*tree);
        Ok(Self {
            home: Arc::new(Home { format: model.format(), main, all, signature: signature.map(String::from) }),
            tree,
            graph,
            old_faults: inference.faults.clone(),
            inference: Arc::new(inference),
            warnings: vec![],
            has_rewritten_sizes: false,
        })
    }

    pub fn traits(&self) -> &'static Traits {
        self.tree.traits()
    }

    pub fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// The files of a completed graph, under the first model's name. Any other file is sought beside that model.
    pub fn files_of(&self, graph: &Graph) -> Result<Files> {
        let mut side_files = self.tree.write(graph, self.home.main.name())?.files;
        let main = side_files.remove(0);
        let mut files = Files::default();
        files.add(&main.name, Arc::new(main.pieces));
        let home = self.home.clone();
        files.find_side_files(move |path| {
            let written = side_files.iter().find(|file| file.name.trim_start_matches("./") == path);
            let unchanged = || Some(Pieces::from(Piece::whole(&home.all.beside(&home.main, path).ok()?)));
            let pieces = written.map(|file| file.pieces.clone()).or_else(unchanged)?;
            Some(Arc::new(pieces) as Arc<dyn Blob>)
        });
        Ok(files)
    }

    pub fn model_of(&self, graph: &Graph) -> Result<Model> {
        let mut options = OpenOptions::default();
        options.signature = self.home.signature.clone();
        // Not every format stores the names of free sizes, which tell that two inputs have the same batch.
        options.shapes = edited_shapes(graph).collect();
        Model::open(&self.files_of(graph)?, &options)
    }

    /// Completes a graph, and infers its types.
    pub fn infer(&self, graph: &mut Graph) -> Result<Inference> {
        self.tree.complete(graph)?;
        Ok(Inference::new(&self.model_of(graph)?, graph, &*self.tree))
    }

    /// Fills in what the file does not say of a tensor's type, since a port or an attribute is about to need it.
    pub fn learn_type(&mut self, tensor: TensorId) {
        let inferred = self.inference.of(tensor).stored();
        let stored = &mut self.graph[tensor].stored;
        stored.dtype = stored.dtype.or(inferred.dtype);
        stored.shape = stored.shape.take().or(inferred.shape);
    }
}
