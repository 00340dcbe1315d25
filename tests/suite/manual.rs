//! The manual's commands, as written, with the mock in Python's place.

use gputrace_testkit::{public_trace, repository};

use crate::sandbox::Sandbox;

/// Synopses, and what needs a GPU, a browser or a server.
const NOT_RUN: [&str; 8] =
    ["[", "TRACE", "FOLDER", "--att", "gputrace metrics", "gputrace doctor", "gputrace open", "--endpoint"];

#[test]
fn every_command_that_needs_no_gpu_works_as_written() {
    let Some(pytorch) = public_trace("two-rank/rank-0.json.gz") else { return };
    let sandbox = Sandbox::new();
    sandbox
        .write("bin/python", "#!/bin/sh\nexec gputrace simulate --training-steps 40")
        .write("bin/srun", "#!/bin/sh\nexec \"$@\"");
    let set_up = r#"chmod +x bin/*; cp bin/python bin/torchrun; ln -s "$GPUTRACE" bin/gputrace; mkdir traces"#;
    let run = |command: &str| sandbox.shell(&format!(r#"PATH=$PWD/bin:$PATH; {command}"#));
    run(&format!("{set_up}; cp {0} base.json.gz; cp {0} new.json.gz", pytorch.display())).exits(0);
    run("gputrace record -o base.pftrace -- python && cp base.pftrace traces").exits(0);

    let pages = repository().join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.filter(|path| path.extension().is_some_and(|ending| ending == "md"));
    let mut commands = 0;
    for page in [repository().join("README.md")].into_iter().chain(std::collections::BTreeSet::from_iter(pages)) {
        let text = std::fs::read_to_string(&page).unwrap();
        let lines = text.split("```sh\n").skip(1).flat_map(|block| block.split("```").next().unwrap().lines());
        for line in lines.filter(|line| line.contains("gputrace ") && !NOT_RUN.iter().any(|word| line.contains(word))) {
            let outcome = run(line);
            // Two runs on a busy machine may well differ.
            let allowed = [
                0,
                if line.contains("--fail-above") {
                    1
                } else if line.contains("sigkill") {
                    137
                } else {
                    0
                },
            ];
            assert!(allowed.contains(&outcome.status), "{}: {line}: {outcome:#?}", page.display());
            commands += 1;
        }
    }
    assert!(commands > 25, "{commands}");
}
