//! Random programs, run at every fusion level and compared with the reference.
//!
//! `FUSEGRAD_SEEDS=100..5000` runs other seeds than the usual few; see `docs/testing.md`.

#[macro_use]
mod program;

mod generate;
mod model;
mod run;
mod shrink;

use crate::harness::*;
use generate::{Scale, generate};
use program::{Action, Op, Statement, listing};
use shrink::Failing;
use std::ops::Range;
use std::rc::Rc;

const SHORT: Scale = Scale {
    sizes: &[0, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5, 5, 7, 9, 17],
    counts: 0..64,
    steps: 2..6,
    rounds: 3,
};
const LONG: Scale = Scale {
    sizes: &[0, 1, 2, 2, 3, 3, 4, 4, 5, 6, 8, 9, 16, 17, 33, 70],
    counts: 0..600,
    steps: 8..30,
    rounds: 5,
};
/// Tiles, threads, and buffers that are large enough to serve tensors of other sizes.
const LARGE: Scale = Scale {
    sizes: &[3, 16, 35, 64, 130, 257, 1030],
    counts: 33_000..100_000,
    steps: 8..14,
    rounds: 1,
};

const USUAL_SHORT_PROGRAMS: u64 = 2000;

#[test]
fn short_programs_match_the_reference() {
    search(&SHORT, seeds(USUAL_SHORT_PROGRAMS, 40));
}

#[test]
fn long_programs_match_the_reference() {
    search(&LONG, seeds(150, 8));
}

#[test]
fn large_programs_match_the_reference() {
    search(&LARGE, seeds(24, 2));
}

/// Each program is new, and a GPU's driver takes a hundred times as long to compile it.
fn seeds(on_the_cpu: u64, on_a_gpu: u64) -> Range<u64> {
    let Ok(range) = std::env::var("FUSEGRAD_SEEDS") else {
        return 0..if device_name() == "cpu" { on_the_cpu } else { on_a_gpu };
    };
    let (start, end) = range.split_once("..").expect("FUSEGRAD_SEEDS is a range such as 0..1000");
    start.parse().unwrap()..end.parse().unwrap()
}

/// Runs all seeds on one device, so that each meets the caches that the others have filled.
fn search(scale: &Scale, seeds: Range<u64>) {
    assert!(!seeds.is_empty(), "there are no seeds in {seeds:?}");
    let (mut tested, for_draws) = (device(), device());
    let (mut failed, mut statements, mut compared) = (Vec::new(), 0, 0);
    let mut earlier = fusegrad::Stats::default();
    for (seed, count) in seeds.clone().zip(1u64..) {
        let (program, model) = generate(seed, scale, usize::MAX, &for_draws);
        statements += program.len();
        for level in FusionLevel::ALL {
            tested.set_fusion(level);
            match run::run(&program, &model, &tested) {
                Ok(elements) => compared += elements,
                Err(error) => {
                    println!("seed {seed} fails at level {level} {error:#}");
                    println!("{}", shrunk(seed, scale, level));
                    failed.push(seed);
                    earlier.kernels_compiled += tested.stats().kernels_compiled;
                    earlier.steps_replayed += tested.stats().steps_replayed;
                    tested = device();
                    break;
                }
            }
        }
        // A run that is cut short has then said how far it came.
        if seed + 1 == seeds.end || count.is_multiple_of(((seeds.end - seeds.start) / 10).max(100))
        {
            let kernels_compiled = earlier.kernels_compiled + tested.stats().kernels_compiled;
            let steps_replayed = earlier.steps_replayed + tested.stats().steps_replayed;
            println!(
                "ran {count} programs from seed {} on {tested}: {} failed; {statements} statements, \
                 {compared} elements compared, {kernels_compiled} kernels compiled, \
                 {steps_replayed} steps replayed",
                seeds.start,
                failed.len(),
            );
        }
    }
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
}

/// The seed's program with the shortest axes that still fail, cut down.
fn shrunk(seed: u64, scale: &Scale, level: FusionLevel) -> String {
    let failing = |longest| Failing::of(generate(seed, scale, longest, &device()).0, level);
    let Some(failing) = [1, 2, 3, 5, 17, 130, usize::MAX].into_iter().find_map(failing) else {
        return "It passes on a fresh device, so earlier seeds have a part in it.".into();
    };
    // An attempt takes time in proportion to the tensors' sizes.
    let Failing { statements, error, .. } = failing.shrunk(20_000_000 / scale.counts.end);
    format!("It shrinks to\n{}which fails {error:#}\n", listing(&statements))
}

/// The model refuses what it is unsure of, which must not keep anything out altogether.
#[test]
fn the_usual_seeds_have_every_op_and_type() {
    let device = Device::cpu();
    let programs =
        (0..USUAL_SHORT_PROGRAMS).map(|seed| generate(seed, &SHORT, usize::MAX, &device));
    let text: String = programs.map(|(program, _)| listing(&program)).collect();
    let methods = "argmax argmin attention avg_pool1d avg_pool2d backward backward_with bottomk \
        broadcast_to cast chunk clamp conv1d conv2d cross_entropy cumsum detach elu_with eq flip gather \
        index_select layer_norm leaky_relu log_softmax matmul max max_pool1d max_pool2d maximum mean \
        min minimum mul_add of one_hot pad permute pow reshape rms_norm scatter_add select slice_step \
        softmax sort step sum topk tril var with_backward with_surrogate";
    let mut wanted: Vec<String> = methods.split(' ').map(|method| format!(".{method}(")).collect();
    wanted.extend(Activation::ALL.map(|activation| format!("apply({activation:?})")));
    wanted.extend(DType::ALL.map(|dtype| format!("cast({dtype:?})")));
    let others = "arange concat full rand( randn update no_grad Sgd Adam RmsProp";
    wanted.extend(others.split(' ').map(String::from));
    wanted.retain(|word| !text.contains(word));
    assert!(wanted.is_empty(), "no program has {wanted:?}");
}

#[test]
fn a_slightly_wrong_op_is_caught_and_shrinks_to_itself() {
    let device = Device::cpu();
    let with_fault = |seed| {
        let (mut program, _) = generate(seed, &LONG, usize::MAX, &device);
        for Statement { action, .. } in &mut program {
            if let Action::Op(Op { text: "x.softmax(&axes)", on_tensors, .. }) = action {
                let right = on_tensors.clone();
                *on_tensors = Rc::new(move |x, device| right(x, device) * 1.001);
            }
        }
        let has_softmax = listing(&program).contains(".softmax(");
        has_softmax.then(|| Failing::of(program, FusionLevel::Off))?
    };
    let failing = (0..100).find_map(with_fault).expect("some program shows the fault");
    assert!(failing.statements.len() > 20);
    let shrunk = listing(&failing.shrunk(usize::MAX).statements);
    let lines: Vec<&str> = shrunk.lines().collect();
    assert!(lines.len() == 3 && lines[1].contains(".softmax("), "{shrunk}");
}
