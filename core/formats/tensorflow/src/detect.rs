//! How TensorFlow's three kinds of file are recognised and opened. Each may be binary, or protobuf text.

use bytes::Bytes;
use tensorlathe_files::{File, Files};
use tensorlathe_format::lower::Dialect;
use tensorlathe_format::protobuf::check_complete;
use tensorlathe_format::scanner::Scanner;
use tensorlathe_format::source::{Source, refuse_signature};
use tensorlathe_format::{Evidence, Folder, Head, ModelFiles, Prominence, Reader};
use tensorlathe_ir::Result;
use tensorlathe_tensorflow_ops::DIALECT;

use crate::read::{read_graph, read_meta_graph, read_saved_model};
use crate::text::transcode;

/// The key that starts a protobuf field which holds a message or a string.
const fn delimited_key(field: u8) -> u8 {
    field << 3 | 2
}

/// The key of field 1, if that holds an integer.
const FIRST_INTEGER_KEY: u8 = 1 << 3;

/// The message at the top of a file.
struct Message {
    /// Its name in `tensorflow.proto`.
    name: &'static str,
    /// Its name for users.
    title: &'static str,
    /// The fields that its text may start with.
    first_fields: &'static [&'static str],
}

const GRAPH: Message =
    Message { name: "Graph", title: "TensorFlow frozen graph", first_fields: &["node", "versions", "library"] };
const META_GRAPH: Message =
    Message { name: "MetaGraph", title: "TensorFlow MetaGraph", first_fields: &["meta_info_def", "graph_def"] };
const SAVED_MODEL: Message = Message {
    name: "SavedModel",
    title: "TensorFlow SavedModel",
    first_fields: &["saved_model_schema_version", "meta_graphs"],
};

impl Message {
    /// Whether `text` starts as this message does in protobuf's text format.
    fn starts_text(&self, text: &str) -> bool {
        let mut scanner = Scanner::new(text, "#");
        let is_first_field = scanner.word("_").is_ok_and(|word| self.first_fields.contains(&word));
        is_first_field && ["{", ":", "<"].iter().any(|next| scanner.peek(next))
    }

    fn evidence(&self, head: &Head, has_binary_layout: bool) -> Option<Evidence> {
        if self.starts_text(head.text) {
            Some(Evidence::Keyword)
        } else {
            has_binary_layout.then_some(Evidence::Layout)
        }
    }

    /// The main file as a binary message.
    fn bytes(&self, files: &ModelFiles) -> Result<Bytes> {
        let bytes = files.bytes()?;
        if Head::with(&files.main, &bytes, |head| self.starts_text(head.text)) {
            return Ok(transcode(&String::from_utf8_lossy(&bytes), self.name)?.into());
        }
        check_complete(&bytes, self.title).map(|()| bytes)
    }
}

/// Protobuf writers put fields in order. If a file starts with a message in field 1, this is that message's first key.
fn first_inner_key(head: &Head) -> Option<u8> {
    let rest = head.bytes.strip_prefix(&[delimited_key(1)])?;
    // The message's length comes first. All of its bytes but the last have their top bit set.
    rest.iter().copied().skip_while(|byte| *byte >= 0x80).nth(1)
}

/// Whether a frozen graph's file is in protobuf's text form.
pub fn is_graph_text(file: &File) -> Result<bool> {
    let bytes = file.read(0, file.size().min(Head::LENGTH as u64))?;
    Ok(Head::with(file, &bytes, |head| GRAPH.starts_text(head.text)))
}

pub struct GraphDefReader;

impl Reader for GraphDefReader {
    fn extensions(&self) -> &'static [&'static str] {
        &["pb"]
    }

    fn sniff(&self, head: &Head) -> Option<Evidence> {
        // The first node starts with its name.
        GRAPH.evidence(head, first_inner_key(head) == Some(delimited_key(1)) && head.file.extension() != "meta")
    }

    fn read(&self, files: &ModelFiles, signature: Option<&str>) -> Result<Source> {
        let bytes = GRAPH.bytes(files)?;
        refuse_signature(signature, GRAPH.title)?;
        read_graph(bytes)
    }

    fn dialect(&self, _source: &Source) -> &'static Dialect {
        &DIALECT
    }

    fn supported_ops(&self) -> Vec<String> {
        DIALECT.native_ops()
    }
}

