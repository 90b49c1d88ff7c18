//! Grades a quantized model, and gives the reason in one sentence.
//!
//! A figure is only as good as the samples behind it. So whatever spoils the samples is looked for first, and a result
//! is good only if nothing is in doubt.

use std::collections::BTreeMap;

use crate::causes::{self, LEAST_USEFUL};
use crate::classes::{Agreement, Tally};
use crate::deviation::Deviation;
use crate::{Assessment, Cause, Evidence, Grade, Mode, Report};

/// With fewer samples than this, one class in twenty could change and none be seen to.
const FEWEST_SAMPLES: usize = 20;
/// Fewer samples than this may well be of one class by chance.
const FEWEST_TO_BE_ALIKE: usize = 5;
/// Samples of which the source gives one class to this share would agree with a model that knows no other class.
const ONE_SIDED_SHARE: f64 = 0.95;
/// The share of classes, or of indices, that must be the source's.
const AGREEMENT: Bounds = Bounds { good: 0.95, fair: 0.85 };
/// In decibels. These are errors of 5.6% and 18%.
const RATIO: Bounds = Bounds { good: 25.0, fair: 15.0 };
/// The scores of classes may be rougher than other numbers, since it is their order that counts.
const RATIO_OF_SCORES: Bounds = Bounds { good: 15.0, fair: LEAST_USEFUL };
/// A file that keeps more than this share of its size has gained little.
const LARGEST_USEFUL_SHARE: f64 = 0.9;
/// Below this size, a format's overhead can outweigh what the weights save.
const LEAST_JUDGED_BYTES: u64 = 64 << 10;

/// The least figures that earn each grade.
struct Bounds {
    good: f64,
    fair: f64,
}

impl Bounds {
    fn grade(&self, figure: f64) -> Grade {
        match figure {
            _ if figure >= self.good => Grade::Good,
            _ if figure >= self.fair => Grade::Fair,
            _ => Grade::Poor,
        }
    }
}

/// Adds the outputs' figures to a report that has its causes and sizes, and grades it.
pub fn conclude(report: &mut Report, evidence: &Evidence, mode: Mode) {
    add_figures(report, evidence, mode);
    let grader = Grader { report, evidence, top_class: evidence.tallies.worst(), mode };
    let groundless = grader.without_grounds();
    let is_measured = groundless.is_none();
    let assessment = groundless.unwrap_or_else(|| grader.by_figures());
    if is_measured && assessment.grade == Grade::Poor && grader.cause("noise").is_none() {
        let message = format!("The result is far from the original. {}", remedy(report, mode));
        report.causes.push(Cause::new("accuracy", None, message));
    }
    report.assessment = assessment;
    // On samples unlike the model's real inputs, even a ruined model may agree with its source every time.
    if !is_measured {
        report.top_class = None;
    }
}

/// What to try if a result is poor.
fn remedy(report: &Report, mode: Mode) -> &'static str {
    match mode {
        _ if report.max_bytes.is_some() => "Allow a larger size.",
        Mode::Int4 => "Give a size to fit, so that the layers that need them get more bits, or use int8-weights.",
        Mode::Int8 | Mode::Int16x8 => "Keep layers in float, ask for a least ratio, or use the dynamic mode.",
        Mode::Float16 | Mode::Dynamic | Mode::Int8Weights => "Keep layers in float, or ask for a least ratio.",
    }
}

/// Where the quantizer has simulated a figure, the worse of that and the measured one holds.
fn add_figures(report: &mut Report, evidence: &Evidence, mode: Mode) {
    let simulated_ratios = std::mem::take(&mut report.outputs);
    let noises: BTreeMap<_, _> = evidence.outputs.iter().map(|(name, output)| (name.clone(), output.noise)).collect();
    for (name, noise) in noises.iter().filter(|(_, noise)| !noise.is_silent()) {
        let ratio = noise.decibels().min(simulated_ratios.get(name).copied().unwrap_or(f64::INFINITY));
        report.outputs.insert(name.clone(), ratio);
    }
    let remedy = remedy(report, mode);
    report.causes.extend(causes::of_outputs(&noises, &report.outputs, remedy));

    let simulated_agreement = report.top_class;
    report.top_class = evidence.tallies.worst().map(|tally| match simulated_agreement {
        Some(simulated) if simulated.share() < tally.agreement.share() => simulated,
        _ => tally.agreement,
    });
}

/// One measured fact and its grade.
struct Finding {
    grade: Grade,
    /// It starts in lower case, and has no full stop.
    clause: String,
}

struct Grader<'a> {
    report: &'a Report,
    evidence: &'a Evidence,
    top_class: Option<&'a Tally>,
    mode: Mode,
}

fn assessment(grade: Grade, sentence: impl Into<String>) -> Assessment {
    Assessment { grade, sentence: sentence.into() }
}

