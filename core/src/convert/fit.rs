//! Holds a model, or the file that it converts to, against a device's profile.

use std::collections::HashSet;
use std::sync::Arc;

use tensorlathe_files::Files;
use tensorlathe_format::draft::Outline;
use tensorlathe_format::{Judgement, NodeVerdict, Profile, TargetOption};
use tensorlathe_ir::{Error, Result, refusal};
use tensorlathe_passes::Pipeline;

use super::ConvertOptions;
use super::origins::Origins;
use crate::formats::TargetListing;
use crate::model::{Fit, Misfit, Model, OpenOptions};

/// How many causes for falling back a conversion warns of. Its report has all.
const CAUSES_TOLD: usize = 8;

impl ConvertOptions {
    /// The defaults for the format that a profile's runtime runs.
    pub fn for_profile(profile: Profile) -> Result<Self> {
        let target = TargetListing::all().into_iter().find(|target| target.options.contains(&TargetOption::Profile));
        let Some(target) = target else { unsupported!("this build cannot write files for {}", profile.runtime()) };
        Ok(Self { profile: Some(profile), ..Self::new(target.format) })
    }
}

impl Model {
    /// What the runtime of the options' profile would do with this model.
    ///
    /// A file of the target's format is judged as it stands. Of any other model, and of one that has been cut or given
    /// other shapes, the conversion is laid out and judged, with no weight computed.
    #[inline(never)]
    pub fn fit(&self, options: &ConvertOptions) -> Result<Fit> {
        let Some(profile) = options.profile else { return Err(bad_option!("no profile is chosen")) };
        if options.to == self.format() && self.has_stored_ports() {
            let judgement = options.to.required_target()?.judge(&self.source, &self.lowered, profile)?;
            return Ok(fit_of(self, judgement, profile, None));
        }
        let judge_conversion = || {
            let pipeline = &Pipeline { reports: false, ..options.plain_pipeline() };
            let (lowered, graph) = self.prepared(options, pipeline)?;
            let mut files = Files::default();
            let drafts = self.drafts(&graph, &self.conversion(&lowered, options, pipeline), options, None)?;
            for draft in drafts.into_iter().take(1) {
                files.add(&self.result_name(options, None)?, Arc::new(Outline(Arc::new(draft))));
            }
            let mut fit = self.fit_of_result(&Self::open(&files, &OpenOptions::default())?, profile)?;
            // Of the conversion's warnings, those that name the runtime tell what was changed for it.
            let changes = pipeline.warnings.take().into_iter().filter(|warning| warning.contains(profile.runtime()));
            fit.notes.extend(changes.map(|warning| format!("In that conversion, {warning}.")));
            Ok(fit)
        };
        judge_conversion().map_err(|error| self.cannot("convert", options.to, error))
    }

    /// Refuses a result that its profile's runtime would not run, and warns of what a delegate would leave.
    #[inline(never)]
    pub(super) fn held_to_profile(&self, mut result: Self, profile: Profile) -> Result<Self> {
        let fit = self.fit_of_result(&result, profile)?;
        result.conversion_warnings.extend(warnings_of(&fit)?);
        for entry in &self.further_entries {
            let written = result.edited(&OpenOptions { signature: Some(entry.key().into()), ..Default::default() })?;
            let place = format!("the signature \"{}\"", entry.key());
            let warnings =
                warnings_of(&entry.fit_of_result(&written, profile)?).map_err(|error| error.within(&place))?;
            result.conversion_warnings.extend(warnings.iter().map(|warning| format!("in {place}, {warning}")));
        }
        Ok(Self { conversion_fit: Some(Arc::new(fit)), ..result })
    }

    fn fit_of_result(&self, result: &Self, profile: Profile) -> Result<Fit> {
        let judgement = result.format().required_target()?.judge(&result.source, &result.lowered, profile)?;
        Ok(fit_of(result, judgement, profile, Some(Origins::new(self, result))))
    }
}

