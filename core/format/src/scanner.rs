//! A cursor over the text of a model, which skips white space and comments.

use tensorlathe_files::damage::ADVICE;
use tensorlathe_ir::{Error, Result};

/// A position in a text. Clone it to look ahead, or to go back.
#[derive(Clone)]
pub struct Scanner<'a> {
    text: &'a str,
    rest: &'a str,
    comment: &'static str,
}

impl<'a> Scanner<'a> {
    /// `comment` starts a comment that runs to the end of its line.
    pub fn new(text: &'a str, comment: &'static str) -> Self {
        Self { text, rest: text.trim_start_matches('\u{feff}'), comment }
    }

    /// A cursor that is `distance` bytes from the end.
    pub fn at(text: &'a str, distance: usize) -> Self {
        Self { text, rest: &text[text.len() - distance..], comment: "//" }
    }

    /// Prefixes an error with the cursor's line and column.
    pub fn located(&self, error: Error) -> Error {
        let consumed = &self.text[..self.text.len() - self.rest.len()];
        let line = consumed.matches('\n').count() + 1;
        let column = consumed.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
        error.within(format!("line {line}, column {column}"))
    }

    /// The same for an error that has stopped a parser here, which may be because the text is cut short.
    pub fn stopped_by(&self, error: Error) -> Error {
        // Each of these texts ends with a bracket or a line break, unless its last line is unfinished.
        let is_in_unfinished_line = self.text.contains('\n') && !self.rest.contains('\n') && !self.rest.ends_with('}');
        let error = if error.to_string().contains("cut short") {
            error.followed_by(&format!("; {ADVICE}"))
        } else if self.rest.is_empty() || is_in_unfinished_line {
            invalid!("the file is cut short; {ADVICE} ({error})")
        } else {
            error
        };
        self.located(error)
    }

    /// The text from the next token on.
    pub fn rest(&mut self) -> &'a str {
        self.rest = self.rest.trim_start();
        while self.rest.starts_with(self.comment) {
            let (_comment, next_lines) = self.rest.split_once('\n').unwrap_or_default();
            self.rest = next_lines.trim_start();
        }
        self.rest
    }

    pub fn is_done(&mut self) -> bool {
        self.rest().is_empty()
    }

    /// Whether the last token was the last on its line.
    pub fn is_at_line_end(&mut self) -> bool {
        let next = self.text.len() - self.rest().len();
        self.rest.is_empty() || self.text[..next].trim_end_matches([' ', '\t']).ends_with('\n')
    }

    /// Whether `token` comes next, with no space before it.
    pub fn touches(&self, token: &str) -> bool {
        self.rest.starts_with(token)
    }

    /// Whether `token` comes next. It is not consumed.
    pub fn peek(&mut self, token: &str) -> bool {
        self.rest().starts_with(token)
    }

    /// Consumes the next `length` bytes, without skipping white space first.
    pub fn take(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        taken
    }

    /// Consumes `token` if it comes next, and says whether it did.
    pub fn eat(&mut self, token: &str) -> bool {
        self.peek(token) && !self.take(token.len()).is_empty()
    }

    /// Consumes `token`, which must come next.
    pub fn expect(&mut self, token: &str) -> Result<()> {
        ensure!(self.eat(token), "expected `{token}`");
        Ok(())
    }

    /// A run of letters, digits and the characters in `others`.
    pub fn word(&mut self, others: &str) -> Result<&'a str> {
        let rest = self.rest();
        let length = rest.find(|c: char| !c.is_ascii_alphanumeric() && !others.contains(c)).unwrap_or(rest.len());
        ensure!(length > 0, "expected a name or a number");
        Ok(self.take(length))
    }

    /// The text up to `end`, which is consumed too.
    pub fn until(&mut self, end: &str) -> Result<&'a str> {
        let Some(length) = self.rest.find(end) else { bail!("the file is cut short: `{end}` is missing") };
        Ok(&self.take(length + end.len())[..length])
    }

    /// A string between the quotes that come next. `unescape` gives the byte that the text after a backslash stands
    /// for, and how many ASCII characters do.
    pub fn quoted(&mut self, unescape: fn(&[u8]) -> Option<(u8, usize)>) -> Result<Vec<u8>> {
        let Some((&quote @ (b'"' | b'\''), mut rest)) = self.rest().as_bytes().split_first() else {
            bail!("expected a string")
        };
        let mut bytes = Vec::new();
        loop {
            let Some(stop) = rest.iter().position(|&byte| byte == quote || byte == b'\\') else {
                bail!("the file is cut short: this string does not end")
            };
            bytes.extend(&rest[..stop]);
            if rest[stop] == quote {
                self.take(self.rest.len() - rest.len() + stop + 1);
                return Ok(bytes);
            }
            let (byte, length) = unescape(&rest[stop + 1..]).ok_or_else(|| invalid!("this string has a bad escape"))?;
            bytes.push(byte);
            rest = &rest[stop + 1 + length..];
        }
    }
}
