//! `getifaddrs`, with the node's interfaces before the machine's.

use std::ffi::{c_char, c_int};
use std::mem::offset_of;
use std::ptr;

use verbsim_ipc::hosts::Interface;

use super::{own_interfaces, socket_address};
use crate::c::c_text;
use crate::hook;
use crate::hook::{Call, Step};

hook!(getifaddrs => list);
hook!(freeifaddrs => free);

/// `sockaddr_ll` as glibc widens it for long hardware addresses.
#[repr(C)]
struct LinkAddress {
    family: u16,
    protocol: u16,
    index: u32,
    hardware_type: u16,
    packet_type: u8,
    length: u8,
    bytes: [u8; 24],
}

/// One element of the list, with all that it points to.
#[repr(C)]
struct Entry {
    public: libc::ifaddrs,
    /// In libc's elements the address is here, so `ifa_name` pointing here marks one of ours.
    name: [c_char; libc::IFNAMSIZ],
    link: LinkAddress,
    /// The address, mask and broadcast address.
    internet: [libc::sockaddr_in; 3],
}

fn push(interface: &Interface, family: c_int, next: *mut libc::ifaddrs) -> *mut libc::ifaddrs {
    let hardware = &interface.hardware_address;
    let entry = Box::leak(Box::new(Entry {
        public: libc::ifaddrs {
            ifa_next: next,
            ifa_name: ptr::null_mut(),
            ifa_flags: interface.flags(),
            ifa_addr: ptr::null_mut(),
            ifa_netmask: ptr::null_mut(),
            ifa_ifu: ptr::null_mut(),
            ifa_data: ptr::null_mut(),
        },
        name: c_text(&interface.name),
        link: LinkAddress {
            family: libc::AF_PACKET as u16,
            protocol: 0,
            index: interface.index,
            hardware_type: interface.hardware_type(),
            packet_type: 0,
            length: hardware.len() as u8,
            bytes: std::array::from_fn(|at| hardware.get(at).copied().unwrap_or(0)),
        },
        internet: [interface.address, interface.netmask(), interface.broadcast()]
            .map(socket_address),
    }));
    entry.public.ifa_name = entry.name.as_mut_ptr();
    if family == libc::AF_PACKET {
        entry.public.ifa_addr = (&raw mut entry.link).cast();
    } else {
        [entry.public.ifa_addr, entry.public.ifa_netmask, entry.public.ifa_ifu] =
            entry.internet.each_mut().map(|address| ptr::from_mut(address).cast());
    }
    ptr::from_mut(entry).cast()
}

fn list(call: &mut Call) -> Step {
    // SAFETY: the argument is the program's own.
    if unsafe { call.forward() } as c_int != 0 {
        return Step::Return(-1);
    }
    // SAFETY: libc has just stored its list there.
    let head = unsafe { &mut *call.arg::<*mut *mut libc::ifaddrs>(0) };
    for interface in own_interfaces().iter().rev() {
        *head = push(interface, libc::AF_PACKET, push(interface, libc::AF_INET, *head));
    }
    Step::Return(0)
}

fn free(call: &mut Call) -> Step {
    let mut entry: *mut libc::ifaddrs = call.arg(0);
    // SAFETY: the program passes a list from `list`, whose first elements `push` made.
    unsafe {
        while !entry.is_null() && (*entry).ifa_name.addr() == entry.addr() + offset_of!(Entry, name)
        {
            entry = Box::from_raw(entry.cast::<Entry>()).public.ifa_next;
        }
    }
    call.set_arg(0, entry as usize);
    Step::Next
}
