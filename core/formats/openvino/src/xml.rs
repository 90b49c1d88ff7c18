//! An XML document as a tree of bounded depth. Entities that a document defines are never expanded.

use std::fmt::Display;
use std::str::FromStr;

use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};
use tensorlathe_files::damage::{ADVICE, damaged};
use tensorlathe_ir::{Result, limits};

#[derive(Default)]
pub struct Element {
    pub name: String,
    pub attributes: Vec<(String, String)>,
    pub children: Vec<Element>,
    /// The text directly inside it, without the white space around that.
    pub text: String,
}

impl Element {
    /// The document's root.
    pub fn parse(text: &str) -> Result<Self> {
        let mut reader = Reader::from_str(text);
        reader.config_mut().expand_empty_elements = true;
        let mut open: Vec<Self> = Vec::new();
        loop {
            let position = reader.buffer_position() as usize;
            let at_line = |cause: &dyn Display| {
                let line = 1 + text.bytes().take(position).filter(|&byte| byte == b'\n').count();
                damaged("the XML", &format_args!("line {line}: {cause}"))
            };
            match reader.read_event().map_err(|error| at_line(&error))? {
                Event::Start(tag) => {
                    ensure_limit!(open.len() < limits::NESTING, "the XML nests past the limit of {}", limits::NESTING);
                    open.push(Self::opened_by(&tag).map_err(|error| at_line(&error))?);
                }
                Event::End(_) => {
                    let Some(element) = open.pop() else { return Err(at_line(&"a tag closes nothing")) };
                    match open.last_mut() {
                        Some(parent) => parent.children.push(element),
                        None => return Ok(element),
                    }
                }
                Event::Text(content) => {
                    if let Some(element) = open.last_mut() {
                        element.text.push_str(content.trim_ascii());
                    }
                }
                Event::Eof => bail!("the XML is cut short; {ADVICE}"),
                _ => {}
            }
        }
    }

    fn opened_by(tag: &BytesStart) -> quick_xml::Result<Self> {
        let mut attributes = Vec::new();
        for attribute in tag.attributes().with_checks(false) {
            let attribute = attribute?;
            let value = attribute.normalized_value(XmlVersion::Implicit1_0)?;
            attributes.push((attribute.key.0.to_string(), value.into_owned()));
        }
        Ok(Self { name: tag.name().0.to_string(), attributes, ..Self::default() })
    }

    pub fn get(&self, attribute: &str) -> Option<&str> {
        self.attributes.iter().find(|(name, _)| name == attribute).map(|(_, value)| value.as_str())
    }

    pub fn required(&self, attribute: &str) -> Result<&str> {
        self.get(attribute).ok_or_else(|| invalid!("a <{}> lacks its attribute {attribute}", self.name))
    }

    pub fn number<T: FromStr>(&self, attribute: &str) -> Result<T> {
        let text = self.required(attribute)?;
        text.trim_ascii().parse().map_err(|_| invalid!("the {attribute} of a <{}> cannot be \"{text}\"", self.name))
    }

    pub fn child(&self, name: &str) -> Option<&Self> {
        self.children.iter().find(|child| child.name == name)
    }

    /// The elements inside the child that has this name. There are none if it is missing.
    pub fn inside(&self, name: &str) -> &[Self] {
        self.child(name).map_or(&[], |child| &child.children)
    }
}
