//! Frames and descriptors over a Unix stream socket.
//!
//! A frame is its length in four bytes and then a postcard value. A connection never reads past
//! the frame in hand, so `poll` on its descriptor tells the truth about the next one.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::{self, MaybeUninit};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The most bytes in a frame.
pub const MAX_FRAME: usize = 256 << 20;
/// The most descriptors that one frame carries.
pub const MAX_DESCRIPTORS: usize = 16;

const HEADER: usize = size_of::<u32>();
/// The buffer grows by this much at most, so a false length costs no memory.
const STEP: usize = 256 << 10;

/// A frame as it arrived.
#[derive(Debug, Default)]
pub struct Frame {
    bytes: Vec<u8>,
    pub fds: Vec<OwnedFd>,
    /// The kernel dropped some descriptors, because this process may open no more.
    pub lost_fds: bool,
}

impl Frame {
    pub fn decode<T: DeserializeOwned>(&self) -> io::Result<T> {
        postcard::from_bytes(&self.bytes[HEADER..])
            .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
    }

    /// Fails with EMFILE if descriptors were lost.
    pub fn open<T: DeserializeOwned>(self) -> io::Result<(T, Vec<OwnedFd>)> {
        if self.lost_fds {
            return Err(Errno::MFILE.into());
        }
        Ok((self.decode()?, self.fds))
    }

    fn missing(&self) -> io::Result<usize> {
        let Some(header) = self.bytes.first_chunk() else { return Ok(HEADER - self.bytes.len()) };
        match u32::from_le_bytes(*header) as usize {
            length if length > MAX_FRAME => Err(Errno::MSGSIZE.into()),
            length => Ok(HEADER + length - self.bytes.len()),
        }
    }
}

/// The bytes of the frame that holds `message`.
pub fn encode<T: Serialize + ?Sized>(message: &T) -> io::Result<Vec<u8>> {
    let mut bytes = postcard::to_extend(message, vec![0; HEADER]).map_err(io::Error::other)?;
    let length = bytes.len() - HEADER;
    if length > MAX_FRAME {
        return Err(Errno::MSGSIZE.into());
    }
    bytes[..HEADER].copy_from_slice(&(length as u32).to_le_bytes());
    Ok(bytes)
}

/// One end of a conversation with a fabric.
///
/// No method raises SIGPIPE, gives EINTR or is a cancellation point, and O_NONBLOCK changes none.
/// The other end's going is `UnexpectedEof`, `BrokenPipe` or `ConnectionReset`.
#[derive(Debug)]
pub struct Connection {
    socket: OwnedFd,
    partial: Frame,
}

impl Connection {
    pub fn from_fd(socket: OwnedFd) -> Self {
        Self { socket, partial: Frame::default() }
    }

    pub fn into_fd(self) -> OwnedFd {
        self.socket
    }

    /// Sends a request and waits for its reply.
    pub fn call<Q: Serialize + ?Sized, R: DeserializeOwned>(
        &mut self,
        request: &Q,
        fds: &[BorrowedFd],
    ) -> io::Result<(R, Vec<OwnedFd>)> {
        self.send(request, fds)?;
        self.receive()
    }

    /// Makes a call that carries one end of a new SEQPACKET pair. Gives the reply and the other end.
    pub fn open_socket<Q: Serialize + ?Sized, R: DeserializeOwned>(
        &mut self,
        request: &Q,
    ) -> io::Result<(R, OwnedFd)> {
        let (ours, theirs) = net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        Ok((self.call(request, &[theirs.as_fd()])?.0, ours))
    }

