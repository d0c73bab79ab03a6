//! Under a cap on the process's memory, whatever needs more is an error, and the device goes on.

use super::allocator::with_peak;
use super::{alone_on_the_cpu, status};
use crate::files::{load_bytes, safetensors};
use crate::harness::*;
use crate::training::gzip;
use fusegrad::ErrorKind::{Io, OutOfMemory, Shape};
use fusegrad::{Attention, Error, Padding, Window, io};
use std::fs;

/// Lets the process take only this much more.
fn cap_memory(bytes: usize) {
    let most = (status("VmData") as usize + bytes) as libc::rlim_t;
    // SAFETY: it only reads the limit.
    let status = unsafe {
        libc::setrlimit(libc::RLIMIT_DATA, &libc::rlimit { rlim_cur: most, rlim_max: most })
    };
    assert_eq!(status, 0);
}

/// Printing a backtrace without memory can hang, and each thread's stack counts against the cap.
const FRUGAL: &[(&str, &str)] = &[("RUST_BACKTRACE", "0"), ("FUSEGRAD_THREADS", "2")];

fn assert_usable(device: &Device) {
    assert_eq!((device.stats().graph_nodes, device.stats().bytes_in_use), (0, 0));
    assert_values(&(vector(&[1.0, 2.0], device) * 2), &[2.0, 4.0]);
}

/// Each makes a result of at least `n` elements from a `[1, 1]` tensor.
const GROWERS: &[fn(&Tensor, usize) -> Result<Tensor>] = &[
    |x, n| Ok(x.broadcast_to([n, n]).exp()),
    |x, n| Ok(x.broadcast_to([1, n]).softmax(1)),
    |x, n| Ok(x.broadcast_to([n, 2]).softmax(0)),
    |x, n| Ok(x.broadcast_to([n, 9]).var(1, 0)),
    |x, n| Ok(x.broadcast_to([9, n]).sum(0)),
    |x, n| Ok(x.broadcast_to([1, n]).cumsum(1)),
    |x, n| Ok(x.broadcast_to([1, n]).argsort(1, false)),
    |x, n| Ok(x.broadcast_to([n, 1]).matmul(&x.broadcast_to([1, n]))),
    |x, n| Ok(x.broadcast_to([n, 3, 3]).matmul(&x.broadcast_to([n, 3, 3]))),
    |x, n| Ok(Tensor::concat([x.broadcast_to([n, 1]), x.broadcast_to([n, 1])], 0)),
    |x, n| Ok(x.pad([(n - 1).min(isize::MAX as usize) as isize; 2], Padding::Replicate)),
    |x, n| Ok(x.index_select(0, &x.cast(U32).broadcast_to([1, n]))),
    |x, n| Ok(x.cast(U32).one_hot(n, F32)),
    |x, n| Ok(x.broadcast_to([n, 2]).tril(0)),
    |x, n| Ok(x.broadcast_to([2, n]).conv1d(&x.broadcast_to([2, 2, 3]), Window::default())),
    |x, n| Ok(x.broadcast_to([n, 2, 5]).conv1d(&x.broadcast_to([2, 2, 3]), Window::default())),
    |x, n| Ok(x.broadcast_to([1, 3, n]).max_pool2d([2, 2], Window::default())),
    |x, n| Ok(x.broadcast_to([n, 1]).attention(x, x, Attention::new())),
    |x, n| Ok(Tensor::concat(x.broadcast_to([n, 1]).unbind(0)?, 0)),
    |x, n| Ok(Tensor::concat(x.broadcast_to([n, 1]).split(1, 0)?, 0)),
    |x, n| Ok(Tensor::arange(0, n, 1, F32, x.device()?)),
    |x, n| Ok(Tensor::randn([n], F32, x.device()?)),
    |x, n| Ok(Tensor::randperm(n, x.device()?)),
    |x, n| Ok(nn::Linear::new(1, n, x.device()?).parameters()[0].value()),
    |x, n| Ok(nn::Lstm::new(1, n, x.device()?).parameters()[0].value()),
    |x, n| Ok(fusegrad::jacobian(|[x]| x.broadcast_to([n, 1]), [x])?[0].clone()),
];

#[test]
fn results_that_cannot_be_held_are_errors() {
    alone_on_the_cpu(FRUGAL, |device| {
        cap_memory(256 << 20);
        for (number, grow) in GROWERS.iter().enumerate() {
            for size in [1 << 28, (1 << 32) - 1, 1 << 32, 1 << 44, 1 << 62, usize::MAX] {
                let result = grow(&upload(&[0.0], &[1, 1], F32, device), size);
                let error = result.and_then(|y| eval([y])).err();
                let is_refused =
                    matches!(error.as_ref().map(Error::kind), Some(OutOfMemory | Shape));
                assert!(is_refused, "case {number} at {size}: {error:?}");
                assert_usable(device);
            }
        }
        Ok(())
    });
}

