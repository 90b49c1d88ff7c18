//! A plan of placement as text, and its clusters as files.

use std::path::Path;

use tensorlathe_core::plan::Plan;
use tensorlathe_core::{ConvertOptions, Format, Model, OpenOptions, Result};

use crate::console::{tell, warn};
use crate::outputs::Outputs;
use crate::text::{printable, table};

pub fn text(plan: &Plan) -> String {
    let clusters = (1..).zip(&plan.clusters).map(|(number, own)| {
        let (takes, gives) = (own.inputs.join(", "), own.outputs.join(", "));
        (format!("{number} {}", own.device), format!("{} nodes; takes {takes}; gives {gives}", own.nodes.len()))
    });
    let transfers = plan
        .transfers
        .iter()
        .map(|own| (own.tensor.name.clone(), format!("{} to the {}", own.tensor.type_text(), own.to)));
    let unmet = plan.unmet_pins.iter().map(|name| format!("{name} stays on the CPU: the GPU has no kernel for it\n"));
    let text = table("Clusters", clusters.collect()) + &table("Transfers", transfers.collect());
    printable((text + &unmet.collect::<String>()).trim())
}

/// Writes nothing unless every cluster converts.
pub fn export(model: &Model, options: &OpenOptions, plan: &Plan, to: Format, output: &Path) -> Result<()> {
    let extension = output.extension().unwrap_or_default().to_string_lossy();
    let path_of = |number: usize| output.with_extension(format!("{number}.{extension}"));
    let mut outputs = Outputs::default();
    for (number, cluster) in (1..).zip(&plan.clusters) {
        let converted =
            model.of_cluster(cluster, options).and_then(|part| part.convert(&ConvertOptions::new(to), &|_| {}));
        let converted = converted.map_err(|error| error.within(format!("cluster {number}")))?;
        converted.model.conversion_warnings().iter().for_each(|warning| warn(&format!("cluster {number}: {warning}")));
        outputs.append(&path_of(number), &converted.bytes)?;
    }
    outputs.finish()?;
    (1..=plan.clusters.len()).for_each(|number| tell(&format!("wrote {}", path_of(number).display())));
    Ok(())
}
