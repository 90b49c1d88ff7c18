//! What the page would show of a model, as JSON, for the tests of the viewer.

use clap::Args;
use serde_json::{Value, json};
use tensorlathe_core::{Error, Model, Result};
use tensorlathe_view::{Curve, Label, NodeBox, Picture, Rearrangement, Style, View};

use crate::json;

/// What a user of the page would do, in this order.
#[derive(Args)]
pub struct Viewing {
    /// [default: as the page chooses]
    #[arg(long)]
    layers: Option<bool>,
    #[arg(long)]
    flat: bool,
    #[arg(long)]
    hide_arithmetic: bool,
    #[arg(long)]
    open_all: bool,
    /// Search for this, and go to the first match
    #[arg(long)]
    find: Option<String>,
    /// Give each box the contents of its card
    #[arg(long)]
    details: bool,
}

impl Viewing {
    pub fn picture_of(&self, model: &Model) -> Result<Value> {
        let mut view = View::new(model, None);
        let shows_layers = self.layers.unwrap_or(view.style().shows_layers);
        let style = Style { is_flat: self.flat, hides_arithmetic: self.hide_arithmetic, shows_layers };
        view.rearrange(Rearrangement::Style(style));
        if self.open_all {
            view.rearrange(Rearrangement::OpenAll(true));
        }
        let matches = self.find.as_ref().map(|query| view.search(query));
        if let Some(matches) = &matches {
            let first = matches.entries.first().ok_or_else(|| Error::new("nothing matches"))?;
            view.rearrange(Rearrangement::Reveal(first.item));
        }
        let picture = view.picture();
        let node_box = |node: &NodeBox| {
            let detail = self.details.then(|| view.detail(node.item as usize));
            json!({
                "item": node.item,
                "rect": node.rect,
                "title": picture.text(node.title),
                "rows": picture.text(node.rows),
                "activation": picture.text(node.activation),
                "detail": detail,
            })
        };
        Ok(json!({
            "style": json::of(&view.style())?,
            "size": picture.place(0)[2..],
            "matches": matches,
            "frames": picture.frames.shapes.iter().map(node_box).collect::<Value>(),
            "boxes": picture.boxes.shapes.iter().map(node_box).collect::<Value>(),
            "curves": picture.curves.shapes.iter().map(curve).collect::<Value>(),
            "labels": picture.labels.shapes.iter().map(|text| label(&picture, text)).collect::<Value>(),
        }))
    }
}

fn label(picture: &Picture, label: &Label) -> Value {
    json!({ "rect": label.rect, "text": picture.text(label.text), "full_text": picture.text(label.full_text) })
}

/// A wire, as the four control points of a cubic Bézier curve.
fn curve(curve: &Curve) -> Value {
    let [x1, y1, x2, y2] = curve.ends;
    let [start_bend, end_bend] = curve.bends;
    let points = [[x1, y1], [x1, y1 + start_bend], [x2, y2 + end_bend], [x2, y2]];
    json!({ "points": points, "arrow": curve.has_arrow > 0 })
}