#[test]
fn a_step_without_room_leaves_the_parameters_as_they_were() {
    alone_on_the_cpu(FRUGAL, |device| {
        let mut model = Mlp::new(4, &[6, 1 << 10, 3], device);
        let mut optimizer = AdamW::new(&model.params, 0.1);
        model.step(&mut optimizer)?;
        let (before, fitting) = (model.weights(), (model.inputs.clone(), model.labels.clone()));
        // Even in rounds, its activations take twice the room.
        (model.inputs, model.labels) =
            (noise(&[1 << 18, 6], 0, device), Tensor::zeros([1 << 18], U32, device));
        cap_memory(32 << 20);
        assert_error(model.step(&mut optimizer), OutOfMemory, &["out of memory"]);
        assert_eq!(model.weights(), before);
        (model.inputs, model.labels) = fitting;
        model.step(&mut optimizer)?;
        assert_ne!(model.weights(), before);
        Ok(())
    });
}

fn idx(code: u8, count: usize, data: &[u8]) -> Vec<u8> {
    [&[0, 0, code, 1], &(count as u32).to_be_bytes(), data].concat()
}

#[test]
fn a_header_that_claims_too_much_is_refused_without_taking_it() {
    alone_on_the_cpu(FRUGAL, |device| {
        let folder = tempfile::tempdir().unwrap();
        cap_memory(16 << 20);
        for claim in [1 << 16, 1 << 26, (1 << 32) - 1] {
            let entry = format!(r#""dtype":"U8","shape":[{claim}],"data_offsets":[0,{claim}]"#);
            let files = [
                (
                    "data.safetensors",
                    safetensors(format!(r#"{{"w":{{{entry}}}}}"#).as_bytes(), &[0; 9]),
                ),
                ("header.safetensors", [&(claim as u64).to_le_bytes()[..], b"{}"].concat()),
                ("data.idx", idx(0x08, claim, &[0; 9])),
                ("data.idx.gz", gzip(&idx(0x08, claim, &[0; 20_000]))),
            ];
            #[cfg(feature = "npy")]
            let files = {
                use crate::numpy_files::{npy, npz};
                let array = npy("'|u1'", "False", &format!("({claim},)"), &[0; 9]);
                let archive = npz(zip::CompressionMethod::Deflated, &array);
                files.into_iter().chain([("data.npy", array), ("data.npz", archive)])
            };
            for (name, bytes) in files {
                let path = folder.path().join(name);
                fs::write(&path, bytes).unwrap();
                let (result, peak) = with_peak(|| match name.contains(".idx") {
                    true => io::load_idx(&path, device).map(drop),
                    false => io::load(&path, device).map(drop),
                });
                assert_error(result, Io, &[name]);
                assert!(peak < 256 << 10, "{name} took {peak} bytes");
                assert_usable(device);
            }
        }
        Ok(())
    });
}

#[test]
fn a_file_that_really_holds_too_much_is_an_error() {
    alone_on_the_cpu(FRUGAL, |device| {
        const MIB: usize = 1 << 20;
        // Gzip files can be joined.
        let repeated = |part: &[u8], times| gzip(part).repeat(times);
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("large");
        cap_memory(40 * MIB);

        let zeros = repeated(&vec![0; MIB], 64);
        fs::write(&path, [gzip(&idx(0x08, 64 * MIB, &[])), zeros].concat()).unwrap();
        assert_error(io::load_idx(&path, device), OutOfMemory, &["large", "out of memory"]);

        // These fit as they are stored, but not once they are widened.
        let entry = format!(r#""dtype":"F8_E4M3","shape":[{0}],"data_offsets":[0,{0}]"#, 10 * MIB);
        let narrow = safetensors(format!(r#"{{"w":{{{entry}}}}}"#).as_bytes(), &vec![0; 10 * MIB]);
        assert_error(load_bytes("a.safetensors", &narrow), OutOfMemory, &["\"w\""]);
        drop(narrow);
        #[cfg(feature = "csv")]
        for row in ["7\n", "7,7,7,7,7,7,7,7\n"] {
            let text = repeated(row.repeat(MIB / row.len()).as_bytes(), 10);
            assert_error(fusegrad::data::Csv::new().parse("a.csv", text), OutOfMemory, &["a.csv"]);
        }
        assert_usable(device);
        Ok(())
    });
}

#[test]
fn a_safetensors_file_passes_through_memory_one_tensor_at_a_time() {
    alone_on_the_cpu(FRUGAL, |device| {
        // Tensors of this size are mapped, so the heap holds only what passes through.
        const BYTES: usize = 2 << 20;
        let tensors: Vec<_> =
            (0..12).map(|n| (n.to_string(), noise(&[BYTES / 4], n, device))).collect();
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("many.safetensors");
        let (saved, saving) = with_peak(|| io::save(&path, tensors.iter().cloned()));
        let (loaded, loading) = with_peak(|| saved.and_then(|()| io::load(&path, device)));
        assert!(saving < 2 * BYTES && loading < 4 * BYTES, "{saving} and {loading} bytes");
        assert_eq!(read(&loaded?["7"]), read(&tensors[7].1));
        Ok(())
    });
}
