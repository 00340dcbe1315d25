//! `gputrace merge`: ranks and hosts on one timeline.

use gputrace_analysis::{Alignment, Edit, align};
use gputrace_core::{Error, Result};

use crate::cli::{Format, MergeArgs};
use crate::export;
use crate::input::Input;
use crate::report::ranks;
use crate::text::{self, counted, duration, printable};

pub fn run(args: &MergeArgs) -> Result<u8> {
    let format = export::format_of(&args.output);
    if let Format::Folded | Format::Flamegraph = format {
        let problem = format!("{} names a flame graph, which has no timeline to merge", args.output.display());
        return Err(Error::new(problem, "Give the same traces to `gputrace export`."));
    }
    let mut input = Input::find(&args.traces)?;
    let (overview, _) = input.overview()?;
    let hosts = align(overview);
    let clocks = hosts.iter().flat_map(|host| host.processes.iter().map(|process| (process.key, host.clock)));
    let edit = Edit { clocks: clocks.collect(), ..Edit::default() };
    export::save_timeline(&mut input, edit, format, &args.output)?;
    text::print_beside(
        Some(&args.output),
        &String::from_iter((0..hosts.len()).map(|place| printable(&line(&hosts, place)) + "\n")),
    )?;
    Ok(0)
}

fn title(host: &Alignment) -> String {
    let mut ranks = Vec::from_iter(host.processes.iter().filter_map(|process| process.rank));
    ranks.sort_unstable();
    ranks.dedup();
    let who = if ranks.is_empty() { format!("pid {}", host.processes[0].pid) } else { ranks::list(&ranks) };
    let name = &host.processes[0].host;
    if name.is_empty() { who } else { format!("{name} ({who})") }
}

fn line(hosts: &[Alignment], place: usize) -> String {
    let host = &hosts[place];
    let who = title(host);
    let against =
        if host.reference == 0 { String::new() } else { format!(" against {}", title(&hosts[host.reference])) };
    let ahead_ns = host.clock.ahead_ns;
    let [median, worst] = host.error_ns.map(duration);
    let drift =
        if host.clock.drift == 0.0 { String::new() } else { format!(", drifting {:+.1} ppm", host.clock.drift * 1e6) };
    if hosts.len() == 1 {
        format!("{who}: one host and one clock, so no error")
    } else if place == 0 {
        format!("{who}: the reference clock")
    } else if host.matches == 0 {
        format!(
            "{who}: by the wall clock alone, since it shares no collective with the reference; the remaining error is unknown"
        )
    } else {
        format!(
            "{who}: its clock was {} {}{against}{drift}; remaining error {median} (95% within {worst}) over {}",
            duration(ahead_ns.unsigned_abs()),
            if ahead_ns < 0 { "behind" } else { "ahead" },
            counted(host.matches as u64, "collective")
        )
    }
}
