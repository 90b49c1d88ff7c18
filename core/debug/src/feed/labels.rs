//! The names of a model's classes, from a text file or from the model's metadata.

use tensorlathe_files::{File, Notes};
use tensorlathe_ir::Result;

/// Of several text files, one with such a word in its name holds the labels.
const FILE_WORDS: [&str; 4] = ["label", "class", "synset", "name"];
/// What lists of labels call the class that comes before the real ones.
const BACKGROUND_NAMES: [&str; 5] = ["background", "__background__", "_background_", "dummy", "???"];
/// Pascal VOC, COCO in its two numberings, and ImageNet have this many classes. Their models often add a background.
const KNOWN_COUNTS: [usize; 4] = [20, 80, 90, 1000];
/// A line that starts with a greater number than this is not numbered by it.
const MOST_CLASSES: usize = 100_000;

#[derive(Clone, Default)]
pub struct Labels {
    /// Where they come from, for messages.
    pub path: String,
    /// By class. A class that has no name has an empty one.
    names: Vec<String>,
    /// Whether each name came with its class's number.
    is_numbered: bool,
}

impl Labels {
    /// Reads the likeliest of some text files, and notes that the others were skipped.
    pub fn read(files: &[File], notes: &Notes) -> Result<Option<Self>> {
        let is_named_so = |file: &&File| FILE_WORDS.iter().any(|word| file.name().to_lowercase().contains(word));
        let Some(file) = files.iter().rfind(is_named_so).or(files.last()) else { return Ok(None) };
        for other in files.iter().filter(|other| other.path != file.path) {
            notes.add(&other.path, &format!("skipped, since the labels are taken from {}", file.name()));
        }
        let bytes = file.read_all().map_err(|error| error.in_file(&file.path))?;
        Ok(Some(Self::of_text(file.path.clone(), &String::from_utf8_lossy(&bytes))))
    }

    /// The names in a file's text, by class.
    pub fn names_in(text: &str) -> Vec<String> {
        Self::of_text(String::new(), text).names
    }

    fn of_text(path: String, text: &str) -> Self {
        // A blank line before the last label keeps the place of a class.
        let lines: Vec<&str> = text.trim_start_matches('\u{feff}').trim_end().lines().map(str::trim).collect();
        match by_number(&lines) {
            Some(names) => Self { path, names, is_numbered: true },
            None => Self { path, names: lines.into_iter().map(String::from).collect(), is_numbered: false },
        }
    }

    /// They are one to a line under `labels`. Ultralytics stores its models' labels as `{0: 'person', 1: 'bicycle'}`.
    pub fn of_metadata(metadata: &[(String, String)]) -> Option<Self> {
        let path = "The model's labels".to_string();
        if let Some((_, text)) = metadata.iter().find(|(key, _)| key == "labels") {
            return Some(Self::of_text(path, text));
        }
        let (_, text) = metadata.iter().find(|(key, _)| key == "names")?;
        let entries: Vec<&str> = text.strip_prefix('{')?.strip_suffix('}')?.split(", ").collect();
        let names = by_number(&entries)?.into_iter().map(|name| name.trim_matches(['\'', '"']).to_string());
        Some(Self { path, names: names.collect(), is_numbered: true })
    }

    pub fn count(&self) -> usize {
        self.names.len()
    }

    /// The names without a first one that stands for the background.
    fn of_objects(&self) -> &[String] {
        match &self.names[..] {
            [first, rest @ ..] if BACKGROUND_NAMES.contains(&first.to_lowercase().as_str()) => rest,
            names => names,
        }
    }

    /// The names for an output with `count` classes, from class 0 on. A count that differs from theirs is noted.
    ///
    /// Where nothing tells which labels are missing or spare there are no names, since each might be wrong.
    pub fn for_classes(&self, output: &str, count: usize, notes: &Notes) -> Vec<String> {
        if self.count() == count || self.count() == 0 {
            return self.names.clone();
        }
        let note = |outcome: &str| {
            let labels = self.count();
            notes.add(&self.path, &format!("{labels} labels for the {count} classes of \"{output}\", so {outcome}"));
        };
        let objects = self.of_objects();
        if objects.len() == count {
            note(&format!("the first label, \"{}\", is left out", self.names[0]));
            objects.to_vec()
        } else if objects.len() + 1 == count && KNOWN_COUNTS.contains(&objects.len()) {
            note("class 0 is taken for the background");
            [&["background".to_string()], objects].concat()
        } else if self.is_numbered && self.count() < count {
            note("the last classes have no names");
            self.names.clone()
        } else {
            note("the classes are shown by number");
            vec![]
        }
    }

    /// The name of a detector's class. `first_class` is the number that it gives the first kind of object, if that is
    /// known.
    pub fn of_object(&self, class: usize, first_class: Option<usize>) -> Option<&String> {
        match first_class {
            Some(first_class) => self.of_objects().get(class.checked_sub(first_class)?),
            None => self.names.get(class),
        }
    }
}

/// The names by class, if the lines read like `0 person` or `0: person`, with numbers that rise from 0.
fn by_number(lines: &[&str]) -> Option<Vec<String>> {
    let mut names = Vec::new();
    for line in lines {
        let (number, name) = line.split_once([' ', '\t', ':'])?;
        let class: usize = number.parse().ok()?;
        let rises = if names.is_empty() { class == 0 } else { (names.len()..MOST_CLASSES).contains(&class) };
        if !rises {
            return None;
        }
        names.resize(class, String::new());
        names.push(name.trim().to_string());
    }
    Some(names)
}
