//! Reads a vector as the scores of classes.

use serde::{Deserialize, Serialize};

use super::scene::{Scene, label_of};

const CLASSES_SHOWN: usize = 5;
/// Probabilities may add up to this much more or less than 1.
const PROBABILITY_SLACK: f64 = 0.05;
/// A vector with one of these in its name, or in its op's, holds the scores of classes.
const CLASS_WORDS: [&str; 5] = ["logit", "class", "prob", "pred", "softmax"];
/// This many scores for a picture are those of ImageNet's classes, without or with a background.
const IMAGENET_COUNTS: [usize; 2] = [1000, 1001];

/// The best classes for one row of a batch, with the best first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ranking {
    /// In a batch, the name of the row's picture.
    pub of: Option<String>,
    pub classes: Vec<Class>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Class {
    pub index: usize,
    /// Its score's position in the whole output, as an explanation takes it.
    pub element: usize,
    pub label: Option<String>,
    pub score: f64,
}

/// The positions of the scores, from the greatest score down.
pub fn ranked(scores: &[f64]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..scores.len()).collect();
    order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    order
}

pub fn are_probabilities(scores: &[f64]) -> bool {
    scores.iter().all(|&score| score >= 0.0) && (scores.iter().sum::<f64>() - 1.0).abs() < PROBABILITY_SLACK
}

/// The best classes, if the labels, the scores or the names say that the output called `name` holds classes.
///
/// `first_element` is the position of the first score in the whole output.
pub fn ranking(scene: &Scene, name: &str, scores: &[f64], first_element: usize) -> Option<Ranking> {
    let setting = scene.setting;
    let labels = setting.label_count();
    let is_only_output = setting.model.lowered.outputs.len() == 1;
    let is_labelled = labels > 0 && (is_only_output || labels.abs_diff(scores.len()) <= 1);
    let is_imagenet = scene.picture.is_some() && IMAGENET_COUNTS.contains(&scores.len());
    let stored_names = names_in_model(scene, name).filter(|names| labels == 0 && names.len() == scores.len());
    if !(is_labelled || stored_names.is_some() || is_imagenet || are_probabilities(scores) || is_named_so(scene, name))
    {
        return None;
    }
    let names = stored_names.unwrap_or_else(|| setting.class_names(name, scores.len()));
    let class = |index: usize| Class {
        index,
        element: first_element + index,
        label: label_of(names.get(index)),
        score: scores[index],
    };
    Some(Ranking {
        of: scene.name.clone(),
        classes: ranked(scores).into_iter().take(CLASSES_SHOWN).map(class).collect(),
    })
}

/// The names that a classical model has for the classes of an output. Exporters put a few plain ops after the scores.
fn names_in_model(scene: &Scene, name: &str) -> Option<Vec<String>> {
    const MOST_OPS_BETWEEN: usize = 3;
    let model = scene.setting.model;
    let mut value = model.lowered.outputs.iter().find(|port| port.name == name)?.value;
    for _ in 0..=MOST_OPS_BETWEEN {
        let node = model.source.graph.nodes.iter().find(|node| node.outputs.last() == Some(&value))?;
        if let Some(names) = (model.dialect().vocabulary.class_names)(node) {
            return Some(names);
        }
        let keeps_columns = ["Identity", "Cast", "Normalizer"].iter().any(|op| node.op.ends_with(op));
        value = node.inputs.first().copied().flatten().filter(|_| keeps_columns)?;
    }
    None
}

/// The op counts too, since the many small probabilities of a quantized softmax are rounded away and miss 1.
fn is_named_so(scene: &Scene, name: &str) -> bool {
    let model = scene.setting.model;
    let port = model.lowered.outputs.iter().find(|port| port.name == name);
    let node = port.and_then(|port| model.source.graph.nodes.iter().find(|node| node.outputs.contains(&port.value)));
    let names = format!("{name} {}", node.map_or("", |node| node.shown_op())).to_lowercase();
    CLASS_WORDS.iter().any(|word| names.contains(word))
}
