//! Damage that readers tend to miss: sizes at the edges of integer types, and pieces out of place.

use crate::harness::Rng;

const SIZES: [u64; 16] = [
    0,
    1,
    2,
    17,
    255,
    256,
    65_535,
    1 << 24,
    (1 << 31) - 1,
    1 << 31,
    (1 << 32) - 1,
    1 << 32,
    1 << 47,
    (1 << 63) - 1,
    1 << 63,
    u64::MAX,
];

#[rustfmt::skip]
const TOKENS: &[&str] = &[
    ",", ";", "\t", " ", "\"", "'", "\n", "\r", "\0", ".", "-", "(", ")", "[", "]", "{", "}", ":", "[]",
    "{}", "null", "true", "True", "NaN", "1e999", "0.5", "0,", "1,1,1,1,1,1,1,1,", "−", "\u{feff}", "é",
    "BOOL", "U64", "I16", "F64", "F8_E4M3", "BF16", "bool", "u8", "f16", "i64", ">i2", "b1",
];

/// `bytes` after one to three changes.
pub fn mutated(bytes: &[u8], rng: &mut Rng) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..rng.pick(&[1, 1, 1, 2, 3]) {
        change(&mut bytes, rng);
    }
    bytes
}

fn change(bytes: &mut Vec<u8>, rng: &mut Rng) {
    let start = rng.below(bytes.len() + 1);
    let (length, replacement) = match rng.below(12) {
        0 => (1, vec![rng.below(256) as u8]),
        1 => (1, bytes.get(start).map(|byte| byte ^ 1 << rng.below(8)).into_iter().collect()),
        2 | 3 => {
            let width = rng.pick(&[1, 2, 4, 8]);
            let mut size = rng.pick(&SIZES).to_le_bytes()[..width].to_vec();
            if rng.one_in(2) {
                size.reverse();
            }
            (width, size)
        }
        4 => (if rng.one_in(4) { bytes.len() } else { 1 + rng.below(12) }, Vec::new()),
        5 => {
            let piece = bytes.iter().skip(rng.below(bytes.len() + 1)).take(1 + rng.below(60));
            (0, piece.copied().collect())
        }
        6 => (rng.below(2), rng.pick(TOKENS).into()),
        7 => return replace_run(bytes, start, u8::is_ascii_alphanumeric, rng.pick(TOKENS)),
        _ => {
            let number = if rng.one_in(3) { rng.below(20) as u64 } else { rng.pick(&SIZES) };
            let sign = if rng.one_in(10) { "-" } else { "" };
            return replace_run(bytes, start, u8::is_ascii_digit, &format!("{sign}{number}"));
        }
    };
    bytes.splice(start..bytes.len().min(start + length), replacement);
}

/// Replaces the next run of such bytes, if there is one.
fn replace_run(bytes: &mut Vec<u8>, from: usize, belongs: fn(&u8) -> bool, replacement: &str) {
    if let Some(start) = (from..bytes.len()).find(|&index| belongs(&bytes[index])) {
        let length = bytes[start..].iter().take_while(|byte| belongs(byte)).count();
        bytes.splice(start..start + length, replacement.bytes());
    }
}
