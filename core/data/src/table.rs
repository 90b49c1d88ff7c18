//! CSV, with a sample in each row.

use csv::{ReaderBuilder, StringRecord, Trim};
use tensorlathe_files::{File, Notes};
use tensorlathe_ir::{DType, Error, Result, Tensor, Type};

use crate::inputs::{Inputs, names, shaped, shaped_as_rows};
use crate::samples::Stream;

/// The first line is looked for within this many bytes.
const HEAD_BYTES: u64 = 1 << 16;

/// What a first row holds, if it is no sample.
#[derive(Clone, Copy, PartialEq)]
enum Header {
    Names,
    /// 0, 1, 2 and so on, which is how pandas names the columns of an array.
    Positions,
}

/// Which inputs the columns are for.
struct Columns {
    /// How many come before the values. A data frame's index does.
    skipped: usize,
    /// The input of each of the others, if there are several inputs.
    owners: Option<Vec<usize>>,
    /// How many the header names. Among those, an empty field is a missing value.
    named: usize,
}

/// The inputs' tensors in each row. What is taken for a header or an index is remarked on in `notes`.
pub fn rows(file: &File, inputs: &Inputs, notes: &Notes) -> Result<Stream<'static, Vec<Tensor>>> {
    let separator = separator_of(file)?;
    let mut rows = filled_rows(file, separator).peekable();
    let Some(first_row) = rows.next().transpose()? else { return Ok(Box::new(std::iter::empty())) };

    let has_index = first_row[0].is_empty();
    let labels = fields_of(&first_row, has_index.into(), 0);
    let header = if let [(name, Type { dtype: DType::STRING, .. })] = &inputs[..] {
        let has_names = labels.iter().all(|label| label.starts_with(name));
        if !has_names {
            notes
                .add(&file.path, &format!("the first row was taken for a sample, since a header would say \"{name}\""));
        }
        has_names.then_some(Header::Names)
    } else if labels.iter().all(|label| parse_decimal(label).is_none()) {
        Some(Header::Names)
    } else if counts_up_from_zero(&labels) && rows.peek().is_some() {
        Some(Header::Positions)
    } else {
        None
    };
    let named = if header == Some(Header::Names) { labels.len() } else { 0 };
    let mut columns = Columns { skipped: usize::from(header.is_some() && has_index), owners: None, named };
    if inputs.len() != 1 {
        ensure!(
            header == Some(Header::Names),
            "it needs a header that says which of the inputs {} each column is for",
            names(inputs)
        );
        columns.owners = Some(labels.iter().map(|label| owner(label, inputs)).collect::<Result<_>>()?);
    } else if let Some(header) = header {
        let reason = match header {
            Header::Names => "holds no numbers",
            Header::Positions => "counts up from 0",
        };
        notes.add(&file.path, &format!("the first row {reason}, and was skipped as a header"));
    }
    if columns.skipped > 0 {
        notes.add(&file.path, "the first column has no name, and was skipped as an index");
    }

    let first_sample = header.is_none().then_some(Ok(first_row));
    let inputs = inputs.clone();
    let notes = notes.clone();
    let path = file.path.clone();
    let note_missing = move || notes.add(&path, "an empty field for a number was taken for a missing value, NaN");
    let rows = first_sample.into_iter().chain(rows);
    Ok(Box::new(rows.map(move |row| sample(&row?, &columns, &inputs, separator, &note_missing))))
}

/// Strings with commas between them, for an input of type `ty`. One that holds a comma is in double quotes.
pub fn typed_strings(text: &str, ty: &Type) -> Result<Tensor> {
    let mut strings = vec![String::new()];
    let mut is_quoted = false;
    for character in text.chars() {
        is_quoted ^= character == '"';
        match strings.last_mut() {
            Some(string) if is_quoted || character != ',' => string.push(character),
            _ => strings.push(String::new()),
        }
    }
    ensure!(!is_quoted, "a double quote is not closed");
    let unquoted = |string: &String| match string.trim().strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(inner) => inner.replace("\"\"", "\""),
        None => string.trim().to_string(),
    };
    shaped_as_rows(Tensor::from_strings(&[strings.len()], &strings.iter().map(unquoted).collect::<Vec<_>>())?, ty)
}

