//! ONNX export: **probe** the model, **translate** its recording, and write the file.

mod activations;
mod batch;
mod builder;
mod elementwise;
mod probe;
mod proto;
mod scales;
mod structure;
mod translate;
mod weights;
mod windows;

pub(crate) use builder::Value;
pub(crate) use elementwise::Formulas;
pub(crate) use proto::Attribute;

use crate::error::bail;
use crate::{Result, Tensor, io};
use probe::Probe;
use prost::Message;
use std::collections::BTreeSet;
use std::path::Path;
use translate::Translation;

/// The settings of an ONNX export.
///
/// ```
/// use fusegrad::{export::Onnx, prelude::*};
///
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("model.onnx");
/// let device = Device::cpu();
/// let weights = Tensor::randn([8, 4], DType::F32, &device);
/// let example = Tensor::zeros([2, 8], DType::F32, &device);
/// let model = |x: &Tensor| x.matmul(&((&weights / 0.25).round().clamp(-8, 7) * 0.25));
/// let summary = Onnx::new().save(&path, |[x]| model(x), [&example])?;
/// assert_eq!(summary.quantized_weights, 1);
/// # Ok::<(), fusegrad::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Onnx {
    input_names: Option<Vec<String>>,
    output_names: Option<Vec<String>>,
    has_fixed_batch: bool,
    has_exact_ties: bool,
}

/// What [`Onnx::save`] wrote.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OnnxSummary {
    /// The constants that are stored as integer codes.
    pub quantized_weights: usize,
    /// The pairs of QuantizeLinear and DequantizeLinear.
    pub quantized_activations: usize,
    /// Why the file takes only the examples' batch size; `None` if it takes any.
    pub fixed_batch: Option<String>,
}

/// What a model may return: a tensor, an array or `Vec` of them, or one of those in a `Result`.
pub trait Outputs {
    /// The tensors, in order.
    fn into_tensors(self) -> Result<Vec<Tensor>>;
}

impl Outputs for Tensor {
    fn into_tensors(self) -> Result<Vec<Tensor>> {
        Ok(vec![self])
    }
}

impl<const N: usize> Outputs for [Tensor; N] {
    fn into_tensors(self) -> Result<Vec<Tensor>> {
        Ok(self.into())
    }
}

impl Outputs for Vec<Tensor> {
    fn into_tensors(self) -> Result<Vec<Tensor>> {
        Ok(self)
    }
}

impl<T: Outputs> Outputs for Result<T> {
    fn into_tensors(self) -> Result<Vec<Tensor>> {
        self?.into_tensors()
    }
}

impl Onnx {
    /// The defaults: any batch size if the model allows it, and plain QuantizeLinear.
    pub fn new() -> Self {
        Self::default()
    }

    /// Names the inputs. Otherwise one is `input`, and several are `input_0`, `input_1` and so on.
    pub fn input_names(self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { input_names: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Names the outputs. Otherwise they are `output`, or `output_0` and so on.
    pub fn output_names(self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { output_names: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Keeps the examples' shapes, and never calls the model with others.
    pub fn fixed_batch(self) -> Self {
        Self { has_fixed_batch: true, ..self }
    }

    /// Rounds activations before QuantizeLinear, at the cost of three ops each. That op divides by
    /// the scale, so next to a tie it can give another code than a product with the reciprocal.
    pub fn exact_ties(self) -> Self {
        Self { has_exact_ties: true, ..self }
    }

    /// Writes `model` to a file, which is replaced whole or not at all.
    ///
    /// The model is called up to four times: on `examples`, on other values, and on two other batch
    /// sizes. What does not depend on its inputs is evaluated and stored.
    pub fn save<const N: usize, O: Outputs>(
        &self,
        path: impl AsRef<Path>,
        mut model: impl FnMut([&Tensor; N]) -> O,
        examples: [&Tensor; N],
    ) -> Result<OnnxSummary> {
        let path = path.as_ref();
        let model = &mut |inputs: &[Tensor]| {
            model(std::array::from_fn(|position| &inputs[position])).into_tensors()
        };
        io::saving(path, || {
            let (bytes, summary) = self.encode(Probe { model, examples: &examples })?;
            io::replace(path, &bytes)?;
            Ok(summary)
        })
    }

    fn encode(&self, mut probe: Probe) -> Result<(Vec<u8>, OnnxSummary)> {
        let (recording, fixed_sizes) = probe.fixed()?;
        let inputs = names("input", &self.input_names, probe.examples.len())?;
        let outputs = names("output", &self.output_names, recording.outputs.len())?;
        let mut taken = BTreeSet::new();
        if let Some(name) = inputs.iter().chain(&outputs).find(|&name| !taken.insert(name)) {
            bail!(Argument, "the name {name:?} is given twice");
        }
        let (sizes, fixed_batch) = match (!self.has_fixed_batch).then(|| probe.dynamic(&recording))
        {
            Some(Ok(sizes)) => (sizes, None),
            Some(Err(cause)) => (fixed_sizes, Some(format!("at other batch sizes, {cause}"))),
            None => (fixed_sizes, Some("a fixed batch was asked for".into())),
        };

        let translation = Translation::new(&recording, &sizes, self.has_exact_ties)?;
        let model = proto::Model {
            ir_version: proto::IR_VERSION,
            producer_name: env!("CARGO_PKG_NAME").into(),
            producer_version: env!("CARGO_PKG_VERSION").into(),
            graph: translation.graph(&inputs, &outputs)?,
            opset_import: vec![proto::OperatorSet { domain: String::new(), version: proto::OPSET }],
        };
        if i32::try_from(model.encoded_len()).is_err() {
            bail!(Argument, "the model takes {} bytes, but ONNX holds 2 GiB", model.encoded_len());
        }
        let summary = OnnxSummary {
            quantized_weights: translation.quantized_weights(),
            quantized_activations: translation.quantized_activations(),
            fixed_batch,
        };
        Ok((model.encode_to_vec(), summary))
    }
}

fn names(role: &str, given: &Option<Vec<String>>, count: usize) -> Result<Vec<String>> {
    let Some(names) = given else {
        let name = |nth| if count == 1 { role.into() } else { format!("{role}_{nth}") };
        return Ok((0..count).map(name).collect());
    };
    if names.len() != count {
        bail!(Argument, "there are {} names for {count} {role}s", names.len());
    }
    if let Some(name) = names.iter().find(|name| name.is_empty() || name.starts_with('_')) {
        bail!(Argument, "the {role} name {name:?} is empty or starts with an underscore");
    }
    Ok(names.clone())
}
