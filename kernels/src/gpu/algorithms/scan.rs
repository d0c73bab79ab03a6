//! Running sums along the middle one of three axes. A lane takes a chunk of a line, and starts from
//! the running sum of the chunks' totals.

use super::for_each_lane;
use crate::Operand;
use crate::gpu::Sequence;

/// Where few lines lie side by side, neighbouring lanes read a whole chunk apart, so it is short.
fn chunk(input: &Operand) -> usize {
    if input.layout.shape[2] < 8 { 8 } else { 32 }
}

pub fn scan(input: &Operand, output: &Operand, workgroup: usize, sequence: &mut Sequence) {
    let mut chunks = input.layout.shape.clone();
    chunks[1] = chunks[1].div_ceil(chunk(input));
    let before = (chunks[1] > 1).then(|| {
        let [totals, before] = [(); 2].map(|()| sequence.add_scratch(&chunks, input.dtype));
        sweep(input, Pass::Totals(&totals), &chunks, workgroup, sequence);
        scan(&totals, &before, workgroup, sequence);
        before
    });
    sweep(input, Pass::Sums { before: before.as_ref(), output }, &chunks, workgroup, sequence);
}

enum Pass<'o> {
    Totals(&'o Operand),
    Sums { before: Option<&'o Operand>, output: &'o Operand },
}

fn sweep(
    input: &Operand,
    pass: Pass<'_>,
    chunks: &[usize],
    workgroup: usize,
    sequence: &mut Sequence,
) {
    let dispatch = for_each_lane(chunks.iter().product(), workgroup, |s, nth| {
        let (index, end) = (s.unravel(nth, chunks), s.parameter(input.layout.shape[1]));
        let at = |position| [index[0], position, index[2]];
        let positions =
            (0..chunk(input)).map(|nth| index[1] * s.constant(chunk(input)) + s.constant(nth));
        // All loads come first, so that they are in flight together.
        let terms: Vec<_> = positions
            .map(|position| (position, s.read(input, &at(position.at_most(end - 1.0)), 1)[0]))
            .collect();

        let mut sum = s.values.bits(input.dtype.ty(), 0);
        if let Pass::Sums { before: Some(before), .. } = pass {
            let total = s.read(before, &at(index[1].at_least(1.0) - 1.0), 1)[0];
            sum = index[1].eq(0.0).select(sum, total);
        }
        for (position, term) in terms {
            sum = position.lt(end).select(sum + term, sum);
            if let Pass::Sums { output, .. } = pass {
                s.when(position.lt(end), || s.write(output, &at(position), &[sum]));
            }
        }
        if let Pass::Totals(totals) = pass {
            s.write(totals, &index, &[sum]);
        }
    });
    sequence.dispatches.push(dispatch);
}
