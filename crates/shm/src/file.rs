//! Moving [`Memory`] to and from descriptors, with no copy in between.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;

use crate::Memory;

impl Memory {
    /// Fills all of the range from a file's `offset`, or with none, from a stream.
    pub fn read_from(&self, fd: BorrowedFd, offset: Option<u64>) -> io::Result<()> {
        // SAFETY: the range may be written at any time, and the kernel checks that it is mapped.
        self.pump(fd, PollFlags::IN, |address, length, done| unsafe {
            match offset {
                Some(offset) => libc::pread(fd.as_raw_fd(), address, length, (offset + done) as _),
                None => libc::read(fd.as_raw_fd(), address, length),
            }
        })
    }

    /// Writes all of the range at a file's `offset`, or with none, to a stream.
    pub fn write_to(&self, fd: BorrowedFd, offset: Option<u64>) -> io::Result<()> {
        // SAFETY: the kernel checks that the range is mapped.
        self.pump(fd, PollFlags::OUT, |address, length, done| unsafe {
            match offset {
                Some(offset) => libc::pwrite(fd.as_raw_fd(), address, length, (offset + done) as _),
                None => libc::write(fd.as_raw_fd(), address, length),
            }
        })
    }

    fn pump(
        &self,
        fd: BorrowedFd,
        ready: PollFlags,
        call: impl Fn(*mut libc::c_void, usize, u64) -> isize,
    ) -> io::Result<()> {
        let mut done = 0;
        while done < self.length() {
            match call((self.address() + done) as _, (self.length() - done) as usize, done) {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                count @ 1.. => done += count as u64,
                _ => match io::Error::last_os_error() {
                    error if error.kind() == io::ErrorKind::Interrupted => {}
                    error if error.kind() == io::ErrorKind::WouldBlock => {
                        retry_on_intr(|| poll(&mut [PollFd::new(&fd, ready)], None))?;
                    }
                    error => return Err(error),
                },
            }
        }
        Ok(())
    }
}
