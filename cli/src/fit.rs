//! What `inspect --for` adds to a model's report.

use serde::Serialize;
use tensorlathe_core::{ConvertOptions, Fit, Misfit, Model, Profile, Result};
use tensorlathe_view::Inspection;

use crate::text::{self, Row, printable, table};

/// A model's report, and what a profile's runtime would do with it.
#[derive(Serialize)]
pub struct Inspected {
    #[serde(flatten)]
    inspection: Inspection,
    #[serde(skip_serializing_if = "Option::is_none")]
    fit: Option<Fit>,
}

impl Inspected {
    pub fn of(model: &Model, profile: Option<Profile>) -> Result<Self> {
        let fit = profile.map(|profile| model.fit(&ConvertOptions::for_profile(profile)?)).transpose()?;
        Ok(Self { inspection: Inspection::of(model), fit })
    }

    pub(crate) fn text(&self, name: &str) -> String {
        text::report(name, &self.inspection) + &self.fit.as_ref().map(fit_text).unwrap_or_default()
    }
}

fn fit_text(fit: &Fit) -> String {
    let rows = |is_refused: bool| -> Vec<Row> {
        let row = |Misfit { node, op, cause, .. }: &Misfit| (node.clone(), format!("{op}: {cause}"));
        fit.nodes.iter().filter(|node| node.is_refused == is_refused).map(row).collect()
    };
    let tables = table("Refused", rows(true)) + &table("Left to the CPU", rows(false));
    let notes: String = fit.notes.iter().map(|note| format!("{note}\n")).collect();
    printable(&format!("\n{tables}\n{}\n{notes}{}", fit.summary, fit.basis))
}
