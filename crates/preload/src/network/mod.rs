//! The node's host name, its peers' names, and its invented network interfaces.

mod addresses;
pub mod interfaces;
mod names;
pub mod rtnetlink;

use std::ffi::{CStr, c_char};
use std::net::Ipv4Addr;

use serde::de::DeserializeOwned;
use verbsim_ipc::hosts::{Host, Interface, Lookup, Request};
use verbsim_ipc::{Connection, Service};

/// A connection for each question keeps nothing open in programs that use no RDMA.
fn ask<R: DeserializeOwned>(request: &Request) -> Option<R> {
    Some(Connection::open(Service::Hosts).ok()?.call(request, &[]).ok()?.0)
}

fn look_up(lookup: Lookup) -> Option<Host> {
    ask(&Request::Find(lookup))?
}

fn own_interfaces() -> Vec<Interface> {
    look_up(Lookup::Own).map(|host| host.interfaces).unwrap_or_default()
}

fn own_interface(wanted: impl FnMut(&Interface) -> bool) -> Option<Interface> {
    own_interfaces().into_iter().find(wanted)
}

fn socket_address(address: Ipv4Addr) -> libc::sockaddr_in {
    let sin_addr = libc::in_addr { s_addr: address.to_bits().to_be() };
    libc::sockaddr_in { sin_family: libc::AF_INET as _, sin_port: 0, sin_addr, sin_zero: [0; 8] }
}

/// `text` as a C string in an array, cut short if it must be.
fn c_array<const N: usize>(text: &str) -> [c_char; N] {
    let byte = |at| text.as_bytes().get(at).filter(|_| at + 1 < N).copied();
    std::array::from_fn(|at| byte(at).unwrap_or(0) as c_char)
}

/// # Safety
/// `pointer` is null or a C string that outlives the result.
unsafe fn text<'a>(pointer: *const c_char) -> Option<&'a str> {
    // SAFETY: the caller's promise.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) })?.to_str().ok()
}

/// Copies `text` and a NUL to a buffer, if they fit.
///
/// # Safety
/// `buffer` has room for `room` bytes.
unsafe fn store(text: &str, buffer: *mut c_char, room: usize) -> bool {
    let fits = text.len() < room && !buffer.is_null();
    if fits {
        // SAFETY: the caller's promise, and the test above.
        unsafe {
            buffer.copy_from_nonoverlapping(text.as_ptr().cast(), text.len());
            buffer.add(text.len()).write(0);
        }
    }
    fits
}