/// A tab or a semicolon if the first line has one, and otherwise a comma.
fn separator_of(file: &File) -> Result<u8> {
    let head = file.read(0, file.size().min(HEAD_BYTES))?;
    let first_line = head.split(|&byte| byte == b'\n').find(|line| !line.trim_ascii().is_empty()).unwrap_or_default();
    Ok([b'\t', b';'].into_iter().find(|separator| first_line.contains(separator)).unwrap_or(b','))
}

/// The rows that are not empty.
fn filled_rows(file: &File, separator: u8) -> impl Iterator<Item = Result<StringRecord>> + use<> {
    let reader = ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .trim(Trim::All)
        .delimiter(separator)
        .from_reader(file.reader(0));
    let rows = reader.into_records().map(|row| row.map_err(Error::new));
    rows.filter(|row| !row.as_ref().is_ok_and(|row| row.iter().all(str::is_empty)))
}

/// A row's fields after the `skipped` ones. Of the empty ones at its end, only those among the first `kept` stay.
fn fields_of(row: &StringRecord, skipped: usize, kept: usize) -> Vec<&str> {
    let mut fields: Vec<&str> = row.iter().skip(skipped).collect();
    while fields.len() > kept && fields.last() == Some(&"") {
        fields.pop();
    }
    fields
}

fn counts_up_from_zero(labels: &[&str]) -> bool {
    labels.iter().enumerate().all(|(position, label)| *label == position.to_string())
}

/// A column belongs to the input with the longest name that the column's starts with.
fn owner(column: &str, inputs: &Inputs) -> Result<usize> {
    let candidates = inputs.iter().enumerate().filter(|(_, (name, _))| column.starts_with(name));
    match candidates.max_by_key(|(_, (name, _))| name.len()) {
        Some((input, _)) => Ok(input),
        None => bail!("its column \"{column}\" is for none of the inputs {}", names(inputs)),
    }
}

fn sample(
    row: &StringRecord,
    columns: &Columns,
    inputs: &Inputs,
    separator: u8,
    note_missing: &dyn Fn(),
) -> Result<Vec<Tensor>> {
    let fields = fields_of(row, columns.skipped, columns.named);
    let owners = columns.owners.as_ref();
    ensure!(owners.is_none_or(|owners| owners.len() == fields.len()), "it has {} fields, unlike the header", row.len());
    let mut tensors = vec![];
    for (input, (name, ty)) in inputs.iter().enumerate() {
        let input_columns = (0..fields.len()).filter(|&column| owners.is_none_or(|owners| owners[column] == input));
        let number_in = |column: usize| {
            if fields[column].is_empty() && column < columns.named && ty.dtype.is_float() {
                note_missing();
                return Ok(f64::NAN);
            }
            number(fields[column], separator)
        };
        let tensor = if ty.dtype == DType::STRING {
            let strings: Vec<&str> = input_columns.map(|column| fields[column]).collect();
            Tensor::from_strings(&[strings.len()], &strings).and_then(|flat| shaped(flat, ty))
        } else {
            input_columns.map(number_in).collect::<Result<_>>().and_then(|numbers| tensor(numbers, ty))
        };
        tensors.push(tensor.map_err(|error| error.within(format!("input \"{name}\"")))?);
    }
    Ok(tensors)
}

/// A comma is a decimal one. Where commas also separate the fields, it might group thousands, and that is refused.
fn number(field: &str, separator: u8) -> Result<f64> {
    if separator == b','
        && let Some((whole, fraction)) = field.split_once(',')
    {
        let may_be_thousands = fraction.len() == 3 && whole.trim_start_matches(['-', '+']) != "0";
        ensure!(!may_be_thousands, "the comma in \"{field}\" may mark decimals or thousands; save it without one");
    }
    parse_decimal(field).ok_or_else(|| invalid!("\"{field}\" is not a number"))
}

/// A number with a decimal point or a decimal comma.
fn parse_decimal(text: &str) -> Option<f64> {
    text.replace(',', ".").parse().ok()
}

/// Whole numbers become integers for an input that takes those. Others stay floats, which such an input refuses.
fn tensor(numbers: Vec<f64>, ty: &Type) -> Result<Tensor> {
    let are_integers = !ty.dtype.is_float() && numbers.iter().all(|x| x.fract() == 0.0);
    let flat = Tensor::new(&[numbers.len()], numbers)?;
    shaped(if are_integers { flat.cast(DType::I64)? } else { flat }, ty)
}
