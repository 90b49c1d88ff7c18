//! Reads the text files that fill lookup tables. A SavedModel keeps them in its folder `assets`.

use tensorlathe_format::SideFile;
use tensorlathe_format::source::Attr;
use tensorlathe_ir::{Constant, DType, Result, Tensor};
use tensorlathe_tensorflow_ops::proto;

use crate::flatten::{Flat, Output};
use crate::nodes::Nodes;
use crate::outputs::{attr, dtype_attr};
use crate::variables::{constant_strings, name_of_handle};

/// What an op gives in place of the number of a field.
const WHOLE_LINE: i64 = -2;
const LINE_NUMBER: i64 = -1;

/// Whether an op fills a table from a file. Its inputs are the table's handle and the file's path.
pub fn reads_file(op: &str) -> bool {
    matches!(op, "InitializeTableFromTextFile" | "InitializeTableFromTextFileV2")
}

/// The keys and the values that `initializer` reads. It is `None` if its file is not among the model's.
#[inline(never)]
pub fn contents(
    nodes: &Nodes,
    initializer: &Flat,
    assets: &[proto::Asset],
    side_file: SideFile,
) -> Result<Option<[Constant; 2]>> {
    let Some(path) = saved_path(nodes, &initializer.inputs[1], assets)? else { return Ok(None) };
    let name = path.rsplit(['/', '\\']).next().unwrap_or_default();
    let Ok(file) = side_file(&format!("assets/{name}")) else { return Ok(None) };
    let (handle, _) = nodes.origin(&initializer.inputs[0])?;
    let contents = parsed(&file.read_all()?, initializer.node, handle.node);
    contents.map(Some).map_err(|error| error.within(format!("assets/{name}")))
}

/// The path that a value holds. It is a constant, or the loader gives it to a placeholder, which a variable may copy.
fn saved_path(nodes: &Nodes, value: &Output, assets: &[proto::Asset]) -> Result<Option<String>> {
    let (mut producer, _) = nodes.origin(value)?;
    if let ("ReadVariableOp", [handle]) = (producer.op, producer.inputs.as_slice()) {
        let variable = name_of_handle(nodes.origin(handle)?.0);
        for node in nodes.flat.iter().filter(|node| node.op == "AssignVariableOp" && node.inputs.len() == 2) {
            if name_of_handle(nodes.origin(&node.inputs[0])?.0) == variable {
                (producer, _) = nodes.origin(&node.inputs[1])?;
            }
        }
    }
    let is_given = |info: &proto::TensorInfo| Output::parse(&info.name).node == producer.name;
    let asset = assets.iter().find(|asset| asset.tensor_info.as_ref().is_some_and(is_given));
    let constant = || Some(String::from_utf8_lossy(constant_strings(nodes, value)?.first()?).into_owned());
    Ok(asset.map(|asset| asset.filename.clone()).or_else(constant))
}

fn parsed(text: &[u8], initializer: &proto::Node, handle: &proto::Node) -> Result<[Constant; 2]> {
    let number = |name: &str, default: i64| attr(initializer, name).as_ref().and_then(Attr::as_int).unwrap_or(default);
    let delimiter = attr(initializer, "delimiter").and_then(|attr| attr.as_text()?.bytes().next()).unwrap_or(b'\t');

    // TensorFlow drops each carriage return, wherever it stands.
    let text: Vec<u8> = text.iter().copied().filter(|&byte| byte != b'\r').collect();
    let mut lines: Vec<&[u8]> = text.split(|&byte| byte == b'\n').collect();
    lines.pop_if(|last| last.is_empty());
    if let Ok(wanted) = usize::try_from(number("vocab_size", -1)) {
        ensure!(lines.len() >= wanted, "it has {} lines, and needs {wanted}", lines.len());
        lines.truncate(wanted);
    }

    let column = |index_name: &str, dtype_name: &str| -> Result<Constant> {
        let dtype = dtype_attr(handle, dtype_name).unwrap_or(DType::STRING);
        let index = number(index_name, WHOLE_LINE);
        if index == LINE_NUMBER {
            let offset = number("offset", 0);
            let numbers = (0..lines.len() as i64).map(|line| line.wrapping_add(offset)).collect();
            return Ok(Tensor::new::<i64>(&[lines.len()], numbers)?.into());
        }
        let mut fields = Vec::new();
        for &line in &lines {
            let field = match usize::try_from(index) {
                Ok(index) => line.split(|&byte| byte == delimiter).nth(index),
                Err(_) => Some(line),
            };
            let Some(field) = field.filter(|_| !line.is_empty()) else {
                bail!("its line {} has too few fields", fields.len() + 1)
            };
            fields.push(field);
        }
        Ok(vector_of(&fields, dtype)?.into())
    };
    Ok([column("key_index", "key_dtype")?, column("value_index", "value_dtype")?])
}

fn vector_of(fields: &[&[u8]], dtype: DType) -> Result<Tensor> {
    let shape = [fields.len()];
    if dtype == DType::STRING {
        Tensor::from_strings(&shape, fields)
    } else if dtype.is_float() {
        Tensor::from_floats(dtype, &shape, numbers::<f64>(fields)?.into_iter())
    } else {
        Tensor::from_ints(dtype, &shape, numbers(fields)?)
    }
}

fn numbers<Number: std::str::FromStr>(fields: &[&[u8]]) -> Result<Vec<Number>> {
    let number = |(line, field): (usize, &&[u8])| {
        let text = String::from_utf8_lossy(field);
        text.trim().parse().map_err(|_| invalid!("\"{text}\" in its line {line} is not a number of the table's type"))
    };
    (1..).zip(fields).map(number).collect()
}
