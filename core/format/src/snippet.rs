//! The few lines that load a written model and run it, and what a target needs to word them.

use std::fmt::Write;

use serde::{Deserialize, Serialize};
use tensorlathe_ir::DType;

/// A programming language.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Language {
    Python,
    JavaScript,
    Kotlin,
    Cpp,
    Swift,
}

/// Code that loads a model in its format's own runtime, and runs it on zeros.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Snippet {
    /// The language of the code.
    pub language: Language,
    /// Its lines.
    pub code: String,
}

impl Snippet {
    #[doc(hidden)]
    pub fn new(language: Language, code: String) -> Self {
        Self { language, code }
    }

    /// The snippets of those languages whose runtime takes the model.
    #[doc(hidden)]
    pub fn all<const N: usize>(codes: [(Language, Option<String>); N]) -> Vec<Self> {
        codes.into_iter().filter_map(|(language, code)| Some(Self::new(language, code?))).collect()
    }
}

/// A written model, as the code that uses it sees it.
pub struct Usage {
    /// The name of its file.
    pub file: String,
    /// The paths of the files that hold its weights, if those lie outside it.
    pub side_files: Vec<String>,
    /// The signature that the code runs, in a format that has such.
    pub signature: Option<String>,
    /// The keys of the file's other signatures.
    pub other_signatures: Vec<String>,
    pub inputs: Vec<UsedPort>,
    pub outputs: Vec<UsedPort>,
}

/// An input or an output.
pub struct UsedPort {
    /// It may be any text, and so goes into code only through [`Language::literal`].
    pub name: String,
    pub dtype: DType,
    /// For an input, a shape that the model takes. It is empty for an output.
    pub shape: Vec<usize>,
    /// Whether the input takes other shapes too.
    pub is_free: bool,
    /// Its type, and its scale if it has one, as text that is safe at the end of a line in any language's comment.
    pub remark: String,
}

/// A line for each port, which `line` makes from its position and itself, or nothing if it declines one.
pub fn lines(ports: &[UsedPort], line: &dyn Fn(usize, &UsedPort) -> Option<String>) -> Option<String> {
    ports.iter().enumerate().map(|(position, port)| Some(line(position, port)? + "\n")).collect()
}

impl Usage {
    /// Python's lines that make `inputs`, a dict of arrays, if NumPy has their types. It is imported as `np`.
    pub fn python_inputs(&self) -> Option<String> {
        let entries = lines(&self.inputs, &|_, port| {
            let array = match port.dtype.name() {
                "string" => format!("np.full([{}], \"\", object)", port.sizes()),
                "bool" => format!("np.zeros([{}], bool)", port.sizes()),
                name if port.typed_array().is_some() => format!("np.zeros([{}], np.{name})", port.sizes()),
                _ => return None,
            };
            Some(format!("    {}: {array},  # {}", Language::Python.literal(&port.name), port.remark))
        })?;
        Some(format!("inputs = {{\n{entries}}}\n"))
    }

    /// Python's lines that print each entry of the dict `outputs`.
    pub fn python_outputs(&self) -> String {
        let line =
            |port: &UsedPort| format!("print(outputs[{}])  # {}\n", Language::Python.literal(&port.name), port.remark);
        self.outputs.iter().map(line).collect()
    }
}

impl UsedPort {
    /// JavaScript's typed array for its elements. A 16-bit float is held as its bits.
    pub fn typed_array(&self) -> Option<&'static str> {
        Some(match self.dtype.name() {
            "float32" => "Float32Array",
            "float64" => "Float64Array",
            "int8" => "Int8Array",
            "int16" => "Int16Array",
            "int32" => "Int32Array",
            "int64" => "BigInt64Array",
            "uint8" | "bool" => "Uint8Array",
            "uint16" | "float16" => "Uint16Array",
            "uint32" => "Uint32Array",
            "uint64" => "BigUint64Array",
            _ => return None,
        })
    }

    /// The type of its elements in standard C++.
    pub fn cpp_type(&self) -> Option<String> {
        match self.dtype {
            DType::F32 => Some("float".into()),
            DType::F64 => Some("double".into()),
            DType::Bool => Some("bool".into()),
            dtype => (dtype.is_integer() && self.typed_array().is_some()).then(|| format!("{dtype}_t")),
        }
    }

    /// Kotlin's expression for a buffer of zeros that the input fills.
    pub fn kotlin_buffer(&self) -> String {
        format!("ByteBuffer.allocateDirect({}).order(ByteOrder.nativeOrder())", self.count() * self.dtype.size())
    }

    /// The number of the input's elements.
    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    /// The input's sizes with commas between them, for any language's brackets.
    pub fn sizes(&self) -> String {
        self.shape.iter().map(usize::to_string).collect::<Vec<_>>().join(", ")
    }
}

impl Language {
    /// Its name in a menu.
    pub fn label(self) -> &'static str {
        match self {
            Self::Python => "Python",
            Self::JavaScript => "JavaScript",
            Self::Kotlin => "Kotlin",
            Self::Cpp => "C++",
            Self::Swift => "Swift",
        }
    }

    /// A string literal for `text`. It is printable ASCII on one line, so it also stays text inside a comment.
    #[doc(hidden)]
    pub fn literal(self, text: &str) -> String {
        let mut literal = String::from('"');
        for character in text.chars() {
            match (self, character) {
                // Kotlin has templates in its strings, and C++ has trigraphs.
                (_, '"' | '\\') | (Self::Kotlin, '$') | (Self::Cpp, '?') => literal.extend(['\\', character]),
                // This could end the element around a script.
                (Self::JavaScript, '<') => self.escape(character, &mut literal),
                (_, ' '..='~') => literal.push(character),
                _ => self.escape(character, &mut literal),
            }
        }
        literal + "\""
    }

    /// The ports' names as literals, with commas between them.
    #[doc(hidden)]
    pub fn names(self, ports: &[UsedPort]) -> String {
        ports.iter().map(|port| self.literal(&port.name)).collect::<Vec<_>>().join(", ")
    }

    fn escape(self, character: char, literal: &mut String) {
        let code = u32::from(character);
        // Writing to a string cannot fail.
        let _ = match self {
            Self::Python if code <= 0xffff => write!(literal, "\\u{code:04x}"),
            Self::Python => write!(literal, "\\U{code:08x}"),
            Self::JavaScript | Self::Swift => write!(literal, "\\u{{{code:x}}}"),
            Self::Kotlin => {
                character.encode_utf16(&mut [0; 2]).iter().try_for_each(|unit| write!(literal, "\\u{unit:04x}"))
            }
            // A hexadecimal escape would take in the digits that follow it.
            Self::Cpp => {
                character.encode_utf8(&mut [0; 4]).bytes().try_for_each(|byte| write!(literal, "\\{byte:03o}"))
            }
        };
    }
}
