//! Calls of users' own kernels, as nodes of the lazy graph.

use super::{BindingType, FieldType};
use crate::error::bail;
use crate::graph::{Descriptor, Edge, History, Site};
use crate::tensor::Term;
use crate::{DType, Device, Operand, Result, Tensor, f16};
use fusegrad_fusion::Kind;
use fusegrad_kernels::ir::Ty;
use fusegrad_kernels::registry::{Arguments, CustomKernel, Declaration};
use fusegrad_kernels::{Shape, gpu::Capabilities};
use std::cmp::Reverse;
use std::sync::Arc;

/// A call of a registered WGSL kernel, while its arguments are gathered.
#[must_use = "nothing is recorded before `dispatch`"]
pub struct KernelCall<'a> {
    device: &'a Device,
    operation: &'a str,
    variant: Option<&'a str>,
    inputs: Vec<(&'a str, Tensor)>,
    outputs: Vec<(&'a str, (Shape, DType))>,
    uniforms: Vec<(&'a str, Option<f64>)>,
}

impl Device {
    /// Begins a call of a kernel that was given to [`register`](Self::register).
    pub fn kernel<'a>(&'a self, operation: &'a str) -> KernelCall<'a> {
        let (inputs, outputs, uniforms) = Default::default();
        KernelCall { device: self, operation, variant: None, inputs, outputs, uniforms }
    }
}

impl<'a> KernelCall<'a> {
    /// Asks for one variant. Otherwise it is the one that needs the most features, and then the most
    /// shared memory, of those that the device can run; among equals, the first by name.
    pub fn variant(mut self, name: &'a str) -> Self {
        self.variant = Some(name);
        self
    }

    /// Binds a tensor, in row-major order, to the `read-only-storage` binding of this name.
    pub fn input(mut self, name: &'a str, tensor: &Tensor) -> Self {
        self.inputs.push((name, tensor.clone()));
        self
    }

    /// Binds a new tensor of zeros to the `storage` binding of this name.
    pub fn output(mut self, name: &'a str, shape: impl AsRef<[usize]>, dtype: DType) -> Self {
        self.outputs.push((name, (shape.as_ref().into(), dtype)));
        self
    }

    /// Sets the uniform field of this name. A new number compiles nothing.
    pub fn uniform(mut self, name: &'a str, number: impl Operand) -> Self {
        self.uniforms.push((name, number.term().number()));
        self
    }

    /// Records a run of so many workgroups along x, y and z, and gives the outputs in the order that
    /// they were asked for. Like any op, it runs when one of them is needed.
    ///
    /// Give an output its gradient with [`Tensor::with_backward`]; without one, a backward pass
    /// through it is an error.
    #[track_caller]
    pub fn dispatch<const N: usize>(self, workgroups: [u32; 3]) -> Result<[Tensor; N]> {
        Site::of("kernel").enter(|| {
            let (number, kernel, gpu) = self.choose()?;
            let most = gpu.groups_per_axis.unwrap_or(u32::MAX);
            if workgroups.iter().any(|&count| count > most) {
                bail!(
                    Argument,
                    "{workgroups:?} workgroups are over the limit of {most} on each axis"
                );
            }
            if self.outputs.len() != N || N == 0 {
                let given = self.outputs.len();
                bail!(Argument, "expected {} outputs, but the call has {given}", N.max(1));
            }
            let outputs = self.record(number, &kernel, workgroups)?;
            let output = |position: usize| named(&outputs, self.outputs[position].0).cloned();
            Ok(std::array::from_fn(|position| output(position).expect("it was bound")))
        })
    }

    fn choose(&self) -> Result<(u32, Arc<CustomKernel>, Capabilities)> {
        let (state, operation) = (self.device.lock(), self.operation);
        let tuning = state.evaluator.tuning();
        let Some((numbers, gpu)) =
            tuning.custom_variants(operation).zip(self.device.backend().capabilities())
        else {
            bail!(
                Argument,
                "{} has no custom kernel {operation:?}; `register` it first, on a wgpu device",
                self.device
            );
        };
        if let Some(variant) = self.variant {
            tuning.registry().resolve(operation, variant)?;
        }
        let mut wanted: Vec<_> = numbers.iter().map(|&n| (n, tuning.custom_kernel(n))).collect();
        wanted.retain(|(_, kernel)| self.variant.is_none_or(|own| own == kernel.resolved.variant));
        wanted.sort_by_key(|(_, kernel)| {
            Reverse((kernel.resolved.requires.len(), kernel.resolved.shared_memory))
        });
        let mut needs = Vec::new();
        for (number, kernel) in wanted {
            match kernel.resolved.unmet_need(gpu) {
                None => return Ok((number, kernel.clone(), gpu)),
                Some(need) => needs.push(format!("{:?} needs {need}", kernel.resolved.variant)),
            }
        }
        bail!(Device, "{} cannot run {operation:?}: {}", self.device, needs.join(", "))
    }

    /// Gives every output of the shader, with its name.
    fn record<'k>(
        &self,
        number: u32,
        kernel: &'k CustomKernel,
        workgroups: [u32; 3],
    ) -> Result<Vec<(&'k str, Tensor)>> {
        let mut inputs = Vec::new();
        for (name, declaration, given) in
            matched(kernel, BindingType::ReadOnlyStorage, &self.inputs)?
        {
            let zeros = || Tensor::zeros(stand_in(declaration), DType::U32, self.device);
            let tensor = given.cloned().unwrap_or_else(zeros).check()?;
            if tensor.device()? != self.device {
                bail!(
                    Device,
                    "{name:?} is on another device than the kernel, {}",
                    tensor.device()?
                );
            }
            if given.is_some() {
                expect_fit(name, &tensor.handle()?.descriptor, declaration)?;
            }
            inputs.push(tensor);
        }
        let (mut outputs, mut spans, mut end) = (Vec::new(), Vec::new(), 0usize);
        for (name, declaration, given) in matched(kernel, BindingType::Storage, &self.outputs)? {
            let (shape, dtype) = given.cloned().unwrap_or((stand_in(declaration), DType::U32));
            let descriptor = Descriptor::new(self.device, shape, dtype)?;
            if given.is_some() {
                expect_fit(name, &descriptor, declaration)?;
                if let Some(fixed) = kernel.resolved.output_dtype.filter(|&fixed| fixed != dtype) {
                    bail!(DType, "{name:?} is {dtype}, but the variant's outputDtype is {fixed}");
                }
            }
            let start = end.next_multiple_of(Arguments::ALIGNMENT);
            end = start + bound_bytes(&descriptor);
            spans.push([start as u64, (end - start) as u64]);
            outputs.push((name, start, descriptor));
        }

        let arguments =
            Arguments { workgroups, outputs: spans, uniform: self.uniform_bytes(kernel)? };
        let tensors = inputs.iter().map(|input| Ok(Edge::Node(input.handle()?.id)));
        let scalars = arguments.encode().map(|bits| Ok(Edge::number(Ty::I64, bits)));
        let edges: Vec<Edge> = tensors.chain(scalars).collect::<Result<_>>()?;
        let run = |descriptor: Arc<Descriptor>| {
            let history = History::of(inputs.iter().any(Tensor::is_tracked), descriptor.dtype);
            Tensor::record(Kind::Custom(number), &edges, descriptor, history)
        };
        if let [(name, _, descriptor)] = &outputs[..] {
            return Ok(vec![(name, run(descriptor.clone())?)]);
        }
        // A node has one buffer, so several outputs share it, and all come from the same run.
        let shared = run(Descriptor::new(self.device, [end / 4][..].into(), DType::F32)?)?;
        let part = |(name, start, like): (&'k str, usize, Arc<Descriptor>)| {
            let (kind, shape) = (Kind::CustomOutput(start), like.shape.clone());
            Ok((name, Tensor::derive(kind, &[shared.handle()?], shape, like.dtype)?))
        };
        outputs.into_iter().map(part).collect()
    }

    fn uniform_bytes(&self, kernel: &CustomKernel) -> Result<Vec<u8>> {
        let (size, fields) = match &kernel.resolved.uniforms {
            Some(uniforms) => (uniforms.size as usize, &uniforms.fields[..]),
            None => (0, &[][..]),
        };
        expect_known(&self.uniforms, fields.iter().map(|field| &*field.name), "uniform field")?;
        let mut bytes = vec![0; size];
        for field in fields {
            let (name, dtype) = (&field.name, field.ty.dtype());
            let Some(&Some(number)) = named(&self.uniforms, name) else {
                bail!(Argument, "the uniform field {name:?} needs a number");
            };
            let bits = match Term::Float(number).edge(dtype) {
                _ if field.ty == FieldType::F16 => f16::from_f64(number).to_bits().into(),
                Ok(Edge::Scalar(_, bits, _)) => bits,
                _ => bail!(
                    DType,
                    "the uniform field {name:?} is {dtype}, which cannot hold {number}"
                ),
            };
            let (start, size) = (field.offset as usize, dtype.size());
            bytes[start..start + size].copy_from_slice(&bits.to_le_bytes()[..size]);
        }
        Ok(bytes)
    }
}

fn named<'v, T>(given: &'v [(&str, T)], name: &str) -> Option<&'v T> {
    given.iter().find(|entry| entry.0 == name).map(|entry| &entry.1)
}

