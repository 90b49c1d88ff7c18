//! Reads the text that a model is calibrated on, and cuts it into windows of tokens.

use tensorlathe_architectures::Network;
use tensorlathe_core::{Files, Result};
use tensorlathe_files::{File, Notes, archive};

use crate::fingerprint::fingerprint;
use crate::folder::vocabulary_of;
use crate::tokenizer::Tokenizer;

/// Time and memory grow with the tokens, and more than these gain little.
const MOST_TOKENS: usize = 16_384;
/// With fewer tokens than this, the user hears that more would help.
const FEW_TOKENS: usize = 2_000;
const DECODER_WINDOW: usize = 512;
/// An encoder is given sentences and paragraphs.
const ENCODER_WINDOW: usize = 128;
/// Of a text that is longer than these together, only so many excerpts are tokenized.
const EXCERPTS: usize = 32;
const EXCERPT_BYTES: usize = 8_192;
/// An archive is told by this many of its first bytes, and so is a file that is no text.
const HEAD_BYTES: u64 = 512;

/// The tokens to calibrate on.
pub struct Calibration {
    /// All have one length.
    pub windows: Vec<Vec<u32>>,
    /// How many of the text's tokens they have.
    pub tokens: usize,
    pub fingerprint: u64,
    pub warnings: Vec<String>,
}

impl Calibration {
    #[inline(never)]
    pub fn read(files: &Files, network: &Network) -> Result<Self> {
        let notes = Notes::default();
        let text = texts_of(files, &notes, true)?.join("\n\n");
        let mut warnings = notes.sentences();
        let Some(vocabulary) = vocabulary_of(network)? else {
            return Err(bad_option!("calibrating on text takes the model's tokenizer, and it has none"));
        };
        let [before, after] = vocabulary.frame();
        let tokenizer = Tokenizer::new(vocabulary)?;
        let mut tokens = vec![];
        for excerpt in excerpts(&text) {
            tokens.extend(tokenizer.encode_bare(excerpt)?);
        }
        let has_text = !text.trim().is_empty() && !tokens.is_empty();
        ensure_option!(has_text, "a language model is calibrated on text, and the calibration data has none");
        let rows = network.settings.vocabulary;
        if let Some(token) = [&before, &tokens, &after].into_iter().flatten().find(|&&token| token as usize >= rows) {
            bail!("its tokenizer gives the token {token}, but its table has only {rows} rows");
        }

        let usual_length = if network.architecture.is_decoder { DECODER_WINDOW } else { ENCODER_WINDOW };
        let length = usual_length.min(network.settings.context);
        let body = length.saturating_sub(before.len() + after.len()).clamp(1, tokens.len());
        let count = tokens.len().div_ceil(body).min(MOST_TOKENS / length);
        let windows = spread(count, tokens.len() - body)
            .map(|start| [&before[..], &tokens[start..start + body], &after[..]].concat());
        let used = tokens.len().min(count * body);
        if used < tokens.len() || text.len() > EXCERPTS * EXCERPT_BYTES {
            warnings.push(format!("calibration takes {used} of the text's tokens, in {count} runs from all over it"));
        } else if used < FEW_TOKENS {
            warnings.push(format!("the calibration text has only {used} tokens; up to {MOST_TOKENS} would do better"));
        }
        Ok(Self { windows: windows.collect(), tokens: used, fingerprint: fingerprint(&text), warnings })
    }
}

/// So many numbers, evenly from 0 to `last`.
fn spread(count: usize, last: usize) -> impl Iterator<Item = usize> {
    (0..count as u64).map(move |number| (number * last as u64 / (count as u64 - 1).max(1)) as usize)
}

fn excerpts(text: &str) -> Vec<&str> {
    if text.len() <= EXCERPTS * EXCERPT_BYTES {
        return vec![text];
    }
    let excerpt = |start| &text[text.floor_char_boundary(start)..text.floor_char_boundary(start + EXCERPT_BYTES)];
    spread(EXCERPTS, text.len() - EXCERPT_BYTES).map(excerpt).collect()
}

/// The text of each file, in the order of their paths.
fn texts_of(files: &Files, notes: &Notes, opens_archives: bool) -> Result<Vec<String>> {
    let mut visible = files.visible(notes);
    visible.sort_by_key(|&file| &file.path);
    let mut texts = vec![];
    for file in visible {
        let head = file.read(0, file.size().min(HEAD_BYTES))?;
        if opens_archives && archive::is_archive(&head) {
            texts.extend(texts_of(&archive::unpacked(file).map_err(|error| error.in_file(&file.path))?, notes, false)?);
        } else if let Some(text) = text_of(file, &head)? {
            texts.push(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"));
        } else {
            notes.add(&file.path, "skipped as no text");
        }
    }
    Ok(texts)
}

/// Reads UTF-8, UTF-16 with its mark of byte order, or else Latin-1.
fn text_of(file: &File, head: &[u8]) -> Result<Option<String>> {
    let utf16 = |unit_of: fn([u8; 2]) -> u16| -> Result<Option<String>> {
        let units: Vec<u16> = file.read_all()?.as_chunks().0.iter().copied().map(unit_of).collect();
        Ok(Some(String::from_utf16_lossy(&units)))
    };
    match head {
        [0xff, 0xfe, ..] => return utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] => return utf16(u16::from_be_bytes),
        _ if head.contains(&0) || head.starts_with(b"%PDF-") => return Ok(None),
        _ => {}
    }
    let bytes = file.read_all()?;
    // A file that was cut within a character is UTF-8 all the same.
    let is_utf8 = bytes.utf8_chunks().nth(1).is_none() || bytes.utf8_chunks().any(|chunk| !chunk.valid().is_ascii());
    Ok(Some(if is_utf8 {
        String::from_utf8_lossy(&bytes).into()
    } else {
        bytes.iter().copied().map(char::from).collect()
    }))
}
