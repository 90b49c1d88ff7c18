//! Writes a file as C++: a source with its bytes, and a header with what TFLite Micro needs in order to run it.

use std::collections::BTreeSet;
use std::fmt::Write;

use tensorlathe_format::snippet::Language;
use tensorlathe_format::{Footprint, SourceFile};
use tensorlathe_ir::{DType, Result};

use super::program::{Program, Tensor};

/// The header, with `@NAME@` where the text for each model goes.
const HEADER: &str = include_str!("header.h.in");
const BYTES_IN_A_LINE: usize = 16;
/// The resolver's methods that are not spelled as the op's words with capitals.
const IRREGULAR_METHODS: [(&str, &str); 5] = [
    ("BATCH_MATMUL", "BatchMatMul"),
    ("CUMSUM", "CumSum"),
    ("PADV2", "PadV2"),
    ("UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTM"),
    ("custom.TFLite_Detection_PostProcess", "DetectionPostprocess"),
];

/// The source, which is called `source_name`, and its header.
pub fn sources(program: &Program, footprint: &Footprint, file: &[u8], source_name: &str) -> Result<[SourceFile; 2]> {
    let stem = source_name.rsplit_once('.').map_or(source_name, |(stem, _)| stem);
    ensure_option!(
        !stem.contains(|character: char| character.is_control() || matches!(character, '"' | '\\')),
        "C++ cannot include a file whose name has a quote, a backslash or a control character"
    );
    let header_name = format!("{stem}.h");
    let namespace = namespace_for(stem);
    let source = source_text(file, &header_name, &namespace);
    let header = header_text(program, footprint, &namespace)?;
    Ok([SourceFile { name: source_name.into(), text: source }, SourceFile { name: header_name, text: header }])
}

/// It always holds the word "model", and so is no keyword, nor the name of another library's namespace.
fn namespace_for(stem: &str) -> String {
    let lower_case = stem.to_ascii_lowercase();
    let mut words: Vec<&str> = lower_case
        .split(|character: char| !character.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
    if words.first().is_some_and(|word| word.starts_with(|character: char| character.is_ascii_digit())) {
        words.insert(0, "model");
    } else if !words.contains(&"model") {
        words.push("model");
    }
    words.join("_")
}

fn source_text(file: &[u8], header_name: &str, namespace: &str) -> String {
    let mut text = format!(
        "// Written by Tensorlathe.\n\n#include \"{header_name}\"\n\n\
         alignas(16) const unsigned char {namespace}::kData[] = {{\n"
    );
    for line in file.chunks(BYTES_IN_A_LINE) {
        text.push_str("   ");
        for byte in line {
            _ = write!(text, " {byte:#04x},");
        }
        text.push('\n');
    }
    text + "};\n"
}

fn header_text(program: &Program, footprint: &Footprint, namespace: &str) -> Result<String> {
    let ops: BTreeSet<&str> = program.operators().map(|operator| operator.op.as_str()).collect();
    let additions: String =
        ops.iter().map(|op| format!("  is_added &= resolver.Add{}() == 0;\n", method_for(op))).collect();
    let mut ports = String::new();
    for (role, tensors) in [("Input", &program.main().inputs), ("Output", &program.main().outputs)] {
        for (index, &tensor) in tensors.iter().enumerate() {
            ports += &port_text(role, index, &program.tensors[tensor])?;
        }
    }
    // The ports come last, since their names are the model's and may hold anything.
    Ok(HEADER
        .replace("@NAMESPACE@", namespace)
        .replace("@DATA_SIZE@", &footprint.flash_bytes.to_string())
        .replace("@ARENA_SIZE@", &footprint.arena_bytes.to_string())
        .replace("@VARIABLE_COUNT@", &program.named_variables().len().to_string())
        .replace("@OP_COUNT@", &ops.len().max(1).to_string())
        .replace("@ADDITIONS@", &additions)
        .replace("@PORTS@", &ports))
}

/// As in `Conv2D` for `CONV_2D`.
fn method_for(op: &str) -> String {
    if let Some((_, method)) = IRREGULAR_METHODS.iter().find(|(irregular, _)| *irregular == op) {
        return (*method).into();
    }
    let capitalized = |word: &str| match word.split_at_checked(1) {
        Some((first, rest)) if word != "2D" => format!("{first}{}", rest.to_ascii_lowercase()),
        _ => word.into(),
    };
    op.split('_').map(capitalized).collect()
}

fn port_text(role: &str, index: usize, tensor: &Tensor) -> Result<String> {
    let element = match tensor.dtype {
        DType::F32 => "float".into(),
        DType::F64 => "double".into(),
        DType::Bool => "bool".into(),
        dtype if dtype.is_integer() => format!("std::{dtype}_t"),
        dtype => unsupported!("C++ has no type for \"{}\", which is {dtype}", tensor.name),
    };
    let scale = tensor.scales.first().copied().filter(|scale| scale.is_normal()).unwrap_or(1.0);
    let name = Language::Cpp.literal(&tensor.name);
    let fields = format!("{name}, {index}, {}, {scale:e}f, {}", tensor.count(), tensor.zero_point);
    Ok(format!("// Its shape is {:?}.\nconstexpr Port<{element}> k{role}{index} = {{{fields}}};\n", tensor.shape))
}
