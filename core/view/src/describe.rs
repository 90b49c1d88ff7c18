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
    let as_spelled = line_with(&|pattern| pattern.strip_prefix('=') == Some(op));
    as_spelled.or_else(|| line_on(&name)).or_else(|| line_on(without_variant(&name)))
}

/// PyTorch has many ops twice, as in `view_copy`, `special_erf`, `linalg_det` and `_unsafe_index`.
fn without_variant(name: &str) -> &str {
    let name = ["special", "linalg", "unsafe"].into_iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
    name.strip_suffix("copy").unwrap_or(name)
}

fn line_on(plain_name: &str) -> Option<&'static str> {
    line_with(&|pattern| match pattern.strip_suffix('*') {
        Some(prefix) => plain_name.starts_with(prefix),
        None => pattern == plain_name,
    })
}

fn line_with(matches: &dyn Fn(&str) -> bool) -> Option<&'static str> {
    let mut entries = LINES.lines().filter_map(|line| line.split_once(": "));
    let (_, text) = entries.find(|(patterns, _)| patterns.split(' ').any(matches))?;
    Some(text)
}