impl Grader<'_> {
    fn cause(&self, kind: &str) -> Option<&Cause> {
        self.report.causes.iter().find(|cause| cause.kind == kind)
    }

    /// The assessment of a result whose figures are missing, or would mislead.
    fn without_grounds(&self) -> Option<Assessment> {
        if self.cause("nothing").is_some() {
            return Some(assessment(
                Grade::Poor,
                "The result is only a plain conversion, since nothing was quantized.",
            ));
        }
        if self.evidence.outputs.is_empty() {
            return Some(assessment(Grade::Unmeasured, self.why_nothing_ran()));
        }
        // Wrong samples spoil the ranges. In a mode that has none, they only spoil the figures.
        let is_calibrated = self.mode.needs_ranges();
        let grade = if is_calibrated { Grade::Poor } else { Grade::Unmeasured };
        let sentence = match (self.cause("random"), self.cause("scaling")) {
            (Some(_), _) if is_calibrated => {
                "It was calibrated on random inputs, so it will do for timing but not for real inputs."
            }
            (Some(_), _) => "It was tried only on random inputs, which say little of how it does on real ones.",
            (_, Some(_)) if is_calibrated => {
                "It was calibrated on pictures that are not scaled as the model seems to expect, so it is likely to \
                 fail on those that are."
            }
            (_, Some(_)) => "It was tried only on pictures that are not scaled as the model seems to expect.",
            (None, None) if self.cause("range").is_some() => {
                let sentence = "The samples cannot show whether it is good, since they are not scaled as the model \
                                seems to expect its pictures.";
                return Some(assessment(Grade::Unmeasured, sentence));
            }
            (None, None) => return None,
        };
        Some(assessment(grade, sentence))
    }

    fn why_nothing_ran(&self) -> &'static str {
        if self.cause("recipe").is_some() {
            "The recipe fits only some of the layers, and without samples the result was not compared with the original."
        } else if !self.mode.needs_ranges() {
            "Without samples, the result was not compared with the original; give calibration data to find out."
        } else if self.report.method.is_some() {
            "The ranges come from the recipe, and without samples the result was not compared with the original."
        } else {
            "The ranges came with the model, and without samples the result was not compared with the original."
        }
    }

    fn by_figures(&self) -> Assessment {
        let Finding { grade, clause } = self.finding();
        let finding = capitalized(&clause);
        if grade == Grade::Poor {
            return assessment(grade, format!("{finding}, so it cannot stand in for the original."));
        }
        if let Some(likeness) = self.likeness_of_samples() {
            let advice = "check their scaling, and give more varied ones";
            let sentence = format!("The samples cannot show whether it is good, since {likeness}; {advice}.");
            return assessment(Grade::Unmeasured, sentence);
        }
        match self.doubt() {
            Some(doubt) if grade == Grade::Good => assessment(Grade::Fair, format!("{finding}, but {doubt}.")),
            Some(doubt) => assessment(Grade::Fair, format!("{finding}; also, {doubt}.")),
            None if grade == Grade::Good => assessment(grade, format!("{finding}.")),
            None => assessment(grade, format!("{finding}, so try it on your task before you rely on it.")),
        }
    }

    /// The agreement on classes, and the worst output's error where that says more.
    fn finding(&self) -> Finding {
        let of_classes = self.report.top_class.map(|agreement| self.finding_of_classes(agreement));
        match (of_classes, self.finding_of_worst_output()) {
            (Some(classes), Some(output)) if severity(output.grade) > severity(classes.grade) => {
                let conjunction = if classes.grade == Grade::Good { "but" } else { "and" };
                Finding { grade: output.grade, clause: format!("{}, {conjunction} {}", classes.clause, output.clause) }
            }
            (Some(finding), _) | (None, Some(finding)) => finding,
            (None, None) => Finding { grade: Grade::Good, clause: "its outputs are the original's".into() },
        }
    }

    fn finding_of_classes(&self, agreement: Agreement) -> Finding {
        let Agreement { agreed, total } = agreement;
        // One miss among a few samples does not show that a model is poor.
        let grade = match AGREEMENT.grade(agreement.share()) {
            Grade::Poor if total - agreed == 1 => Grade::Fair,
            grade => grade,
        };
        let what = if self.are_classes_certain() { "picks the same class" } else { "has the same highest output" };
        Finding { grade, clause: format!("it {what} as the original on {agreed} of {}", samples(total)) }
    }

    fn are_classes_certain(&self) -> bool {
        self.top_class.is_some_and(|tally| tally.is_certain)
    }

    fn finding_of_worst_output(&self) -> Option<Finding> {
        let positions = 0..self.evidence.outputs.len();
        let findings = positions.filter_map(|position| self.finding_of_output(position));
        let worst = findings.max_by(|(first, first_ratio), (second, second_ratio)| {
            severity(first.grade).cmp(&severity(second.grade)).then(second_ratio.total_cmp(first_ratio))
        });
        worst.map(|(finding, _)| finding)
    }

    /// Also gives the output's ratio. An output with no signal has neither.
    fn finding_of_output(&self, position: usize) -> Option<(Finding, f64)> {
        let (name, output) = &self.evidence.outputs[position];
        let ratio = *self.report.outputs.get(name)?;
        let subject = self.output_called(name);
        let holds_classes = self.top_class.is_some_and(|tally| tally.ranks_classes_in(position));
        let finding = if output.noise.is_of_indices() {
            if holds_classes {
                return None;
            }
            let wrong_share = 10f64.powf(-ratio / 10.0).min(1.0);
            let clause = format!("{subject} differs from the original's in {} of its elements", percent(wrong_share));
            Finding { grade: AGREEMENT.grade(1.0 - wrong_share), clause }
        } else {
            let bounds = if holds_classes { RATIO_OF_SCORES } else { RATIO };
            let clause = format!("{subject} differs from the original's by {}", percent(10f64.powf(-ratio / 20.0)));
            Finding { grade: bounds.grade(ratio), clause }
        };
        Some((finding, ratio))
    }

    /// A name is quoted with escapes, so that the sentence stays one line.
    fn output_called(&self, name: &str) -> String {
        if self.evidence.outputs.len() == 1 { "its output".into() } else { format!("its output {name:?}") }
    }

    /// How the samples are so alike to the source that a model which ignores its input would pass.
    fn likeness_of_samples(&self) -> Option<String> {
        let outputs = || self.evidence.outputs.iter().map(|(_, output)| output);
        if outputs().all(|output| output.noise.is_silent()) {
            return Some("the original's outputs are zero, empty or not finite on all of them".into());
        }
        if outputs().all(|output| output.sample_count > 1 && !output.varies()) {
            return Some("the original's outputs are the same on all of them".into());
        }
        let one_sided = self.one_sided_count().filter(|_| self.are_classes_certain())?;
        Some(format!("the original picks one and the same class on {one_sided}"))
    }

    /// As in "97 of 100 samples", if the source gives nearly all of them one class.
    fn one_sided_count(&self) -> Option<String> {
        let tally = self.top_class?;
        let total = tally.agreement.total;
        let count = tally.commonest_count();
        let is_one_sided = total >= FEWEST_TO_BE_ALIKE && count as f64 >= ONE_SIDED_SHARE * total as f64;
        is_one_sided.then(|| format!("{count} of {}", samples(total)))
    }

    /// The gravest reason not to take good figures at their word.
    fn doubt(&self) -> Option<String> {
        let Report { samples: sample_count, float_bytes, result_bytes, .. } = *self.report;
        let tried = self.report.top_class.map_or(0, |agreement| agreement.total).max(sample_count);
        // A mix of precisions is as large as it was asked to be.
        let is_hardly_smaller = self.report.max_bytes.is_none()
            && float_bytes >= LEAST_JUDGED_BYTES
            && result_bytes as f64 > LARGEST_USEFUL_SHARE * float_bytes as f64;
        if tried < FEWEST_SAMPLES {
            Some(format!("it takes at least {FEWEST_SAMPLES} samples to tell, and there {}", were_only(tried)))
        } else if let Some(doubt) = self.evidence.outputs.iter().find_map(|(name, output)| self.doubt_of(name, output))
        {
            Some(doubt)
        } else if let Some(one_sided) = self.one_sided_count() {
            Some(format!("one output is the highest on {one_sided}, so if those are classes, only one was tried"))
        } else if self.cause("quantized").is_some() {
            Some("the original was itself quantized, and what that lost is not measured".into())
        } else if self.cause("weights").is_some() {
            Some("most of its weights were not quantized".into())
        } else if is_hardly_smaller {
            Some("the file is little or no smaller than without quantizing".into())
        } else {
            None
        }
    }

    fn doubt_of(&self, name: &str, output: &Deviation) -> Option<String> {
        let subject = self.output_called(name);
        if output.noise.is_silent() {
            return Some(format!("{subject} is zero, empty or not finite on every sample, and so was not tried"));
        }
        let is_drowned = output.decibels_of_variation()? < LEAST_USEFUL;
        is_drowned.then(|| format!("{subject} varies so little between samples that the error hides much of that"))
    }
}

fn severity(grade: Grade) -> u8 {
    match grade {
        Grade::Good | Grade::Unmeasured => 0,
        Grade::Fair => 1,
        Grade::Poor => 2,
    }
}

fn samples(count: usize) -> String {
    if count == 1 { "1 sample".into() } else { format!("{count} samples") }
}

fn were_only(count: usize) -> String {
    if count == 1 { "was only 1".into() } else { format!("were only {count}") }
}

fn percent(share: f64) -> String {
    match 100.0 * share {
        percent if percent < 0.1 => "less than 0.1%".into(),
        percent if percent < 10.0 => format!("{percent:.1}%"),
        percent if percent <= 100.0 => format!("{percent:.0}%"),
        _ => "more than 100%".into(),
    }
}

/// Each clause starts with one of our own words, and so with an ASCII letter.
fn capitalized(clause: &str) -> String {
    clause[..1].to_ascii_uppercase() + &clause[1..]
}
