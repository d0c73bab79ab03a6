//! Quantizers of what depends on the inputs: a QuantizeLinear and a DequantizeLinear.

use super::batch::Sizes;
use super::builder::{Builder, Value};
use super::scales::{Granularity, Scales};
use crate::export::codes::{Decoding, clamp_of};
use crate::export::constants::{Constants, all};
use crate::trace::Input;
use crate::{Activation, DType, Result, Tensor};
use fusegrad_kernels::Op;

const ROUND: Op = Op::Activation(Activation::Round);

pub struct Quantizer {
    /// The node to quantize.
    pub source: usize,
    /// Whether that is already in whole steps of the scale, so that no rounding is left to ONNX.
    is_rounded: bool,
    decoding: Decoding,
    range: [i32; 2],
    scales: Scales,
}

/// The middle of a chain.
struct Rounding {
    /// The values in units of the scale, before and after they are rounded.
    scaled: Input,
    rounded: Input,
    range: [i32; 2],
}

impl Quantizer {
    /// The chain that ends in this node, if the two ops can stand for it. With `exact_ties`, they
    /// do not round unless they do so as the chain does.
    pub fn find(
        constants: &Constants,
        sizes: &[Sizes],
        index: usize,
        exact_ties: bool,
    ) -> Result<Option<Self>> {
        let node = &constants.recording.nodes[index];
        let has_shape = |&source: &usize| sizes[source].shape == sizes[index].shape;
        // One factor depends on the inputs, so there is at most one reading.
        let decoding = Decoding::candidates(constants, index).pop();
        let Some(decoding) = decoding.filter(|_| node.dtype == DType::F32) else { return Ok(None) };
        let Some(Rounding { scaled, rounded, range }) = rounding(constants, &decoding)? else {
            return Ok(None);
        };
        // Within these bounds, a code times its scale neither overflows nor loses digits.
        let Decoding { scale, zero_point, .. } = &decoding;
        if !all(&(scale.ge(f32::MIN_POSITIVE) & scale.le(f32::MAX / 2f32.powi(18))))? {
            return Ok(None);
        }
        // Blocks need a scale for each item of the batch.
        let scales = Scales::new(scale, zero_point.as_ref(), &node.shape, range, 8)?
            .filter(|scales| !matches!(scales.granularity, Granularity::Block { .. }));
        let unscaled = unscaled(constants, scaled, scale, exact_ties)?.filter(has_shape);
        let source = unscaled.or(rounded.node().filter(has_shape));
        let is_rounded = unscaled.is_none();
        Ok(source.zip(scales).map(|(source, scales)| Self {
            source,
            is_rounded,
            decoding,
            range,
            scales,
        }))
    }

    pub fn write(&self, graph: &Builder, mut x: Value) -> Result<Value> {
        let Decoding { scale, zero_point, .. } = &self.decoding;
        if self.is_rounded {
            x = graph.op("Mul", &[x, graph.tensor(scale)?]);
        }
        if self.range != self.scales.code_type.range {
            let zero_point = zero_point.clone().unwrap_or_else(|| scale.zeros_like());
            let [low, high] = self.range.map(|code| (f64::from(code) - &zero_point) * scale);
            x = if low.numel()? == 1 {
                let [low, high] = [low, high].map(|bound| graph.tensor(&bound.squeeze(..)));
                graph.op("Clip", &[x, low?, high?])
            } else {
                let above = graph.op("Max", &[x, graph.tensor(&low)?]);
                graph.op("Min", &[above, graph.tensor(&high)?])
            };
        }
        let apply = self.scales.write(graph)?;
        Ok(apply("DequantizeLinear", apply("QuantizeLinear", x)))
    }
}

/// Reads the codes as `clamp(round(scaled) + zero point)`, or as `round(clamp(scaled))`.
fn rounding(constants: &Constants, decoding: &Decoding) -> Result<Option<Rounding>> {
    let (recording, codes) = (constants.recording, Input::Node(decoding.codes));
    if let (Some([clamped]), None) = (recording.operands_of(codes, ROUND), &decoding.zero_point) {
        let clamp = clamp_of(constants, clamped)?;
        return Ok(clamp.map(|(scaled, range)| Rounding { scaled, rounded: codes, range }));
    }
    let Some((unclamped, range)) = clamp_of(constants, codes)? else { return Ok(None) };
    let rounded = match (&decoding.zero_point, with_constant(constants, unclamped, Op::Add)) {
        (None, _) => unclamped,
        (Some(zero_point), Some((rounded, added))) if all(&added.eq(zero_point))? => rounded,
        _ => return Ok(None),
    };
    Ok(recording.operands_of(rounded, ROUND).map(|[scaled]| Rounding { scaled, rounded, range }))
}

/// The node that `scaled` divides by the scale, or multiplies by its reciprocal.
fn unscaled(
    constants: &Constants,
    scaled: Input,
    scale: &Tensor,
    exact_ties: bool,
) -> Result<Option<usize>> {
    let (x, is_by_scale) = if let Some((x, divisor)) = with_constant(constants, scaled, Op::Div) {
        (x, divisor.eq(scale))
    } else if let Some((x, factor)) = with_constant(constants, scaled, Op::Mul)
        && !exact_ties
    {
        (x, (factor * scale - 1.0).abs().le(2.0 * f32::EPSILON))
    } else {
        return Ok(None);
    };
    Ok(if all(&is_by_scale)? { x.node() } else { None })
}

/// The other operand and the constant one, if `result` comes from this op on such a pair.
fn with_constant(constants: &Constants, result: Input, op: Op) -> Option<(Input, Tensor)> {
    let [a, b] = constants.recording.operands_of(result, op)?;
    let swapped = || constants.get(a).filter(|_| op != Op::Div).map(|constant| (b, constant));
    constants.get(b).map(|constant| (a, constant)).or_else(swapped)
}
