//! Tunes a network of your own.
//!
//!     cargo run --release --example custom_network -- tune --memory 256MiB

use batchfit::{Setup, Workload};
use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::{Embedding, Linear};

const VOCABULARY: usize = 8000;
const WIDTH: usize = 64;
const HIDDEN: usize = 1024;

/// Sorts a text into one of ten classes.
struct Classifier {
    embedding: Embedding,
    hidden: Linear,
    head: Linear,
    tokens: usize,
}

impl Workload for Classifier {
    fn load(setup: &Setup) -> Result<Self> {
        // For a real checkpoint: setup.weights(&["model.safetensors"])?
        let weights = setup.generated_weights();
        Ok(Self {
            embedding: candle_nn::embedding(VOCABULARY, WIDTH, weights.pp("embedding"))?,
            hidden: candle_nn::linear(WIDTH, HIDDEN, weights.pp("hidden"))?,
            head: candle_nn::linear(HIDDEN, 10, weights.pp("head"))?,
            tokens: setup.seq_len().unwrap_or(256),
        })
    }

    fn input(&mut self, batch: usize) -> Result<Vec<Tensor>> {
        Ok(vec![Tensor::ones((batch, self.tokens), DType::U32, &Device::Cpu)?])
    }

    fn run(&mut self, input: &[Tensor]) -> Result<Tensor> {
        let features = self.hidden.forward(&self.embedding.forward(&input[0])?)?.relu()?;
        self.head.forward(&features)?.mean(1)
    }
}

batchfit::install!();

fn main() -> std::process::ExitCode {
    batchfit::run::<Classifier>()
}
