//! `gputrace open`: serves one trace on loopback until Perfetto's UI has fetched it. The trace stays on the user's
//! machines: the UI runs in the browser.

mod peer;

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Arc, mpsc};

use gputrace_analysis::Edit;
use gputrace_core::{Error, ProcessKey, Result};

use crate::cli::{Format, OpenArgs, UI_PORT};
use crate::drafts::Drafts;
use crate::exit_status::BAD_INPUT;
use crate::export;
use crate::http::Request;
use crate::input::Input;
use crate::text;

const UI: &str = "https://ui.perfetto.dev";
/// A browser's command line is public, so it gets only this, which leads to the trace for this user alone.
const START_PATH: &str = "/open";

struct ServedFile {
    /// Hard to guess, because other users of this machine can reach the port.
    path: String,
    /// If a browser has been sent to [`START_PATH`], the link that it goes on to.
    link: Option<String>,
    file: std::sync::Mutex<File>,
}

pub fn run(args: &OpenArgs) -> Result<u8> {
    let cannot_listen = |error| {
        let remedy =
            format!("Stop what has it, or give --port and forward the browser's {UI_PORT} to that with ssh -L.");
        Error::new(format!("cannot listen on port {}: {error}", args.port), remedy)
    };
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, args.port)).map_err(cannot_listen)?;
    let port = listener.local_addr().map_err(cannot_listen)?.port();
    let file = prepare(&args.trace)?;
    let stem = args.trace.file_stem().unwrap_or_default().to_string_lossy();
    let stem: String = stem.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect();
    let path = format!("/{:016x}{:016x}/{stem}.pftrace", ProcessKey::random().0, ProcessKey::random().0);
    let link = |port| format!("{UI}/#!/?url=http://127.0.0.1:{port}{path}");

    let has_browser = !args.no_browser && start_browser(&format!("http://127.0.0.1:{port}{START_PATH}"));
    if has_browser {
        text::print(&format!("{}\n", link(port)))?;
    } else {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        text::say(&format!(
            "if the browser is on another machine, run this there: ssh -N -L {UI_PORT}:127.0.0.1:{port} {host}"
        ));
        text::print(&format!("{}\n", link(UI_PORT)))?;
    }
    text::say("waiting for the browser to fetch the trace; Ctrl-C gives up");
    let link = has_browser.then(|| link(port));
    let served = Arc::new(ServedFile { path, link, file: file.into() });
    let (delivered, delivery) = mpsc::channel();
    std::thread::spawn(move || {
        // A thread for each, because browsers open connections that they never use.
        for connection in listener.incoming().flatten() {
            let served = served.clone();
            let delivered = delivered.clone();
            let _ = std::thread::Builder::new().spawn(move || {
                if let Ok(true) = answer(connection, &served) {
                    let _ = delivered.send(());
                }
            });
        }
    });
    Ok(if delivery.recv().is_ok() { 0 } else { BAD_INPUT })
}

/// A conversion that has no name left on the disk, or the trace itself if that would add nothing.
fn prepare(trace: &Path) -> Result<File> {
    let mut input = Input::find(&[trace.into()])?;
    let (overview, remarks) = input.overview()?;
    export::suggest_a_cut(overview.slices);
    for gap in &remarks.gaps {
        text::say(&format!("warning: {gap}"));
    }
    let failed = |error| Error::new(format!("cannot prepare {}: {error}", trace.display()), "Check TMPDIR.");
    let folder = Drafts::new_in(&std::env::temp_dir()).map_err(failed)?;
    let converted = folder.path().join("trace");
    let written = export::write(&mut input, Edit::default(), Format::Perfetto, &converted)?;
    let is_ready = trace.is_file() && !remarks.converted && !written.has_overlay;
    File::open(if is_ready { trace } else { &converted }).map_err(failed)
}

fn start_browser(link: &str) -> bool {
    let set = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    let has_desktop = (set("DISPLAY").is_some() || set("WAYLAND_DISPLAY").is_some()) && set("SSH_CONNECTION").is_none();
    let browser = match set("BROWSER") {
        Some(browser) => browser,
        None if has_desktop => "xdg-open".into(),
        None => return false,
    };
    Command::new(browser).arg(link).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().is_ok()
}

/// Returns whether the whole trace went out.
fn answer(mut connection: TcpStream, served: &ServedFile) -> io::Result<bool> {
    let Request { method, path } = Request::read(&connection)?;
    let method = method.as_str();
    if path == START_PATH
        && let Some(link) = &served.link
    {
        return send_on(connection, link).map(|()| false);
    }
    let is_for_the_trace = path == served.path;
    let mut respond = |status: &str, bytes: u64| {
        write!(
            connection,
            "HTTP/1.1 {status}\r\nContent-Length: {bytes}\r\nContent-Type: application/octet-stream\r\n\
             Access-Control-Allow-Origin: {UI}\r\nAccess-Control-Allow-Private-Network: true\r\n\
             Cache-Control: no-store\r\nConnection: close\r\n\r\n"
        )
    };
    match method {
        "GET" | "HEAD" | "OPTIONS" if is_for_the_trace => {
            let mut file = gputrace_process::guest::lock(&served.file);
            let bytes = if method == "OPTIONS" { 0 } else { file.metadata()?.len() };
            respond("200 OK", bytes)?;
            io::Seek::rewind(&mut *file)?;
            if method != "GET" {
                return Ok(false);
            }
            let sent = io::copy(&mut (&mut *file).take(bytes), &mut connection)?;
            Ok(sent == bytes)
        }
        _ => {
            respond("404 Not Found", 0)?;
            Ok(false)
        }
    }
}

fn send_on(mut connection: TcpStream, link: &str) -> io::Result<()> {
    let head = "Cache-Control: no-store\r\nConnection: close\r\n\r\n";
    if peer::is_this_user(&connection) {
        write!(connection, "HTTP/1.1 302 Found\r\nLocation: {link}\r\n{head}")
    } else {
        write!(
            connection,
            "HTTP/1.1 403 Forbidden\r\nContent-Type: text/plain\r\n{head}Use the link that `gputrace open` printed."
        )
    }
}
