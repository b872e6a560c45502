//! Tests that run the command as a user would. They share one binary, which is quick to link.

mod administrator;
mod confinement;
mod crash;
mod debuggers;
mod demo;
mod libc;
mod management;
mod recipes;
mod run;
mod srp;
mod topology;
mod verbs;
mod wire;
