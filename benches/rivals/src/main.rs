//! Times the workloads of `benches/peers/README.md` in Candle and Burn, on the CPU.

#[cfg(feature = "burn")]
mod burn_peer;
#[cfg(feature = "candle")]
mod candle_peer;
#[path = "../../workloads/flags.rs"]
mod flags;
#[path = "../../workloads/timing.rs"]
mod timing;

use anyhow::{Result, ensure};
use clap::Parser;
use flags::{Flags, Workload};

/// One iteration of a workload.
type Step = Box<dyn FnMut() -> Result<()>>;
/// Gives `None` for a workload that the peer does not take.
type Build = fn(&Workload) -> Result<Option<Step>>;

const PEERS: &[(&str, Build)] = &[
    #[cfg(feature = "burn")]
    ("burn", burn_peer::build),
    #[cfg(feature = "candle")]
    ("candle", candle_peer::build),
];

/// Prints one JSON line for each workload and peer.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    flags: Flags,
    /// All by default.
    #[arg(long, num_args = 1.., value_parser = PEERS.iter().map(|peer| peer.0).collect::<Vec<_>>())]
    peers: Vec<String>,
}

/// Labels or tokens: each below `limit` about as often as any other, in a scattered order.
fn scattered(count: usize, limit: usize) -> Vec<u32> {
    (0..count).map(|nth| (nth * 7919 % limit) as u32).collect()
}

fn main() -> Result<()> {
    let Args { flags, peers } = Args::parse();
    ensure!(flags.device == "cpu", "Candle and Burn are built for the CPU only");
    let is_chosen = |name| peers.is_empty() || peers.iter().any(|peer| peer == name);
    for workload in flags.workloads() {
        for &(peer, build) in PEERS.iter().filter(|peer| is_chosen(peer.0)) {
            if let Some(step) = build(&workload)? {
                // Both back ends compute an op before they return from it.
                let times = timing::measure(step, || Ok(()), flags.seconds)?;
                times.print(&workload.name, peer, &flags.device, None);
            }
        }
    }
    Ok(())
}
