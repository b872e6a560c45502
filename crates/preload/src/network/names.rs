//! Host names. For a node's name, libc resolves the node's address in digits, and so builds a result
//! that it can also free.

use std::cell::Cell;
use std::ffi::{c_char, c_int};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use verbsim_ipc::Membership;
use verbsim_ipc::hosts::{Host, Lookup};

use super::look_up;
use crate::c::{c_text, store, text};
use crate::hook;
use crate::hook::{Call, Step};

hook!(gethostname, __gethostname_chk => host_name);
hook!(uname => system_name);
hook!(getaddrinfo => address_info);
hook!(getnameinfo => name_info);
hook!(gethostbyname, gethostbyname2 => entry_by_name);
hook!(gethostbyname_r => entry_by_name_into::<1>);
hook!(gethostbyname2_r => entry_by_name_into::<2>);
hook!(gethostbyaddr => entry_by_address);
hook!(gethostbyaddr_r => entry_by_address_into);

fn host_name(call: &mut Call) -> Step {
    let Some(name) = Membership::from_env().and_then(|own| own.node) else { return Step::Next };
    // SAFETY: the program lends a buffer of that size.
    let stored = unsafe { store(&name, call.arg(0), call.arg(1)) };
    if stored { Step::Return(0) } else { Step::Fail(libc::ENAMETOOLONG) }
}

fn system_name(call: &mut Call) -> Step {
    let Some(name) = Membership::from_env().and_then(|own| own.node) else { return Step::Next };
    // SAFETY: the arguments are the program's own, and the buffer is changed only on success.
    unsafe {
        let result = call.forward();
        if result as c_int == 0 {
            (*call.arg::<*mut libc::utsname>(0)).nodename = c_text(&name);
        }
        Step::Return(result)
    }
}

/// The node that the first argument names, and its address.
fn named_node(call: &Call) -> Option<(String, Ipv4Addr)> {
    // SAFETY: each of these functions takes a C string or null there.
    let name = unsafe { text(call.arg(0)) }.filter(|name| name.parse::<IpAddr>().is_err())?;
    let Host { name, interfaces } = look_up(Lookup::Name(name.into()))?;
    Some((name, interfaces.first()?.address))
}

fn node_at(address: Ipv4Addr) -> Option<String> {
    Some(look_up(Lookup::Address(Some(address).filter(Ipv4Addr::is_loopback)?))?.name)
}

fn address_info(call: &mut Call) -> Step {
    // SAFETY: the hints are null or valid.
    let given = unsafe { call.arg::<*const libc::addrinfo>(2).as_ref() }.copied();
    // SAFETY: all zeros is a valid `addrinfo`, and asks for anything.
    let mut hints = given.unwrap_or(unsafe { std::mem::zeroed() });
    let wants_name = hints.ai_flags & libc::AI_NUMERICHOST == 0;
    let Some((name, address)) = wants_name.then(|| named_node(call)).flatten() else {
        return Step::Next;
    };
    // The node has IPv4 even if the machine has only loopback.
    hints.ai_flags &= !libc::AI_ADDRCONFIG;
    let digits = format!("{address}\0");
    call.set_arg(0, digits.as_ptr() as usize);
    call.set_arg(2, &raw const hints as usize);
    // SAFETY: both new arguments outlive the call. On success there is a first result, whose
    // canonical name, if it has one, `freeaddrinfo` passes to `free`.
    unsafe {
        let result = call.forward();
        if result as c_int == 0 && hints.ai_flags & libc::AI_CANONNAME != 0 {
            let first = *call.arg::<*mut *mut libc::addrinfo>(3);
            libc::free((*first).ai_canonname.cast());
            (*first).ai_canonname = libc::strndup(name.as_ptr().cast(), name.len());
        }
        Step::Return(result)
    }
}

fn name_info(call: &mut Call) -> Step {
    let (address, length): (*const libc::sockaddr, u32) = (call.arg(0), call.arg(1));
    let (host, room, flags): (*mut c_char, u32, c_int) = (call.arg(2), call.arg(3), call.arg(6));
    let has = |size| !address.is_null() && length as usize >= size;
    if host.is_null() || room == 0 || flags & libc::NI_NUMERICHOST != 0 || !has(2) {
        return Step::Next;
    }
    // SAFETY: the address has `length` bytes, which is enough for the type read.
    let address = unsafe {
        match c_int::from((*address).sa_family) {
            libc::AF_INET if has(size_of::<libc::sockaddr_in>()) => {
                let address = address.cast::<libc::sockaddr_in>().read_unaligned();
                Some(address.sin_addr.s_addr.to_ne_bytes().into())
            }
            libc::AF_INET6 if has(size_of::<libc::sockaddr_in6>()) => {
                let address = address.cast::<libc::sockaddr_in6>().read_unaligned();
                Ipv6Addr::from(address.sin6_addr.s6_addr).to_ipv4_mapped()
            }
            _ => None,
        }
    };
    let Some(name) = address.and_then(node_at) else { return Step::Next };
    // SAFETY: the program lends a buffer of that size.
    if !unsafe { store(&name, host, room as usize) } {
        return Step::Return(libc::EAI_OVERFLOW as isize);
    }
    if call.arg::<*mut c_char>(4).is_null() || call.arg::<u32>(5) == 0 {
        return Step::Return(0);
    }
    // Only the service is left for libc to name.
    call.set_arg(2, 0);
    call.set_arg(3, 0);
    call.set_arg(6, (flags & !libc::NI_NAMEREQD) as usize);
    // SAFETY: a null host with no room is allowed.
    Step::Return(unsafe { call.forward() })
}

