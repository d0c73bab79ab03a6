//! Complete WGSL shaders for anyone's wgpu or WebGPU program. They are traced from the same ops and
//! derivative rules as everything else, and need no GPU to make.
//!
//! Each has the entry point `main`, and takes `array<f32>` of exactly `size` elements in group 0:
//!
//! | shader | `@binding(0)` | `@binding(1)` | `@binding(2)` |
//! |---|---|---|---|
//! | forward | x, read | y, written | |
//! | backward | x, read | the gradient of y, read | the gradient of x, written |
//! | softmax | x, read | y, written | scratch, written; only with several passes |
//!
//! ```
//! use fusegrad::Activation;
//! use fusegrad::shaders::{self, ActivationConfig};
//!
//! let config = ActivationConfig { size: 1000, workgroup_size: 64 };
//! let source = shaders::activation(Activation::Gelu, config)?;
//! assert!(source.contains("@workgroup_size(64)"));
//! assert_eq!(config.num_workgroups(), 16);
//! # Ok::<(), fusegrad::Error>(())
//! ```

use crate::error::bail;
use crate::eval::{Function, Sketch};
use crate::{Activation, DType, Result, Tensor};
use fusegrad_kernels::gpu::{Dispatch, Sequence};
use fusegrad_kernels::registry::{Registry, Tuning};
use fusegrad_kernels::wgsl::{self, Dialect};

/// The size that a shader is made for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ActivationConfig {
    /// The number of elements; from 1 to 2³¹ − 1.
    pub size: u32,
    /// The lanes in a workgroup; from 1 to 256, which is WebGPU's default limit.
    pub workgroup_size: u32,
}

impl ActivationConfig {
    /// ⌈`size` / `workgroup_size`⌉: the workgroups that an elementwise shader needs. It is 0 for a
    /// `workgroup_size` of 0.
    pub const fn num_workgroups(self) -> u32 {
        if self.workgroup_size == 0 { 0 } else { self.size.div_ceil(self.workgroup_size) }
    }

    /// Those workgroups as the arguments of `dispatch_workgroups`. Up to 65,535 it is
    /// `[num_workgroups(), 1, 1]`, and above that it has several rows.
    pub fn workgroups(self) -> [u32; 3] {
        let rows = self.num_workgroups().div_ceil(u16::MAX.into()).max(1);
        [self.num_workgroups().div_ceil(rows), rows, 1]
    }

    fn check(self) -> Result<()> {
        let Self { size, workgroup_size } = self;
        let most = Tuning::default().assumed_capabilities().workgroup;
        if !(1..=i32::MAX as u32).contains(&size) {
            bail!(Argument, "size is {size}, but must be from 1 to {}", i32::MAX);
        }
        if !(1..=most).contains(&workgroup_size) {
            bail!(Argument, "workgroup_size is {workgroup_size}, but must be from 1 to {most}");
        }
        Ok(())
    }
}

/// The shader of an activation.
pub fn activation(activation: Activation, config: ActivationConfig) -> Result<String> {
    forward(config, &|x| x.apply(activation))
}

/// The shader of an activation's gradient.
pub fn activation_backward(activation: Activation, config: ActivationConfig) -> Result<String> {
    backward(config, &|x| x.apply(activation))
}

/// The shader of [`Tensor::leaky_relu`].
pub fn leaky_relu(alpha: f32, config: ActivationConfig) -> Result<String> {
    forward(config, &|x| x.leaky_relu(alpha))
}

/// The shader of its gradient.
pub fn leaky_relu_backward(alpha: f32, config: ActivationConfig) -> Result<String> {
    backward(config, &|x| x.leaky_relu(alpha))
}

/// The shader of [`Tensor::elu_with`].
pub fn elu(alpha: f32, config: ActivationConfig) -> Result<String> {
    forward(config, &|x| x.elu_with(alpha))
}

/// The shader of its gradient.
pub fn elu_backward(alpha: f32, config: ActivationConfig) -> Result<String> {
    backward(config, &|x| x.elu_with(alpha))
}

