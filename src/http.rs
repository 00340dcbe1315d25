//! The little of HTTP that `open` and `watch --listen` read.

use std::io::{self, BufRead, BufReader, Read};
use std::net::TcpStream;
use std::time::Duration;

const MAX_REQUEST_BYTES: u64 = 16 << 10;
pub const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Request {
    pub method: String,
    pub path: String,
}

impl Request {
    /// Reads the whole head, because closing a connection with bytes unread resets it.
    pub fn read(connection: &TcpStream) -> io::Result<Self> {
        connection.set_read_timeout(Some(TIMEOUT))?;
        let mut lines = BufReader::new(connection.take(MAX_REQUEST_BYTES)).lines();
        let first = lines.next().transpose()?.unwrap_or_default();
        while lines.next().transpose()?.is_some_and(|line| !line.is_empty()) {}
        let mut words = first.split(' ').map(String::from);
        Ok(Self { method: words.next().unwrap_or_default(), path: words.next().unwrap_or_default() })
    }
}
