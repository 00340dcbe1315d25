//! The sets of signals that the kernel shows for a process.

#[derive(Clone, Copy)]
pub struct SignalSet(u64);

impl SignalSet {
    /// `name` is that of a line in the process's `status`.
    pub fn of(pid: u32, name: &str) -> Option<Self> {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let bits = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
        u64::from_str_radix(bits.trim(), 16).ok().map(Self)
    }

    pub fn contains(self, signal: i32) -> bool {
        self.0 >> (signal - 1) & 1 == 1
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }
}
