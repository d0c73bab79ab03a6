//! Class labels, checked on the host where it is known which one is at fault.

use crate::error::bail;
use crate::{DType, Device, Result, Tensor};

/// The values as labels. `place` says where the one at an index is from.
pub fn checked(
    values: impl IntoIterator<Item = f64>,
    classes: usize,
    place: impl Fn(usize) -> String,
) -> Result<Vec<u32>> {
    let end = classes.min(u32::MAX as usize) as f64;
    let label = |(index, value): (usize, f64)| {
        if value.fract() != 0.0 {
            bail!(Index, "{}: the label {value} is not a whole number", place(index));
        }
        if !(0.0..end).contains(&value) {
            bail!(Index, "{}: the label {value} is outside 0..{classes}", place(index));
        }
        Ok(value as u32)
    };
    values.into_iter().enumerate().map(label).collect()
}

/// The elements of a tensor on any device as labels.
pub fn of_tensor(tensor: &Tensor, classes: usize) -> Result<Vec<u32>> {
    let values = tensor.detach().to_device(&Device::host()?).cast(DType::F64).to_vec::<f64>()?;
    let per_row: usize = tensor.shape()?.iter().skip(1).product();
    checked(values, classes, |index| match per_row {
        1 => format!("at index {index}"),
        _ => format!("at index {}, element {}", index / per_row, index % per_row),
    })
}
