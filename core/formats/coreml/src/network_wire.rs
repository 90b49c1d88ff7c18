//! Decodes a neural network's layers by a table of their fields, which takes far less code than a type for each of 158.
//!
//! Each line of `network_fields.txt` is a message: its number among a layer's kinds or else 0, its name, and its fields.
//! A field is a number, a name and a type. An enum's type lists its values, and `*` marks a repeated field.

use std::collections::HashMap;

use bytes::Bytes;
use prost::encoding::{WireType, decode_key, decode_varint};
use tensorlathe_files::damage::damaged as damaged_file;
use tensorlathe_format::protobuf::damaged;
use tensorlathe_format::source::{Attr, Attrs};
use tensorlathe_ir::Result;

/// What the attribute for a field that is not in the table starts with. No rule reads it, so its layer is refused.
pub const UNKNOWN_FIELD: &str = "field ";

/// A message's fields, in the file's order. Each is a varint, or else bytes.
pub struct Message(Vec<(u32, u64, Option<Bytes>)>);

impl Message {
    pub fn parse(bytes: &Bytes) -> Result<Self> {
        let mut fields = Vec::new();
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let (number, wire) = decode_key(&mut rest).map_err(damaged)?;
            let length = match wire {
                WireType::Varint => {
                    fields.push((number, decode_varint(&mut rest).map_err(damaged)?, None));
                    continue;
                }
                WireType::ThirtyTwoBit => 4,
                WireType::SixtyFourBit => 8,
                WireType::LengthDelimited => decode_varint(&mut rest).map_err(damaged)?,
                WireType::StartGroup | WireType::EndGroup => u64::MAX,
            };
            let parts = usize::try_from(length).ok().and_then(|length| rest.split_at_checked(length));
            let Some((contents, after)) = parts else { return Err(damaged_file("the file", &"a field does not end")) };
            fields.push((number, 0, Some(bytes.slice_ref(contents))));
            rest = after;
        }
        Ok(Self(fields))
    }

    pub fn numbers(&self) -> impl Iterator<Item = u32> {
        self.0.iter().map(|(number, ..)| *number)
    }

    /// Each occurrence of a field that is not a varint.
    pub fn all(&self, field: u32) -> impl Iterator<Item = &Bytes> {
        self.0.iter().filter(move |(number, ..)| *number == field).filter_map(|(.., bytes)| bytes.as_ref())
    }

    /// The bytes of all occurrences of a field, such as a list of floats. One occurrence is not copied.
    pub fn bytes(&self, field: u32) -> Bytes {
        match self.all(field).collect::<Vec<_>>()[..] {
            [only] => only.clone(),
            ref parts => parts.iter().flat_map(|part| part.iter().copied()).collect(),
        }
    }

    pub fn part(&self, field: u32) -> Result<Option<Self>> {
        self.all(field).last().map(Self::parse).transpose()
    }

    pub fn texts(&self, field: u32) -> Vec<String> {
        self.all(field).map(|bytes| String::from_utf8_lossy(bytes).into_owned()).collect()
    }

    pub fn text(&self, field: u32) -> String {
        self.texts(field).pop().unwrap_or_default()
    }

    pub fn floats(&self, field: u32) -> Vec<f32> {
        self.bytes(field).as_chunks::<4>().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect()
    }

    /// A field's integers, whether they are packed or not.
    pub fn ints(&self, field: u32) -> Result<Vec<i64>> {
        let mut ints = Vec::new();
        for (_, varint, packed) in self.0.iter().filter(|(number, ..)| *number == field) {
            let Some(mut rest) = packed.as_deref() else {
                ints.push(*varint as i64);
                continue;
            };
            while !rest.is_empty() {
                ints.push(decode_varint(&mut rest).map_err(damaged)? as i64);
            }
        }
        Ok(ints)
    }

    pub fn int(&self, field: u32) -> Result<i64> {
        Ok(self.ints(field)?.pop().unwrap_or(0))
    }
}

