//! Answers Prometheus, from the command line's own process, so that a scrape costs the job nothing.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Weak};
use std::time::Duration;

use gputrace_core::{Error, Result};
use gputrace_process::guest;
use gputrace_run_folder::Keeper;

use super::exposition;
use crate::http::{self, Request};
use crate::text;

/// Beyond this many, the oldest is closed, so that idle connections cannot keep Prometheus out.
const MAX_CONNECTIONS: usize = 16;
const PAUSE_AFTER_A_FAILURE: Duration = Duration::from_millis(100);

pub fn bind(address: &str) -> Result<TcpListener> {
    let listener = TcpListener::bind(address).map_err(|error| {
        let remedy = match error.kind() {
            ErrorKind::AddrInUse => "Give --listen another port, or stop what has this one.",
            ErrorKind::PermissionDenied => "Give --listen a port above 1023.",
            _ => "Give --listen a port alone, or an address of this host.",
        };
        Error::new(format!("no metrics are served: cannot listen on {address}: {error}"), remedy)
    })?;
    if address.ends_with(":0")
        && let Ok(chosen) = listener.local_addr()
    {
        text::say(&format!("serving metrics on http://{chosen}/metrics"));
    }
    Ok(listener)
}

/// On a thread of its own, until the process ends.
pub fn serve(listener: TcpListener, keeper: Arc<Keeper>) -> Result<()> {
    let keeper = Arc::downgrade(&keeper);
    let thread = guest::spawn("metrics", move || {
        let mut open = VecDeque::<Weak<TcpStream>>::new();
        for connection in listener.incoming() {
            let Ok(connection) = connection.map(Arc::new) else {
                std::thread::sleep(PAUSE_AFTER_A_FAILURE);
                continue;
            };
            open.retain(|one| one.strong_count() > 0);
            if open.len() == MAX_CONNECTIONS
                && let Some(oldest) = open.pop_front().and_then(|one| one.upgrade())
            {
                let _ = oldest.shutdown(Shutdown::Both);
            }
            open.push_back(Arc::downgrade(&connection));
            let Some(keeper) = keeper.upgrade() else { return };
            let _ = guest::spawn("scrape", move || _ = answer(&connection, &keeper));
        }
    });
    thread.map(drop).map_err(|error| Error::new(format!("no metrics are served: {error}"), "Raise `ulimit -u`."))
}

fn answer(mut connection: &TcpStream, keeper: &Keeper) -> io::Result<()> {
    let Request { method, path } = Request::read(connection)?;
    let (status, body) = match (method.as_str(), path.split('?').next()) {
        ("GET" | "HEAD", Some("/metrics")) => ("200 OK", exposition::of(&keeper.run().plan)),
        ("GET" | "HEAD", _) => ("404 Not Found", "The metrics are at /metrics.\n".into()),
        _ => ("405 Method Not Allowed", String::new()),
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\nContent-Length: {}\r\n\
         Connection: close\r\n\r\n",
        body.len()
    );
    connection.set_write_timeout(Some(http::TIMEOUT))?;
    connection.write_all(if method == "HEAD" { head } else { head + &body }.as_bytes())
}
