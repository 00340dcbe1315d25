//! What a traced process says to its recorder, over a socket that needs no disk and no right to any folder.
//!
//! Each message is one datagram of JSON, with at most one open file attached.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use gputrace_core::{Notice, ProcessKey};
use gputrace_writer::{Alarm, ProcessMetrics};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    SocketAddrAny, recvmsg, sendmsg, sendmsg_addr,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::plan::{Address, PartInfo};

const MAX_MESSAGE_BYTES: usize = 64 << 10;
/// For a message that only helps in case the folder is removed later.
pub const SHORT_WAIT: Duration = Duration::from_millis(200);
pub const LONG_WAIT: Duration = Duration::from_secs(3);

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// The attached file has been made in the folder, under this name.
    Hold(String),
    /// Asks for the part of this name, which is made if need be. The reply has it attached.
    Open(String),
    Remove(String),
    Describe(Box<PartInfo>),
    Raise(Alarm),
    Metrics(ProcessKey, Box<ProcessMetrics>),
    Post(Notice),
    /// Says why the sender is not in the trace.
    NotTraced(Notice),
    /// Its reply shows that all earlier requests have been carried out.
    Ping,
}

#[derive(Serialize, Deserialize)]
pub struct Envelope {
    /// The socket's name is public, and only the program's environment has this.
    pub secret: [u64; 2],
    pub request: Request,
}

/// What went wrong, if anything.
pub type Reply = Result<(), String>;

pub struct Received<T> {
    pub message: T,
    pub file: Option<File>,
    pub sender: Option<SocketAddrAny>,
}

pub fn socket_address(name: &str) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(name)
}

/// Sends a request that gets no reply.
pub fn tell(recorder: &Address, request: Request, file: Option<&File>, patience: Duration) -> io::Result<()> {
    let socket = UnixDatagram::unbound()?;
    send_request(&socket, recorder, request, file, patience)
}

/// Waits for the reply, and returns its file.
pub fn ask(recorder: &Address, request: Request) -> io::Result<Option<File>> {
    let own_name = format!("gputrace-{:016x}", ProcessKey::random().0);
    let socket = UnixDatagram::bind_addr(&socket_address(&own_name)?)?;
    send_request(&socket, recorder, request, None, LONG_WAIT)?;
    socket.set_read_timeout(Some(LONG_WAIT))?;
    let reply = receive::<Reply>(&socket)?;
    reply.message.map(|()| reply.file).map_err(io::Error::other)
}

fn send_request(
    socket: &UnixDatagram,
    recorder: &Address,
    request: Request,
    file: Option<&File>,
    patience: Duration,
) -> io::Result<()> {
    socket.connect_addr(&socket_address(&recorder.name)?)?;
    socket.set_write_timeout(Some(patience))?;
    send(socket, None, &Envelope { secret: recorder.secret, request }, file, SendFlags::empty())
}

/// With no `receiver`, it goes to the socket's peer.
pub fn send(
    socket: &UnixDatagram,
    receiver: Option<&SocketAddrAny>,
    message: &impl Serialize,
    file: Option<&File>,
    flags: SendFlags,
) -> io::Result<()> {
    let json = serde_json::to_vec(message)?;
    let files = Vec::from_iter(file.map(File::as_fd));
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut attached = SendAncillaryBuffer::new(&mut space);
    if !files.is_empty() {
        attached.push(SendAncillaryMessage::ScmRights(&files));
    }
    let bytes = [IoSlice::new(&json)];
    let flags = flags | SendFlags::NOSIGNAL;
    rustix::io::retry_on_intr(|| match receiver {
        Some(receiver) => sendmsg_addr(socket, receiver, &bytes, &mut attached, flags),
        None => sendmsg(socket, &bytes, &mut attached, flags),
    })?;
    Ok(())
}

pub fn receive<T: DeserializeOwned>(socket: &UnixDatagram) -> io::Result<Received<T>> {
    let mut json = vec![0; MAX_MESSAGE_BYTES];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut attached = RecvAncillaryBuffer::new(&mut space);
    let received = rustix::io::retry_on_intr(|| {
        recvmsg(socket, &mut [IoSliceMut::new(&mut json)], &mut attached, RecvFlags::CMSG_CLOEXEC)
    })?;
    let file = attached.drain().find_map(|item| match item {
        RecvAncillaryMessage::ScmRights(mut files) => files.next().map(File::from),
        _ => None,
    });
    let message = serde_json::from_slice(&json[..received.bytes]).map_err(|_| io::ErrorKind::InvalidData)?;
    Ok(Received { message, file, sender: received.address })
}
