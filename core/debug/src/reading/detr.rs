//! Reads the `logits` and `pred_boxes` of DETR and its kin, as Hugging Face exports them.

use tensorlathe_ir::Tensor;

use super::boxes::{Candidate, Found, LEAST_SCORE};
use super::classes::ranked;
use super::scene::{Setting, label_or_number};

pub fn found(setting: &Setting, outputs: &[(&str, Option<Tensor>)]) -> Option<Found> {
    let output = outputs.iter().position(|(name, _)| *name == "pred_boxes")?;
    let boxes = outputs[output].1.as_ref()?;
    let (name, logits) = outputs.iter().find(|(name, _)| matches!(*name, "logits" | "pred_logits"))?;
    let logits = logits.as_ref()?;
    let &[1, queries, width] = logits.shape() else { return None };
    if width == 0 || boxes.shape() != [1, queries, 4] {
        return None;
    }
    let logits = logits.to_floats();
    // DETR ends with a class for no object, which most queries take. Later models have a sigmoid for each class.
    let empty_queries = logits.chunks(width).filter(|query| ranked(query)[0] == width - 1).count();
    let has_softmax = width > 1 && 2 * empty_queries > queries;
    let names = setting.class_names(name, width - usize::from(has_softmax));

    let candidate = |(query, centred): (&[f64], &[f64; 4])| {
        let class = ranked(&query[..width - usize::from(has_softmax)])[0];
        let rivals = if has_softmax { query } else { &[query[class], 0.0] };
        let score = rivals.iter().map(|rival| (rival - query[class]).exp()).sum::<f64>().recip();
        Candidate::centred(*centred, label_or_number(names.get(class), class), score)
    };
    let boxes = boxes.to_floats();
    let candidates = logits.chunks(width).zip(boxes.as_chunks().0).map(candidate);
    let candidates = candidates.filter(|candidate| candidate.score >= LEAST_SCORE).collect();
    Some(Found { output, candidates, convention: "DETR's centres and sizes" })
}
