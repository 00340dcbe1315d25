//! The names of the built-in arguments.

macro_rules! keys {
    ($($key:ident = $name:literal,)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Key { $($key,)+ }

        impl Key {
            /// As a number, every key is below this.
            pub const COUNT: usize = [$($name),+].len();

            #[inline]
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$key => $name,)+
                }
            }

            pub fn from_name(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$key),)+
                    _ => None,
                }
            }
        }
    };
}

keys! {
    Correlation = "correlation",
    Graph = "graph",
    Node = "node",
    Grid = "grid",
    Block = "block",
    Cluster = "cluster",
    Registers = "registers",
    ScalarRegisters = "scalar_registers",
    StaticShared = "static_shared_bytes",
    DynamicShared = "dynamic_shared_bytes",
    Local = "local_bytes",
    Occupancy = "occupancy_pct",
    Bytes = "bytes",
    Direction = "direction",
    Bandwidth = "bandwidth_gb_per_s",
    Source = "source",
    Destination = "destination",
    SourceDevice = "source_device",
    DestinationDevice = "destination_device",
    Value = "value",
    Class = "class",
    Kernel = "kernel",
    Device = "device",
    Stream = "stream",
    Status = "status",
    Ops = "ops",
    Domain = "domain",
    Payload = "payload",
    Args = "args",
    Reason = "reason",
    Count = "count",
    Line = "line",
    State = "state",
    Holder = "gil_holder",
    HolderLine = "gil_holder_line",
    Operator = "operator",
    AutogradNode = "autograd_node",
    Phase = "phase",
    CapturedIn = "captured_in",
    // Since version 3.
    Unsampled = "unsampled",
    Blocks = "blocks",
    Pageable = "pageable",
}
