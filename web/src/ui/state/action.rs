//! All that a panel, the toolbar or the graph can ask of the workspace.

use js_sys::{Array, Promise};
use tensorlathe_core::Format;
use tensorlathe_view::{Part, Rearrangement, Trace};
use tensorlathe_web::{Colouring, FileEntries, Readings};

use super::edits::{Edit, Step};

/// An action that names no side is about the first model, or about both.
#[derive(Clone)]
pub enum Action {
    Select {
        side: usize,
        items: Vec<usize>,
    },
    /// Selects an item, and brings it into view.
    Jump {
        side: usize,
        item: usize,
    },
    /// Jumps to the node of this name.
    Visit {
        side: usize,
        name: String,
    },
    /// Jumps from the selected item to its first neighbour in a direction.
    Walk {
        side: usize,
        direction: Direction,
    },
    /// Selects a wire's producer, and shows its tensor if the model has run.
    ClickWire {
        side: usize,
        flow: usize,
    },
    /// Opens a group, or closes it.
    Toggle {
        side: usize,
        item: usize,
    },
    RearrangeAll(Rearrangement),
    Trace(Trace),
    Colour(Colouring),
    ShowTab(Tab),
    /// Fetches the code of quantizing, and of the tabs after Convert.
    LoadFurtherSheets,
    Edit(Edit),
    /// Shows the forms for editing in the card and in the Model tab, or hides them.
    ShowEditor(bool),
    /// Cuts the model down to a part of it.
    Extract(Part),
    /// Goes back from a part to the whole model.
    RestoreWhole,
    /// Opens the Convert tab, and starts its conversion.
    ConvertNow,
    Step(Step),
    /// Shows a second model, from a promise of its files.
    Compare(Promise),
    /// Takes dropped files for what they are most likely meant for.
    Drop {
        files: FileEntries,
        is_on_panel: bool,
    },
    StopComparing,
    Export(Export),
    ExportCluster {
        cluster: usize,
        to: Format,
    },
    /// Shows a tensor's values in the Run panel.
    LookAt {
        tensor: usize,
    },
    /// Tells whether the Run panel holds a run.
    HasRun(bool),
    /// Tells of the files that a conversion gave.
    Converted(Array),
    /// Colours the graph by what a panel has measured.
    Measured(Readings),
    /// Takes these colourings back, since the result that they show is gone.
    Withdraw(&'static [Colouring]),
}

impl Action {
    pub fn deselect(side: usize) -> Self {
        Self::Select { side, items: vec![] }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    /// Towards producers.
    Upstream,
    /// Towards consumers.
    Downstream,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Tab {
    Model,
    Convert,
    Save,
    Generate,
    Run,
    Costs,
    Nodes,
    Compare,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Export {
    Picture(PictureFormat),
    /// The model's primitives, as text.
    Text,
}

#[derive(Clone, Copy, PartialEq)]
pub enum PictureFormat {
    Svg,
    Png,
}
