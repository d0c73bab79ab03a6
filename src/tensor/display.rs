//! Tensors as text, laid out as NumPy does.

use crate::{DType, Result, Tensor, no_grad};
use std::fmt;

/// A tensor with more elements shows only the ends of its long axes.
const MOST_SHOWN: usize = 1000;
/// The indices shown at each end.
const EDGE: usize = 3;
/// The characters of a row before it wraps.
const LINE: usize = 80;

/// Evaluates the tensor. `{:.2}` sets the decimals; the default is 4. A tensor that carries a
/// mistake prints that.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match no_grad(|| render(self, f.precision().unwrap_or(4))) {
            Ok(text) => f.write_str(&text),
            Err(error) => write!(f, "invalid tensor: {error}"),
        }
    }
}

/// The same as `Display`.
impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

fn render(tensor: &Tensor, decimals: usize) -> Result<String> {
    let (shape, count) = (tensor.shape()?, tensor.numel()?);
    let mut shown = tensor.clone();
    for (axis, &size) in (0..).zip(shape) {
        if count > MOST_SHOWN && size > 2 * EDGE {
            shown =
                Tensor::concat([shown.slice(axis, ..EDGE), shown.slice(axis, size - EDGE..)], axis);
        }
    }
    let cells = cells(&shown.to_device(&crate::Device::host()?), decimals)?;
    let width = cells.iter().map(String::len).max().unwrap_or(0);
    let mut text = String::new();
    match count {
        0 => text.push_str("[]"),
        _ => nest(&mut text, &cells, shown.shape()?, shape, width, 0),
    }
    let separator = if text.contains('\n') { '\n' } else { ' ' };
    Ok(format!("{text}{separator}({} {shape:?})", tensor.dtype()?))
}

fn cells(tensor: &Tensor, decimals: usize) -> Result<Vec<String>> {
    fn plain<T: ToString>(values: Vec<T>) -> Vec<String> {
        values.iter().map(T::to_string).collect()
    }
    match tensor.dtype()? {
        DType::Bool => return Ok(plain(tensor.to_vec::<bool>()?)),
        dtype if !dtype.is_float() => return Ok(plain(tensor.cast(DType::I64).to_vec::<i64>()?)),
        _ => {}
    }
    let values = tensor.cast(DType::F64).to_vec::<f64>()?;
    let sizes = || values.iter().map(|value| value.abs()).filter(|size| size.is_normal());
    let has_exponents = sizes().any(|size| !(1e-4..1e8).contains(&size));
    let cell = |value: &f64| match has_exponents {
        true => format!("{value:.decimals$e}"),
        false => format!("{value:.decimals$}"),
    };
    Ok(values.iter().map(cell).collect())
}

/// Writes `cells`, which have the shape `shown` and stand for a tensor of the shape `whole`.
fn nest(
    text: &mut String,
    cells: &[String],
    shown: &[usize],
    whole: &[usize],
    width: usize,
    depth: usize,
) {
    let Some((&size, inner)) = shown.split_first() else {
        return text.push_str(&format!("{:>width$}", cells[0]));
    };
    let new_line = format!(",{}{}", "\n".repeat(inner.len().clamp(1, 2)), " ".repeat(depth + 1));
    let per_line = if inner.is_empty() { (LINE / (width + 2)).max(2 * EDGE) } else { 1 };
    text.push('[');
    for (index, part) in cells.chunks(cells.len() / size).enumerate() {
        let separator = if index % per_line == 0 { &new_line } else { ", " };
        if index == EDGE && size < whole[0] {
            text.extend([separator, "..."]);
        }
        if index > 0 {
            text.push_str(separator);
        }
        nest(text, part, inner, &whole[1..], width, depth + 1);
    }
    text.push(']');
}
