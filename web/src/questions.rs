//! What the UI asks about a model that it shows, and the type of each answer.
//!
//! The view numbers a model's nodes and groups, which are its *items*, and the tensors between them, its *flows*.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tensorlathe_core::plan::Plan;
use tensorlathe_core::{Format, OpenOptions};
use tensorlathe_view::{
    Costs, DecisionTree, Detail, Difference, Finding, Link, Listing, Part, Rearrangement, Style, Trace, Weight,
};

use crate::{Colouring, Packed, Readings};

/// The side of the model that was opened, which is the one that can be edited, converted and run.
pub const FIRST_SIDE: usize = 0;
/// The side of the model that it is compared with.
pub const SECOND_SIDE: usize = 1;

/// A question about the model on one side.
pub trait Question: Into<AnyQuestion> {
    type Answer: Serialize + DeserializeOwned;
}

macro_rules! questions {
    ($($question:ident => $answer:ty;)*) => {
        /// Any question, as it travels.
        #[derive(Clone, PartialEq, Serialize, Deserialize)]
        pub enum AnyQuestion {
            $($question($question),)*
        }

        $(
            impl Question for $question {
                type Answer = $answer;
            }

            impl From<$question> for AnyQuestion {
                fn from(question: $question) -> Self {
                    Self::$question(question)
                }
            }
        )*
    };
}

questions! {
    GetPicture => [Packed; 6];
    Rearrange => Rearranged;
    GetMarks => [Packed; 2];
    GetTints => Packed;
    KeepReadings => ();
    GetDetail => ItemDetail;
    GetTree => DecisionTree;
    GetMembers => Option<(Listing<Link>, Vec<Link>)>;
    GetProducer => Option<(usize, Option<usize>)>;
    Search => Listing<Link>;
    FindItem => Option<usize>;
    GetCosts => Costs;
    GetPlacing => Placing;
    GetDemands => Vec<String>;
    GetObstacles => Listing<Finding>;
    GetExtraction => OpenOptions;
    GetWeightStatistics => Weight;
    GetWeightValues => Listing<(String, String)>;
    GetWeightNpy => Packed;
    GetDifferences => Comparison;
    GetCounterparts => Packed;
    Close => ();
}

/// Asks for the laid-out graph, as the parts that `Picture::from_parts` takes.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct GetPicture;

/// Opens or closes groups, or changes the style.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Rearrange(pub Rearrangement);

#[derive(Serialize, Deserialize)]
pub struct Rearranged {
    pub has_new_picture: bool,
    pub style: Style,
}

/// Asks for a byte for each item, and then for one for each flow, which is 1 if it stands out.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum GetMarks {
    /// Marks what a trace reaches from a selection.
    Around { selected: Vec<usize>, trace: Trace },
    /// Marks the flows that go from one device to the other.
    Transfers,
}

/// Asks for a byte for each item, which stands for its colour.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct GetTints(pub Colouring);

/// Has the engine keep what another worker measured, for the colourings that need it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct KeepReadings(pub Readings);

/// Asks all about one item. Without an item, the answer is empty.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct GetDetail {
    pub item: Option<usize>,
}

#[derive(Serialize, Deserialize)]
pub struct ItemDetail {
    pub detail: Option<Detail>,
    /// How the item differs in the other model.
    pub difference: Option<Difference>,
}

/// Asks for one of a node's decision trees, from where the answers in `path` lead.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct GetTree {
    pub item: usize,
    pub tree: usize,
    pub path: Vec<bool>,
}

/// Asks for one page of a group's members, and for the path of groups down to it.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct GetMembers {
    pub group: usize,
    pub start: usize,
}

/// Asks for the item that produces a flow, and for the number by which a run shows the flow's values.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct GetProducer {
    pub flow: usize,
}

/// Asks for the items whose name, op, shape or type matches a query.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Search {
    pub query: String,
}

/// Asks for the item of this name.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct FindItem {
    pub name: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct GetCosts;

/// Asks which device would run each node.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct GetPlacing;

#[derive(Serialize, Deserialize)]
pub struct Placing {
    pub plan: Plan,
    /// The names of the devices that the file stores.
    pub device_names: Vec<String>,
}

/// Asks what the model demands of its inputs' sizes, as sentences.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct GetDemands;

/// Asks for the nodes that will not convert to a target.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct GetObstacles {
    pub target: Format,
}

/// Asks for the options that cut a model, which now has `options`, down to a part of it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct GetExtraction {
    pub part: Part,
    pub options: OpenOptions,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct GetWeightStatistics {
    pub flow: usize,
}

/// Asks for one page of a weight's elements, each with its index.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct GetWeightValues {
    pub flow: usize,
    pub start: usize,
}

/// Asks for a weight as a `.npy` file.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct GetWeightNpy {
    pub flow: usize,
}

/// Asks for one page of what differs between the two models.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct GetDifferences {
    pub start: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Comparison {
    pub differences: Listing<Difference>,
    pub summary: String,
    pub is_same_format: bool,
}

/// Asks for a `u32` for each item: its counterpart on the other side, or 0.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct GetCounterparts;

/// Frees the model on this side.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Close;
