//! Turns protobuf's JSON form, in which TF.js keeps a graph, into its binary one.

use base64::Engine;
use prost::encoding::{WireType, encode_key, encode_varint};
use serde_json::Value as Json;
use tensorlathe_format::protobuf::field_head;
use tensorlathe_ir::Result;
use tensorlathe_tensorflow_ops::fields::{FIELDS, Kind};

use crate::text::parse_integer;

/// The binary form of a `message`, such as `Graph`. Fields that the schema lacks are passed over.
pub fn transcode(json: &Json, message: &str) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    for (_, name, number, kind) in FIELDS.iter().filter(|(owner, ..)| *owner == message) {
        let Some(value) = member(json, name) else { continue };
        let entries: Vec<Json>;
        let items = match (kind, value) {
            // On the wire, a map is a list of entries.
            (Kind::Message(inner), Json::Object(map)) if inner.ends_with("Entry") => {
                entries = map.iter().map(|(key, value)| serde_json::json!({"key": key, "value": value})).collect();
                &entries[..]
            }
            // Early converters wrote a string as a list of its bytes.
            (Kind::Bytes, Json::Array(items)) if items.first().is_some_and(Json::is_number) => {
                std::slice::from_ref(value)
            }
            (_, Json::Array(items)) => items,
            (_, Json::Null) => &[],
            _ => std::slice::from_ref(value),
        };
        for item in items {
            encode_field(item, *number, kind, &mut out).map_err(|error| error.within(name))?;
        }
    }
    Ok(out)
}

/// The member of an object that holds a field, whether it is spelled as `tensor_shape` or as `tensorShape`.
fn member<'a>(object: &'a Json, field: &str) -> Option<&'a Json> {
    let normalized = |name: &str| name.replace('_', "").to_ascii_lowercase();
    object.as_object()?.iter().find(|(key, _)| normalized(key) == normalized(field)).map(|(_, value)| value)
}

/// Appends one value of the field `number` to `out`.
fn encode_field(json: &Json, number: u32, kind: &Kind, out: &mut Vec<u8>) -> Result<()> {
    // A number may be written as a string.
    let word = || json.as_str().map_or(json.to_string(), String::from);
    let float = || word().parse::<f64>().map_err(|_| invalid!("{json} is not a number"));
    let bytes = match (kind, json) {
        (Kind::Message(inner), _) => transcode(json, inner)?,
        (Kind::Text, _) => word().into_bytes(),
        (Kind::Bytes, Json::Array(items)) => items.iter().filter_map(Json::as_u64).map(|byte| byte as u8).collect(),
        (Kind::Bytes, _) => base64::engine::general_purpose::STANDARD
            .decode(word())
            .map_err(|error| invalid!("bad base64 ({error})"))?,
        (Kind::Varint, _) => {
            let Some(integer) = parse_integer(&word()) else { bail!("{json} is not an integer") };
            encode_key(number, WireType::Varint, out);
            encode_varint(integer as u64, out);
            return Ok(());
        }
        (Kind::Float, _) => return float().map(|x| prost::encoding::float::encode(number, &(x as f32), out)),
        (Kind::Double, _) => return float().map(|x| prost::encoding::double::encode(number, &x, out)),
    };
    out.extend(field_head(number, bytes.len() as u64));
    out.extend(bytes);
    Ok(())
}
