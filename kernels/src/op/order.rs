//! Numbers as integers in the same order, which is all that a sort has to know of them.

use crate::ir::{Ty, Val};

/// A signed integer of the same width. NaN is the largest number, and the two zeros are equal.
pub fn key(x: Val<'_>, is_descending: bool) -> Val<'_> {
    let (ty, most) =
        if x.ty().is_wide() { (Ty::I64, i64::MAX) } else { (Ty::I32, i32::MAX.into()) };
    let ascending = match x.ty() {
        Ty::U32 => x.bitcast(ty) ^ !most,
        Ty::F32 | Ty::F64 => {
            let (bits, infinity) = (x.bitcast(ty), x.ty().float_bits(f64::INFINITY) as i64);
            let size = bits & most;
            size.le(infinity).select(bits.lt(0.0).select(-size, size), most)
        }
        _ => x,
    };
    if is_descending { ascending ^ -1 } else { ascending }
}
