//! The derive macro, and what a model does as a whole.

use super::names;
use crate::harness::*;
use fusegrad::nn::*;
use std::collections::{BTreeMap, HashMap};
use std::marker::PhantomData;
use std::sync::Arc;

fn param(device: &Device) -> Param {
    Param::new(noise(&[2], 0, device))
}

#[derive(Module)]
struct Pair(Param, Option<Param>);

#[derive(Module)]
enum Choice<T> {
    Nothing,
    Wrapped(T),
    Named { gain: Param },
}

#[derive(Module)]
struct Tree<T> {
    leaf: T,
    branches: Vec<Tree<T>>,
}

#[derive(Module)]
struct Everything<'a, T, U, const N: usize>
where
    T: Send,
{
    list: Vec<Pair>,
    array: [Choice<T>; N],
    tuple: (usize, Box<Param>),
    absent: Option<Linear>,
    sorted: BTreeMap<u32, Param>,
    hashed: HashMap<String, Param>,
    borrowed: &'a Param,
    dynamic: Arc<dyn Module>,
    r#type: Param,
    #[module(rename = "other")]
    renamed: Param,
    #[module(flatten)]
    tree: Tree<Param>,
    #[module(skip)]
    skipped: U,
    settings: (f64, String, Activation, DType, Vec<usize>, PhantomData<U>),
    visitor: Param,
}

#[test]
fn every_kind_of_field_is_named() {
    let device = device();
    let (new, borrowed) = (|| param(&device), param(&device));
    let model = Everything {
        list: vec![Pair(new(), None), Pair(new(), Some(new()))],
        array: [Choice::Nothing, Choice::Wrapped(new()), Choice::Named { gain: new() }],
        tuple: (3, Box::new(new())),
        absent: None,
        sorted: [(10, new()), (9, new())].into(),
        hashed: ["c", "a", "b"].map(|key| (key.into(), new())).into(),
        borrowed: &borrowed,
        dynamic: Arc::new(RmsNorm::new(2, &device)),
        r#type: new(),
        renamed: new(),
        tree: Tree { leaf: new(), branches: vec![Tree { leaf: new(), branches: Vec::new() }] },
        skipped: || 7,
        settings: (0.5, "name".into(), Activation::Relu, F32, vec![1], PhantomData),
        visitor: Param::untracked(noise(&[2], 0, &device)),
    };
    let expected = "list.0.0 list.1.0 list.1.1 array.1 array.2.gain tuple.1 sorted.9 sorted.10 \
                    hashed.a hashed.b hashed.c borrowed dynamic.weight type other leaf \
                    branches.0.leaf";
    assert_eq!(names(model.named_parameters()).join(" "), expected);
    assert_eq!(names(model.named_buffers()), ["visitor"]);
    assert_eq!((model.skipped)(), 7);
}

#[derive(Module)]
pub struct Tied {
    pub embedding: Embedding,
    pub norm: BatchNorm,
    pub head: Linear,
}

impl Tied {
    pub fn new(device: &Device) -> Self {
        let (embedding, mut head) = (Embedding::new(5, 3, device), Linear::new(3, 5, device));
        head.weight = embedding.weight.clone();
        Self { embedding, norm: BatchNorm::new(3, device), head }
    }

    pub fn loss(&self, device: &Device) -> Tensor {
        let tokens = upload(&[0.0, 3.0, 4.0], &[3], U32, device);
        let features = self.norm.forward(&self.embedding.forward(&tokens));
        self.head.forward(&features).cross_entropy(&tokens)
    }
}

#[test]
fn a_tied_weight_is_one_parameter_with_two_names() -> Result<()> {
    let device = device();
    let model = Tied::new(&device);
    let expected = ["embedding.weight", "norm.weight", "norm.bias", "head.bias"];
    assert_eq!(names(model.named_parameters()), expected);
    Sgd::new(model.parameters(), 0.1).step(model.loss(&device).backward()?)?;
    let state = model.state_dict();
    assert_eq!(read(&state["head.weight"]), read(&state["embedding.weight"]));
    assert_gradcheck!(GradCheck::new().params(model.parameters()), |[]| model.loss(&device), []);
    Ok(())
}

