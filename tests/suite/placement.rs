//! Kernels store their results straight into a join, or in the order that a reshape needs.

use crate::harness::*;

#[test]
fn parts_that_are_computed_match_the_reference() {
    check!(FLOATS; a = [5, 16], b = [5, 35] => T::concat([a.tanh(), b * 2, a.exp()], 1));
    check!(NUMBERS; a = [3, 17], b = [2, 17] => T::concat([a + 1, b.clone(), a + 1], 0));
    check!(WIDE_FLOATS; x = [6, 9], w = [9, 18] => T::concat([x.matmul(w), x.matmul(w).sin()], 1));
    check!(WIDE_FLOATS; x = [4, 32] => T::concat([x.softmax(1), x - x.mean_keepdim(0)], 1));
    check!(WIDE_FLOATS; x = [4, 48] => x.slice(1, ..16).exp() * x.slice(1, 16..32) + x.slice(1, 32..).sin());
    for batch in [1, 2] {
        check!(FLOATS; p = [batch, 3, 5, 7], v = [batch, 3, 7, 16]
            => p.matmul(v).transpose(1, 2).reshape([batch, 5, 48]));
    }
}

#[test]
fn a_join_of_computed_parts_takes_no_kernel_of_its_own() {
    let device = device();
    let (x, w) = (noise(&[8, 32], 1, &device), noise(&[32, 24], 2, &device));
    assert_eq!(launches(&[&Tensor::concat([x.sin(), x.cos(), x.exp()], 1)]), 1);
    assert_eq!(launches(&[&Tensor::concat([x.matmul(&w).relu(), x.tanh()], 1)]), 2);
}

#[test]
fn a_product_stores_its_heads_side_by_side() {
    let device = device();
    let (p, v) = (noise(&[2, 3, 40, 40], 1, &device), noise(&[2, 3, 40, 16], 2, &device));
    assert_eq!(launches(&[&p.matmul(&v).transpose(1, 2).reshape([2, 40, 48])]), 1);
}

#[test]
fn the_gradients_of_slices_are_stored_where_they_belong() {
    let device = device();
    let x = noise(&[8, 64], 1, &device).requires_grad();
    let y = x.slice(1, ..32).sigmoid() * x.slice(1, 32..).tanh();
    assert_eq!(launches(&[&gradient(&y, &x)]), 1);
}

#[test]
fn explain_shows_what_reads_a_join_and_no_copy() -> Result<()> {
    let device = device();
    let (x, w) = (noise(&[8, 32], 1, &device), noise(&[32, 24], 2, &device));
    let joined = Tensor::concat([x.matmul(&w), x.tanh()], 1);
    let plan = explain([&joined.cumsum(1)])?;
    let ops: Vec<String> = plan.kernels.iter().map(|kernel| kernel.ops.join(" ")).collect();
    assert_eq!(ops, ["matmul", "tanh", "cumsum"], "{plan}");
    assert!(plan.kernels[..2].iter().all(|k| k.ends[0].starts_with("before cumsum")), "{plan}");
    Ok(())
}
