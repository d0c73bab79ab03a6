//! Large products: the lanes form a square, and each keeps a square of sums in its registers.

use super::panels::Panels;
use super::tile::{Axis, Job, LANES, accumulate, dense_axis, has_runs};
use crate::gpu::Dispatch;
use crate::ir::Val;

const ACROSS: usize = LANES.isqrt();

pub fn dispatch(job: &Job, per_lane: usize, depth: usize) -> Dispatch {
    let side = ACROSS * per_lane;
    // A lane's rows or columns come in runs of this many, which are one access.
    let run = per_lane.min(4);
    // A panel is `[depth, side]`. The padding spreads a column over the banks of shared memory.
    let pitch = side + run;
    let fills_vectors = run == 4 && side * depth >= 4 * LANES;
    let widths =
        job.factors.each_ref().map(|f| if fills_vectors && has_runs(f, 4) { 4 } else { 1 });

    job.dispatch([side; 2], |tile| {
        let s = tile.s;
        let shared = [(); 2].map(|()| s.shared(tile.zero.ty(), depth * pitch));
        let firsts =
            <[Val; 2]>::from(tile.lane.div_rem(s.constant(ACROSS))).map(|n| n * s.constant(run));
        let sums = Panels { side, depth, widths }.sum(
            tile,
            per_lane * per_lane,
            |factor, [along, deep], elements| {
                let first = deep * s.constant(pitch) + along;
                if dense_axis(&job.factors[factor]) == Axis::Side {
                    return s.store(shared[factor], first, elements);
                }
                for (nth, &element) in elements.iter().enumerate() {
                    s.store(shared[factor], first + s.constant(nth * pitch), &[element]);
                }
            },
            |sums| {
                for deep in 0..depth {
                    let [rows, columns] = [0, 1].map(|factor| {
                        let starts =
                            (0..side).step_by(ACROSS * run).map(|start| deep * pitch + start);
                        let load =
                            |start| s.load(shared[factor], firsts[factor] + s.constant(start), run);
                        starts.flat_map(load).collect::<Vec<Val>>()
                    });
                    accumulate(sums, &rows, &columns);
                }
            },
        );
        tile.finish_all(&sums, run, |nth| {
            let positions: [Val; 2] = nth.div_rem(s.constant(per_lane)).into();
            [0, 1].map(|axis| {
                let (runs, within) = positions[axis].div_rem(s.constant(run));
                runs * s.constant(ACROSS * run) + firsts[axis] + within
            })
        });
    })
}
