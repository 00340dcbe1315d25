//! The stored names of the model's plain enums.

use gputrace_core as model;
use serde::{Deserialize, Serialize};

/// Declares the stored twin of the model's enum of the same name, and the conversions both ways.
macro_rules! stored_enum {
    ($(#[$meta:meta])* $enum:ident { $($variant:ident = $name:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum $enum {
            $(#[serde(rename = $name)] $variant,)+
        }

        #[allow(dead_code, reason = "some are stored only in JSON, and some are never read back")]
        impl $enum {
            #[inline]
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                }
            }

            #[inline]
            pub fn from_name(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$variant),)+
                    _ => None,
                }
            }
        }

        impl From<model::$enum> for $enum {
            #[inline]
            fn from(value: model::$enum) -> Self {
                match value {
                    $(model::$enum::$variant => Self::$variant,)+
                }
            }
        }

        impl From<$enum> for model::$enum {
            #[inline]
            fn from(value: $enum) -> Self {
                match value {
                    $($enum::$variant => Self::$variant,)+
                }
            }
        }
    };
}

stored_enum! {
    /// The order is stored too: a track's id is made from its category's number.
    Category {
        Kernel = "kernel",
        Memcpy = "memcpy",
        Memset = "memset",
        Graph = "graph",
        Api = "api",
        Range = "range",
        GpuRange = "gpu_range",
        Mark = "mark",
        Resource = "resource",
        Overhead = "overhead",
        Sync = "sync",
        UnifiedMemory = "unified_memory",
        Wave = "wave",
        Lost = "lost",
        Notice = "notice",
        Window = "window",
        Host = "host",
    }
}

impl Category {
    /// Whether its slices have no built-in arguments, and any unsigned numbers in their place. Those are the only
    /// custom arguments that version 1 can hold.
    #[inline]
    pub fn takes_any_unsigned(self) -> bool {
        matches!(self, Self::Resource | Self::Overhead | Self::Sync | Self::UnifiedMemory | Self::Wave | Self::Notice)
    }
}

stored_enum! {
    CallClass {
        Launch = "launch",
        GraphLaunch = "graph",
        Memcpy = "memcpy",
        Memset = "memset",
        Alloc = "alloc",
        Free = "free",
        Register = "register",
        Sync = "sync",
        Other = "other",
    }
}

stored_enum! {
    Direction {
        Unknown = "unknown",
        HostToDevice = "HtoD",
        DeviceToHost = "DtoH",
        DeviceToDevice = "DtoD",
        HostToHost = "HtoH",
        PeerToPeer = "PtoP",
    }
}

stored_enum! {
    MemoryKind {
        Unknown = "unknown",
        Pageable = "pageable",
        Pinned = "pinned",
        Device = "device",
        Array = "array",
        Managed = "managed",
    }
}

stored_enum! {
    LossReason {
        SpoolFull = "spool_full",
        WriterBehind = "writer_behind",
        VendorDropped = "vendor_dropped",
        Untimed = "untimed",
        Unreported = "unreported",
        LaunchEvicted = "launch_evicted",
        RangeEvicted = "range_evicted",
        EventCap = "event_cap",
        StringCap = "string_cap",
        SizeCap = "size_cap",
        WriteFailed = "write_failed",
        Damaged = "damaged",
        Counters = "counters",
    }
}

stored_enum! {
    Severity {
        Warning = "warning",
        Failure = "failure",
    }
}

stored_enum! {
    Phase {
        Forward = "forward",
        Backward = "backward",
        Optimizer = "optimizer",
    }
}

stored_enum! {
    ThreadState {
        Running = "running",
        WaitingForCpu = "waiting_for_cpu",
        WaitingForGil = "waiting_for_gil",
        Collecting = "gc",
        Sleeping = "sleeping",
        Io = "io",
        Waiting = "waiting",
        Unknown = "unknown",
    }
}

stored_enum! {
    Bound {
        Memory = "memory",
        Compute = "compute",
        Latency = "latency",
    }
}
