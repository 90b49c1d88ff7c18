//! The bytes that each token stands for. A token may hold a part of a character.

use crate::Vocabulary;
use crate::pieces::byte_of;
use crate::steps::{CONTINUATION, SPACE, Stage};

/// How a vocabulary writes the text of its tokens.
#[derive(Clone, Copy, PartialEq)]
pub enum Spelling {
    /// Each byte is a printable character.
    Bytes,
    /// Text is as it is but for its spaces, and other bytes are as in `<0x0A>`.
    Pieces { adds_space: bool },
    /// A token starts a word unless it is marked as going on with one.
    Words,
}

/// The byte that GPT-2 writes as this character. Those that are not printable come after Latin-1, in their order.
fn byte_written_as(character: char) -> Option<u8> {
    let code = u32::from(character);
    let byte = match code {
        0x21..=0x7e | 0xa1..=0xac | 0xae..=0xff => code,
        0x100..=0x120 => code - 0x100,
        0x121..=0x142 => code - 0x121 + 0x7f,
        0x143 => 0xad,
        _ => return None,
    };
    Some(byte as u8)
}

impl Vocabulary {
    pub fn spelling(&self) -> Spelling {
        let definition = &self.definition;
        if definition.has_step(Stage::Decoder, "ByteLevel") || definition.has_step(Stage::PreTokenizer, "ByteLevel") {
            Spelling::Bytes
        } else if definition.kind() == "WordPiece" {
            Spelling::Words
        } else {
            Spelling::Pieces { adds_space: definition.adds_space() }
        }
    }

    /// What a token adds to a text. It is empty for an id that nothing has.
    pub fn bytes_of(&self, id: u32, spelling: Spelling) -> Vec<u8> {
        let Some(token) = self.token(id) else { return vec![] };
        match spelling {
            Spelling::Bytes if self.definition.added.contains_key(&id) => token.into(),
            Spelling::Bytes => {
                token.chars().map(byte_written_as).collect::<Option<_>>().unwrap_or_else(|| token.into())
            }
            Spelling::Pieces { .. } => {
                byte_of(token).map_or_else(|| token.replace(SPACE, " ").into(), |byte| vec![byte])
            }
            Spelling::Words => token.strip_prefix(CONTINUATION).map_or_else(|| format!(" {token}").into(), Vec::from),
        }
    }
}
