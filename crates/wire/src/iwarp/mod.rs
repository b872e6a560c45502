//! iWARP as bytes: MPA (RFC 5044 and 6581), DDP (RFC 5041) and RDMAP (RFC 5040).

pub mod fpdu;
mod segment;
mod startup;
mod terminate;
mod terms;

pub use segment::{Header, ReadRequest, Tagged};
pub use startup::{Enhanced, ReadyToReceive, Role, Startup, StartupError};
pub use terminate::{Cause, Terminate};
pub use terms::{Depths, Terms};
