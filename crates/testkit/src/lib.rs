//! Runs verbsim as a user would, for its tests.
//!
//! ```no_run
//! use verbsim_testkit::{Ready, Sandbox};
//!
//! let sandbox = Sandbox::new();
//! let (server, client) = ("ibv_rc_pingpong -p $PORT", "ibv_rc_pingpong -p $PORT node0");
//! sandbox.pair("--link roce", server, Ready::Tcp, client).success().moved(4096 * 2000);
//! ```

mod outcome;
mod sandbox;

pub use outcome::{Outcome, Totals};
pub use sandbox::{Ready, Sandbox};

/// The fabric options of the two links that carry the InfiniBand transport.
pub const LINKS: [&str; 2] = ["--link ib", "--link roce"];
