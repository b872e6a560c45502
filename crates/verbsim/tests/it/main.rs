//! Tests that run the command as a user would. They share one binary, which is quick to link.

mod libc;
mod management;
mod run;
mod topology;
mod demo;
mod crash;
mod debuggers;
mod confinement;
mod recipes;
mod administrator;
mod srp;
mod verbs;
