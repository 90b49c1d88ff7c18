//! Turns protobuf's JSON form, in which TF.js keeps a graph, into its binary one.

use base64::Engine;
use prost::encoding::{WireType, encode_key, encode_varint};
use serde_json::Value as Json;
use tensorlathe_format::protobuf::field_head;
use tensorlathe_ir::Result;
use tensorlathe_tensorflow_ops::fields::{FIELDS, Kind};

use crate::text::integer;

pub fn transcode(json: &Json, message: &str) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    let plain = |name: &str| name.replace('_', "").to_lowercase();
    for (_, name, number, kind) in FIELDS.iter().filter(|field| field.0 == message) {
        let Some((_, value)) = json.as_object().into_iter().flatten().find(|(own, _)| plain(own) == plain(name)) else {
            continue;
        };
        let entries: Vec<Json>;
        let items = match (kind, value) {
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
        items.iter().try_for_each(|item| field(item, *number, kind, &mut out).map_err(|error| error.within(name)))?;
    }
    Ok(out)
}

fn field(json: &Json, number: u32, kind: &Kind, out: &mut Vec<u8>) -> Result<()> {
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
            encode_key(number, WireType::Varint, out);
            encode_varint(integer(&word()).ok_or_else(|| invalid!("{json} is not an integer"))? as u64, out);
            return Ok(());
        }
        (Kind::Float, _) => return float().map(|x| prost::encoding::float::encode(number, &(x as f32), out)),
        (Kind::Double, _) => return float().map(|x| prost::encoding::double::encode(number, &x, out)),
    };
    out.extend(field_head(number, bytes.len() as u64));
    out.extend(bytes);
    Ok(())
}
