//! The values of the 8-bit floats that files can hold.

use crate::f16;

/// The upper half of an f16.
pub fn e5m2(byte: u8) -> f32 {
    f16::from_bits(u16::from(byte) << 8).into()
}

/// It has no infinities, and all ones is NaN.
pub fn e4m3(byte: u8) -> f32 {
    if byte & 0x7f == 0x7f { f32::NAN } else { finite(byte, 3, 7) }
}

/// In the two "fnuz" types, NaN takes the place of −0.
pub fn e4m3_fnuz(byte: u8) -> f32 {
    if byte == 0x80 { f32::NAN } else { finite(byte, 3, 8) }
}

pub fn e5m2_fnuz(byte: u8) -> f32 {
    if byte == 0x80 { f32::NAN } else { finite(byte, 2, 16) }
}

/// A power of two, from 2⁻¹²⁷.
pub fn e8m0(byte: u8) -> f32 {
    match byte {
        0 => f32::MIN_POSITIVE / 2.0,
        0xff => f32::NAN,
        _ => f32::from_bits(u32::from(byte) << 23),
    }
}

fn finite(byte: u8, mantissa_bits: u8, bias: u8) -> f32 {
    let one = 1 << mantissa_bits;
    let (exponent, mantissa) = ((byte & 0x7f) / one, byte % one);
    let significand = if exponent == 0 { mantissa } else { one + mantissa };
    let unit = e8m0(127 + exponent.max(1) - bias - mantissa_bits);
    f32::from(significand) * if byte < 0x80 { unit } else { -unit }
}
