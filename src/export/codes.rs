//! Finding integer codes and their scales in a recording.

use super::constants::{Constants, all};
use crate::trace::Input;
use crate::{Activation, DType, Result, Tensor};
use fusegrad_fusion::Kind;
use fusegrad_kernels::Op;

/// No code or zero point is further from 0, and no two are further apart.
const LARGEST_CODE: i32 = u16::MAX as i32;

/// The end of a fake-quantize chain: `(codes − zero_point) · scale`, with the last two constant.
pub struct Decoding {
    pub codes: usize,
    pub scale: Tensor,
    pub zero_point: Option<Tensor>,
}

impl Decoding {
    /// The ways to read a node so. Either factor may be the scale.
    pub fn candidates(constants: &Constants, index: usize) -> Vec<Self> {
        let recording = constants.recording;
        let node = &recording.nodes[index];
        let reading = |[steps, scale]: [Input; 2]| {
            let (codes, zero_point) = match recording.operands_of(steps, Op::Sub) {
                Some([codes, zero_point]) => (codes, Some(constants.get(zero_point)?)),
                None => (steps, None),
            };
            let codes = codes.node()?;
            let Kind::Map(op) = recording.nodes[codes].kind else { return None };
            let scale = constants.get(scale)?;
            (may_give_codes(op) && recording.nodes[codes].shape == node.shape).then_some(Self {
                codes,
                scale,
                zero_point,
            })
        };
        match recording.operands_of(Input::Node(index), Op::Mul) {
            Some([a, b]) if node.dtype.is_float() && !node.shape.contains(&0) => {
                [[a, b], [b, a]].into_iter().filter_map(reading).collect()
            }
            _ => Vec::new(),
        }
    }
}

fn may_give_codes(op: Op) -> bool {
    matches!(op, Op::Clamp | Op::ClampBetween | Op::Maximum | Op::Minimum | Op::Select)
        || matches!(op, Op::Activation(Activation::Round | Activation::Sign))
}

/// What is clamped and to which codes, if `result` is a clamp to one constant range of them.
pub fn clamp_of(constants: &Constants, result: Input) -> Result<Option<(Input, [i32; 2])>> {
    let operands = |op| constants.recording.operands_of(result, op);
    let Some([unclamped, low, high]) = operands(Op::Clamp).or(operands(Op::ClampBetween)) else {
        return Ok(None);
    };
    let bound = |operand| constants.get(operand).map_or(Ok(None), |bound| integers(&bound));
    Ok(match (bound(low)?.as_deref(), bound(high)?.as_deref()) {
        (Some(&[low]), Some(&[high])) if low <= high => Some((unclamped, [low, high])),
        _ => None,
    })
}

/// A constant, as integer codes.
pub struct Coded {
    /// In row-major order.
    pub codes: Vec<i32>,
    pub shape: Vec<usize>,
    /// In f32, or in f64 for an f64 constant. Both broadcast to the shape.
    pub scale: Tensor,
    pub zero_point: Option<Tensor>,
}

impl Coded {
    /// The codes of a constant node, and the lowest and highest that its quantizer has. They are
    /// checked to give exactly the node's values, so it does not matter how they were rounded.
    pub fn find(constants: &Constants, index: usize) -> Result<Option<(Self, [i32; 2])>> {
        let node = &constants.recording.nodes[index];
        let wide = node.dtype.ty().dtype();
        for decoding in Decoding::candidates(constants, index) {
            let Some(codes) = integers(&constants.whole(decoding.codes))? else { continue };
            let zero_point = decoding.zero_point.map(|zero_point| zero_point.cast(wide));
            if zero_point.as_ref().map(integers).transpose()? == Some(None) {
                continue;
            }
            let [least, most] = extent(&codes);
            let clamp = clamp_of(constants, Input::Node(decoding.codes))?;
            let [low, high] = clamp.map_or([least, most], |(_, range)| range);
            let scale = decoding.scale.cast(wide);
            let coded = Self { codes, shape: node.shape.to_vec(), scale, zero_point };
            let is_exact = coded.values()?.cast(node.dtype).eq(constants.whole(index));
            // A half type can round a code past its bound.
            let range = [low.min(least), high.max(most)];
            if range[1] - range[0] <= LARGEST_CODE && all(&is_exact)? {
                return Ok(Some((coded, range)));
            }
        }
        Ok(None)
    }

    /// What the codes stand for, in the scale's type.
    pub fn values(&self) -> Result<Tensor> {
        let (dtype, device) = (self.scale.dtype()?, self.scale.device()?);
        let mut steps = Tensor::from_slice(&self.codes, &self.shape, device)?.cast(dtype);
        if let Some(zero_point) = &self.zero_point {
            steps -= zero_point.cast(dtype);
        }
        (steps * &self.scale).check()
    }
}

/// The elements, if all could be codes.
pub fn integers(tensor: &Tensor) -> Result<Option<Vec<i32>>> {
    let is_code = tensor.round().eq(tensor) & tensor.cast(DType::F32).abs().le(LARGEST_CODE);
    all(&is_code)?.then(|| tensor.cast(DType::I32).to_vec()).transpose()
}

/// The least and the greatest of some codes.
pub fn extent(codes: &[i32]) -> [i32; 2] {
    codes.iter().fold([i32::MAX, i32::MIN], |[low, high], &code| [low.min(code), high.max(code)])
}
