//! Puts a command line together, with its words quoted for a POSIX shell.

use tensorlathe_web::FileEntries;
use yew::prelude::*;

use crate::bridge::files;
use crate::widgets::Command;

/// Shows a command whose paths start from the folder in which the user picked `source`.
pub fn command_in_folder(source: &str, text: String) -> Html {
    let picked = source.split('/').next().filter(|&name| name != ".").unwrap_or("the model's files");
    html! { <Command caption={format!("The same as a command, in the folder that holds {picked}")} {text} /> }
}

/// The path of the model's file if it is one of the files, and otherwise that of the folder that holds them all.
pub fn source_path(model_name: &str, model_files: &FileEntries) -> String {
    let paths: Vec<String> = model_files.entries().iter().map(files::path_of).collect();
    let mut of_that_name = paths.iter().filter(|path| path.rsplit('/').next() == Some(model_name));
    if let Some(path) = of_that_name.next()
        && of_that_name.next().is_none()
    {
        return path.clone();
    }
    match &files::picked_names(model_files)[..] {
        [only] => only.clone(),
        _ => ".".into(),
    }
}

/// A path that starts with a dash would be taken for a flag.
pub fn path_argument(name: &str) -> String {
    if name.starts_with('-') { quoted(&format!("./{name}")) } else { quoted(name) }
}

/// A flag with a space before it. A value that starts with a dash is joined to it, so as not to be taken for another.
pub fn flag(name: &str, value: &str) -> String {
    let separator = if value.starts_with('-') { '=' } else { ' ' };
    format!(" --{name}{separator}{}", quoted(value))
}

pub fn quoted(word: &str) -> String {
    let is_safe = |character: char| character.is_ascii_alphanumeric() || "_-./:=,".contains(character);
    let is_plain = !word.is_empty() && word.chars().all(is_safe);
    if is_plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}
