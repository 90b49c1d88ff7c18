//! CSV, with a sample in each row.

use csv::{ReaderBuilder, StringRecord, Trim};

use super::{Inputs, Stream, names, shaped};
use crate::files::File;
use crate::ir::{Tensor, Type};
use crate::{Error, Result};

pub fn rows(file: &File, inputs: &Inputs) -> Result<Stream<'static, Vec<Tensor>>> {
    let head = file.read(0, file.size().min(1 << 16))?;
    let line = head.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let separator = [b'\t', b';'].into_iter().find(|own| line.contains(own)).unwrap_or(b',');
    let reader = ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .trim(Trim::All)
        .delimiter(separator)
        .from_reader(file.reader(0));
    let is_blank = |row: &csv::Result<StringRecord>| row.as_ref().is_ok_and(|row| row.iter().all(str::is_empty));
    let mut rows = reader.into_records().filter(move |row| !is_blank(row)).peekable();
    let is_name = |field: &str| field.replace(',', ".").parse::<f64>().is_err();
    let header = rows.next_if(|row| row.as_ref().is_ok_and(|row| row.iter().all(is_name)));
    // With several inputs, a column belongs to the longest name that its own starts with.
    let owner = |column: &str| {
        let found =
            (0..inputs.len()).filter(|&at| column.starts_with(&inputs[at].0)).max_by_key(|&at| inputs[at].0.len());
        found.ok_or_else(|| invalid!("its column \"{column}\" is for none of the inputs {}", names(inputs)))
    };
    let owners = match header.transpose().map_err(Error::new)? {
        _ if inputs.len() == 1 => None,
        Some(header) => Some(header.iter().map(owner).collect::<Result<Vec<_>>>()?),
        None => bail!("it needs a header that says which of the inputs {} each column is for", names(inputs)),
    };
    let inputs = inputs.clone();
    Ok(Box::new(rows.map(move |row| {
        let row = row.map_err(Error::new)?;
        ensure!(
            owners.as_ref().is_none_or(|own| own.len() == row.len()),
            "it has {} fields, unlike the header",
            row.len()
        );
        let input = |(at, (name, ty)): (usize, &(String, Type))| {
            let fields =
                row.iter().enumerate().filter(|(column, _)| owners.as_ref().is_none_or(|own| own[*column] == at));
            numbers(fields.map(|own| own.1).collect(), ty).map_err(|error| error.within(format!("input \"{name}\"")))
        };
        inputs.iter().enumerate().map(input).collect()
    })))
}

/// A decimal comma can only be one where commas do not separate.
fn numbers(fields: Vec<&str>, ty: &Type) -> Result<Tensor> {
    let number =
        |field: &&str| field.replace(',', ".").parse::<f64>().map_err(|_| invalid!("\"{field}\" is not a number"));
    let values = fields.iter().map(number).collect::<Result<Vec<_>>>()?;
    let is_whole = !ty.dtype.is_float() && values.iter().all(|x| x.fract() == 0.0);
    let flat = Tensor::new(&[values.len()], values)?;
    shaped(if is_whole { flat.cast(crate::DType::I64)? } else { flat }, ty)
}
