//! The command line that makes the same conversion as the page, with the same edits.

use tensorlathe_core::Size;
use tensorlathe_web::requests::{Convert, Overview};

use super::edits::Edition;
use super::targets;

/// The command is quoted for a POSIX shell.
pub fn convert_command(overview: &Overview, edition: &Edition, conversion: &Convert) -> String {
    let extension = targets::listing_of(overview, conversion.to).map_or("", |target| &target.extension);
    let source = path_argument(&overview.name);
    let result = path_argument(&result_name(&overview.name, extension));
    let mut command = format!("tensorlathe convert {source} -o {result}");

    let options = &edition.options;
    if let Some(signature) = &options.signature {
        command += &flag("signature", signature);
    }
    if !options.inputs.is_empty() {
        command += &flag("inputs", &options.inputs.join(","));
    }
    if !options.outputs.is_empty() {
        command += &flag("outputs", &options.outputs.join(","));
    }
    for (input, shape) in &options.shapes {
        let sizes: Vec<String> = shape.iter().map(Size::to_string).collect();
        command += &flag("shape", &format!("{input}={}", sizes.join(",")));
    }
    for (old_name, new_name) in &options.renames {
        command += &flag("rename", &format!("{old_name}={new_name}"));
    }
    for file in &edition.decomposition_files {
        command += &flag("decompose", file);
    }

    if let Some(opset) = conversion.opset {
        command += &flag("opset", &opset.to_string());
    }
    if let Some(layout) = conversion.layout {
        command += &flag("layout", &format!("{layout:?}").to_lowercase());
    }
    if conversion.fuse_lstm == Some(true) {
        command += " --fuse-lstm";
    }
    command
}

/// The source's name with the target's extension. It is never the source's name itself.
fn result_name(source: &str, extension: &str) -> String {
    let stem = source.rsplit_once('.').map_or(source, |(stem, _)| stem);
    let infix = if source.ends_with(extension) { ".converted" } else { "" };
    format!("{stem}{infix}.{extension}")
}

/// A path that starts with a dash would be taken for a flag.
fn path_argument(name: &str) -> String {
    if name.starts_with('-') { quoted(&format!("./{name}")) } else { quoted(name) }
}

/// A flag with a space before it. A value that starts with a dash is joined to it, so as not to be taken for another.
fn flag(name: &str, value: &str) -> String {
    let separator = if value.starts_with('-') { '=' } else { ' ' };
    format!(" --{name}{separator}{}", quoted(value))
}

fn quoted(word: &str) -> String {
    let is_safe = |character: char| character.is_ascii_alphanumeric() || "_-./:=,".contains(character);
    let is_plain = !word.is_empty() && word.chars().all(is_safe);
    if is_plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}
