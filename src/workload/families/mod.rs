//! The model families, each a stock candle-transformers model, since that is the code people deploy.

mod bert;
mod distilbert;
mod gemma;
mod llama;
mod mistral;
mod modernbert;
mod phi3;
mod qwen2;
mod qwen3;
mod resnet;
mod roberta;
mod runner;
mod t5;
mod takes;
mod vit;
mod whisper;

use std::path::PathBuf;

use candle_core::Result;
use candle_nn::VarBuilder;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::checkpoint::Checkpoint;
use super::{Loaded, Setup, generated};
use crate::run::bad_input;
use takes::Takes;

pub const FAMILIES: &[Family] = &[
    bert::FAMILY,
    distilbert::FAMILY,
    roberta::FAMILY,
    modernbert::FAMILY,
    resnet::FAMILY,
    vit::FAMILY,
    whisper::FAMILY,
    t5::FAMILY,
    llama::FAMILY,
    qwen2::FAMILY,
    qwen3::FAMILY,
    mistral::FAMILY,
    gemma::FAMILY,
    phi3::FAMILY,
];

pub struct Family {
    pub title: &'static str,
    /// Values of `model_type`, or of timm's `architecture`.
    pub types: &'static [&'static str],
    /// What one pass does.
    pub pass: &'static str,
    /// Checks a configuration, and says what input it takes.
    pub takes: fn(&Value) -> Result<Takes>,
    load: fn(Source) -> Result<Box<dyn Loaded>>,
}

pub fn recognise(name: &str, config: &Value) -> crate::run::Result<&'static Family> {
    let kind = config["model_type"].as_str().or(config["architecture"].as_str());
    let problem = match (kind, FAMILIES.iter().find(|family| kind.is_some_and(|kind| family.types.contains(&kind)))) {
        _ if config.get("quantization_config").is_some() => {
            "is quantised, which candle's stock models cannot load".to_owned()
        }
        (_, Some(family)) => return Ok(family),
        (Some(kind), None) => format!("is a `{kind}` model, which batchfit cannot run on candle"),
        (None, None) => "has no `model_type` in its configuration".to_owned(),
    };
    Err(bad_input!(
        "{name} {problem}. Supported: {}.\nFor any other model, export it to ONNX (batchfit tune model.onnx), \
         or wrap your own script (batchfit tune -- python predict.py --batch-size {{batch}})",
        FAMILIES.iter().map(|family| family.title).collect::<Vec<_>>().join(", ")
    ))
}

pub fn load(title: &str, config: &Value, files: &[PathBuf], setup: &Setup) -> Result<Box<dyn Loaded>> {
    let Some(family) = FAMILIES.iter().find(|family| family.title == title) else {
        candle_core::bail!("unknown family {title}")
    };
    let checkpoint =
        (!files.is_empty()).then(|| Checkpoint::open(files)).transpose().map_err(candle_core::Error::msg)?;
    (family.load)(Source { config, setup, checkpoint })
}

/// What a family loads from.
struct Source<'a> {
    config: &'a Value,
    setup: &'a Setup,
    /// `None` for generated weights.
    checkpoint: Option<Checkpoint>,
}

impl Source<'_> {
    /// The weights, whether or not the checkpoint has the `prefix` that a model with a head adds.
    fn weights(&mut self, prefix: &'static str) -> VarBuilder<'static> {
        let prefixed = self.has_prefix(prefix);
        self.renamed_weights(move |name| match (prefixed, name.strip_prefix(prefix)) {
            (true, None) if !name.starts_with("lm_head") && !name.starts_with("classifier") => {
                format!("{prefix}{name}")
            }
            (false, Some(bare)) => bare.to_owned(),
            _ => name.to_owned(),
        })
    }

    fn has_prefix(&self, prefix: &str) -> bool {
        self.checkpoint.as_ref().is_some_and(|checkpoint| checkpoint.has_prefix(prefix))
    }

    fn renamed_weights(&mut self, rename: impl Fn(&str) -> String + Send + Sync + 'static) -> VarBuilder<'static> {
        match self.checkpoint.take() {
            Some(checkpoint) => checkpoint.builder(self.setup, rename),
            None => generated::builder(self.setup, self.config["tie_word_embeddings"] == true),
        }
    }
}

/// Reads candle's configuration type. `defaults` are transformers' values for fields that files omit.
fn parse<T: DeserializeOwned>(config: &Value, mut defaults: Value) -> Result<T> {
    for (name, value) in config.as_object().into_iter().flatten() {
        let size = ["_size", "_heads", "_layers", "_embeddings", "_dim"].iter().any(|ending| name.ends_with(ending));
        if size
            && (value.is_number() || value.is_string())
            && value.as_u64().is_none_or(|count| count > u32::MAX.into() || count == 0 && name.ends_with("_heads"))
        {
            candle_core::bail!("`{name}` is {value}, and should be a whole number of sensible size");
        }
        defaults[name] = value.clone();
    }
    serde_json::from_value(defaults).map_err(candle_core::Error::msg)
}

/// A size that the configuration must give.
fn number(config: &Value, name: &str) -> Result<usize> {
    config[name]
        .as_u64()
        .map(|value| value as usize)
        .ok_or_else(|| candle_core::Error::msg(format!("missing field `{name}`")))
}
