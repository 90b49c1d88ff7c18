//! A checkpoint, and how two differ, as text for a terminal.

use tensorlathe_checkpoint::{Comparison, Difference, Global, Report, TensorInfo, Totals, counted};
use tensorlathe_ir::list;
use tensorlathe_view::{Status, Weight};

use crate::text::{Row, printable, table};

/// The JSON has all of the metadata.
const METADATA_ROWS: usize = 60;
const METADATA_LETTERS: usize = 100;
const BARS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// What `inspect` prints.
pub fn report(report: &Report) -> String {
    let Report { name, format, weights, costs, types, globals, warnings, export_advice, export, .. } = report;
    let mut text = format!("{name}: {format}, {}\n", totals(costs));
    text += &table("Tensors", weights.iter().flat_map(tensor_rows).collect());
    text += &table("Types", types.iter().map(|(dtype, of_type)| (dtype.clone(), totals(of_type))).collect());
    text += &table("Metadata", metadata_rows(report));
    text += &table("Globals that its pickle names", globals.iter().map(global_row).collect());
    text += &format!("\n{}{}:\n\n{export}\n\n", export_advice[..1].to_uppercase(), &export_advice[1..]);
    text.extend(warnings.iter().map(|warning| format!("warning: {}\n", on_one_line(warning))));
    printable(&text)
}

/// A name in a file must not pass for further lines of the report.
fn on_one_line(text: &str) -> String {
    text.replace('\n', "\\n")
}

fn totals(Totals { tensors, parameters, weight_bytes }: &Totals) -> String {
    format!("{}, {parameters} parameters, {weight_bytes} bytes", counted(*tensors, "tensor"))
}

fn tensor_rows(TensorInfo { name, dtype, shape, bytes, tied_to, statistics }: &TensorInfo) -> Vec<Row> {
    let size = tied_to.as_ref().map_or(format!("{bytes} bytes"), |first| format!("tied to {}", on_one_line(first)));
    let mut rows = vec![(on_one_line(name), format!("{dtype}{}, {size}", list(shape)))];
    if let Some(Weight { least, most, mean, deviation, zeros, not_finite, histogram, .. }) = statistics {
        let figures =
            format!("mean {mean:.3e}, deviation {deviation:.3e}, {zeros} zeros, {not_finite} NaN or infinite");
        let tallest = histogram.iter().copied().max().unwrap_or_default().max(1);
        let bars: String = histogram.iter().map(|count| BARS[(count * (BARS.len() - 1)).div_ceil(tallest)]).collect();
        rows.extend([figures, format!("{least:.3e} {bars} {most:.3e}")].map(|line| (String::new(), line)));
    }
    rows
}

fn metadata_rows(Report { metadata, .. }: &Report) -> Vec<Row> {
    let row = |(key, value): (&String, &String)| {
        let end = value.char_indices().nth(METADATA_LETTERS).map(|(end, _)| end);
        (on_one_line(key), on_one_line(&end.map_or(value.clone(), |end| format!("{}…", &value[..end]))))
    };
    let mut rows: Vec<Row> = metadata.iter().take(METADATA_ROWS).map(row).collect();
    if metadata.len() > METADATA_ROWS {
        rows.push(("…".into(), format!("{} more, which --json lists", metadata.len() - METADATA_ROWS)));
    }
    rows
}

fn global_row(Global { name, risk }: &Global) -> Row {
    let remark = match risk.as_str() {
        "data" => "builds data",
        "code" => "runs code",
        _ => "DANGEROUS",
    };
    (on_one_line(name), remark.into())
}

/// A line for each tensor that differs, and for each note.
pub fn differences(comparison: &Comparison) -> String {
    let line = |Difference { status, name, change, .. }: &Difference| {
        let sign = match status {
            Status::Removed => '-',
            Status::Added => '+',
            _ => '~',
        };
        format!("{sign} {name:?}: {change}\n")
    };
    comparison.weights.iter().map(line).chain(comparison.notes.iter().map(|note| on_one_line(note) + "\n")).collect()
}
