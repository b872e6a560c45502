//! Tests that run the command as a user would. They share one binary, which is quick to link.

mod run;
mod topology;
mod libc;
