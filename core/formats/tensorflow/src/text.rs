//! Turns protobuf's text format into its binary one, for the messages of `tensorflow.proto`.
//!
//! That schema is a small part of TensorFlow's, so fields that it lacks must be passed over. The crates that parse this
//! format refuse them.

use prost::encoding::{WireType, encode_key, encode_varint};
use tensorlathe_format::scanner::Scanner;
use tensorlathe_ir::{Result, limits};
use tensorlathe_tensorflow_ops::attrs::code_named;
use tensorlathe_tensorflow_ops::fields::{FIELDS, Kind};

/// The binary form of a `message`, such as `Graph`.
pub fn transcode(text: &str, message: &str) -> Result<Vec<u8>> {
    let mut s = Scanner::new(text, "#");
    let mut bytes = Vec::new();
    fields(&mut s, message, "", 0, &mut bytes).map_err(|error| s.located(error))?;
    Ok(bytes)
}

/// Reads fields up to `end`, or with none up to the end of the text.
fn fields(s: &mut Scanner, message: &str, end: &str, depth: usize, out: &mut Vec<u8>) -> Result<()> {
    ensure_limit!(depth <= limits::NESTING, "brackets nest past the limit of {}", limits::NESTING);
    let known: Vec<_> = FIELDS.iter().filter(|field| field.0 == message).collect();
    while !(if end.is_empty() { s.is_done() } else { s.eat(end) }) {
        ensure!(!s.is_done(), "the file is cut short: `{end}` is missing");
        let name = if s.eat("[") { s.until("]")? } else { s.word("_")? };
        let field = known.iter().find(|field| field.1 == name).map(|(.., number, kind)| (*number, kind));
        s.eat(":");
        if s.eat("[") {
            while !s.eat("]") {
                value(s, field, depth, out)?;
                s.eat(",");
            }
        } else {
            value(s, field, depth, out)?;
        }
        let _ = s.eat(",") || s.eat(";");
    }
    Ok(())
}

fn value(s: &mut Scanner, field: Option<(u32, &Kind)>, depth: usize, out: &mut Vec<u8>) -> Result<()> {
    let mut bytes = Vec::new();
    let wire = if let Some((_, end)) = [("{", "}"), ("<", ">")].into_iter().find(|(start, _)| s.eat(start)) {
        let message = if let Some((_, Kind::Message(message))) = field { message } else { "" };
        ensure!(field.is_none() || !message.is_empty(), "expected a value, not a message");
        fields(s, message, end, depth + 1, &mut bytes)?;
        WireType::LengthDelimited
    } else if s.peek("\"") || s.peek("'") {
        ensure!(matches!(field, None | Some((_, Kind::Text | Kind::Bytes))), "expected no string here");
        while s.peek("\"") || s.peek("'") {
            bytes.extend(s.quoted(unescape)?);
        }
        WireType::LengthDelimited
    } else {
        let word = s.word("_.+-")?;
        let float = || {
            word.parse::<f64>()
                .or(word.trim_end_matches(['f', 'F']).parse())
                .map_err(|_| invalid!("{word} is not a number"))
        };
        match field {
            None => return Ok(()),
            Some((_, Kind::Float)) => {
                bytes.extend((float()? as f32).to_le_bytes());
                WireType::ThirtyTwoBit
            }
            Some((_, Kind::Double)) => {
                bytes.extend(float()?.to_le_bytes());
                WireType::SixtyFourBit
            }
            Some((_, Kind::Varint)) => {
                encode_varint(integer(word).ok_or_else(|| invalid!("{word} is not an integer"))? as u64, &mut bytes);
                WireType::Varint
            }
            Some(_) => bail!("expected a string or a message, not {word}"),
        }
    };
    if let Some((number, _)) = field {
        encode_key(number, wire, out);
        if wire == WireType::LengthDelimited {
            encode_varint(bytes.len() as u64, out);
        }
        out.extend(bytes);
    }
    Ok(())
}

pub(crate) fn integer(word: &str) -> Option<i128> {
    match word {
        "true" | "True" | "t" => Some(1),
        "false" | "False" | "f" => Some(0),
        _ => word
            .parse()
            .ok()
            .or_else(|| i128::from_str_radix(word.strip_prefix("0x")?, 16).ok())
            .or(code_named(word).map(i128::from)),
    }
}

/// The byte that the text after a backslash stands for, and how much of that text does.
fn unescape(text: &[u8]) -> Option<(u8, usize)> {
    let (skipped, radix, most) = if text.first()? == &b'x' { (1, 16, 2) } else { (0, 8, 3) };
    let digits: Vec<u32> =
        text[skipped..].iter().take(most).map_while(|&byte| char::from(byte).to_digit(radix)).collect();
    if !digits.is_empty() {
        return Some((digits.iter().fold(0, |sum, digit| sum * radix + digit) as u8, skipped + digits.len()));
    }
    let named = b"abfnrtv\\'\"?".iter().position(|&name| name == text[0])?;
    Some((b"\x07\x08\x0c\n\r\t\x0b\\'\"?"[named], 1))
}