pub struct MetaGraphReader;

impl Reader for MetaGraphReader {
    fn main_files<'a>(&self, folder: &Folder<'a>) -> Option<(Prominence, Vec<&'a File>)> {
        let meta_graphs = folder.with_extension(&["meta"]);
        let latest_name = latest_checkpoint(meta_graphs.first()?, folder.files).map(|prefix| format!("{prefix}.meta"));
        let latest: Vec<&File> =
            meta_graphs.iter().copied().filter(|meta| Some(meta.name()) == latest_name.as_deref()).collect();
        Some((Prominence::Checkpoint, if latest.is_empty() { meta_graphs } else { latest }))
    }

    fn sniff(&self, head: &Head) -> Option<Evidence> {
        // The first field starts with a version, a list of ops or tags. A version looks like a frozen graph's first
        // node.
        let has_layout = match first_inner_key(head) {
            Some(key) if key == delimited_key(1) => head.file.extension() == "meta",
            Some(key) => [2, 4, 5].map(delimited_key).contains(&key),
            None => false,
        };
        META_GRAPH.evidence(head, has_layout)
    }

    fn read(&self, files: &ModelFiles, signature: Option<&str>) -> Result<Source> {
        let bytes = META_GRAPH.bytes(files)?;
        let checkpoint = checkpoint_of(&files.main, &files.all);
        read_meta_graph(bytes, checkpoint.as_deref(), &|path| files.side_file(path), signature)
    }

    fn dialect(&self, _source: &Source) -> &'static Dialect {
        &DIALECT
    }

    fn supported_ops(&self) -> Vec<String> {
        DIALECT.native_ops()
    }
}

pub struct SavedModelReader;

impl Reader for SavedModelReader {
    fn main_files<'a>(&self, folder: &Folder<'a>) -> Option<(Prominence, Vec<&'a File>)> {
        Some((Prominence::WholeFolder, [folder.named("saved_model.pb"), folder.named("saved_model.pbtxt")].concat()))
    }

    fn is_named_after_folder(&self) -> bool {
        true
    }

    fn sniff(&self, head: &Head) -> Option<Evidence> {
        // The schema's version is 1, and the first MetaGraph follows.
        SAVED_MODEL.evidence(head, head.bytes.starts_with(&[FIRST_INTEGER_KEY, 1, delimited_key(2)]))
    }

    fn read(&self, files: &ModelFiles, signature: Option<&str>) -> Result<Source> {
        read_saved_model(SAVED_MODEL.bytes(files)?, &|path| files.side_file(path), signature)
    }

    fn dialect(&self, _source: &Source) -> &'static Dialect {
        &DIALECT
    }

    fn supported_ops(&self) -> Vec<String> {
        DIALECT.native_ops()
    }
}

/// The prefix of the checkpoint that a folder's `checkpoint` file calls the latest.
fn latest_checkpoint(beside: &File, files: &Files) -> Option<String> {
    let text = files.beside(beside, "checkpoint").and_then(|file| file.read_all()).ok()?;
    // It starts with `model_checkpoint_path: "folder/prefix"`.
    let path = String::from_utf8_lossy(&text).split('"').nth(1)?.to_string();
    path.rsplit(['/', '\\']).next().map(String::from)
}

/// The prefix of a MetaGraph's checkpoint: its own name, the latest, or that of the only one there is.
fn checkpoint_of(meta: &File, files: &Files) -> Option<String> {
    let stem = |file: &File| file.name().rsplit_once('.').map(|(stem, _)| stem.to_string());
    let indexes: Vec<&File> = files.all().iter().filter(|file| file.extension() == "index").collect();
    let only = if let [index] = indexes[..] { stem(index) } else { None };
    let mut candidates = [stem(meta), latest_checkpoint(meta, files), only].into_iter().flatten();
    candidates.find(|prefix| files.beside(meta, &format!("{prefix}.index")).is_ok())
}