fn entry_by_name(call: &mut Call) -> Step {
    thread_local!(static NAME: Cell<[c_char; 256]> = const { Cell::new([0; 256]) });
    let Some((name, address)) = named_node(call) else { return Step::Next };
    let digits = format!("{address}\0");
    call.set_arg(0, digits.as_ptr() as usize);
    NAME.set(c_text(&name));
    // SAFETY: libc copies the digits, and returns null or its own static entry.
    unsafe {
        let entry = call.forward() as *mut libc::hostent;
        if !entry.is_null() {
            (*entry).h_name = NAME.with(Cell::as_ptr).cast();
        }
        Step::Return(entry as isize)
    }
}

/// From `ENTRY` on, the arguments are the entry, its buffer, that buffer's size, and the result.
fn entry_by_name_into<const ENTRY: usize>(call: &mut Call) -> Step {
    let is_ipv4 = ENTRY == 1 || call.arg::<c_int>(1) == libc::AF_INET;
    match is_ipv4.then(|| named_node(call)).flatten() {
        Some((name, address)) => fill_entry(call, ENTRY, &name, address),
        None => Step::Next,
    }
}

/// The address among the first three arguments of `gethostbyaddr`, and its node.
fn addressed_node(call: &Call) -> Option<(String, Ipv4Addr)> {
    let bytes: *const [u8; 4] = call.arg(0);
    let is_ipv4 = (call.arg(1), call.arg(2)) == (4u32, libc::AF_INET) && !bytes.is_null();
    // SAFETY: the program says that there are four bytes.
    let address = is_ipv4.then(|| unsafe { *bytes }.into())?;
    Some((node_at(address)?, address))
}

fn entry_by_address(call: &mut Call) -> Step {
    unsafe extern "C" {
        fn gethostbyname(name: *const c_char) -> *mut libc::hostent;
    }
    let Some((name, _)) = addressed_node(call) else { return Step::Next };
    // SAFETY: the name is a C string.
    Step::Return(unsafe { gethostbyname(c_text::<256>(&name).as_ptr()) } as isize)
}

fn entry_by_address_into(call: &mut Call) -> Step {
    let Some((name, address)) = addressed_node(call) else { return Step::Next };
    fill_entry(call, 3, &name, address)
}

fn fill_entry(call: &Call, first: usize, name: &str, address: Ipv4Addr) -> Step {
    /// The list of addresses, whose end is also the empty list of aliases.
    #[repr(C)]
    struct Lists([*mut c_char; 2], [u8; 4]);

    const NETDB_INTERNAL: c_int = -1;
    let (entry, buffer): (*mut libc::hostent, *mut c_char) = (call.arg(first), call.arg(first + 1));
    let (room, result): (usize, *mut *mut libc::hostent) =
        (call.arg(first + 2), call.arg(first + 3));
    let lists = buffer.wrapping_add(buffer.align_offset(align_of::<Lists>())).cast::<Lists>();
    let h_name = lists.wrapping_add(1).cast::<c_char>();
    // SAFETY: the program lends all these. The lists lie before the name, which was seen to fit.
    unsafe {
        if !store(name, h_name, room.saturating_sub(h_name.addr() - buffer.addr())) {
            result.write(std::ptr::null_mut());
            call.arg::<*mut c_int>(first + 4).write(NETDB_INTERNAL);
            crate::barrier::set_errno(libc::ERANGE);
            return Step::Return(libc::ERANGE as isize);
        }
        lists.write(Lists([(&raw mut (*lists).1).cast(), std::ptr::null_mut()], address.octets()));
        let h_addr_list = lists.cast::<*mut c_char>();
        let (h_aliases, h_addrtype) = (h_addr_list.add(1), libc::AF_INET);
        entry.write(libc::hostent { h_name, h_aliases, h_addrtype, h_length: 4, h_addr_list });
        result.write(entry);
    }
    Step::Return(0)
}
