//! Finds what a network gives: by its class in `config.json`, or by the modules that sentence-transformers lists.

use serde_json::Value;
use tensorlathe_architectures::{Architecture, Head, Pooling};
use tensorlathe_files::File;
use tensorlathe_format::ModelFiles;
use tensorlathe_ir::Result;

use crate::config::{Config, is_among, read_fields, read_json, refusal};

const MOST_LABELS: usize = 1 << 20;

/// Each way to pool, with its name and the flag that older folders have for it.
const POOLINGS: [(Pooling, &str, &str); 5] = [
    (Pooling::First, "cls", "pooling_mode_cls_token"),
    (Pooling::Last, "lasttoken", "pooling_mode_lasttoken"),
    (Pooling::Mean, "mean", "pooling_mode_mean_tokens"),
    (Pooling::Max, "max", "pooling_mode_max_tokens"),
    (Pooling::RootMean, "mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"),
];

pub fn read(config: &Config, architecture: &Architecture, files: &ModelFiles) -> Result<Head> {
    let classes = config.texts("architectures")?.unwrap_or_default();
    let class = classes.first().copied().unwrap_or_default();
    let labels = labels(config)?;
    let is_class = |patterns| class.is_empty() || is_among(patterns, class);
    match architecture.is_decoder {
        true if is_class("*ForCausalLM *LMHeadModel") => Ok(Head::Logits),
        // The weights of the heads that only serve pretraining are reported as unused.
        false if is_class("*Model *ForMaskedLM *ForPreTraining") => match files.side_file("modules.json") {
            Ok(modules) => embedding(&modules, files).map_err(|error| error.within("modules.json")),
            Err(_) => Ok(Head::Features),
        },
        false if is_class("*ForSequenceClassification") => Ok(Head::SequenceClasses(labels)),
        false if is_class("*ForTokenClassification") => Ok(Head::TokenClasses(labels)),
        _ => Err(refusal("architectures", &class.into())),
    }
}

fn labels(config: &Config) -> Result<Vec<String>> {
    let named = config.object("id2label")?;
    let count = config.size("num_labels")?;
    let count = named.map(|named| named.len()).or(count).unwrap_or(2);
    ensure_limit!(count <= MOST_LABELS, "its {count} labels are past the limit of {MOST_LABELS}");
    let label = |id: usize| match named.and_then(|named| named.get(&id.to_string())?.as_str()) {
        Some(label) => label.to_string(),
        None => format!("LABEL_{id}"),
    };
    Ok((0..count).map(label).collect())
}

fn embedding(modules: &File, files: &ModelFiles) -> Result<Head> {
    let mut head = Head::Features;
    for module in read_json(modules)?.as_array().into_iter().flatten() {
        let class = module["type"].as_str().unwrap_or_default();
        head = match (class.rsplit('.').next(), head) {
            (Some("Transformer"), Head::Features) => Head::Features,
            (Some("Pooling"), Head::Features) => {
                let path = format!("{}/config.json", module["path"].as_str().unwrap_or_default());
                let file = files.side_file(&path)?;
                // A side file is also found by its name alone, which the model's configuration shares.
                ensure!(
                    file.path != files.main.path,
                    "{path} is missing; open the model together with its whole folder"
                );
                Head::Embedding { pooling: pooling(&file)?, has_unit_length: false }
            }
            (Some("Normalize"), Head::Embedding { pooling, .. }) => Head::Embedding { pooling, has_unit_length: true },
            _ => unsupported!("the module {class} is not supported"),
        };
    }
    Ok(head)
}

fn pooling(file: &File) -> Result<Pooling> {
    let config = Config::new(read_fields(file)?, None);
    let mode = config.text("pooling_mode")?;
    let mut chosen = vec![];
    for (pooling, name, flag) in POOLINGS {
        if config.is_on(flag)? || mode == Some(name) {
            chosen.push(pooling);
        }
    }
    config.refuse_rest(|key, value| {
        *value == Value::Bool(false) || is_among("*embedding_dimension include_prompt", key)
    })?;
    match chosen[..] {
        [pooling] => Ok(pooling),
        [] => Err(refusal("pooling_mode", &mode.into())),
        _ => unsupported!("several ways of pooling at once are not supported"),
    }
}
