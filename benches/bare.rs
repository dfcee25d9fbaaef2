//! MiniLM in a bare candle program, with no meter. It prints the median seconds of a pass at batch 8.

use std::time::Instant;

use candle_core::{DType, Device, Result, Tensor};
use candle_nn::{VarBuilder, VarMap};
use candle_transformers::models::bert::{BertModel, Config};

fn main() -> Result<()> {
    let config: Config = serde_json::from_value(serde_json::json!({
        "vocab_size": 30522, "hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 12,
        "intermediate_size": 1536, "max_position_embeddings": 512, "hidden_act": "gelu", "hidden_dropout_prob": 0.1,
        "type_vocab_size": 2, "initializer_range": 0.02, "layer_norm_eps": 1e-12, "pad_token_id": 0,
    }))
    .map_err(candle_core::Error::wrap)?;
    // Variables would record a graph, so the model is built again from plain copies of them.
    let variables = VarMap::new();
    BertModel::load(VarBuilder::from_varmap(&variables, DType::F32, &Device::Cpu), &config)?;
    let weights = variables
        .data()
        .lock()
        .iter()
        .flat_map(|all| all.iter())
        .map(|(name, weight)| (name.clone(), weight.as_detached_tensor()))
        .collect();
    let model = BertModel::load(VarBuilder::from_tensors(weights, DType::F32, &Device::Cpu), &config)?;
    let tokens = Tensor::arange(4u32, 4 + 8 * 128, &Device::Cpu)?.reshape((8, 128))?;
    let (types, mask) = (tokens.zeros_like()?, tokens.ones_like()?);
    let mut seconds = Vec::new();
    let begun = Instant::now();
    while begun.elapsed().as_secs() < 5 || seconds.len() < 3 {
        let start = Instant::now();
        model.forward(&tokens, &types, Some(&mask))?;
        seconds.push(start.elapsed().as_secs_f64());
    }
    seconds[1..].sort_by(f64::total_cmp);
    println!("{}", seconds[1 + (seconds.len() - 1) / 2]);
    Ok(())
}
