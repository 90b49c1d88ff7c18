//! A plan of placement as text, and its clusters as files.

use std::path::{Path, PathBuf};

use tensorlathe_core::plan::Plan;
use tensorlathe_core::{ConvertOptions, Format, Model, OpenOptions, Result};

use crate::disk;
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
pub fn export(
    model: &Model,
    options: &OpenOptions,
    plan: &Plan,
    to: Format,
    output: &Path,
    source: &PathBuf,
) -> Result<()> {
    let (extension, mut files) = (output.extension().unwrap_or_default().to_string_lossy(), vec![]);
    for (number, cluster) in (1..).zip(&plan.clusters) {
        let path = output.with_extension(format!("{number}.{extension}"));
        disk::refuse_overwriting(&path, [source])?;
        let converted =
            model.of_cluster(cluster, options).and_then(|own| own.convert(&ConvertOptions::new(to), &|_| {}));
        files.push((path, converted.map_err(|error| error.within(format!("cluster {number}")))?.bytes));
    }
    files.iter().try_for_each(|(path, bytes)| disk::write(path, bytes).map(|()| eprintln!("wrote {}", path.display())))
}