#[test]
fn a_frozen_parameter_has_no_gradient_and_stays() -> Result<()> {
    let device = device();
    let model = Tied::new(&device);
    let mut optimizer = AdamW::new(model.parameters(), 0.1);
    optimizer.step(model.loss(&device).backward()?)?;

    model.embedding.freeze();
    assert_eq!((model.parameters().len(), model.named_parameters().len()), (4, 4));
    let (weight, bias) = (read(&model.head.weight.value()), read(&model.state_dict()["head.bias"]));
    let gradients = model.loss(&device).backward()?;
    assert!(!gradients.contains(&model.head.weight));
    optimizer.step(gradients)?;
    assert_eq!(read(&model.head.weight.value()), weight);
    assert_ne!(read(&model.state_dict()["head.bias"]), bias);

    model.load_state_dict(&model.state_dict())?;
    assert!(!model.head.weight.value().is_tracked());
    model.unfreeze();
    optimizer.step(model.loss(&device).backward()?)?;
    assert_ne!(read(&model.head.weight.value()), weight);
    assert!(model.named_buffers().iter().all(|(_, buffer)| !buffer.value().is_tracked()));
    Ok(())
}

#[test]
fn a_parameter_that_was_frozen_before_the_optimizer_is_trained_once_unfrozen() -> Result<()> {
    #[derive(Module)]
    struct Model(Param, Param);

    let device = device();
    let [early, late] = [(); 2].map(|()| Param::new(vector(&[1.0], &device)));
    let (model, loss) = (Model(early.clone(), late.clone()), || early.value() + late.value());
    late.freeze();
    assert_gradcheck!(GradCheck::new().params(model.parameters()), |[]| loss(), []);
    let mut optimizer = Sgd::new(model.parameters(), 1.0);
    for _ in 0..4 {
        optimizer.step(loss().backward()?)?;
    }
    optimizer.step(loss().backward()?.split_off(model.parameters())?)?;
    assert_values(&late.value(), &[1.0]);
    late.unfreeze();
    optimizer.step(loss().backward()?)?;
    assert_values(&Tensor::concat([early.value(), late.value()], 0), &[-5.0, 0.0]);
    Ok(())
}

#[test]
fn evaluation_reaches_every_mode() {
    #[derive(Module)]
    struct Model(Mode, Vec<Sequential>, Gru, MultiheadAttention);

    let device = device();
    let model = Model(
        Mode::default(),
        vec![Sequential::new().then(Dropout::new(0.5))],
        Gru::new(4, 4, &device).layers(2).dropout(0.5),
        MultiheadAttention::new(4, 2, &device).dropout(0.5),
    );
    let x = noise(&[3, 4], 0, &device);
    let outputs = || {
        [model.1[0].forward(&x), model.2.forward(&x, None).0, model.3.forward(&x)].map(|y| read(&y))
    };
    model.eval();
    assert!(!model.0.is_training());
    let evaluated = outputs();
    assert_eq!((outputs(), &evaluated[0]), (evaluated.clone(), &read(&x)));
    model.train();
    assert!(model.0.is_training());
    assert!(outputs().iter().zip(&evaluated).all(|(trained, evaluated)| trained != evaluated));
}

#[test]
fn a_model_moves_to_another_device_and_type() -> Result<()> {
    let (host, device) = (Device::cpu(), device());
    let model = Tied::new(&host);
    model.norm.freeze();
    let expected = model.loss(&host);
    model.to_device(&device)?;
    super::assert_close(&model.loss(&device), &expected, super::rounding_share(), "the loss");
    assert_values(&model.state_dict()["norm.num_batches_tracked"], &[2.0]);

    assert_error(model.to_dtype(I8), ErrorKind::DType, &["floats, not i8"]);
    for dtype in [F64, BF16].into_iter().filter(|&dtype| runs(&device, dtype)) {
        model.to_dtype(dtype)?;
        let loss = model.loss(&device);
        Sgd::new(model.parameters(), 0.1).step(loss.backward()?)?;
        assert_eq!([loss.dtype()?, model.state_dict()["norm.running_var"].dtype()?], [dtype; 2]);
        assert_eq!(model.parameters().iter().filter(|param| !param.is_frozen()).count(), 2);
    }
    Ok(())
}

#[test]
fn the_summary_lists_modules_and_slots() {
    let model = Tied::new(&device());
    model.norm.freeze();
    let expected = "\
name                      type        parameters  bytes
                          Tied                26    132
embedding                 Embedding           15     60
embedding.weight          f32 [5, 3]          15     60
norm                      BatchNorm            6     52
norm.weight               f32 [3]              3     12  frozen
norm.bias                 f32 [3]              3     12  frozen
norm.running_mean         f32 [3]                    12  buffer
norm.running_var          f32 [3]                    12  buffer
norm.num_batches_tracked  i32 []                      4  buffer
head                      Linear               5     20
head.weight               f32 [5, 3]                     tied to embedding.weight
head.bias                 f32 [5]              5     20
20 trainable, 6 frozen, 7 in buffers; 132 bytes";
    assert_eq!(model.summary().to_string(), expected);
}
