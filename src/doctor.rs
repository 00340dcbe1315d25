//! `gputrace doctor`: whether this machine can be traced, and the fix for each problem.

use std::ffi::OsString;
use std::path::Path;

use gputrace_core::spool::Spool;
use gputrace_core::{Config, Error, Finding, Health, ProcessKey, Result, Severity};

use crate::cli::{DoctorArgs, Probe};
use crate::exit_status::FAILED_CHECK;
use crate::text::{self, counted, printable};
use crate::{agent_library, probes, record};

pub fn run(args: &DoctorArgs) -> Result<u8> {
    let mut findings = probes::drivers();
    if !args.command.is_empty() {
        findings.extend(try_program(&args.command, args.cupti.as_deref())?);
    } else if findings.iter().any(|finding| finding.subject == "driver") {
        findings.extend(probes::probe(Probe::Cupti, args.cupti.as_deref()));
    }
    findings.push(shared_memory());
    findings.push(match agent_library::unpack() {
        Ok(path) => Finding::good("agent", path.display().to_string()),
        Err(error) => Finding::problem("agent", error),
    });
    for Finding { subject, health, detail, fix } in &findings {
        let fix = fix.as_ref().map(|fix| format!("{:18}{}\n", "", printable(fix))).unwrap_or_default();
        text::print(&format!("{:8}{subject:10}{}\n{fix}", health.name(), printable(detail)))?;
    }
    Ok(if findings.iter().any(|finding| finding.health == Health::Problem) { FAILED_CHECK } else { 0 })
}

fn shared_memory() -> Finding {
    let path = Path::new("/dev/shm").join(format!("gputrace-doctor-{:016x}", ProcessKey::random().0));
    match Spool::create(&path).and_then(|_| std::fs::remove_file(&path)) {
        Ok(()) => Finding::good("spool", "/dev/shm has room"),
        Err(error) => Finding::note(
            "spool",
            Error::new(
                format!("/dev/shm cannot be used ({error}), so a killed program may lose its last host events"),
                format!("Give it {} (docker run --shm-size).", Spool::room_needed()),
            ),
        ),
    }
}

/// Which CUPTI a program gets depends on what it has loaded, so the only sure way is to run it.
fn try_program(command: &[OsString], cupti: Option<&Path>) -> Result<Vec<Finding>> {
    let config = Config { cupti: cupti.map(Into::into), host_samples: None, ..Config::default() };
    let recording = record::record(Path::new("/dev/null"), config, 0, command, &|_| {})?;
    let mut findings = Vec::new();
    for batch in &recording.processes {
        findings.extend(batch.process.libraries.iter().map(|library| {
            Finding::good(&library.name, format!("{} at {}, because {}", library.version, library.path, library.reason))
        }));
        findings.extend(batch.notices.iter().map(|notice| {
            let error = Error::new(&notice.problem, &notice.remedy);
            if notice.severity == Severity::Failure {
                Finding::problem("program", error)
            } else {
                Finding::note("program", error)
            }
        }));
    }
    findings.dedup();
    let operations = recording.totals().map(|totals| totals.gpu_ops).sum();
    findings.push(match operations {
        0 => Finding::problem(
            "program",
            Error::new("no GPU work was recorded", "Give a command that launches a kernel."),
        ),
        _ => Finding::good("program", format!("{} recorded", counted(operations, "GPU operation"))),
    });
    Ok(findings)
}
