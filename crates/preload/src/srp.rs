//! `/sys/class/infiniband_srp/*/add_target`.
//!
//! The file is a socket to the fabric, so a line arrives however it is written. What needs our
//! help is the verdict: `write` waits for it, and so do `fflush` and `fclose`, because stdio's
//! own writes pass no hook.

use std::ffi::c_int;
use std::io;
use std::os::fd::{BorrowedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{self, RecvFlags, SendFlags};
use verbsim_ipc::srp::{MAX_LINE, Reply, Request, VERDICT_REQUEST};
use verbsim_ipc::{Connection, Service};

use crate::descriptor::{self, Descriptor, borrow};
use crate::devices::Opened;
use crate::hook;
use crate::hook::{Call, Step};

/// glibc's `_IO_ERR_SEEN`, in the flags with which a `FILE` begins.
const STREAM_ERROR: c_int = 0x20;

/// Keeps the stdio hooks out of the way of all other programs.
static EVER_OPENED: AtomicBool = AtomicBool::new(false);

hook!(fflush, fflush_unlocked => flush, if |_| EVER_OPENED.load(Relaxed));
hook!(fclose => close, if |_| EVER_OPENED.load(Relaxed));

struct AddTarget;

pub fn open(path: &str, flags: i32) -> Option<io::Result<Opened>> {
    let (class, port) = path.strip_suffix("/add_target")?.rsplit_once('/')?;
    class.ends_with("/infiniband_srp").then(|| {
        if flags & libc::O_ACCMODE != libc::O_WRONLY {
            return Err(Errno::ACCESS.into());
        }
        let request = Request::OpenAddTarget(port.into());
        let (reply, socket) = Connection::open(Service::Srp)?.open_socket::<_, Reply>(&request)?;
        reply.map_err(|refusal| refusal.os_error())?;
        EVER_OPENED.store(true, Relaxed);
        Ok((socket, Arc::new(AddTarget) as Arc<dyn Descriptor>))
    })
}

impl Descriptor for AddTarget {
    fn read(&self, _: &Call, _: BorrowedFd, _: &mut [u8]) -> Step {
        Step::Fail(libc::EBADF)
    }

    fn write(&self, _: &Call, fd: BorrowedFd, data: &[u8]) -> Step {
        match data.len() {
            0 => Step::Return(0),
            length if length > MAX_LINE => Step::Fail(libc::EINVAL),
            length => send(fd, data).and_then(|()| verdict(fd)).map(|()| length).into(),
        }
    }
}

fn send(fd: BorrowedFd, packet: &[u8]) -> io::Result<()> {
    Ok(retry_on_intr(|| net::send(fd, packet, SendFlags::NOSIGNAL)).map(drop)?)
}

fn verdict(fd: BorrowedFd) -> io::Result<()> {
    send(fd, VERDICT_REQUEST)?;
    retry_on_intr(|| poll(&mut [PollFd::new(&fd, PollFlags::IN)], None))?;
    let mut errno = [0; 4];
    match (net::recv(fd, &mut errno, RecvFlags::DONTWAIT)?.0, i32::from_ne_bytes(errno)) {
        (0, _) => Err(Errno::NODEV.into()),
        (_, 0) => Ok(()),
        (_, errno) => Err(io::Error::from_raw_os_error(errno)),
    }
}

/// If the call's stream is an `add_target`, flushes it and waits for the verdict.
fn settle(call: &Call) -> Option<io::Result<()>> {
    let stream: *mut libc::FILE = call.arg(0);
    // SAFETY: a stream that is not null is the program's own, and open.
    let fd: RawFd = (!stream.is_null()).then(|| unsafe { libc::fileno(stream) })?;
    descriptor::find_as::<AddTarget>(fd)?;
    // SAFETY: as above. This name for `fflush` has no hook.
    unsafe { _IO_fflush(stream) };
    Some(verdict(borrow(fd)))
}

unsafe extern "C" {
    fn _IO_fflush(stream: *mut libc::FILE) -> c_int;
}

fn flush(call: &mut Call) -> Step {
    let Some(Err(error)) = settle(call) else { return Step::Next };
    // SAFETY: the stream is open, and `ferror` is a macro that reads this word.
    unsafe { *call.arg::<*mut c_int>(0) |= STREAM_ERROR };
    error.into()
}

fn close(call: &mut Call) -> Step {
    let Some(Err(error)) = settle(call) else { return Step::Next };
    // SAFETY: the argument is the program's own.
    unsafe { call.forward() };
    error.into()
}