/// The shaders of a softmax.
#[derive(Clone, Debug)]
pub struct Softmax {
    /// To be run in this order, on the same buffers. There is one if a workgroup is enough.
    pub passes: Vec<Pass>,
    /// The size of the buffer at `@binding(2)`, whose contents do not matter; 0 if there is none.
    pub scratch_bytes: usize,
}

/// One shader of several.
#[derive(Clone, Debug)]
pub struct Pass {
    /// The WGSL.
    pub source: String,
    /// The arguments of `dispatch_workgroups`.
    pub workgroups: [u32; 3],
}

/// The softmax of all `size` elements: their maximum, then the sum of the powers, then the quotients.
///
/// Lanes fold in pairs, so `workgroup_size` is rounded up to a power of two, and to at least 32.
pub fn softmax(config: ActivationConfig) -> Result<Softmax> {
    let (sequence, mut order, scalars) = lower(config, 1, &|inputs| Ok(inputs[0].softmax(0)))?;
    let scratch_bytes = sequence.scratch.iter().sum();
    order.extend((scratch_bytes > 0).then_some((sequence.first_scratch, true)));
    let pass = |dispatch: &Dispatch| {
        let [x, y] = dispatch.grid();
        Pass { source: print(dispatch, &order, &scalars), workgroups: [x, y, 1] }
    };
    Ok(Softmax { passes: sequence.dispatches.iter().map(pass).collect(), scratch_bytes })
}

type Unary<'f> = dyn Fn(&Tensor) -> Tensor + Sync + 'f;

fn forward(config: ActivationConfig, f: &Unary<'_>) -> Result<String> {
    let (sequence, order, scalars) = lower(config, 1, &|inputs| Ok(f(&inputs[0])))?;
    Ok(print(&sequence.dispatches[0], &order, &scalars))
}

fn backward(config: ActivationConfig, f: &Unary<'_>) -> Result<String> {
    let (sequence, order, scalars) = lower(config, 2, &|inputs| gradient(f, inputs))?;
    Ok(print(&sequence.dispatches[0], &order, &scalars))
}

/// The gradient of `f` at the first input, for the second as its upstream.
pub(crate) fn gradient(f: &Unary<'_>, inputs: &[Tensor]) -> Result<Tensor> {
    let x = inputs[0].requires_grad();
    f(&x).backward_with(&inputs[1])?.of(&x)
}

/// Each binding's slot, and whether it is written.
type Order = Vec<(usize, bool)>;

/// The dispatches of a function of so many vectors, the order of its bindings, and its scalars.
fn lower(
    config: ActivationConfig,
    inputs: usize,
    function: &Function<'_>,
) -> Result<(Sequence, Order, Vec<u64>)> {
    config.check()?;
    let vector = (&[config.size as usize][..], DType::F32);
    let Sketch { plan, scalars, arguments } = Sketch::of(&vec![vector; inputs], function)?;
    let tuning = tuning(config.workgroup_size)?;
    let sequence = Sequence::new(&plan.launches, tuning.assumed_capabilities(), &tuning)?;
    // No dispatch has the slot of an input that does not matter.
    let inputs = arguments.into_iter().map(|slot| (slot.unwrap_or(usize::MAX), false));
    Ok((sequence, inputs.chain([(plan.outputs[0], true)]).collect(), scalars))
}

/// Variants with the user's workgroup, and one element to a lane so that buffers need no padding.
fn tuning(lanes: u32) -> Result<Tuning> {
    let mut tuning = Tuning::default();
    let workgroups = [("elementwise", lanes), ("reduce", lanes.next_power_of_two().max(32))];
    let overrides = Registry::new(workgroups.map(|(name, lanes)| {
        let mut operation = tuning.registry().operations[name].clone();
        for variant in operation.variants.values_mut() {
            variant.workgroup[0] = lanes;
            variant.variant_metadata.insert("width".into(), 1.into());
        }
        (name, operation)
    }));
    tuning.register(&overrides, &[], &|_, _| unreachable!("both are built in"))?;
    Ok(tuning)
}

fn print(dispatch: &Dispatch, order: &[(usize, bool)], scalars: &[u64]) -> String {
    let words: Vec<u32> = dispatch.words.iter().map(|word| word.bits(scalars)).collect();
    wgsl::print(&dispatch.rebound(order), Dialect::default(), Some(&words))
}