    /// Waits until the whole frame is written.
    pub fn send<Q: Serialize + ?Sized>(
        &mut self,
        message: &Q,
        mut fds: &[BorrowedFd],
    ) -> io::Result<()> {
        let bytes = encode(message)?;
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            match self.try_write(rest, fds)? {
                0 => self.wait(PollFlags::OUT)?,
                count => (rest, fds) = (&rest[count..], &[]),
            }
        }
        Ok(())
    }

    /// Waits for a frame.
    pub fn receive<R: DeserializeOwned>(&mut self) -> io::Result<(R, Vec<OwnedFd>)> {
        loop {
            match self.read_frame(RecvFlags::empty())? {
                Some(frame) => return frame.open(),
                None => self.wait(PollFlags::IN)?,
            }
        }
    }

    /// Takes a frame if a whole one has arrived.
    pub fn try_receive<R: DeserializeOwned>(&mut self) -> io::Result<Option<(R, Vec<OwnedFd>)>> {
        self.try_frame()?.map(Frame::open).transpose()
    }

    /// As [`Self::try_receive`], for a caller that does not yet know the frame's type.
    pub fn try_frame(&mut self) -> io::Result<Option<Frame>> {
        self.read_frame(RecvFlags::DONTWAIT)
    }

    /// Writes as much of an [`encode`]d frame as fits. The descriptors went if any byte did.
    pub fn try_write(&self, bytes: &[u8], fds: &[BorrowedFd]) -> io::Result<usize> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !fds.is_empty() && !control.push(SendAncillaryMessage::ScmRights(fds)) {
            return Err(Errno::TOOMANYREFS.into());
        }
        let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
        match net::sendmsg(&self.socket, &[IoSlice::new(bytes)], &mut control, flags) {
            Err(Errno::AGAIN | Errno::INTR) => Ok(0),
            result => Ok(result?),
        }
    }

    fn read_frame(&mut self, flags: RecvFlags) -> io::Result<Option<Frame>> {
        loop {
            let frame = &mut self.partial;
            let missing = frame.missing()?;
            if missing == 0 {
                return Ok(Some(mem::take(frame)));
            }
            let held = frame.bytes.len();
            frame.bytes.resize(held + missing.min(STEP), 0);
            let mut space =
                [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let buffer = &mut [IoSliceMut::new(&mut frame.bytes[held..])];
            let flags = flags | RecvFlags::CMSG_CLOEXEC;
            let result = net::recvmsg(&self.socket, buffer, &mut control, flags);
            frame.bytes.truncate(held + result.as_ref().map_or(0, |got| got.bytes));
            match result {
                Ok(got) if got.bytes == 0 => {
                    let cause = "the other end closed the connection";
                    return Err(io::Error::new(io::ErrorKind::UnexpectedEof, cause));
                }
                Ok(got) => frame.lost_fds |= got.flags.contains(ReturnFlags::CTRUNC),
                Err(Errno::INTR) => {}
                Err(Errno::AGAIN) => return Ok(None),
                Err(errno) => return Err(errno.into()),
            }
            for message in control.drain() {
                if let RecvAncillaryMessage::ScmRights(fds) = message {
                    frame.fds.extend(fds);
                }
            }
        }
    }

    fn wait(&self, events: PollFlags) -> io::Result<()> {
        match poll(&mut [PollFd::new(&self.socket, events)], None) {
            Ok(_) | Err(Errno::INTR) => Ok(()),
            Err(errno) => Err(errno.into()),
        }
    }
}

impl From<OwnedFd> for Connection {
    fn from(socket: OwnedFd) -> Self {
        Self::from_fd(socket)
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;

    use super::*;

    fn pair() -> (Connection, Connection) {
        let (a, b) = UnixStream::pair().unwrap();
        (Connection::from_fd(a.into()), Connection::from_fd(b.into()))
    }

    #[test]
    fn descriptors_stay_with_their_frame() {
        let ((mut a, mut b), (spare, _)) = (pair(), pair());
        a.send("bare", &[]).unwrap();
        a.send(&(), &[spare.as_fd(), spare.as_fd()]).unwrap();
        let (text, fds) = b.receive::<String>().unwrap();
        assert_eq!((&*text, fds.len()), ("bare", 0));
        assert_eq!(b.receive::<()>().unwrap().1.len(), 2);
    }

    #[test]
    fn a_frame_may_arrive_a_byte_at_a_time() {
        let (a, mut b) = pair();
        let bytes = encode("slow").unwrap();
        for byte in bytes.chunks(1) {
            assert!(b.try_receive::<String>().unwrap().is_none());
            assert_eq!(a.try_write(byte, &[]).unwrap(), 1);
        }
        assert_eq!(b.try_receive::<String>().unwrap().unwrap().0, "slow");
    }

    #[test]
    fn a_frame_may_be_larger_than_the_socket_buffer() {
        let (mut a, mut b) = pair();
        let sender = std::thread::spawn(move || a.send(&"x".repeat(3 << 20), &[]).unwrap());
        assert_eq!(b.receive::<String>().unwrap().0.len(), 3 << 20);
        sender.join().unwrap();
        assert_eq!(b.receive::<()>().unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
    }

    #[test]
    fn an_impossible_length_is_refused_at_once() {
        let (a, mut b) = pair();
        a.try_write(&[0xff; 4], &[]).unwrap();
        assert_eq!(Errno::from_io_error(&b.try_frame().unwrap_err()), Some(Errno::MSGSIZE));
    }
}
