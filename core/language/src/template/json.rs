//! The filter `tojson`, as Python's `json.dumps` writes it. Jinja's would escape the characters of HTML.

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Error, ErrorKind, State, Value};

/// A namespace can hold itself.
const MOST_DEPTH: usize = 64;
const WIDEST_INDENT: usize = 16;

struct Writer<'a> {
    text: String,
    indent: Option<usize>,
    /// What comes after an item, and after a key.
    separators: [String; 2],
    sorts_keys: bool,
    is_ascii: bool,
    /// Counts steps against the template's limit.
    charge: &'a dyn Fn(u64) -> Result<(), Error>,
}

pub fn filter(state: &State, value: &Value, options: Kwargs) -> Result<String, Error> {
    let indent = options.get::<Option<usize>>("indent")?.map(|indent| indent.min(WIDEST_INDENT));
    let separators = match options.get::<Option<Value>>("separators")? {
        Some(pair) => [pair.get_item_by_index(0)?.to_string(), pair.get_item_by_index(1)?.to_string()],
        None => [if indent.is_some() { "," } else { ", " }.into(), ": ".into()],
    };
    let sorts_keys = options.get::<Option<bool>>("sort_keys")?.unwrap_or(false);
    let is_ascii = options.get::<Option<bool>>("ensure_ascii")?.unwrap_or(false);
    options.assert_all_used()?;
    let charge = &|steps| state.consume_fuel(steps);
    let mut writer = Writer { text: String::new(), indent, separators, sorts_keys, is_ascii, charge };
    writer.value(value, 0)?;
    Ok(writer.text)
}

impl Writer<'_> {
    fn push(&mut self, text: &str) -> Result<(), Error> {
        (self.charge)(1 + text.len() as u64 / 64)?;
        self.text += text;
        Ok(())
    }

    fn value(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        match value.kind() {
            ValueKind::None => self.push("null"),
            ValueKind::Bool => self.push(&value.is_true().to_string()),
            ValueKind::Number => self.push(&value.to_string()),
            ValueKind::String => self.string(&value.to_string()),
            ValueKind::Seq | ValueKind::Iterable | ValueKind::Map if depth < MOST_DEPTH => self.items(value, depth),
            kind => Err(Error::new(ErrorKind::InvalidOperation, format!("this {kind} cannot be written as JSON"))),
        }
    }

    fn string(&mut self, text: &str) -> Result<(), Error> {
        let quoted = serde_json::Value::from(text).to_string();
        if !self.is_ascii {
            return self.push(&quoted);
        }
        let escaped = |unit: u16| if unit < 0x80 { char::from(unit as u8).into() } else { format!("\\u{unit:04x}") };
        self.push(&quoted.encode_utf16().map(escaped).collect::<String>())
    }

    fn items(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        let is_map = value.kind() == ValueKind::Map;
        let mut items = vec![];
        for item in value.try_iter()? {
            (self.charge)(1)?;
            items.push(item);
        }
        if is_map && self.sorts_keys {
            items.sort();
        }
        let [after_item, after_key] = self.separators.clone();
        self.push(if is_map { "{" } else { "[" })?;
        for (position, item) in items.iter().enumerate() {
            self.push(if position > 0 { &after_item } else { "" })?;
            self.new_line(depth + 1)?;
            if is_map {
                self.string(&item.to_string())?;
                self.push(&after_key)?;
                self.value(&value.get_item(item)?, depth + 1)?;
            } else {
                self.value(item, depth + 1)?;
            }
        }
        if !items.is_empty() {
            self.new_line(depth)?;
        }
        self.push(if is_map { "}" } else { "]" })
    }

    fn new_line(&mut self, depth: usize) -> Result<(), Error> {
        self.indent.map_or(Ok(()), |indent| self.push(&format!("\n{}", " ".repeat(indent * depth))))
    }
}
