//! Quotes the words of a command line for a POSIX shell.

/// A path that starts with a dash would be taken for a flag.
pub fn path_argument(name: &str) -> String {
    if name.starts_with('-') { quoted(&format!("./{name}")) } else { quoted(name) }
}

/// A flag with a space before it. A value that starts with a dash is joined to it, so as not to be taken for another.
pub fn flag(name: &str, value: &str) -> String {
    let separator = if value.starts_with('-') { '=' } else { ' ' };
    format!(" --{name}{separator}{}", quoted(value))
}

fn quoted(word: &str) -> String {
    let is_safe = |character: char| character.is_ascii_alphanumeric() || "_-./:=,".contains(character);
    let is_plain = !word.is_empty() && word.chars().all(is_safe);
    if is_plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}
