//! Random programs of the ops that steer memory order, parts and prologues give the same values and
//! gradients fused and unfused, and the same steps replayed and recorded.

use crate::harness::*;
use fusegrad::{Padding, Window};

struct Program<'d> {
    device: &'d Device,
    dtype: DType,
    sizes: &'static [usize],
    rng: Rng,
    inputs: Vec<Tensor>,
    pool: Vec<Tensor>,
}

const MOST_ELEMENTS: usize = 30_000;

impl Program<'_> {
    fn size(&mut self) -> usize {
        self.rng.pick(self.sizes)
    }

    /// Small integers, so that sums are exact in any order and ties are the same ties.
    fn source(&mut self, shape: &[usize]) -> Tensor {
        let values = self.rng.values(shape.iter().product(), -2.4, 2.4);
        let values: Vec<f64> = values.into_iter().map(f64::round).collect();
        let x = upload(&values, shape, self.dtype, self.device);
        if self.rng.one_in(3) {
            return x;
        }
        self.inputs.push(x.requires_grad());
        self.inputs[self.inputs.len() - 1].clone()
    }

    fn operand(&mut self) -> Tensor {
        if self.pool.is_empty() {
            let mut shape: Vec<usize> = (0..2 + self.rng.below(3)).map(|_| self.size()).collect();
            while shape.iter().product::<usize>() > MOST_ELEMENTS {
                shape.pop();
            }
            return self.source(&shape);
        }
        match self.rng.below(4) {
            0 => self.rng.pick(&self.pool.iter().collect::<Vec<_>>()).clone(),
            _ => self.pool.pop().unwrap(),
        }
    }

    fn partner(&mut self, shape: &[usize]) -> Tensor {
        let alike = self.pool.iter().find(|x| x.shape().unwrap() == shape).cloned();
        alike.unwrap_or_else(|| {
            let shape = shape.iter().map(|&size| if self.rng.one_in(3) { 1 } else { size });
            let shape: Vec<usize> = shape.collect();
            self.source(&shape)
        })
    }

    fn op(&mut self, x: Tensor) -> Tensor {
        let mut shape = x.shape().unwrap().to_vec();
        let (rank, position) = (shape.len(), self.rng.below(shape.len()));
        let (axis, size) = (position as isize, shape[position]);
        match self.rng.below(19) {
            0 => x.relu(),
            1 => x * 2 - 1,
            2 => x + self.partner(&shape),
            3 => self.partner(&shape) * x,
            4 | 5 => {
                let mut order: Vec<isize> = (0..rank as isize).collect();
                self.rng.shuffle(&mut order);
                x.permute(&order)
            }
            6 if rank < 4 => {
                let factor = (2..size).find(|factor| size % factor == 0).unwrap_or(1);
                shape.splice(position..=position, [factor, size / factor]);
                x.reshape(&shape)
            }
            6 if position > 0 => {
                shape[position - 1] *= shape.remove(position);
                x.reshape(&shape)
            }
            7 => {
                let start = self.rng.below(size.div_ceil(2));
                x.slice_step(axis, start..size, self.rng.pick(&[1, 1, 2, -1]))
            }
            8 | 9 => {
                let widths = (0..2 + 2 * self.rng.below(2)).map(|_| self.rng.below(3) as isize);
                x.pad(widths.collect::<Vec<_>>(), Padding::Constant(0.0))
            }
            10 | 11 => {
                let cut = self.rng.below(size + 1);
                let mut parts = match self.rng.below(3) {
                    0 => x.chunk(2 + self.rng.below(5), axis).unwrap(),
                    _ => vec![x.slice(axis, 0..cut), x.slice(axis, cut..size)],
                };
                parts[0] = &parts[0] * 2;
                self.rng.shuffle(&mut parts);
                Tensor::concat(parts, axis)
            }
            12 if rank > 2 => x.sum(axis),
            12 => x.max_keepdim(axis),
            13 => &x - x.sum_keepdim(axis),
            14 => {
                let columns = self.size();
                x.matmul(&(self.source(&[columns, shape[rank - 1]]) * 2).t())
            }
            15 => {
                let rows = self.size();
                self.source(&[rows, shape[rank - 2]]).relu().matmul(&x)
            }
            _ => self.windowed(x),
        }
    }

    fn windowed(&mut self, x: Tensor) -> Tensor {
        let x = if x.rank().unwrap() == 2 { x.unsqueeze(0) } else { x };
        let &[.., channels, height, width] = x.shape().unwrap() else { unreachable!() };
        let size = [height, width].map(|length| self.rng.pick(&[1, 2, 2, 3, 3, 5]).min(length));
        let fits_dilated = 2 * size[0] <= height && 2 * size[1] <= width;
        let mut window = Window {
            stride: size.map(|size| self.rng.pick(&[1, 1, 2, size])),
            padding: size.map(|size| self.rng.below(size / 2 + 1)),
            ..Window::default()
        };
        match self.rng.below(5) {
            0 => x.max_pool2d(size, window),
            1 if (size[0] * size[1]).is_power_of_two() => x.avg_pool2d(size, window),
            _ => {
                let divisors = (1..=channels).filter(|groups| channels % groups == 0);
                window.groups = self.rng.pick(&divisors.chain([1, 1]).collect::<Vec<_>>());
                window.dilation = size.map(|_| 1 + usize::from(fits_dilated && self.rng.one_in(3)));
                let outputs = window.groups * self.size().div_ceil(window.groups);
                let weight = self.source(&[outputs, channels / window.groups, size[0], size[1]]);
                x.conv2d(&weight, window)
            }
        }
    }

    /// The results and their gradients.
    fn run(mut self) -> Vec<Vec<f64>> {
        for _ in 0..3 + self.rng.below(10) {
            let x = self.operand();
            let y = self.op(x);
            self.pool.extend((y.numel().unwrap() <= MOST_ELEMENTS).then_some(y));
        }
        let mut results = std::mem::take(&mut self.pool);
        let terms = results.iter().map(|y| (y * self.source(y.shape().unwrap())).sum(..));
        if let Some(loss) = terms.reduce(|a, b| a + b).filter(Tensor::is_tracked) {
            let gradients = loss.backward().unwrap();
            results.retain(|_| self.rng.one_in(2));
            results.extend(self.inputs.iter().filter_map(|x| Some(gradients.of(x).ok()?.detach())));
        }
        // Their buffers may then be overwritten.
        self.inputs.clear();
        if !self.rng.one_in(4) {
            eval(&results).unwrap();
        }
        results.iter().map(read).collect()
    }
}

