//! Runs a server and its client, each pinned to its own CPU.

use std::net::TcpListener;
use std::process::Command;

use anyhow::Result;

use crate::harness::{Bench, output};

const SCRIPT: &str = include_str!("../programs/pair.sh");
const PATIENCE_SECONDS: u32 = 120;

impl Bench {
    /// Runs `command -p PORT` on one node and `command -p PORT node0` on another, and returns the
    /// client's output. A run that moved no RDMA traffic is an error.
    pub fn pair(&self, fabric: &[&str], command: &str) -> Result<String> {
        let mut shell = self.run(&[fabric, &["--require-rdma"]].concat());
        shell.arg("bash").env("VERBSIM", self.binary());
        self.run_pair(shell, command, r#""$VERBSIM" run --node node1 --"#, "node0")
    }

    /// The same without verbsim.
    pub fn native_pair(&self, command: &str) -> Result<String> {
        self.run_pair(Command::new("bash"), command, "", "127.0.0.1")
    }

    fn run_pair(
        &self,
        mut shell: Command,
        command: &str,
        join: &str,
        host: &str,
    ) -> Result<String> {
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let [server, client] = self
            .cpus
            .map(|cpu| format!("timeout {PATIENCE_SECONDS} taskset -c {cpu} {command} -p {port}"));
        let client = format!("{join} {client} {host}");
        output(shell.args(["-c", SCRIPT, "pair", &port.to_string(), &server, &client]))
    }
}
