//! CSV, with a sample in each row.

use csv::{ReaderBuilder, StringRecord, Trim};
use tensorlathe_files::{File, Notes};
use tensorlathe_ir::{Error, Result, Tensor, Type};

use crate::samples::{Inputs, Stream, names, shaped};

/// Which inputs the columns are for.
struct Columns {
    /// How many come before the values. A data frame's index does.
    skipped: usize,
    /// The input of each of the others, if there are several inputs.
    owners: Option<Vec<usize>>,
}

pub fn rows(file: &File, inputs: &Inputs, notes: &Notes) -> Result<Stream<'static, Vec<Tensor>>> {
    let head = file.read(0, file.size().min(1 << 16))?;
    let line = head.split(|&byte| byte == b'\n').find(|line| !line.trim_ascii().is_empty()).unwrap_or_default();
    let separator = [b'\t', b';'].into_iter().find(|separator| line.contains(separator)).unwrap_or(b',');
    let reader = ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .trim(Trim::All)
        .delimiter(separator)
        .from_reader(file.reader(0));
    let rows = reader.into_records().map(|row| row.map(without_trailing_separators).map_err(Error::new));
    let mut rows = rows.filter(|row| !row.as_ref().is_ok_and(StringRecord::is_empty)).peekable();
    let Some(first) = rows.next().transpose()? else { return Ok(Box::new(std::iter::empty())) };

    let has_index = first[0].is_empty();
    let labels: Vec<&str> = first.iter().skip(has_index.into()).collect();
    let are_names = labels.iter().all(|label| label.replace(',', ".").parse::<f64>().is_err());
    // This is how pandas names the columns of an array.
    let are_positions = labels.iter().enumerate().all(|(at, label)| *label == at.to_string()) && rows.peek().is_some();
    let has_header = are_names || are_positions;
    let columns = Columns {
        skipped: usize::from(has_header && has_index),
        owners: (inputs.len() != 1).then(|| owners(are_names.then_some(&labels[..]), inputs)).transpose()?,
    };
    if has_header && columns.owners.is_none() {
        let reason = if are_names { "holds no numbers" } else { "counts up from 0" };
        notes.add(&file.path, &format!("the first row {reason}, and was skipped as a header"));
    }
    if columns.skipped > 0 {
        notes.add(&file.path, "the first column has no name, and was skipped as an index");
    }
    let rows = (!has_header).then_some(Ok(first)).into_iter().chain(rows);
    let inputs = inputs.clone();
    Ok(Box::new(rows.map(move |row| sample(&row?, &columns, &inputs, separator))))
}

fn without_trailing_separators(mut row: StringRecord) -> StringRecord {
    row.truncate(row.len() - row.iter().rev().take_while(|field| field.is_empty()).count());
    row
}

/// A column belongs to the longest name that its own starts with.
fn owners(header: Option<&[&str]>, inputs: &Inputs) -> Result<Vec<usize>> {
    let Some(header) = header else {
        bail!("it needs a header that says which of the inputs {} each column is for", names(inputs))
    };
    let owner = |column: &&str| {
        let candidates = (0..inputs.len()).filter(|&at| column.starts_with(&inputs[at].0));
        let longest = candidates.max_by_key(|&at| inputs[at].0.len());
        longest.ok_or_else(|| invalid!("its column \"{column}\" is for none of the inputs {}", names(inputs)))
    };
    header.iter().map(owner).collect()
}

fn sample(row: &StringRecord, columns: &Columns, inputs: &Inputs, separator: u8) -> Result<Vec<Tensor>> {
    let fields: Vec<&str> = row.iter().skip(columns.skipped).collect();
    let owners = columns.owners.as_ref();
    ensure!(owners.is_none_or(|owners| owners.len() == fields.len()), "it has {} fields, unlike the header", row.len());
    let input = |(at, (name, ty)): (usize, &(String, Type))| {
        let columns = (0..fields.len()).filter(|&column| owners.is_none_or(|owners| owners[column] == at));
        let values = columns.map(|column| number(fields[column], separator)).collect::<Result<_>>();
        values.and_then(|values| tensor(values, ty)).map_err(|error| error.within(format!("input \"{name}\"")))
    };
    inputs.iter().enumerate().map(input).collect()
}

/// A comma is a decimal one. Where commas also separate the fields, it might group thousands.
fn number(field: &str, separator: u8) -> Result<f64> {
    if let (b',', Some((whole, fraction))) = (separator, field.split_once(',')) {
        let may_be_thousands = fraction.len() == 3 && whole.trim_start_matches(['-', '+']) != "0";
        ensure!(!may_be_thousands, "the comma in \"{field}\" may mark decimals or thousands; save it without one");
    }
    field.replace(',', ".").parse().map_err(|_| invalid!("\"{field}\" is not a number"))
}

fn tensor(values: Vec<f64>, ty: &Type) -> Result<Tensor> {
    let is_whole = !ty.dtype.is_float() && values.iter().all(|x| x.fract() == 0.0);
    let flat = Tensor::new(&[values.len()], values)?;
    shaped(if is_whole { flat.cast(tensorlathe_ir::DType::I64)? } else { flat }, ty)
}
