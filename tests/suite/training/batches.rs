//! Data sets and their loaders.

use crate::harness::*;
use fusegrad::ErrorKind::{Argument, Index, Shape};
use fusegrad::data::Dataset;

/// Example n is the row [n, −n] with the label n.
fn numbered(count: usize, device: &Device) -> Dataset<2> {
    let labels: Vec<f64> = (0..count).map(|n| n as f64).collect();
    let rows: Vec<f64> = labels.iter().flat_map(|&n| [n, -n]).collect();
    Dataset::new([upload(&rows, &[count, 2], F32, device), upload(&labels, &[count], U32, device)])
        .unwrap()
}

/// The examples' numbers, after checking that each row still has its label.
fn numbers([rows, labels]: &[Tensor; 2]) -> Vec<usize> {
    let labels = read(labels);
    assert_eq!(read(rows), labels.iter().flat_map(|&n| [n, -n]).collect::<Vec<_>>());
    labels.into_iter().map(|n| n as usize).collect()
}

fn listed(batches: impl Iterator<Item = [Tensor; 2]>) -> Vec<Vec<usize>> {
    batches.map(|batch| numbers(&batch)).collect()
}

fn sorted(mut numbers: Vec<usize>) -> Vec<usize> {
    numbers.sort_unstable();
    numbers
}

#[test]
fn the_last_batch_is_short_or_dropped() -> Result<()> {
    let data = numbered(5, &device());
    assert_eq!(listed(data.batches(2)?.epoch()), [&[0, 1][..], &[2, 3], &[4]]);
    assert_eq!(listed(data.batches(2)?.drop_last().epoch()), [[0, 1], [2, 3]]);
    assert_eq!(listed(data.batches(usize::MAX)?.epoch()), [[0, 1, 2, 3, 4]]);
    assert_eq!(data.batches(9)?.drop_last().endless().count(), 0);
    assert_eq!(data.subset([])?.batches(2)?.shuffled(0).epoch().count(), 0);
    Ok(())
}

#[test]
fn each_seed_and_epoch_has_its_own_order_of_all_examples() -> Result<()> {
    let data = numbered(12, &device());
    let epochs = |seed| -> Result<[Vec<usize>; 2]> {
        let loader = data.batches(5)?.shuffled(seed);
        Ok([(); 2].map(|()| listed(loader.epoch()).concat()))
    };
    let orders = [epochs(0)?, epochs(1)?].concat();
    assert_eq!(orders[..2], epochs(0)?);
    for (position, order) in orders.iter().enumerate() {
        assert!(sorted(order.clone()).into_iter().eq(0..12) && !order.is_sorted());
        assert!(!orders[..position].contains(order));
    }
    let loader = data.batches(5)?.shuffled(0);
    assert_eq!(listed(loader.until_epoch(2)).concat(), orders[..2].concat());
    assert_eq!((loader.len(), loader.epochs_done(), loader.batches_done()), (3, 2, 6));
    Ok(())
}

#[test]
fn an_epoch_after_one_that_was_left_early_is_whole() -> Result<()> {
    let loader = numbered(4, &device()).batches(2)?;
    assert_eq!(listed(loader.epoch().take(1)), [[0, 1]]);
    assert_eq!(listed(loader.epoch()), [[0, 1], [2, 3]]);
    Ok(())
}

#[test]
fn all_full_batches_share_a_plan_that_checks_no_index() -> Result<()> {
    let device = device();
    // Labels that were computed have no known range until the data set looks at them.
    let data = numbered(12, &device).map(|[rows, labels]| [rows, labels & 1])?;
    let weight = Param::new(noise(&[2, 2], 0, &device));
    let loss = |[rows, labels]: &[Tensor; 2]| rows.matmul(&weight.value()).cross_entropy(labels);
    for loader in [data.batches(4)?, data.batches(4)?.shuffled(0)] {
        let mut optimizer = Sgd::new([&weight], 0.01);
        let before = device.stats().plans_built;
        for batch in loader.until_epoch(3) {
            optimizer.step(loss(&batch).backward()?)?;
        }
        assert_eq!(device.stats().plans_built - before, 1);
        let plan = explain([loss(&loader.epoch().next().unwrap())])?.to_string();
        assert!(plan.contains("gather") && !plan.contains("check_index"), "{plan}");
    }
    Ok(())
}

#[test]
fn a_split_is_seeded_and_keeps_every_example_once() -> Result<()> {
    let data = numbered(10, &device());
    let split = |seed| -> Result<[Vec<usize>; 2]> {
        let (train, test) = data.split(0.3, seed)?;
        Ok([numbers(train.tensors()), numbers(test.tensors())])
    };
    assert_eq!(split(0)?.map(|part| part.len()), [7, 3]);
    assert!(sorted(split(0)?.concat()).into_iter().eq(0..10));
    assert_eq!(split(0)?, split(0)?);
    assert_ne!(split(0)?, split(1)?);
    assert_eq!(numbers(data.subset([7, 2, 7])?.tensors()), [7, 2, 7]);
    Ok(())
}

#[test]
fn mistakes_say_where_they_are() {
    let device = device();
    let data = numbered(4, &device);
    let uneven = [noise(&[3, 2], 0, &device), noise(&[4], 0, &device)];
    assert_error(Dataset::new(uneven), Shape, &["[3, 2], [4]"]);
    assert_error(Dataset::new([noise(&[], 0, &device)]), Shape, &["number of examples"]);
    assert_error(data.batches(0), Argument, &["at least 1"]);
    assert_error(data.subset([4]), Index, &["example 4"]);
    for share in [0.0, 0.05, 1.0, 20.0, -0.5, NAN] {
        assert_error(data.split(share, 0), Argument, &["does not split 4"]);
    }
    data.check_labels(1, 4).unwrap();
    assert_error(data.check_labels(1, 3), Index, &["index 3", "label 3", "0..3"]);
    assert_error(data.check_labels(0, 9), Index, &["index 1, element 1", "label -1"]);
}
