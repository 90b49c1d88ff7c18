//! A line on what each op does. The formats name their ops much alike, so one line serves all.

/// Each line is names, a colon, and the text. Names are in the form that `plain` gives, and `*` ends a prefix. After
/// `=` comes an op's very name, where another format means something else by its plain one.
const LINES: &str = include_str!("descriptions.txt");

/// An op's name without its domain, case, version, rank and decoration.
pub fn plain(op: &str) -> String {
    let name = op.trim_end_matches(".default").rsplit('.').next().unwrap_or(op).replace('_', "").to_ascii_lowercase();
    let name = name.trim_start_matches("resource").trim_start_matches("stateless");
    let name = name.strip_suffix(|c: char| c.is_ascii_digit()).and_then(|name| name.strip_suffix('v')).unwrap_or(name);
    name.replace("1d", "").replace("2d", "").replace("3d", "")
}

/// The line on an op, if there is one.
pub fn describe(op: &str) -> Option<&'static str> {
    let name = plain(op);
    let matches = |pattern: &str| match pattern.strip_suffix('*') {
        Some(prefix) => name.starts_with(prefix),
        None => pattern == name,
    };
    let entries = || LINES.lines().filter_map(|line| line.split_once(": "));
    let is_spelled = |pattern: &str| pattern.strip_prefix('=') == Some(op);
    let as_spelled = entries().find(|(patterns, _)| patterns.split(' ').any(is_spelled));
    let (_, text) = as_spelled.or_else(|| entries().find(|(patterns, _)| patterns.split(' ').any(matches)))?;
    Some(text)
}
