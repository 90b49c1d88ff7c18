//! Turns protobuf's text format into its binary one, for the messages of `tensorflow.proto`.
//!
//! That schema is a small part of TensorFlow's, so fields that it lacks must be passed over. The crates that parse this
//! format refuse them. The format is specified at <https://protobuf.dev/reference/protobuf/textformat-spec/>.

use prost::encoding::{WireType, encode_key, encode_varint};
use tensorlathe_format::scanner::Scanner;
use tensorlathe_ir::{Result, limits};
use tensorlathe_tensorflow_ops::attrs::dtype_code_named;
use tensorlathe_tensorflow_ops::fields::{FIELDS, Kind};

/// A field that the schema has.
#[derive(Clone, Copy)]
struct Field {
    number: u32,
    kind: &'static Kind,
}

/// The binary form of a `message`, such as `Graph`.
pub fn transcode(text: &str, message: &str) -> Result<Vec<u8>> {
    let mut scanner = Scanner::new(text, "#");
    read_message(&mut scanner, message, None, 0).map_err(|error| scanner.stopped_by(error))
}

/// Reads fields up to the `closing` bracket, or with none up to the end of the text.
fn read_message(scanner: &mut Scanner, message: &str, closing: Option<&str>, depth: usize) -> Result<Vec<u8>> {
    ensure_limit!(depth <= limits::NESTING, "brackets nest past the limit of {}", limits::NESTING);
    let schema: Vec<_> = FIELDS.iter().filter(|(owner, ..)| *owner == message).collect();
    let mut out = Vec::new();
    loop {
        match closing {
            Some(bracket) if scanner.eat(bracket) => return Ok(out),
            Some(bracket) => ensure!(!scanner.is_done(), "the file is cut short: `{bracket}` is missing"),
            None if scanner.is_done() => return Ok(out),
            None => {}
        }
        // An extension's name is in square brackets.
        let name = if scanner.eat("[") { scanner.until("]")? } else { scanner.word("_")? };
        let field = schema
            .iter()
            .find(|(_, field_name, ..)| *field_name == name)
            .map(|(.., number, kind)| Field { number: *number, kind });
        scanner.eat(":");
        if scanner.eat("[") {
            while !scanner.eat("]") {
                read_value(scanner, field, depth, &mut out)?;
                scanner.eat(",");
            }
        } else {
            read_value(scanner, field, depth, &mut out)?;
        }
        if !scanner.eat(",") {
            scanner.eat(";");
        }
    }
}

/// Reads one value, and appends it to `out` unless the schema lacks its field.
fn read_value(scanner: &mut Scanner, field: Option<Field>, depth: usize, out: &mut Vec<u8>) -> Result<()> {
    let kind = field.map(|field| field.kind);
    let brackets = [("{", "}"), ("<", ">")].into_iter().find(|(opening, _)| scanner.eat(opening));
    let bytes = if let Some((_, closing)) = brackets {
        let message = match kind {
            Some(Kind::Message(message)) => message,
            Some(_) => bail!("expected a value, not a message"),
            // No message has this name, so all the fields are passed over.
            None => "",
        };
        read_message(scanner, message, Some(closing), depth + 1)?
    } else if is_at_string(scanner) {
        ensure!(matches!(kind, None | Some(Kind::Text | Kind::Bytes)), "expected no string here");
        // Strings that follow each other are joined.
        let mut joined = Vec::new();
        while is_at_string(scanner) {
            joined.extend(scanner.quoted(unescape)?);
        }
        joined
    } else {
        let word = scanner.word("_.+-")?;
        return match field {
            Some(field) => encode_number(word, field, out),
            None => Ok(()),
        };
    };
    if let Some(field) = field {
        encode_key(field.number, WireType::LengthDelimited, out);
        encode_varint(bytes.len() as u64, out);
        out.extend(bytes);
    }
    Ok(())
}

fn is_at_string(scanner: &mut Scanner) -> bool {
    scanner.peek("\"") || scanner.peek("'")
}

fn encode_number(word: &str, field: Field, out: &mut Vec<u8>) -> Result<()> {
    match field.kind {
        Kind::Float => prost::encoding::float::encode(field.number, &(parse_float(word)? as f32), out),
        Kind::Double => prost::encoding::double::encode(field.number, &parse_float(word)?, out),
        Kind::Varint => {
            let Some(integer) = parse_integer(word) else { bail!("{word} is not an integer") };
            encode_key(field.number, WireType::Varint, out);
            encode_varint(integer as u64, out);
        }
        Kind::Message(_) | Kind::Text | Kind::Bytes => bail!("expected a string or a message, not {word}"),
    }
    Ok(())
}

/// A float may have the suffix `f`. The word is first tried whole, since `inf` ends so too.
fn parse_float(word: &str) -> Result<f64> {
    word.parse().or(word.trim_end_matches(['f', 'F']).parse()).map_err(|_| invalid!("{word} is not a number"))
}

/// Reads an integer in decimal or hexadecimal, a boolean, or the name of an element type.
pub fn parse_integer(word: &str) -> Option<i128> {
    match word {
        "true" | "True" | "t" => Some(1),
        "false" | "False" | "f" => Some(0),
        _ => word
            .parse()
            .ok()
            .or_else(|| i128::from_str_radix(word.strip_prefix("0x")?, 16).ok())
            .or(dtype_code_named(word).map(i128::from)),
    }
}

/// The byte that the text after a backslash stands for, and how much of that text does.
fn unescape(text: &[u8]) -> Option<(u8, usize)> {
    let (prefix_length, radix, most_digits) = match text.first()? {
        b'x' => (1, 16, 2),
        _ => (0, 8, 3),
    };
    let digits: Vec<u32> =
        text[prefix_length..].iter().take(most_digits).map_while(|&byte| char::from(byte).to_digit(radix)).collect();
    if !digits.is_empty() {
        let code = digits.iter().fold(0, |code, digit| code * radix + digit);
        return Some((code as u8, prefix_length + digits.len()));
    }
    let byte = match text[0] {
        b'a' => 0x07,
        b'b' => 0x08,
        b'f' => 0x0c,
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'v' => 0x0b,
        literal @ (b'\\' | b'\'' | b'"' | b'?') => literal,
        _ => return None,
    };
    Some((byte, 1))
}