/// `file` is the model that was judged. It is a conversion if there are `origins`.
fn fit_of(file: &Model, judgement: Judgement, profile: Profile, origins: Option<Origins>) -> Fit {
    let Judgement { verdicts, partitions, basis, notes } = judgement;
    let mut nodes = Vec::new();
    let mut ops = 0;
    for (node, verdict) in file.source.graph.nodes.iter().zip(verdicts).filter(|(node, _)| node.role.is_shown()) {
        ops += 1;
        let is_refused = matches!(verdict, NodeVerdict::Refused(_));
        if let NodeVerdict::Refused(cause) | NodeVerdict::FallsBack(cause) = verdict {
            let name = origins.as_ref().map_or_else(|| node.name.clone(), |origins| origins.name_of(node));
            nodes.push(Misfit { node: name, merged: vec![], op: node.shown_op().into(), is_refused, cause });
        }
    }
    let taken = ops - nodes.len();
    let refused = nodes.iter().filter(|node| node.is_refused).count();
    // Each turn of an unrolled loop has the same nodes.
    let mut seen = HashSet::new();
    nodes.retain(|node| seen.insert(node.clone()));
    let is_of_conversion = origins.is_some();
    if let Some(mut origins) = origins {
        for misfit in &mut nodes {
            misfit.merged = origins.claim_merged(&misfit.node);
        }
    }
    let basis = basis.into();
    let fit =
        Fit { profile, is_of_conversion, ops, taken, refused, partitions, summary: String::new(), nodes, notes, basis };
    Fit { summary: summary_of(&fit), ..fit }
}

fn summary_of(&Fit { profile, is_of_conversion, ops, taken, refused, partitions, .. }: &Fit) -> String {
    let counted = |count: usize, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let file = if is_of_conversion { "converted file" } else { "file" };
    let share = if taken == ops { "all".into() } else { taken.to_string() };
    let mut summary = format!("{} takes {share} of the {file}'s {}", profile.runtime(), counted(ops, "op"));
    summary[..1].make_ascii_uppercase();
    if profile != Profile::Micro && taken > 0 {
        summary += &format!(", in {}", counted(partitions, "partition"));
    }
    match ops - taken - refused {
        0 => {}
        left => summary += &format!(", and leaves {left} to the CPU"),
    }
    if refused > 0 {
        summary += &format!(". The file will not run, because of {}", counted(refused, "op"));
    }
    summary + "."
}

/// A warning for each cause that ops fall back for, or else an error that lists the nodes that are refused.
fn warnings_of(fit: &Fit) -> Result<Vec<String>> {
    let refused = fit.nodes.iter().filter(|node| node.is_refused);
    let errors: Vec<(&Misfit, Error)> = refused.map(|node| (node, Error::unsupported(&node.cause))).collect();
    if let Some(error) = refusal::summarize(errors.iter().map(|(node, error)| (&*node.op, &*node.node, error))) {
        return Err(error);
    }
    if fit.taken == 0 && fit.ops > 0 {
        let advice = if fit.profile == Profile::EthosU { "; it needs a model that is quantized to int8" } else { "" };
        return Ok(vec![format!("{} takes none of the ops{advice}", fit.profile.runtime())]);
    }

    let mut groups = Vec::<(&Misfit, usize)>::new();
    for node in &fit.nodes {
        match groups.iter_mut().find(|(first, _)| first.op == node.op && first.cause == node.cause) {
            Some((_, others)) => *others += 1,
            None => groups.push((node, 0)),
        }
    }
    let warning = |&(Misfit { node, op, cause, .. }, others): &(&Misfit, usize)| {
        let more = if others == 0 { String::new() } else { format!(" and {others} more") };
        format!("{op} at \"{node}\"{more} is left to the CPU: {cause}")
    };
    let mut warnings: Vec<String> = groups.iter().take(CAUSES_TOLD).map(warning).collect();
    if groups.len() > CAUSES_TOLD {
        warnings.push(format!("{} more kinds of op are left to the CPU", groups.len() - CAUSES_TOLD));
    }
    Ok(warnings)
}
