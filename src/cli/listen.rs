//! The value of `--listen`.

/// As HOST:PORT. A port alone is one of loopback, so that nothing is served to the network unasked.
pub fn address(text: &str) -> Result<String, String> {
    let (host, port) = text.rsplit_once(':').unwrap_or(("", text));
    if port.parse::<u16>().is_err() || host.contains('/') || host.contains(':') && !host.starts_with('[') {
        return Err("give a port, such as 9464, or an address, such as 0.0.0.0:9464 or [::1]:9464".into());
    }
    Ok(format!("{}:{port}", if host.is_empty() { "127.0.0.1" } else { host }))
}

#[cfg(test)]
mod tests {
    use super::address;

    #[test]
    fn a_port_alone_is_on_loopback() {
        let read = ["9464", ":9464", "0.0.0.0:1", "[::]:2"].map(|text| address(text).unwrap());
        assert_eq!(read, ["127.0.0.1:9464", "127.0.0.1:9464", "0.0.0.0:1", "[::]:2"]);
        assert!(["", "host", "70000", "::1", "http://host:1"].iter().all(|text| address(text).is_err()));
    }
}