/// Fails unless each name is given once at most, and is one of `known`.
fn expect_known<'k, T>(
    given: &[(&str, T)],
    known: impl Iterator<Item = &'k str>,
    what: &str,
) -> Result<()> {
    let known: Vec<&str> = known.collect();
    for (position, (name, _)) in given.iter().enumerate() {
        if !known.contains(name) {
            bail!(Argument, "the shader has no {what} {name:?}, only {known:?}");
        }
        if named(&given[..position], name).is_some() {
            bail!(Argument, "the {what} {name:?} is given twice");
        }
    }
    Ok(())
}

/// A binding's name, how the shader declares it, and what the call gives for it.
type Match<'k, 'g, T> = (&'k str, Declaration, Option<&'g T>);

/// The shader's bindings of one type. Only optional ones may be left out.
fn matched<'k, 'g, T>(
    kernel: &'k CustomKernel,
    ty: BindingType,
    given: &'g [(&str, T)],
) -> Result<Vec<Match<'k, 'g, T>>> {
    let what = if ty == BindingType::Storage { "output" } else { "input" };
    expect_known(given, kernel.bindings(ty).map(|(binding, _)| &*binding.name), what)?;
    let bindings =
        kernel.bindings(ty).map(|(binding, declaration)| match named(given, &binding.name) {
            None if !binding.optional => {
                bail!(Argument, "the {what} {:?} is missing", binding.name)
            }
            given => Ok((&*binding.name, declaration, given)),
        });
    bindings.collect()
}

