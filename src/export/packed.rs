//! Packed export: bit-packed codes with their scales, in a safetensors file.

use super::bits;
use super::codes::{Coded, extent, integers};
use super::constants::{Constants, all};
use super::recording::Recording;
use crate::error::bail;
use crate::io::{self, Metadata, Tensors, about, failure};
use crate::tensor::shape;
use crate::{DType, Device, Result, Tensor, eval};
use fusegrad_fusion::{Kind, View};
use fusegrad_kernels::Op;
use serde::{Deserialize, Serialize};
use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::path::Path;

const VERSION: u32 = 1;
/// The one key of the file's metadata.
const KEY: &str = "fusegrad.packed";

/// What the metadata holds, as JSON. The version is read before the rest.
#[derive(Serialize, Deserialize)]
struct Manifest<T> {
    version: u32,
    tensors: T,
}

/// How to read one tensor's codes.
#[derive(Serialize, Deserialize)]
struct Entry {
    bits: u32,
    /// A field of `bits` that holds `n` stands for the code `lowest + step · n`.
    lowest: i32,
    step: u8,
    /// The shape over which the scale and the zero point broadcast.
    code_shape: Vec<usize>,
    has_zero_point: bool,
    shape: Vec<usize>,
    dtype: String,
}

/// What [`save_packed`] wrote.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PackedSummary {
    /// The bits per element of each tensor that is stored as codes. The others are stored whole.
    pub bits: BTreeMap<String, u32>,
}

/// Writes the tensors that `quantized` makes to a `.safetensors` file: those that it fake-quantizes
/// as bit-packed codes with scales and zero points, and the others as they are.
///
/// The quantizing must happen inside the closure, which is how the codes are found.
pub fn save_packed<N: AsRef<str>, T: Borrow<Tensor>, I: IntoIterator<Item = (N, T)>>(
    path: impl AsRef<Path>,
    quantized: impl FnOnce() -> I,
) -> Result<PackedSummary> {
    let path = path.as_ref();
    let (stored, tensors) = io::saving(path, || encode(quantized))?;
    let bits = tensors.iter().map(|(name, entry)| (name.clone(), entry.bits)).collect();
    let manifest = serde_json::to_string(&Manifest { version: VERSION, tensors });
    let metadata = Metadata::from([(KEY.into(), manifest.map_err(failure)?)]);
    io::save_with_metadata(path, stored, &metadata)?;
    Ok(PackedSummary { bits })
}

/// Reads what [`save_packed`] wrote. The tensors equal those that its closure made.
pub fn load_packed(path: impl AsRef<Path>, device: &Device) -> Result<Tensors> {
    let (mut stored, metadata) = io::load_with_metadata(&path, device)?;
    io::loading(path.as_ref(), || {
        let mut decoded = Vec::new();
        for (name, entry) in entries(&metadata)? {
            let tensor = about(&name, entry.decode(&name, &mut stored))?;
            decoded.push((name, tensor));
        }
        io::by_name(decoded.into_iter().chain(stored))
    })
}

type Entries = BTreeMap<String, Entry>;

fn encode<N: AsRef<str>, T: Borrow<Tensor>, I: IntoIterator<Item = (N, T)>>(
    quantized: impl FnOnce() -> I,
) -> Result<(Vec<(String, Tensor)>, Entries)> {
    let mut tensors = Tensors::new();
    let recording = Recording::of(&[], || {
        tensors = io::by_name(quantized())?;
        Ok(tensors.values().cloned().collect())
    })?;
    let constants = Constants::of(&recording, |_| true)?;
    let (mut stored, mut entries) = (Vec::new(), Entries::new());
    for ((name, tensor), &output) in tensors.into_iter().zip(&recording.outputs) {
        match about(&name, codes_of(&constants, output))? {
            Some((coded, range)) => {
                let entry = Entry::new(&coded, range, &tensor)?;
                stored.extend(entry.encode(&name, coded)?);
                entries.insert(name, entry);
            }
            None => stored.push((name, tensor)),
        }
    }
    if let Some((name, _)) = stored.iter().find(|part| entries.contains_key(&part.0)) {
        bail!(Argument, "the name {name:?} is also that of a part of a packed tensor");
    }
    Ok((stored, entries))
}

