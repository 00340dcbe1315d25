//! Watches a program as it runs, and keeps no trace. A GPU's kernels would come the same way as these ranges.

use std::sync::mpsc;
use std::time::Duration;

use gputrace::{Event, Options};

fn main() -> gputrace::Result<()> {
    let (slow, reports) = mpsc::channel();
    let watch = move |event: &Event| {
        let duration_ns = event.end_ns().map_or(0, |end| end - event.start_ns());
        if matches!(event.category(), "kernel" | "range") && duration_ns > 20_000_000 {
            let _ = slow.send(event.name().to_owned());
        }
    };
    let _recording = Options::new().collector(watch).ring(Duration::from_secs(1)).start("/dev/null")?;

    for (request, ms) in [1, 30, 1].into_iter().enumerate() {
        let _range = gputrace::range(&format!("request {request}"));
        std::thread::sleep(Duration::from_millis(ms));
    }
    gputrace::flush()?;
    let slow = Vec::from_iter(reports.try_iter());
    assert!(slow.contains(&"request 1".to_owned()));
    eprintln!("slow: {}", slow.join(", "));
    Ok(())
}
