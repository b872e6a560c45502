//! RoCEv2 and iWARP on loopback against plain TCP, and every path against Linux's soft devices.

use std::env;
use std::ffi::OsStr;
use std::net::TcpListener;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use super::Suite;
use crate::harness::{Bench, numbers, output};
use crate::report::Comparison;
use crate::report::Target::{AtLeast, AtMost};

pub const SUITE: Suite =
    Suite { name: "wire", about: "RoCEv2 and iWARP against TCP", run: against_tcp };
pub const GUEST: Suite = Suite {
    name: "soft-devices",
    about: "against soft-RoCE and soft-iWARP, in the guest that $REFERENCE_KERNEL boots",
    run: against_soft_devices,
};

const SCRIPT: &str = include_str!("../../programs/cm_pair.sh");
const MIB: f64 = (1 << 20) as f64;
const ROCE: &[&str] = &["--link", "roce", "--wire"];
const IWARP: &[&str] = &["--link", "iwarp"];

fn write_bandwidth(iterations: u32) -> String {
    format!("ib_write_bw -F -s 1048576 -n {iterations} -t 16 --noPeak --output=bandwidth")
}

fn send_latency(iterations: u32) -> String {
    format!("ib_send_lat -F -s 8 -n {iterations} --output=latency")
}

fn against_tcp(bench: &mut Bench) -> Result<()> {
    for (name, fabric, least) in [("iWARP", IWARP, 0.6), ("RoCEv2", ROCE, 0.3)] {
        bench.compare(
            Comparison::new(
                format!("{name} WRITE bandwidth, 1 MiB"),
                "qperf tcp_bw",
                "MiB/s",
                AtLeast(least),
            ),
            |bench| perftest(Command::new("env"), bench, fabric, &write_bandwidth(5000)),
            |bench| Ok(qperf(bench, "tcp_bw", "1M")? / MIB),
        )?;
        bench.compare(
            Comparison::new(
                format!("{name} SEND latency, 8 B"),
                "qperf tcp_lat",
                "us",
                AtMost(1.3),
            ),
            |bench| perftest(Command::new("env"), bench, fabric, &send_latency(100_000)),
            |bench| Ok(qperf(bench, "tcp_lat", "8")? / 1e3),
        )?;
    }
    Ok(())
}

fn against_soft_devices(bench: &mut Bench) -> Result<()> {
    let Some(kernel) = env::var_os("REFERENCE_KERNEL") else {
        println!("not measured: REFERENCE_KERNEL is not set");
        return Ok(());
    };
    let (rxe, siw) = (("soft-RoCE", "rxe", "192.0.2.1"), ("soft-iWARP", "siw", "198.51.100.1"));
    let shared: &[&str] = &["--link", "roce"];
    let paths = [
        ("RoCEv2", ROCE, rxe),
        ("iWARP", IWARP, siw),
        ("shared memory", shared, rxe),
        ("shared memory", shared, siw),
    ];
    for (name, fabric, (peer, driver, address)) in paths {
        let figures = [
            ("WRITE bandwidth, 1 MiB", "MiB/s", AtLeast(1.0), write_bandwidth(100)),
            ("SEND latency, 8 B", "us", AtMost(1.0), send_latency(2000)),
        ];
        for (figure, unit, target, command) in figures {
            let target = (fabric == shared).then_some(target);
            bench.compare(
                Comparison::new(format!("{name} {figure}, in the guest"), peer, unit, target),
                // soft-RoCE would hold the UDP port of RoCEv2.
                |bench| perftest(guest(&kernel, "siw"), bench, fabric, &command),
                |_| {
                    // On Linux, perftest's client can connect before its server listens anew.
                    let run = || cm_pair(&mut guest(&kernel, driver), address, &command);
                    run().or_else(|_| run()).or_else(|_| run())
                },
            )?;
        }
    }
    Ok(())
}

fn guest(kernel: &OsStr, driver: &str) -> Command {
    let mut command = Command::new(kernel);
    command.args(["--only", driver, "--"]);
    command
}

fn perftest(mut launcher: Command, bench: &Bench, fabric: &[&str], command: &str) -> Result<f64> {
    launcher.arg(bench.binary()).args(["run", "--quiet", "--require-rdma"]).args(fabric).arg("--");
    cm_pair(&mut launcher, "node0", command)
}

fn cm_pair(launcher: &mut Command, host: &str, command: &str) -> Result<f64> {
    launcher
        .args(["timeout", "300", "bash", "-c", SCRIPT, "cm_pair", host])
        .args(command.split(' '));
    Ok(numbers(&output(launcher)?)?[0])
}

/// Bytes a second or nanoseconds, with each end on its own CPU.
fn qperf(bench: &Bench, test: &str, size: &str) -> Result<f64> {
    let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port().to_string();
    let [mut server, mut client] = bench.cpus.map(|cpu| {
        let mut command = Command::new("taskset");
        command.args(["-c", &cpu.to_string(), "qperf", "--listen_port", &port]);
        command
    });
    let mut server = server.stdout(Stdio::null()).spawn().context("cannot run qperf")?;
    let report = output(client.args([
        "127.0.0.1",
        "--unify_units",
        "--time",
        "1",
        "--msg_size",
        size,
        test,
    ]));
    server.kill()?;
    server.wait()?;
    let report = report?;
    let figure =
        report.split_once('=').and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok());
    figure.with_context(|| format!("no figure in qperf's output:\n{report}"))
}
