//! The types that a module's fields can have, besides other modules.

use super::visit::Part;
use super::{Mode, Module, Visit, Visitor};
use crate::quant::{Grid, Lsq, Observer, Pact, Quantizer, Scheme};
use crate::{DType, Device, Padding, Param, Reduction, Rope, Sampling, Tensor, Window, bf16, f16};
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::fmt::Display;
use std::marker::PhantomData;
use std::ops::{Range, RangeInclusive};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

impl Visit for Param {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.show(Part::Slot(self));
    }
}

impl Visit for Mode {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.show(Part::Mode(self));
    }
}

macro_rules! quantizers {
    ($($type:ty),+) => {$(
        impl Visit for $type {
            fn visit(&self, visitor: &mut Visitor<'_>) {
                visitor.show(Part::Quantizer(self));
                visitor.state_of(self);
            }
        }
    )+};
}
quantizers!(dyn Quantizer + '_, Scheme, Grid, Observer, Lsq, Pact);

macro_rules! stateless {
    ($($type:ty),+) => {$(
        impl Visit for $type {
            fn visit(&self, _: &mut Visitor<'_>) {}
        }
    )+};
}
stateless!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize, f16, bf16, f32, f64);
stateless!((), bool, char, str, String, PathBuf, Range<usize>, RangeInclusive<usize>);
stateless!(DType, Device, Padding, Reduction, Rope, Sampling, Tensor, fn(&Tensor) -> Tensor);

impl<const N: usize> Visit for Window<N> {
    fn visit(&self, _: &mut Visitor<'_>) {}
}

impl<T: ?Sized> Visit for PhantomData<T> {
    fn visit(&self, _: &mut Visitor<'_>) {}
}

macro_rules! pointers {
    ($($type:ty),+) => {$(
        impl<T: Visit + ?Sized> Visit for $type {
            fn visit(&self, visitor: &mut Visitor<'_>) {
                T::visit(self, visitor);
            }
        }
        impl<T: Module + ?Sized> Module for $type {}
    )+};
}
pointers!(&T, &mut T, Box<T>, Rc<T>, Arc<T>);

impl<T: Visit> Visit for Option<T> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.iter().for_each(|inner| inner.visit(visitor));
    }
}
impl<T: Module> Module for Option<T> {}

macro_rules! lists {
    ($($type:ty $(where $length:ident)?),+) => {$(
        impl<T: Visit $(, const $length: usize)?> Visit for $type {
            fn visit(&self, visitor: &mut Visitor<'_>) {
                self.iter().enumerate().for_each(|(index, item)| visitor.field(index, item));
            }
        }
        impl<T: Module $(, const $length: usize)?> Module for $type {}
    )+};
}
lists!([T], [T; N] where N, Vec<T>, VecDeque<T>);

macro_rules! tuples {
    ($(($($index:tt $item:ident),+)),+) => {$(
        impl<$($item: Visit),+> Visit for ($($item,)+) {
            fn visit(&self, visitor: &mut Visitor<'_>) {
                $(visitor.field($index, &self.$index);)+
            }
        }
        impl<$($item: Module),+> Module for ($($item,)+) {}
    )+};
}
tuples!((0 A), (0 A, 1 B), (0 A, 1 B, 2 C), (0 A, 1 B, 2 C, 3 D), (0 A, 1 B, 2 C, 3 D, 4 E));
tuples!((0 A, 1 B, 2 C, 3 D, 4 E, 5 F));

impl<K: Display, T: Visit> Visit for BTreeMap<K, T> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self.iter().for_each(|(key, item)| visitor.field(key, item));
    }
}
impl<K: Display, T: Module> Module for BTreeMap<K, T> {}

/// In the order of the keys' text, so that every run lists the parameters alike.
impl<K: Display, T: Visit, S> Visit for HashMap<K, T, S> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        let mut items: Vec<_> = self.iter().map(|(key, item)| (key.to_string(), item)).collect();
        items.sort_by(|a, b| a.0.cmp(&b.0));
        items.into_iter().for_each(|(key, item)| visitor.field(key, item));
    }
}
impl<K: Display, T: Module, S> Module for HashMap<K, T, S> {}
