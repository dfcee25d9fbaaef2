//! What runs: the public trait, finding checkpoints, candle's model families, and ONNX files.

mod builtin;
mod checkpoint;
mod config;
pub mod families;
mod generated;
mod hub;
pub mod onnx;
mod resolve;

use std::path::Path;

use candle_core::{DType, Device, Result, Tensor};
use candle_nn::{VarBuilder, VarMap};

use crate::run::{BuiltInEntry, Catalogue, FamilyEntry, Input, Precision};
use builtin::BUILT_IN;
pub use resolve::{Found, find};

/// A candle model, or a training step, that batchfit can tune.
///
/// Each probe loads it afresh in a process of its own, then calls [`input`](Self::input) and
/// [`run`](Self::run) in turn, at least twice.
pub trait Workload: Sized {
    /// Builds the model on `setup.device()`.
    fn load(setup: &Setup) -> Result<Self>;

    /// Makes one batch of input on the CPU. batchfit moves it to the device, and times both steps
    /// apart from the pass.
    fn input(&mut self, batch: usize) -> Result<Vec<Tensor>>;

    /// Runs one batch. The result is only checked for being finite.
    fn run(&mut self, input: &[Tensor]) -> Result<Tensor>;
}

/// Where and how a [`Workload`] is to be loaded.
#[derive(Clone, Debug)]
pub struct Setup {
    pub(crate) device: Device,
    pub(crate) input: Input,
    /// Weights are to be zeros that were never written.
    pub(crate) hollow: bool,
    pub(crate) observer: Observer,
}

/// How a workload tells the census what only it knows.
#[derive(Clone, Copy, Debug)]
pub struct Observer {
    pub weight: fn(&str, &Tensor),
    /// Every tensor that the pass has made and still holds is cache.
    pub cache: fn(),
}

impl Setup {
    /// The device that `--device` chose.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The precision that `--dtype` chose; `f32` by default.
    pub fn dtype(&self) -> DType {
        dtype(&self.input)
    }

    /// The value of `--seq-len`, if it was given.
    pub fn seq_len(&self) -> Option<usize> {
        self.input.seq_len.map(|tokens| tokens as usize)
    }

    /// The value of `--image-size`, if it was given.
    pub fn image_size(&self) -> Option<usize> {
        self.input.image_size.map(|side| side as usize)
    }

    /// Weights from safetensors files, read one tensor at a time and named in the allocation report.
    pub fn weights(&self, files: &[impl AsRef<Path>]) -> Result<VarBuilder<'static>> {
        let checkpoint = checkpoint::Checkpoint::open(files).map_err(candle_core::Error::msg)?;
        Ok(checkpoint.builder(self, str::to_owned))
    }

    /// Weights made up for any name and shape. They take the same memory as real ones.
    pub fn generated_weights(&self) -> VarBuilder<'static> {
        generated::builder(self, false)
    }

    /// Names trainable variables, so that the allocation report can name their layers.
    /// Call it once the model is built.
    pub fn name_variables(&self, variables: &VarMap) {
        for (name, variable) in variables.data().lock().iter().flat_map(|variables| variables.iter()) {
            (self.observer.weight)(name, variable.as_tensor());
        }
    }
}

pub fn catalogue() -> Catalogue {
    let family =
        |family: &families::Family| FamilyEntry { name: family.title, model_types: family.types, pass: family.pass };
    Catalogue {
        built_in: BUILT_IN.iter().map(|model| BuiltInEntry { name: model.name, about: model.about }).collect(),
        families: families::FAMILIES.iter().map(family).collect(),
    }
}

pub fn dtype(input: &Input) -> DType {
    match input.dtype.unwrap_or_default() {
        Precision::F32 => DType::F32,
        Precision::F16 => DType::F16,
        Precision::Bf16 => DType::BF16,
    }
}

/// A loaded workload, whatever its type.
pub trait Loaded {
    fn input(&mut self, batch: usize) -> Result<Vec<Tensor>>;
    fn run(&mut self, input: &[Tensor]) -> Result<Tensor>;
}

impl<W: Workload> Loaded for W {
    fn input(&mut self, batch: usize) -> Result<Vec<Tensor>> {
        Workload::input(self, batch)
    }

    fn run(&mut self, input: &[Tensor]) -> Result<Tensor> {
        Workload::run(self, input)
    }
}

/// Loads the type that a program was built around.
pub type Loader = fn(&Setup) -> Result<Box<dyn Loaded>>;
