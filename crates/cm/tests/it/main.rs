//! Two managers joined by a queue of MADs, in time that the tests step.

mod network;
mod properties;
mod protocol;
