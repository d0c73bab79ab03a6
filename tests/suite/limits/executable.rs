//! The pages that hold generated code.

use super::alone_on_the_cpu;
use crate::harness::tolerance::assert_same_bits;
use crate::harness::*;
use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
use libc::{PROT_EXEC, PROT_WRITE, seccomp_data, sock_filter};
use std::mem::offset_of;

/// The bytes that are executable and come from no file.
fn code_bytes() -> usize {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let size = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [range, access, _, _, _] if access.contains('x') => {
            let (start, end) = range.split_once('-').unwrap();
            let [start, end] = [start, end].map(|hex| usize::from_str_radix(hex, 16).unwrap());
            end - start
        }
        _ => 0,
    };
    maps.lines().map(size).sum()
}

fn generates_code(device: &Device) -> bool {
    let name = device.to_string();
    let generates = name.contains("(avx2,") || name.contains("(avx512,");
    if !generates {
        skip(format!("{name} generates no code"));
    }
    generates
}

/// Has the kernel answer with `verdict` when this thread asks for pages with all of these rights, as a
/// hardened system does. Tells whether it can.
fn forbid(rights: i32, verdict: u32) -> bool {
    let instruction =
        |code: u32, k: u32, [jt, jf]: [u8; 2]| sock_filter { code: code as u16, jt, jf, k };
    let load = |offset: usize| instruction(BPF_LD | BPF_W | BPF_ABS, offset as u32, [0, 0]);
    let jump =
        |value: i64, if_equal_or_not| instruction(BPF_JMP | BPF_JEQ, value as u32, if_equal_or_not);
    let mut filter = [
        load(offset_of!(seccomp_data, nr)),
        jump(libc::SYS_mmap, [1, 0]),
        jump(libc::SYS_mprotect, [0, 4]),
        // Both calls take the rights as their third argument.
        load(offset_of!(seccomp_data, args) + 2 * size_of::<u64>()),
        instruction(BPF_ALU | BPF_AND, rights as u32, [0, 0]),
        jump(rights.into(), [0, 1]),
        instruction(BPF_RET, verdict, [0, 0]),
        instruction(BPF_RET, libc::SECCOMP_RET_ALLOW, [0, 0]),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: the kernel copies the program, which lives until then.
    let is_installed = unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1u64, 0u64, 0u64, 0u64) == 0
            && libc::prctl(libc::PR_SET_SECCOMP, u64::from(libc::SECCOMP_MODE_FILTER), &program)
                == 0
    };
    if !is_installed {
        skip("this system has no seccomp filters");
    }
    is_installed
}

/// Elementwise work, whose bits no path may change, and the loss after some training.
fn work(device: &Device) -> Result<(Vec<f64>, Tensor)> {
    let x = noise(&[1000], 0, device).requires_grad();
    let y = fake_quantize(&x.mish(), 0.1, -8, 7).tanh();
    let model = Mlp::new(8, &[6, 5, 3], device);
    let mut optimizer = Sgd::new(&model.params, 0.1);
    (0..5).try_for_each(|_| model.step(&mut optimizer).map(drop))?;
    Ok(([read(&y), read(&gradient(&y, &x))].concat(), model.loss()))
}

#[test]
fn code_is_never_writable_and_executable_at_once() {
    alone_on_the_cpu(&[], |device| {
        let before = code_bytes();
        if generates_code(device) && forbid(PROT_WRITE | PROT_EXEC, libc::SECCOMP_RET_KILL_PROCESS)
        {
            work(device)?;
            assert!(code_bytes() > before);
        }
        Ok(())
    });
}

#[test]
fn the_interpreter_runs_where_the_system_refuses_code() {
    alone_on_the_cpu(&[], |device| {
        let (expected, expected_loss) = work(device)?;
        let (expected_loss, before) = (read(&expected_loss), code_bytes());
        if generates_code(device)
            && forbid(PROT_EXEC, libc::SECCOMP_RET_ERRNO | libc::EACCES as u32)
        {
            let (found, loss) = work(&device.sibling()?)?;
            assert_same_bits(&found, &expected, "the interpreter's results");
            assert_near(&loss, &expected_loss);
            assert_eq!(code_bytes(), before);
        }
        Ok(())
    });
}

#[test]
fn code_is_freed_with_its_kernel() {
    alone_on_the_cpu(&[], |device| {
        if !generates_code(device) {
            return Ok(());
        }
        let (before, own, mut rng) = (code_bytes(), device.sibling()?, Rng::new(0));
        let x = noise(&[9], 0, &own);
        // Plans hold on to their kernels, so the chains are long enough for those to be forgotten too.
        let mut compile_some = || {
            for _ in 0..50 {
                let link = |y: Tensor, _| if rng.one_in(2) { y + &x } else { y * &x };
                eval([(0..100).fold(x.clone(), link)]).unwrap();
            }
            code_bytes() - before
        };
        let sizes: Vec<usize> = (0..80).map(|_| compile_some()).collect();
        let evictions: Vec<_> = sizes.windows(2).filter(|pair| pair[1] < pair[0] * 2 / 3).collect();
        assert!(evictions.len() > 1, "{sizes:?}");
        assert!(*sizes.iter().max().unwrap() < evictions[0][0] * 11 / 10, "{sizes:?}");
        drop((x, own));
        assert_eq!(code_bytes(), before);
        Ok(())
    });
}
