//! Folded stacks, as flamegraph.pl and speedscope read them, and the flame graph made from them.

use std::collections::BTreeMap;
use std::io::{self, Write};

use gputrace_core::Text;
use inferno::flamegraph;

/// Stacks, outermost frame first, each with its nanoseconds.
#[derive(Default)]
pub struct Folded(BTreeMap<String, u64>);

impl Folded {
    pub fn add(&mut self, path: &[Text], ns: u64) {
        let frames: Vec<_> = path.iter().map(|frame| escape(frame)).collect();
        let total = self.0.entry(frames.join(";")).or_default();
        *total = total.saturating_add(ns);
    }

    pub fn stacks(&self) -> usize {
        self.0.len()
    }

    pub fn total_ns(&self) -> u64 {
        self.0.values().fold(0, |sum: u64, &ns| sum.saturating_add(ns))
    }

    pub fn write_text(&self, mut output: impl Write) -> io::Result<()> {
        for line in self.lines() {
            writeln!(output, "{line}")?;
        }
        output.flush()
    }

    /// `remark` stands under the title.
    pub fn write_svg(&self, title: &str, remark: Option<&str>, mut output: impl Write) -> io::Result<()> {
        if self.total_ns() > i64::MAX as u64 {
            return Err(io::Error::other("the durations add up to centuries, so the trace must be damaged"));
        }
        let mut options = flamegraph::Options::default();
        options.title = title.into();
        options.subtitle = remark.map(escape);
        options.count_name = "ns".into();
        options.deterministic = true;
        options.text_truncate_direction = flamegraph::TextTruncateDirection::Right;
        let lines: Vec<_> = self.lines().collect();
        flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), &mut output)
            .map_err(io::Error::other)?;
        output.flush()
    }

    fn lines(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(path, ns)| format!("{path} {ns}"))
    }
}

/// The format has no quoting, so what readers would take for syntax is replaced.
fn escape(frame: &str) -> String {
    let is_unfit = |c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}');
    let mut frame = frame.replace(';', ":").replace(is_unfit, " ").trim().to_owned();
    // A number before the weight would pass for a second weight.
    if let Some((name, number)) = frame.rsplit_once(' ')
        && number.chars().all(|c| c.is_ascii_digit() || c == '.')
    {
        frame = format!("{name}_{number}");
    }
    if frame.is_empty() || frame.starts_with('#') { format!("_{frame}") } else { frame }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_beyond_any_sum_are_refused() {
        let mut folded = Folded::default();
        for name in ["a", "b"] {
            folded.add(&[name.into()], u64::MAX);
        }
        assert!(folded.write_svg("", None, Vec::new()).is_err());
    }

    #[test]
    fn names_stay_text() {
        let mut folded = Folded::default();
        folded.add(&["# a;b\n", "", "<script>&\0", "Graph 12"].map(Text::from), 700);
        let mut text = Vec::new();
        folded.write_text(&mut text).unwrap();
        let mut svg = Vec::new();
        folded.write_svg("", Some("<cut>"), &mut svg).unwrap();
        assert_eq!(str::from_utf8(&text), Ok("_# a:b;_;<script>&;Graph_12 700\n"));
        let svg = String::from_utf8(svg).unwrap();
        for escaped in ["<title>&lt;script&gt;&amp; (700 ns, 100.00%)</title>", "Graph_12 (700 ns", "&lt;cut&gt;"] {
            assert!(svg.contains(escaped), "{escaped}");
        }
    }
}
