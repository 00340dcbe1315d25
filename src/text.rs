//! Text for the terminal.

use std::io::{ErrorKind, IsTerminal, Write};

use gputrace_analysis::shortened;
pub use gputrace_analysis::wording::{bytes, count, counted, duration, percent};
use gputrace_core::{Error, Result};

/// One line on stderr. It may quote the user's text.
pub fn say(line: &str) {
    // In one write, so that the lines of ranks that share a log do not mix.
    let _ = std::io::stderr().write_all(format!("gputrace: {}\n", printable(line)).as_bytes());
}

/// A reader that has gone, as `head` does, is no error.
pub fn print(text: &str) -> Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Error::new(format!("cannot write to stdout: {error}"), "Check where it is redirected."))
        }
        _ => Ok(()),
    }
}

/// For a command that also writes a file, which may have taken stdout.
pub fn print_beside(output: Option<&std::path::Path>, text: &str) -> Result<()> {
    if output.is_some_and(crate::output::is_stdout) {
        let _ = std::io::stderr().write_all(text.as_bytes());
        return Ok(());
    }
    print(text)
}

pub fn json(value: &impl serde::Serialize) -> Result<String> {
    let json = serde_json::to_string_pretty(value)
        .map_err(|error| Error::new(format!("cannot make JSON: {error}"), "Please report this."))?;
    // JSON escapes only the first 32 of the characters that a terminal acts on.
    let escape = |c: char| if acts_on_a_terminal(c) && c > ' ' { format!("\\u{:04x}", c as u32) } else { c.into() };
    Ok(if json.contains(|c| c > ' ' && acts_on_a_terminal(c)) { json.chars().map(escape).collect() } else { json })
}

#[derive(Clone, Copy)]
pub enum Tone {
    Heading = 1,
    Bad = 31,
    Good = 32,
}

/// Colours a line of stdout, if that is a terminal whose user has not asked for none.
pub fn paint(line: &str, tone: Tone) -> String {
    let variable = |name| std::env::var_os(name).unwrap_or_default();
    let is_wanted = std::io::stdout().is_terminal() && variable("NO_COLOR").is_empty() && variable("TERM") != "dumb";
    if is_wanted { format!("\x1b[{}m{line}\x1b[0m", tone as u8) } else { line.into() }
}

/// The line under a table that shows only some of its rows.
pub fn more(rows: usize, shown: usize) -> Option<String> {
    (rows > shown).then(|| format!("  and {} more; --json has them all", count((rows - shown) as u64)))
}

fn acts_on_a_terminal(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes whatever a terminal would act on.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if acts_on_a_terminal(c) { c.escape_default().to_string() } else { c.into() }).collect()
}

/// A kernel's or a range's name in at most `width` characters.
pub fn name(text: &str, width: usize) -> String {
    shortened(&printable(text), width)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_drive_the_terminal() {
        assert_eq!(name("a\x1b[2J\n\u{202e}\"é\"", 80), "a\\u{1b}[2J\\n\\u{202e}\"é\"");
    }
}
