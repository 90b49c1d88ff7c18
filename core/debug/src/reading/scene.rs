//! What one row of a batch was given, by which its outputs are read.

use std::cell::Cell;

use tensorlathe_core::Model;
use tensorlathe_data::images::data_url;
use tensorlathe_files::Notes;
use tensorlathe_ir::{Result, Tensor};

use super::pictures::Planes;
use crate::feed::Labels;
use crate::feed::batch::{Medium, Sample};

/// What all the rows of a run share.
pub struct Setting<'a> {
    pub model: &'a Model,
    labels: Labels,
    /// Whether the labels are the user's, and no output has asked for them yet.
    are_labels_unused: Cell<bool>,
    /// The rate of sound that the user has given, in hertz.
    pub sample_rate: Option<u32>,
    notes: Notes,
}

impl<'a> Setting<'a> {
    pub fn new(model: &'a Model, labels: Option<&Labels>, sample_rate: Option<u32>) -> Self {
        Self {
            model,
            labels: labels.cloned().or_else(|| Labels::of_metadata(&model.source.metadata)).unwrap_or_default(),
            are_labels_unused: Cell::new(labels.is_some()),
            sample_rate,
            notes: Notes::default(),
        }
    }

    pub fn label_count(&self) -> usize {
        self.labels.count()
    }

    /// The names for an output with `count` classes. There may be fewer, and some may be empty.
    pub fn class_names(&self, output: &str, count: usize) -> Vec<String> {
        self.are_labels_unused.set(false);
        self.labels.for_classes(output, count, &self.notes)
    }

    /// The labels for an output that gives the numbers of classes, and so does not tell how many there are.
    pub fn labels(&self) -> &Labels {
        self.are_labels_unused.set(false);
        &self.labels
    }

    /// Sentences on labels that did not fit the outputs which have been read. Only if all were can labels be spare.
    pub fn notes(&self, is_all_read: bool) -> Vec<String> {
        if self.label_count() == 0 && !self.labels.path.is_empty() {
            self.notes.add(&self.labels.path, "no labels are in it");
        } else if is_all_read && self.are_labels_unused.get() {
            let remark = format!("its {} labels were not used, since they fit no output", self.label_count());
            self.notes.add(&self.labels.path, &remark);
        }
        self.notes.sentences()
    }
}

/// A class's name, if it has one that is not empty.
pub fn label_of(name: Option<&String>) -> Option<String> {
    name.filter(|name| !name.is_empty()).cloned()
}

pub fn label_or_number(name: Option<&String>, class: usize) -> String {
    label_of(name).unwrap_or_else(|| format!("class {class}"))
}

/// One row of a batch.
pub struct Scene<'a> {
    pub setting: &'a Setting<'a>,
    /// What tells it from the other rows, if there are any.
    pub name: Option<String>,
    /// The picture or the sound that it was given.
    pub sample: Option<&'a Sample>,
    /// Its row of the first input that has the shape of a picture.
    pub picture: Option<Tensor>,
}

impl Scene<'_> {
    pub fn medium(&self) -> Option<&Medium> {
        self.sample.map(|sample| &sample.medium)
    }

    /// Its picture, as a PNG in a data URL.
    pub fn picture_url(&self) -> Result<Option<String>> {
        if let Some(Medium::Picture { copy, .. }) = self.medium() {
            return data_url(copy).map(Some);
        }
        let planes = self.picture.as_ref().and_then(|picture| Planes::of(self.setting.model, picture));
        planes.map(|planes| planes.painted(planes.colours())).transpose()
    }

    /// A caption, after the row's name if it has one.
    pub fn caption(&self, text: &str) -> String {
        self.name.as_ref().map_or_else(|| text.to_string(), |name| format!("{name}: {text}"))
    }
}
