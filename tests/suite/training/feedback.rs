//! The progress bar, curves and charts.

use crate::harness::*;
use fusegrad::feedback::{Curve, Progress};

#[test]
fn a_piped_bar_prints_nothing_and_leaves_the_device_alone() {
    if super::is_child() {
        let device = Device::cpu();
        let mut progress = Progress::new(4).starting_at(1);
        progress.set_label("epoch 1");
        (0..3).for_each(|_| progress.step(&Tensor::ones([], F32, &device).exp()));
        progress.println("a line of the user's");
        return assert_eq!((device.stats().kernels_launched, device.stats().graph_nodes), (0, 0));
    }
    let output = super::child().output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    assert!(output.status.success());
    assert!(String::from_utf8_lossy(&output.stdout).contains("a line of the user's\n"));
}

#[test]
fn a_curve_keeps_every_number_but_few_tensors() -> Result<()> {
    let (device, mut curve) = (device(), Curve::new());
    assert!(curve.values()?.is_empty());
    for step in 0..520 {
        curve.push(&upload(&[step.into()], &[], F32, &device))?;
    }
    assert!(curve.values()?.into_iter().eq((0..520u16).map(f32::from)));
    assert!(device.stats().graph_nodes < 30);
    assert_error(curve.push(&vector(&[1.0, 2.0], &device)), ErrorKind::Shape, &["one number"]);
    Ok(())
}

#[cfg(feature = "chart")]
mod charts {
    use super::*;
    use fusegrad::feedback::Chart;

    /// The heights of the points of each line in the first series' colour, the legend's last.
    fn lines(svg: &str) -> Vec<Vec<i32>> {
        let tags = svg.lines().filter(|tag| tag.contains("<polyline") && tag.contains("#0072B2"));
        let points =
            tags.map(|tag| tag.split("points=\"").nth(1).unwrap().trim_end_matches("\"/>"));
        let height = |point: &str| point.split_once(',').unwrap().1.parse().unwrap();
        points.map(|points| points.split_whitespace().map(height).collect()).collect()
    }

    #[test]
    fn a_log_scale_spaces_factors_evenly_and_leaves_gaps() -> Result<()> {
        let values = [100.0, 10.0, 1.0, NAN, 0.0, 3.0, 2.0];
        let svg = Chart::new("").log_scale().series("train", values).to_svg()?;
        let [first, second, _] = &lines(&svg)[..] else { panic!("{svg}") };
        assert_eq!((first.len(), second.len()), (3, 2));
        assert!(first[1] > first[0] && (first[0] + first[2] - 2 * first[1]).abs() <= 2);
        assert!(svg.contains("train (2 not drawn)"));
        Ok(())
    }

    #[test]
    fn a_long_series_stays_small_and_keeps_its_spike() -> Result<()> {
        let values = (0..200_000).map(|step| if step == 77_777 { 9.0 } else { 1.0 });
        let svg = Chart::new("").series("loss", values).to_svg()?;
        assert!(svg.len() < 50_000);
        assert_eq!(lines(&svg)[0].iter().filter(|&&height| height < 100).count(), 1);
        Ok(())
    }

    #[test]
    fn labels_stay_text() -> Result<()> {
        let text = "<script>&\u{1}\"";
        let svg = Chart::new(text).axes(text, text).series(text, [1.0]).level(text, 2).to_svg()?;
        assert_eq!(svg.matches("&lt;script&gt;&amp; &quot;").count(), 5);
        assert!(!svg.contains("<script"));
        Ok(())
    }

    #[test]
    fn any_values_can_be_drawn() -> Result<()> {
        let tiny = f64::MIN_POSITIVE;
        let cases: [&[f64]; 9] = [
            &[],
            &[NAN, INF],
            &[0.0],
            &[5.0, 5.0],
            &[1.0, 1.0 + f64::EPSILON],
            &[f64::MAX, f64::MIN, 1e149, -1e149],
            &[tiny, 2.0 * tiny],
            &[1e-140, 2e-140],
            &[1e-30, 1e30],
        ];
        for values in cases {
            for chart in [Chart::new(""), Chart::new("").log_scale()] {
                let svg = chart.points("a", values.iter().map(|&v| (v, v))).to_svg()?;
                assert!(svg.trim_end().ends_with("</svg>") && !svg.contains("NaN"), "{values:?}");
                assert!(lines(&svg).concat().iter().all(|height| (0..440).contains(height)));
            }
        }
        assert!(Chart::new("").series("a", [0.0; 0]).to_svg()?.contains("a (empty)"));
        Ok(())
    }
}