/// The shape, in words, of the zeros that take the place of a binding which is left out.
fn stand_in(declaration: Declaration) -> Shape {
    Shape::from([declaration.least_bytes.div_ceil(4)])
}

/// Bindings come in whole words.
fn bound_bytes(tensor: &Descriptor) -> usize {
    tensor.bytes().next_multiple_of(4)
}

/// Fails unless the shader will see the tensor's elements, and only those.
fn expect_fit(name: &str, tensor: &Descriptor, declaration: Declaration) -> Result<()> {
    let (shape, dtype, least) = (&tensor.shape, tensor.dtype, declaration.least_bytes);
    let is_packed = |declared| declared == DType::U32 && dtype.size() < 4;
    if let Some(declared) = declaration.dtype.filter(|&ty| ty != dtype && !is_packed(ty)) {
        bail!(DType, "{name:?} is {dtype}, but the shader declares it as {declared}");
    }
    if bound_bytes(tensor) < least {
        bail!(Shape, "{name:?} is {dtype} {shape:?}, but the shader needs at least {least} bytes");
    }
    match declaration.stride {
        Some(stride) if !bound_bytes(tensor).is_multiple_of(stride) && stride > 4 => bail!(
            Shape,
            "{name:?} is {dtype} {shape:?}, which is no whole number of the shader's elements of \
             {stride} bytes"
        ),
        Some(2) if declaration.is_measured && tensor.count() % 2 == 1 => bail!(
            Shape,
            "{name:?} has an odd number of f16, which `arrayLength` would round up; pass the length \
             as a uniform instead"
        ),
        _ => Ok(()),
    }
}