/// The codes behind an output, which may have been reshaped and cast since.
fn codes_of(constants: &Constants, output: usize) -> Result<Option<(Coded, [i32; 2])>> {
    let nodes = &constants.recording.nodes;
    let mut index = output;
    while let Kind::View(View::Reshape) | Kind::Map(Op::Cast) = nodes[index].kind
        && let Some(source) = nodes[index].sources().next()
    {
        index = source;
    }
    let Some((coded, range)) = Coded::find(constants, index)? else { return Ok(None) };
    // The loader casts once, which several casts in a row need not equal.
    let loaded = coded.values()?.reshape(&nodes[output].shape).cast(nodes[output].dtype);
    Ok(all(&loaded.eq(constants.whole(output)))?.then_some((coded, range)))
}

#[inline] // The JSON reader is large, and so only programs that load such a file compile it.
fn entries(metadata: &Metadata) -> Result<Entries> {
    let Some(text) = metadata.get(KEY) else {
        bail!(Io, "it is not a packed export, as its metadata has no {KEY:?}; use `io::load`");
    };
    let damaged = |error| failure(format!("the metadata {KEY:?} is damaged: {error}"));
    let Manifest { version, tensors } = serde_json::from_str(text).map_err(damaged)?;
    if version != VERSION {
        bail!(Io, "it has version {version} of the packed format; this library reads {VERSION}");
    }
    serde_json::from_value(tensors).map_err(damaged)
}

impl Entry {
    fn new(coded: &Coded, [low, high]: [i32; 2], tensor: &Tensor) -> Result<Self> {
        let is_binary = [low, high] == [-1, 1] && !coded.codes.contains(&0);
        let step = if is_binary { 2 } else { 1 };
        Ok(Self {
            bits: ((high - low) / i32::from(step)).max(1).ilog2() + 1,
            lowest: low,
            step,
            code_shape: coded.shape.clone(),
            has_zero_point: coded.zero_point.is_some(),
            shape: tensor.shape()?.into(),
            dtype: tensor.dtype()?.to_string(),
        })
    }

    fn encode(&self, name: &str, coded: Coded) -> Result<Vec<(String, Tensor)>> {
        let fields = coded.codes.iter().map(|code| (code - self.lowest) / i32::from(self.step));
        let bytes = bits::pack(fields, self.bits);
        let codes = Tensor::from_slice(&bytes, [bytes.len()], coded.scale.device()?)?;
        let mut parts = vec![("codes", codes), ("scale", coded.scale)];
        if let Some(zero_point) = coded.zero_point {
            let dtype = match extent(&integers(&zero_point)?.expect("zero points are codes")) {
                [low, high] if low >= 0 && high <= 255 => DType::U8,
                [low, high] if low >= -128 && high <= 127 => DType::I8,
                _ => DType::I32,
            };
            parts.push(("zero_point", zero_point.cast(dtype)));
        }
        Ok(parts.into_iter().map(|(part, tensor)| (format!("{name}.{part}"), tensor)).collect())
    }

    /// Takes the tensor's parts out of `stored`, and puts them together.
    fn decode(self, name: &str, stored: &mut Tensors) -> Result<Tensor> {
        let mut take = |part| match stored.remove(&format!("{name}.{part}")) {
            Some(tensor) => Ok(tensor),
            None => bail!(Io, "its part \"{name}.{part}\" is missing"),
        };
        let (bytes, scale) = (take("codes")?.to_vec::<u8>()?, take("scale")?);
        let zero_point = self.has_zero_point.then(|| take("zero_point")).transpose()?;
        let Self { bits, lowest, step, code_shape: shape, .. } = self;
        let Ok(dtype) = self.dtype.parse() else { bail!(Io, "{:?} is not a type", self.dtype) };
        if !(1..=16).contains(&bits) || step == 0 || lowest.unsigned_abs() > 0xffff {
            bail!(Io, "codes cannot have {bits} bits, with steps of {step} from {lowest}");
        }
        shape::check(&shape)?;
        let count: usize = shape.iter().product();
        let needed = (count as u64 * u64::from(bits)).div_ceil(8);
        if bytes.len() as u64 != needed {
            bail!(Io, "{count} codes of {bits} bits take {needed} bytes, not {}", bytes.len());
        }
        scale.handle()?.expect_float()?;
        for part in zero_point.iter().chain([&scale]) {
            if !shape::expands(part.shape()?, &shape) {
                bail!(Io, "a scale or zero point {:?} does not fit codes {shape:?}", part.shape()?);
            }
        }
        let codes = bits::unpack(&bytes, bits).map(|field| lowest + i32::from(step) * field);
        let codes = io::collect(codes, count)?;
        let coded = Coded { codes, shape, scale, zero_point };
        let tensor = coded.values()?.reshape(&self.shape).cast(dtype);
        eval([&tensor])?;
        Ok(tensor)
    }
}
