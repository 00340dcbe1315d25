//! The format that an output's name asks for.

use std::path::Path;

use crate::cli::Format;
use crate::text;

/// The first that fits counts.
const SUFFIXES: [(&str, Format); 13] = [
    (".pftrace", Format::Perfetto),
    (".perfetto", Format::Perfetto),
    (".perfetto-trace", Format::Perfetto),
    (".otlp", Format::Otlp),
    (".otlp.pb", Format::Otlp),
    (".otlp.json", Format::Otlp),
    (".jsonl", Format::Otlp),
    (".json", Format::Chrome),
    (".json.gz", Format::Chrome),
    (".parquet", Format::Parquet),
    (".folded", Format::Folded),
    (".collapsed", Format::Folded),
    (".svg", Format::Flamegraph),
];

/// Perfetto's if the name asks for none. A suffix that is not known may have been meant to, so that is said.
pub fn format_of(output: &Path) -> Format {
    let name = output.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    if let Some(&(_, format)) = SUFFIXES.iter().find(|(suffix, _)| name.ends_with(suffix)) {
        return format;
    }
    if let Some(suffix) = output.extension() {
        let suffix = suffix.display();
        text::say(&format!(
            "no format has the suffix .{suffix}, so this is Perfetto's; `export --format` chooses another"
        ));
    }
    Format::Perfetto
}
