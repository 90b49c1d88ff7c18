//! The colour and the opacity of each node and wire, from the style sheet and from what the engine says of it.

use std::collections::BTreeSet;

use tensorlathe_view::{Curve, Family, MOST_DEVICE_NAMES, NodeBox, Picture};
use tensorlathe_web::{Colouring, Packed};
use web_sys::Element;

use crate::bridge::Shared;

/// The opacity of what lies off a traced path.
const DIMMED: f64 = 0.18;

/// The style sheet's colours.
pub struct Theme {
    pub ground: String,
    pub surface: String,
    pub ink: String,
    pub quiet: String,
    pub wire: String,
    pub accent: String,
    warning: String,
    error: String,
    families: [String; Family::ALL.len()],
    /// For a node that is the same in the other model, changed, removed or added.
    statuses: [String; 4],
    /// The steps of the ramp, from least to most.
    heat: [String; 6],
    devices: [String; MOST_DEVICE_NAMES],
    /// For a group on several devices.
    mixed: String,
}

impl Theme {
    /// Reads the custom properties that hold for an element.
    pub fn of(element: &Element) -> Option<Self> {
        let style = web_sys::window()?.get_computed_style(element).ok()??;
        let colour = |name: &str| style.get_property_value(&format!("--{name}")).unwrap_or_default();
        Some(Self {
            ground: colour("ground"),
            surface: colour("surface"),
            ink: colour("ink"),
            quiet: colour("quiet"),
            wire: colour("wire"),
            accent: colour("accent"),
            warning: colour("warning"),
            error: colour("error"),
            families: Family::ALL.map(|family| colour(&format!("{family:?}").to_ascii_lowercase())),
            statuses: ["sizes", "changed", "removed", "added"].map(colour),
            heat: std::array::from_fn(|step| colour(&format!("heat-{step}"))),
            devices: std::array::from_fn(|device| colour(&format!("device-{device}"))),
            mixed: colour("mixed"),
        })
    }

    /// For a node that the colouring says nothing of.
    fn neutral(&self) -> &str {
        &self.statuses[0]
    }
}

/// A byte for each item and for each flow, which is 1 if it stands out.
pub struct Marks {
    items: Vec<u8>,
    flows: Vec<u8>,
}

impl Marks {
    pub fn unpack([items, flows]: [Packed; 2]) -> Self {
        Self { items: items.into_bytes(), flows: flows.into_bytes() }
    }
}

/// All that decides how a picture is drawn.
#[derive(Clone, PartialEq)]
pub struct Look {
    pub picture: Shared<Picture>,
    pub selected: BTreeSet<usize>,
    pub marks: Option<Shared<Marks>>,
    /// Whether what is not marked is dimmed.
    pub dims_the_rest: bool,
    /// A byte for each item, whose meaning depends on the colouring.
    pub tints: Option<Shared<Vec<u8>>>,
    pub colouring: Colouring,
    /// Nothing reads this. It makes the look differ, so that the theme is read again.
    pub is_dark: bool,
}

impl Look {
    pub fn colour<'a>(&self, node: &NodeBox, theme: &'a Theme) -> &'a str {
        let family_colour = &theme.families[usize::from(node.family)];
        let Some(&tint) = self.tints.as_ref().and_then(|tints| tints.get(node.item as usize)) else {
            return family_colour;
        };
        let tint = usize::from(tint);
        match self.colouring {
            Colouring::Family => family_colour,
            Colouring::Difference => &theme.statuses[tint % theme.statuses.len()],
            _ if tint == 0 => theme.neutral(),
            Colouring::Placement | Colouring::StoredDevice => theme.devices.get(tint - 1).unwrap_or(&theme.mixed),
            Colouring::Fit => theme.devices[..2].get(tint - 1).unwrap_or(&theme.error),
            Colouring::Cost(_)
            | Colouring::Time
            | Colouring::NoiseAlone
            | Colouring::NoiseAccumulated
            | Colouring::Error
            | Colouring::Sensitivity
            | Colouring::Loss => &theme.heat[tint * theme.heat.len() / 256],
        }
    }

    /// Any other colouring says something of the node as a whole.
    pub fn activation_colour<'a>(&self, node: &NodeBox, theme: &'a Theme) -> &'a str {
        if self.colouring == Colouring::Family {
            return &theme.families[Family::Activation as usize];
        }
        self.colour(node, theme)
    }

    /// The colour of the line around a node that is selected or has a problem.
    pub fn outline<'a>(&self, node: &NodeBox, theme: &'a Theme) -> Option<&'a str> {
        if self.is_selected(node) {
            return Some(&theme.accent);
        }
        match node.severity {
            1 => Some(&theme.warning),
            2 => Some(&theme.error),
            _ => None,
        }
    }

    /// The colour of a node that is too small to have both a fill and an outline.
    pub fn speck_colour<'a>(&self, node: &NodeBox, theme: &'a Theme) -> &'a str {
        self.outline(node, theme).unwrap_or_else(|| self.colour(node, theme))
    }

    pub fn is_selected(&self, node: &NodeBox) -> bool {
        self.selected.contains(&(node.item as usize))
    }

    pub fn is_marked(&self, curve: &Curve) -> bool {
        self.marks.as_ref().is_some_and(|marks| marks.flows.get(curve.flow as usize) == Some(&1))
    }

    pub fn opacity(&self, node: &NodeBox) -> f64 {
        let is_marked = self.marks.as_ref().is_some_and(|marks| marks.items.get(node.item as usize) == Some(&1));
        if is_marked { 1.0 } else { self.unmarked_opacity() }
    }

    pub fn unmarked_opacity(&self) -> f64 {
        if self.dims_the_rest && self.marks.is_some() { DIMMED } else { 1.0 }
    }
}
