//! Says what a divergence comes to, given how much rounding can explain.

use tensorlathe_core::{DType, Model, Verdict};
use tensorlathe_ir::Constant;

use super::report::{Grade, Report};

/// Mean divergences, in nats. Sums in another order give about 1e-10, and arithmetic in `float16` up to 1e-4.
const MOST_OF_SAME: f64 = 1e-5;
const MOST_OF_HALVES: f64 = 1e-3;
/// 8-bit weights stay under this, and the 4-bit weights of large models under the next.
const MOST_OF_CLOSE: f64 = 0.01;
const MOST_OF_CHANGED: f64 = 0.2;
/// A mean can hide one token. None may diverge by more than so many times what the mean is allowed.
const WORST_TOKEN_FACTOR: f64 = 100.0;
/// Smaller constants are scales, biases and sizes.
const SMALLEST_MATRIX: u64 = 1024;

/// The coarsest rounding that lies between two models.
#[derive(Clone, Copy)]
pub enum Rounding {
    None,
    Float16,
    /// Quantized weights, or `bfloat16` ones, which have only 8 bits of precision.
    FewBits,
}

/// Whether a tenth or more of a model's weights are of some kind.
fn has_many(model: &Model, is_of_kind: &dyn Fn(&Constant) -> bool) -> bool {
    let constants = model.source.graph.values.iter().filter_map(|value| value.constant.as_ref());
    let matrices =
        constants.filter(|constant| constant.count() >= SMALLEST_MATRIX && constant.splat_element().is_none());
    let of_kind: u64 = matrices.clone().filter(|constant| is_of_kind(constant)).map(Constant::count).sum();
    of_kind > 0 && 10 * of_kind >= matrices.map(Constant::count).sum()
}

impl Rounding {
    pub fn between(source: &Model, result: &Model) -> Self {
        let is_quantized =
            |constant: &Constant| constant.stored_bytes() < 2 * constant.count() && constant.dtype() != DType::Bool;
        let either =
            |is_of_kind: &dyn Fn(&Constant) -> bool| has_many(source, is_of_kind) || has_many(result, is_of_kind);
        let is_bfloat16 = |constant: &Constant| constant.dtype() == DType::BF16;
        // Even the same quantized weights give other sums in a kernel that rounds its input too.
        if either(&is_quantized) || (has_many(result, &is_bfloat16) && !has_many(source, &is_bfloat16)) {
            Self::FewBits
        } else if either(&|constant| constant.dtype() == DType::F16) {
            Self::Float16
        } else {
            Self::None
        }
    }

    /// The grade that the report's figures alone give.
    pub fn grade(self, report: &Report) -> Grade {
        let worst = report.tokens.iter().map(|position| f64::from(position.divergence)).fold(0.0, f64::max);
        let is_within = |most: f64| report.mean_divergence <= most && worst <= most * WORST_TOKEN_FACTOR;
        match self {
            _ if is_within(MOST_OF_SAME) => Grade::Same,
            Self::Float16 if is_within(MOST_OF_HALVES) => Grade::Close,
            Self::None | Self::Float16 => Grade::Wrong,
            Self::FewBits if is_within(MOST_OF_CLOSE) => Grade::Close,
            Self::FewBits if report.mean_divergence <= MOST_OF_CHANGED => Grade::Changed,
            Self::FewBits => Grade::Damaged,
        }
    }

    /// Gives the report its verdict. A `fault` makes the result wrong, whatever the figures are.
    pub fn conclude(self, report: &mut Report, fault: Option<String>) {
        report.grade = if fault.is_some() { Grade::Wrong } else { self.grade(report) };
        report.passed = report.grade.passes();
        report.verdict = if report.passed { Verdict::Agree } else { Verdict::Differ };
        let parted = report.tokens.iter().filter(|position| position.parts).count();
        let figure = format!("the most likely token is another at {parted} of {} places", report.scored_tokens);
        report.sentence = match (report.grade, fault) {
            (_, Some(fault)) => format!("The result is wrong: {fault}."),
            (Grade::Same, _) => "The models agree.".into(),
            (Grade::Close, _) => format!("The models agree but for rounding: {figure}."),
            (Grade::Changed, _) => format!("The rounded model differs noticeably: {figure}."),
            (Grade::Damaged, _) => format!("The rounded model differs much: {figure}."),
            (Grade::Wrong, _) => format!("The result is wrong, since no rounding explains its divergence: {figure}."),
        };
    }
}