struct Field {
    number: u32,
    name: &'static str,
    ty: &'static str,
    is_repeated: bool,
}

/// The fields of a layer that are no attributes.
#[derive(Default)]
pub struct Parts {
    /// How many inputs the layer has. Its weights follow those, and an attribute says where each is.
    pub input_count: usize,
    pub weights: Vec<(&'static str, Message)>,
    pub networks: Vec<(&'static str, Message)>,
}

pub struct Schema {
    kinds: HashMap<u32, &'static str>,
    messages: HashMap<&'static str, Vec<Field>>,
}

impl Schema {
    pub fn load() -> Self {
        let field = |text: &'static str| {
            let [number, name, ty] = text.split_ascii_whitespace().collect::<Vec<_>>()[..] else { return None };
            Some(Field {
                number: number.parse().ok()?,
                name,
                ty: ty.trim_end_matches('*'),
                is_repeated: ty.ends_with('*'),
            })
        };
        let mut schema = Self { kinds: HashMap::new(), messages: HashMap::new() };
        for (head, fields) in include_str!("network_fields.txt").lines().filter_map(|line| line.split_once(':')) {
            let (number, name) = head.split_once(' ').unwrap_or_default();
            schema.kinds.insert(number.parse().unwrap_or(0), name);
            schema.messages.insert(name, fields.split(',').filter_map(field).collect());
        }
        schema
    }

    /// The kind of layer that a field of `NeuralNetworkLayer` holds.
    pub fn kind(&self, field: u32) -> Option<&'static str> {
        self.kinds.get(&field).copied()
    }

    /// The fields of a message of the type `name`. As in the file, a number that is 0 is left out.
    pub fn attributes(&self, name: &str, message: &Message, parts: &mut Parts) -> Result<Attrs> {
        let fields = self.messages.get(name).map_or(&[][..], Vec::as_slice);
        let mut attrs = Attrs::new();
        for field in fields {
            let mut items = self.items(field, message, parts)?;
            let attr = if field.is_repeated && !items.is_empty() { Some(Attr::List(items)) } else { items.pop() };
            attrs.extend(attr.map(|attr| (field.name.to_string(), attr)));
        }
        let unknown = message.numbers().find(|&number| fields.iter().all(|field| field.number != number));
        attrs.extend(unknown.map(|number| (format!("{UNKNOWN_FIELD}{number}"), Attr::Bool(true))));
        Ok(attrs)
    }

    fn items(&self, field: &Field, message: &Message, parts: &mut Parts) -> Result<Vec<Attr>> {
        let number = field.number;
        Ok(match field.ty {
            "int" => message.ints(number)?.into_iter().map(Attr::Int).collect(),
            "bool" => message.ints(number)?.into_iter().map(|flag| Attr::Bool(flag != 0)).collect(),
            "float" => message.floats(number).into_iter().map(Attr::Float).collect(),
            "text" => message.texts(number).into_iter().map(Attr::Text).collect(),
            values if values.contains('|') => {
                let choice = message.int(number)?;
                let word = usize::try_from(choice).ok().and_then(|choice| values.split('|').nth(choice));
                vec![word.ok_or_else(|| invalid!("its {} cannot be {choice}", field.name))?.into()]
            }
            ty => {
                let mut items = Vec::new();
                for bytes in message.all(number) {
                    let inner = Message::parse(bytes)?;
                    match ty {
                        "weights" if bytes.is_empty() => {}
                        "weights" => {
                            let position = parts.input_count + parts.weights.len();
                            items.push(Attr::Operand { position, is_number: false });
                            parts.weights.push((field.name, inner));
                        }
                        "network" => parts.networks.push((field.name, inner)),
                        _ => items.push(Attr::Dict(self.attributes(ty, &inner, parts)?)),
                    }
                }
                items
            }
        })
    }
}
