//! CSV, JSON and names.

use super::mutate::mutated;
use super::{alone_on_the_cpu, fuzz};
use crate::harness::*;
use fusegrad::registry::Registry;
use fusegrad::{Attention, CpuPath};

/// As [`fuzz`], from these texts.
fn fuzz_text(texts: &[&str], device: &Device, mut read: impl FnMut(&str) -> Result<()>) {
    let damage = |rng: &mut Rng| mutated(rng.pick(texts).as_bytes(), rng);
    fuzz(device, damage, |bytes| read(&String::from_utf8_lossy(bytes)));
}

#[test]
#[cfg(feature = "csv")]
fn csv_files() {
    use fusegrad::data::Csv;
    alone_on_the_cpu(&[], |device| {
        let text = "a title\r\n\"größe\";b;label\r\n1,5;−2;0\r\n\r\n3;4e1;1;\r\n";
        let wide = [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(u16::to_le_bytes);
        let files: [&[u8]; 5] = [
            text.as_bytes(),
            &wide.collect::<Vec<_>>(),
            b"\xef\xbb\xbfwidth,label\n1.5,0\n\"2\",1",
            b"# x y\n 1  2\r 3  1\r",
            &crate::training::gzip(b"5\t1\n7\t0\n"),
        ];
        let readers =
            [Csv::new(), Csv::new().header(true).skip_lines(1), Csv::new().separator(b' ')];
        let read_with = |reader: &Csv, bytes: &[u8]| {
            let table = reader.parse("a.csv", bytes)?;
            let _ = (table.floats(["label"], device), table.labels(table.columns() - 1, 2, device));
            let values = read(&table.to_tensor(device)?);
            assert_eq!(values.len(), table.rows() * table.columns());
            assert!(values.iter().all(|value| value.is_finite()));
            Ok(())
        };
        let damage = |rng: &mut Rng| mutated(rng.pick(&files), rng);
        fuzz(device, damage, |bytes| {
            readers.iter().map(|reader| read_with(reader, bytes)).reduce(Result::or).unwrap()
        });
        Ok(())
    });
}

#[test]
fn registries() {
    alone_on_the_cpu(&[], |device| {
        let files = [
            include_str!("../../../fixtures/registry-v1.json"),
            include_str!("../../../fixtures/registry-v1-overrides.json"),
        ];
        fuzz_text(&files, device, |text| {
            let registry = Registry::from_json(text)?;
            assert_eq!(Registry::from_json(&registry.to_json())?, registry);
            // Only built-in operations can be registered on a CPU.
            let _ = device.register(&registry, &[]);
            device.reset_registry();
            Ok(())
        });
        Ok(())
    });
}

#[test]
fn thresholds() {
    alone_on_the_cpu(&[], |device| {
        let (json, x) =
            (serde_json::to_string(&device.thresholds()).unwrap(), noise(&[5, 2], 0, device));
        let attend = || read(&x.attention(&x, &x, Attention::new().causal()));
        let expected = attend();
        fuzz_text(&[&json], device, |text| {
            device.override_thresholds(text)?;
            assert_within(&attend(), &expected, &|_| tolerance::SEVEN_DIGITS, "attention");
            let _ = device.sources("softmax.small.wgsl");
            device.reset_thresholds();
            Ok(())
        });
        Ok(())
    });
}

#[test]
fn names() {
    alone_on_the_cpu(&[], |device| {
        // A name of a GPU that exists would open it.
        let names =
            ["cpu ", "cuda:100000000000000000000x", "gelu_approx", "bf16", "regions", "avx2"];
        fuzz_text(&names, device, |name| {
            let is_known = [
                name.parse::<Activation>().is_ok(),
                name.parse::<DType>().is_ok(),
                name.parse::<FusionLevel>().is_ok(),
                name.parse::<CpuPath>().is_ok(),
            ];
            let opened = name.parse::<Device>().map(drop);
            if is_known.contains(&true) { Ok(()) } else { opened }
        });
        Ok(())
    });
}