fn compare(seed: u64) {
    let sizes: &[usize] =
        if seed % 4 == 3 { &[1, 3, 8, 16, 17, 33, 64] } else { &[1, 2, 3, 4, 5, 6] };
    let devices = [FusionLevel::Full, FusionLevel::Off].map(device_at);
    let dtype = if seed.is_multiple_of(3) && devices[0].supports(F64) { F64 } else { F32 };
    let [fused, unfused] = devices.each_ref().map(|device| {
        Program { device, dtype, sizes, rng: Rng::new(seed), inputs: vec![], pool: vec![] }.run()
    });
    for (nth, (fused, unfused)) in fused.iter().zip(&unfused).enumerate() {
        // Only sums too large to be exact, and the shares of ties, are rounded.
        let largest = unfused.iter().fold(1.0, |largest: f64, x| largest.max(x.abs()));
        assert_within(fused, unfused, &|_| 1e-5 * largest, &format!("seed {seed}, result {nth}"));
    }
}

#[test]
fn programs_of_views_parts_and_windows_are_the_same_fused() {
    (0..if device_name() == "cpu" { 200 } else { 6 }).for_each(compare);
}

/// The losses and weights of a few steps whose numbers change, and how many were replayed.
fn train(seed: u64, records: bool) -> (Vec<f64>, u64) {
    let device = &device();
    let weight = Param::new(noise(&[2, 4, 3, 4], seed, device));
    let (mut optimizer, mut losses) = (AdamW::new([&weight], 0.01), Vec::new());
    for number in [1.0, 1.25, 1.5, 1.75] {
        let pool = vec![weight.value().abs().pow(number).clamp(0.1 * number, number)];
        let (sizes, rng) = (&[1, 2, 3, 4], Rng::new(seed));
        let mut program = Program { device, dtype: F32, sizes, rng, inputs: vec![], pool };
        for _ in 0..6 {
            let x = program.operand();
            let y = program.op(x);
            program.pool.push(match program.rng.below(6) {
                0 => y.layer_norm(-1, 0.1 * number),
                1 => y.softmax(0),
                2 => number / (y.abs() + number),
                _ => y,
            });
        }
        let terms = program.pool.iter().map(|y| (y * number).sin().mean(..));
        let loss = terms.reduce(|a, b| a + b).unwrap();
        program.pool.retain(|_| program.rng.one_in(2));
        let gradients = loss.backward().unwrap();
        assert!(!records || gradients.contains(&weight));
        optimizer.step(gradients).unwrap();
        losses.push(loss);
    }
    (losses.iter().chain([&weight.value()]).flat_map(read).collect(), device.stats().steps_replayed)
}

#[test]
fn such_programs_train_the_same_replayed() {
    for seed in 0..if device_name() == "cpu" { 40 } else { 1 } {
        let [(replayed, replays), (recorded, _)] =
            [false, true].map(|records| train(seed, records));
        assert_eq!(replayed, recorded, "seed {seed}");
        assert!(replays >= 2, "seed {seed}: {replays} replays");
    }
}
