//! `watch --listen`, against the real Prometheus and promtool, with the manual's own configuration.

use std::net::TcpListener;
use std::process::Child;

use gputrace_testkit::{repository, tool, wait_until};
use serde_json::Value;

use crate::sandbox::Sandbox;

/// Killed when it is dropped.
struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Server {
    /// It has let the system choose its port, and does not say which that was.
    fn address(&self) -> Option<String> {
        let descriptors = std::fs::read_dir(format!("/proc/{}/fd", self.0.id())).ok()?;
        let own = Vec::from_iter(descriptors.filter_map(|entry| entry.ok()?.path().read_link().ok()));
        let sockets = std::fs::read_to_string("/proc/net/tcp").ok()?;
        let listens = |row: &Vec<&str>| row[3] == "0A" && own.contains(&format!("socket:[{}]", row[9]).into());
        let row = sockets.lines().map(|line| Vec::from_iter(line.split_whitespace())).find(listens)?;
        Some(format!("127.0.0.1:{}", u16::from_str_radix(row[1].split_once(':')?.1, 16).ok()?))
    }
}

fn found<T>(what: &str, find: impl Fn() -> Option<T>) -> T {
    let mut found = None;
    wait_until(what, || {
        found = find();
        found.is_some()
    });
    found.unwrap()
}

fn watched_address(sandbox: &Sandbox) -> String {
    found("watch listens", || Some(sandbox.text("err").split_once("http://")?.1.split_once("/metrics")?.0.into()))
}

#[test]
fn prometheus_scrapes_every_rank_and_the_manuals_rule_fires() {
    let Some(prometheus) = tool("prometheus") else { return };
    let sandbox = Sandbox::new().with("BIN", prometheus.join("bin"));
    let script = r#"RANK=0 "$GPUTRACE" simulate --training-steps 1000000 &
        RANK=1 "$GPUTRACE" simulate --kernels 1000 --end hang"#;
    let _job = sandbox.write("job", script).watch("--listen 0 --max-dumps 0", "sh job");
    let watched = watched_address(&sandbox);

    let manual = std::fs::read_to_string(repository().join("docs/prometheus.md")).unwrap();
    let blocks = Vec::from_iter(manual.split("```yaml\n").skip(1).map(|block| block.split("```").next().unwrap()));
    let [config, rules] = blocks[..] else { panic!("{blocks:?}") };
    sandbox.write("prometheus.yml", config).write("gputrace-rules.yml", rules);
    sandbox.shell("$BIN/promtool check config prometheus.yml").exits(0).prints("3 rules found");
    let [targets, limit, patience] = [r#""node1:9464", "node2:9464""#, "> 60", "for: 1m"];
    assert!(config.contains(targets) && rules.contains(limit) && rules.contains(patience));
    let config = config.replace(targets, &format!("{watched:?}"));
    sandbox.write("prometheus.yml", format!("global: {{scrape_interval: 1s, evaluation_interval: 1s}}\n{config}"));
    sandbox.write("gputrace-rules.yml", rules.replace(limit, "> 1").replace(patience, "for: 0s"));
    let mut command = sandbox.command("exec $BIN/prometheus --config.file=prometheus.yml --storage.tsdb.path=data --web.listen-address=127.0.0.1:0 2>log");
    let prometheus = Server(command.spawn().unwrap());
    let server = found("Prometheus listens", || prometheus.address());

    for query in [
        r#"ALERTS{alertname="GpuStalled", alertstate="firing", rank="1", stream="7"}"#,
        r#"gputrace_processes == 2"#,
        r#"gputrace_launches_total{rank="1"} >= 1000"#,
        r#"gputrace_step_seconds_sum{rank="0"} / gputrace_step_seconds_count > 0.005"#,
        r#"gputrace_gpu_busy_ratio{rank="0"} > 0"#,
        r#"gputrace_kernel_seconds_total{rank="0", kernel="gemm_mlp_backward"} > 0"#,
        r#"gputrace_collective_seconds_total{rank="0"} > 0"#,
        r#"gputrace_lost_events_total{rank="1"} == 0"#,
    ] {
        wait_until(query, || {
            let answer = sandbox.shell(&format!(
                "sleep 0.2; curl -s --noproxy '*' {server}/api/v1/query --data-urlencode 'query={query}'"
            ));
            serde_json::from_str::<Value>(&answer.stdout).is_ok_and(|answer| answer["data"]["result"][0].is_object())
        });
    }
    sandbox
        .shell(&format!("curl -sf --noproxy '*' {watched}/metrics >page && $BIN/promtool check metrics <page"))
        .exits(0);
}

#[test]
fn names_stay_text_and_the_series_are_bounded() {
    let Some(prometheus) = tool("prometheus") else { return };
    let sandbox = Sandbox::new().with("BIN", prometheus.join("bin"));
    let job = sandbox.watch("--listen 0 --max-dumps 0", r#""$GPUTRACE" simulate --scenario odd-kernels --kernels 100"#);
    let scrape = format!("curl -sf --noproxy '*' {}/metrics >page", watched_address(&sandbox));
    wait_until("all the kernels are counted", || {
        sandbox.shell(&scrape).status == 0
            && sandbox
                .text("page")
                .lines()
                .any(|line| line.starts_with("gputrace_launches_total") && line.ends_with(" 100"))
    });
    drop(job);
    sandbox.shell("$BIN/promtool check metrics <page").exits(0);
    let page = sandbox.text("page");
    let series = |name: &str| Vec::from_iter(page.lines().filter(|line| line.starts_with(name)));
    assert_eq!(
        [series("gputrace_kernel_seconds_total").len(), series("gputrace_stream_still").len()],
        [10, 16],
        "{page}"
    );
    assert!(page.contains(r#"kernel="a\"} 1\nforged{b=\"\\ é "#) && series("forged").is_empty(), "{page}");
}

#[test]
fn with_the_port_taken_the_program_runs_and_is_watched() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    let outcome = Sandbox::new().run(&format!(r#"watch --listen {port} -- "$GPUTRACE" simulate --kernels 5"#));
    outcome.exits(0).says("Give --listen another port").says("wrote gputrace.pftrace");
}
