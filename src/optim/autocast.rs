//! Half-precision products in a model that is written in f32.

use crate::error::bail;
use crate::graph::scoped;
use crate::{DType, Result, Tensor};
use std::cell::Cell;

thread_local! {
    static PRODUCT_TYPE: Cell<DType> = const { Cell::new(DType::F32) };
}

/// Runs `f` with this thread's f32 matrix products computed in `dtype`, which is bf16 or f16; f32
/// turns that off again.
///
/// The factors and the product are rounded to `dtype`, and so are those of its gradients. The product
/// is then f32 again, so weights, activations, norms and losses all keep their type.
pub fn autocast<R>(dtype: DType, f: impl FnOnce() -> R) -> R {
    scoped(&PRODUCT_TYPE, dtype, f)
}

/// The type that [`autocast`] has for products now.
pub(crate) fn product_type() -> DType {
    PRODUCT_TYPE.get()
}

/// The product as [`autocast`] has it, or `None` if that has no bearing on it.
#[inline]
pub(crate) fn narrowed_product(left: &Tensor, right: &Tensor) -> Result<Option<Tensor>> {
    let narrow = PRODUCT_TYPE.get();
    if narrow == DType::F32 {
        return Ok(None);
    }
    if !narrow.is_half() {
        bail!(DType, "`autocast` takes bf16, f16 or f32, not {narrow}");
    }
    let dtypes = [left.dtype()?, right.dtype()?];
    let applies = dtypes.contains(&DType::F32)
        && dtypes.iter().all(|dtype| [DType::F32, narrow].contains(dtype));
    Ok(applies.then(|| left.cast(narrow).matmul(&right.cast(narrow)).cast(DType::F32)))
}
