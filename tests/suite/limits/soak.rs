//! Long runs keep the whole process's memory flat. `FUSEGRAD_STEPS` makes them longer.

use super::{allocator, alone, status};
use crate::harness::tolerance::assert_same_bits;
use crate::harness::*;
use fusegrad::data::Dataset;
use fusegrad::optim::Schedule;
use fusegrad::quant::{Observer, Scheme};

const SAMPLES: usize = 100;
/// Allocators and drivers take memory from the system in pieces.
const RESIDENT_SLACK: isize = 8 << 20;
/// On wgpu each dispatch keeps up to 64 bind groups. That cache fills slowly, as the pool's buffers
/// meet in new arrangements.
const BIND_GROUP_SLACK: isize = 2 << 20;

/// The usual length is for the CPU, and a software GPU takes far longer over a step.
fn steps(usual: usize) -> usize {
    setting("FUSEGRAD_STEPS").unwrap_or(if is_wgpu() { usual / 10 } else { usual })
}

/// Calls `run` with equal shares of the steps. Caches may fill during the first half, but in the second
/// the process may pass the first's peak only by this much, and by this share.
fn assert_flat(
    steps: usize,
    (bytes, share): (isize, f64),
    mut run: impl FnMut(usize) -> Result<()>,
) -> Result<()> {
    let mut peaks = [[0; 2]; 2];
    for sample in 0..SAMPLES {
        run(steps / SAMPLES)?;
        let [heap, resident] = &mut peaks[2 * sample / SAMPLES];
        (*heap, *resident) = (allocator::live_bytes().max(*heap), status("VmRSS").max(*resident));
    }
    let [[heap, resident], [later_heap, later_resident]] = peaks;
    eprintln!(
        "{steps} steps; peak bytes of each half: heap {heap} and {later_heap}, resident {resident} \
         and {later_resident}"
    );
    let grown = |size: isize| size + (size as f64 * share) as isize;
    let bytes = if is_wgpu() { bytes + BIND_GROUP_SLACK } else { bytes };
    assert!(later_heap <= grown(heap) + bytes, "the heap grows");
    assert!(later_resident <= grown(resident) + RESIDENT_SLACK, "the resident size grows");
    Ok(())
}

#[test]
fn training_keeps_memory_flat() {
    alone(&[], || {
        let (device, steps) = (device(), steps(10_000));
        let mut model = Mlp::new(50, &[6, 8, 3], &device);
        let examples = Dataset::new([model.inputs.clone(), model.labels.clone()])?;
        let loader = examples.batches(16)?.shuffled(0);
        let observer = Observer::new(Scheme::int(8), [], &device).moving_average(0.1);
        let schedule = Schedule::cosine(steps, 0.1);
        let mut optimizer = AdamW::new(&model.params, 0.01).schedule(schedule).clip_norm(1.0);
        let (mut batches, mut total) = (loader.endless(), Tensor::zeros([], F32, &device));
        let first_loss = model.loss().item::<f32>()?;
        assert_flat(steps, (16 << 10, 0.0), |steps| {
            for [x, labels] in batches.by_ref().take(steps) {
                (model.inputs, model.labels) = (observer.quantize(&x).dropout(0.1), labels);
                total += model.step(&mut optimizer)?;
            }
            eval([&total])?;
            device.synchronize()
        })?;
        assert!(total.item::<f32>()? / (steps as f32) < first_loss);
        Ok(())
    });
}

#[test]
fn ever_changing_shapes_keep_memory_flat() {
    if device_name() != "cpu" && setting::<usize>("FUSEGRAD_STEPS").is_none() {
        return skip("a GPU compiles for too long; set FUSEGRAD_STEPS");
    }
    alone(&[], || {
        let (device, steps, mut rng) = (device(), steps(4000), Rng::new(0));
        let mut model = Mlp::new(1, &[4, 8, 8, 3], &device);
        let mut optimizer = AdamW::new(&model.params, 0.01);
        // A full cache forgets half of its entries, so samples meet its peak only roughly.
        assert_flat(steps, (0, 0.1), |steps| {
            for _ in 0..steps {
                let [batch, height, width] = [(); 3].map(|()| 2 + rng.below(40));
                let images = Tensor::randn([batch, height, width, 4], F32, &device);
                model.inputs = images.tanh().max(1).mean(1);
                model.labels = upload(&vec![1.0; batch], &[batch], U32, &device);
                assert!(model.step(&mut optimizer)?.item::<f32>()?.is_finite());
            }
            Ok(())
        })?;
        assert!(device.stats().plans_built > steps as u64 * 9 / 10, "{:?}", device.stats());
        Ok(())
    });
}

/// One thread's run, with uploads, reads, single kernels and failures between its steps.
struct Trainee {
    model: Mlp,
    optimizer: Sgd,
    counter: Tensor,
}

impl Trainee {
    fn new(number: usize, device: &Device) -> Self {
        // Pairs of threads share their plans.
        let model = Mlp::new(8, &[6, 4 + number / 2, 3], device);
        let optimizer = Sgd::new(&model.params, 0.01).momentum(0.5);
        Self { model, optimizer, counter: vector(&[0.0], device) }
    }

    fn run(&mut self, steps: usize) -> Result<()> {
        let device = self.counter.device()?.clone();
        for step in 0..steps {
            self.model.inputs = noise(&[8, 6], step as u64, &device);
            self.model.step(&mut self.optimizer)?;
            for _ in 0..3 {
                self.counter += 1;
                eval([&self.counter])?;
            }
        }
        let outside = self.counter.gather(0, &self.counter.cast(U32));
        assert_error(eval([outside]), ErrorKind::Index, &["gather"]);
        Ok(())
    }

    fn results(&self) -> Vec<f64> {
        [self.model.weights(), read(&self.counter)].concat()
    }
}

#[test]
fn eight_threads_share_a_device() {
    const THREADS: usize = 8;
    alone(&[], || {
        let (shared, steps) = (device(), steps(8000));
        let mut trainees: Vec<_> =
            (0..THREADS).map(|number| Trainee::new(number, &shared)).collect();
        // What is cached depends on how the threads meet, so a rare plan can come late.
        assert_flat(steps, (256 << 10, 0.0), |steps| {
            std::thread::scope(|scope| {
                for trainee in &mut trainees {
                    scope.spawn(move || trainee.run(steps / THREADS).unwrap());
                }
            });
            Ok(())
        })?;
        for (number, trainee) in trainees.into_iter().enumerate() {
            let mut apart = Trainee::new(number, &device());
            (0..SAMPLES).try_for_each(|_| apart.run(steps / SAMPLES / THREADS))?;
            assert_same_bits(&trainee.results(), &apart.results(), "a run among others");
        }
        assert_eq!((shared.stats().graph_nodes, shared.stats().bytes_in_use), (0, 0));
        Ok(())
    });
}
