//! Pins what is stored. If one of these fails, files have changed: undo that, or add a version.

use std::sync::Arc;

use gputrace_core::*;
use gputrace_format::json;
use gputrace_format::v1::{self, ArgSink, Key};

const QUEUE: Queue = Queue { device: 1, stream: 7 };
const THREAD: ThreadId = ThreadId(12);

fn stack() -> Arc<Stack> {
    let python = Frame { function: "step".into(), file: "/job/train.py".into(), place: Place::Line(212) };
    let native = Frame { function: "gemm".into(), file: "libblas.so".into(), place: Place::Offset(64) };
    Arc::new(Stack {
        frames: vec![python.into(), native.into()],
        operator: Some("aten::mm".into()),
        autograd_node: Some("MmBackward0".into()),
        phase: Some(Phase::Backward),
    })
}

fn op(kind: OpKind) -> Op {
    Op { kind, correlation: CorrelationId(5), graph: None, capture: None, arrow: false, counters: None }
}

fn call(class: CallClass) -> Call {
    Call {
        class,
        correlation: CorrelationId(5),
        kernel: None,
        queue: None,
        bytes: None,
        error: None,
        ops: 0,
        unsampled: None,
        arrow: false,
        stack: None,
    }
}

fn slice(detail: Detail) -> Slice {
    let track = Track::Thread(THREAD);
    Slice { track, name: "name".into(), start: Timestamp(10), end: Some(Timestamp(30)), detail, args: Args::NONE }
}

/// Every variant, and every field both filled and empty.
fn details() -> Vec<Detail> {
    let shape = KernelShape {
        grid: [1, 2, 3],
        block: [4, 5, 6],
        cluster: [7, 8, 9],
        registers: 10,
        scalar_registers: 11,
        static_shared_bytes: 12,
        dynamic_shared_bytes: 13,
        local_bytes: 14,
        occupancy: Some(1250),
    };
    let copy = Memcpy {
        bytes: 50,
        direction: Direction::PeerToPeer,
        source: MemoryKind::Device,
        destination: MemoryKind::Array,
        peers: Some([1, 2]),
    };
    let payload = |payload| Annotation { payload: Some(payload), ..Annotation::default() };
    vec![
        Detail::Op(Op {
            graph: Some(GraphNode { graph: 2, node: 3 }),
            capture: Some(Arc::new(Capture { ranges: vec!["outer".into()], stack: Some(stack()) })),
            arrow: true,
            ..op(OpKind::Kernel(shape))
        }),
        Detail::Op(op(OpKind::Memcpy(copy))),
        Detail::Op(op(OpKind::Memset { bytes: 8, value: 255 })),
        Detail::Op(op(OpKind::Graph)),
        Detail::Call(Call {
            kernel: Some("gemm".into()),
            queue: Some(QUEUE),
            bytes: Some(8),
            error: Some("failed".into()),
            ops: 2,
            arrow: true,
            stack: Some(stack()),
            ..call(CallClass::Launch)
        }),
        Detail::Call(call(CallClass::Sync)),
        Detail::Range(Annotation {
            domain: Some("domain".into()),
            args: Some("{}".into()),
            ..payload(Payload::Unsigned(1))
        }),
        Detail::GpuRange(payload(Payload::Signed(-1))),
        Detail::Mark(payload(Payload::Float(0.5f64.to_bits()))),
        Detail::Lost { reason: LossReason::Untimed, count: 3 },
        Detail::Other { category: Category::Overhead },
    ]
}

fn full_header() -> Batch {
    let mut lost = Losses::default();
    for (count, &reason) in (1..).zip(LossReason::ALL) {
        lost.add(reason, count);
    }
    let device = Device {
        id: 1,
        name: "GPU".into(),
        uuid: "uuid".into(),
        architecture: "sm_90".into(),
        compute_units: 132,
        memory_bytes: 80,
    };
    let process = Process {
        key: ProcessKey(1),
        pid: 2,
        name: "python".into(),
        host: "node".into(),
        rank: Some(3),
        world_size: None,
        visible_devices: Some("0,1".into()),
        clock: Clock { began: Timestamp(4), monotonic_ns: 5, boot_ns: 6 },
        devices: vec![device],
        libraries: vec![Library {
            name: "CUPTI".into(),
            version: "13".into(),
            path: "/lib".into(),
            reason: "why".into(),
        }],
        imported_from: Some("PyTorch".into()),
        copied_at: Some(Timestamp(7)),
        sampled_one_in: None,
    };
    let awaited = Awaited {
        correlation: CorrelationId(10),
        name: "gemm".into(),
        queue: Some(QUEUE),
        thread: THREAD,
        launched: Timestamp(11),
        range: Some("step".into()),
        ops: 13,
        args: Args::NONE,
    };
    let handover = Handover {
        earlier_totals: None,
        lost,
        edges: 8,
        window_opened: Some(Timestamp(9)),
        fault: Some("fault".into()),
        awaited: vec![awaited],
        early: vec![(CorrelationId(14), 15)],
        progress: Vec::new(),
    };
    Batch {
        process,
        number: 16,
        names: vec![(Owner::Thread(THREAD), "main".into()), (Owner::Stream(7), "compute".into())],
        notices: vec![Notice::warning(Error::new("problem", "Remedy.")), Notice::failure(Error::new("p", "R."))],
        handover,
        summary: Some(full_end_marker()),
        ..Batch::default()
    }
}

fn full_end_marker() -> EndMarker {
    let mut lost = Losses::default();
    lost.add(LossReason::Damaged, 1);
    let totals = Totals {
        calls: 21,
        ranges: 22,
        gpu_ops: 23,
        graphs: 24,
        windows: 25,
        windows_ns: 26,
        timed_until: Timestamp(27),
        kernels: vec![KernelTotal { name: "gemm".into(), count: 28, total_ns: 29, sampled: None }],
        devices: vec![DeviceTotal { device: 1, span_ns: 30, busy_ns: 31, exact: true }],
        lost,
    };
    let unfinished = Unfinished {
        name: "stuck".into(),
        queue: Some(QUEUE),
        thread: THREAD,
        launched: Timestamp(35),
        range: Some("step".into()),
        args: Args::NONE,
        stuck_ns: 36,
        held_by: None,
        has_started: false,
        among: Vec::new(),
        behind: 37,
        queued: vec![Queued { name: "next".into(), count: 38 }],
    };
    EndMarker {
        whole_run: None,
        at: Timestamp(20),
        ending: Ending::Died("was killed".into()),
        totals,
        unmatched_ops: 32,
        clock_shift_ns: 33,
        settled_at: Timestamp(34),
        has_windows: true,
        unfinished: vec![unfinished],
        fault: Some("fault".into()),
        dumped_because: Some("asked".into()),
    }
}

fn header_with_open(slices: impl IntoIterator<Item = Slice>) -> Batch {
    let open = slices.into_iter().map(|slice| OpenSlice { slice, range: Some((RangeId(40), 41)) });
    Batch { open: open.collect(), ..Batch::default() }
}

/// Each line of `stored` is one batch's header.
#[track_caller]
fn assert_headers(batches: &[Batch], stored: &str) {
    assert_eq!(batches.len(), stored.lines().count());
    for (batch, line) in batches.iter().zip(stored.lines()) {
        assert_eq!(String::from_utf8(json::write_header(batch)).unwrap(), line);
        assert_eq!(json::read_header(line.as_bytes()).as_ref(), Ok(batch));
    }
}

#[test]
fn headers_of_version_1() {
    let ended = |ending| Batch { summary: Some(EndMarker { ending, ..EndMarker::default() }), ..Batch::default() };
    let batches = [
        full_header(),
        ended(Ending::Exited),
        Batch { handover: Handover { edges: 1, ..Handover::default() }, ..ended(Ending::Stopped) },
        header_with_open(details().into_iter().map(slice)),
    ];
    assert_headers(&batches, include_str!("stored/headers-1.jsonl"));
}

#[test]
fn headers_of_version_2() {
    let list = Value::List([Value::Bool(true), Value::Text("text".into()), Value::List([].into())].into());
    let values = [("u", Value::Unsigned(u64::MAX)), ("i", Value::Signed(1)), ("f", Value::Float(-0.0)), ("l", list)];
    let args = values.into_iter().map(|(name, value)| (name.into(), value)).collect();
    let batch = header_with_open([Slice { args, ..slice(Detail::Range(Annotation::default())) }]);
    assert_headers(&[batch], include_str!("stored/headers-2.jsonl"));
}

#[test]
fn the_numbers_that_version_1_kept_in_a_detail_become_custom_arguments() {
    let stored = include_str!("stored/headers-1.jsonl").lines().last().unwrap();
    let stored = stored.replace(r#""args":[]"#, r#""args":[["id",4]]"#);
    let batch = json::read_header(stored.as_bytes()).unwrap();
    assert_eq!(batch.open.last().unwrap().slice.args, Args::from_iter([("id".into(), Value::Unsigned(4))]));
}

#[test]
fn tracks_and_gauges() {
    let tracks = [
        (Track::Thread(THREAD), r#"{"Thread":12}"#),
        (Track::Spans(THREAD), r#"{"Spans":12}"#),
        (Track::Stream(QUEUE), r#"{"Stream":{"device":1,"stream":7}}"#),
        (Track::StreamRanges(QUEUE, 2), r#"{"StreamRanges":[{"device":1,"stream":7},2]}"#),
        (Track::Device(1, Category::UnifiedMemory), r#"{"Device":[1,"unified_memory"]}"#),
        (Track::Process(Category::Lost), r#"{"Process":"lost"}"#),
        (Track::ComputeUnit { device: 1, engine: 2, unit: 3 }, r#"{"ComputeUnit":{"device":1,"engine":2,"unit":3}}"#),
    ];
    for (track, stored) in tracks {
        assert_eq!(json::write_track(track), stored.as_bytes());
        assert_eq!(json::read_track(stored.as_bytes()), Ok(track));
    }
    for (gauge, stored) in [(Gauge::Memory, r#"[1,"Memory"]"#), (Gauge::Named("W".into()), r#"[1,{"Named":"W"}]"#)] {
        assert_eq!(json::write_gauge(1, &gauge), stored.as_bytes());
        assert_eq!(json::read_gauge(stored.as_bytes()), Ok((1, gauge)));
    }
}

#[derive(Default)]
struct Line(Vec<String>);

impl ArgSink for Line {
    fn number(&mut self, key: Key, value: Payload) {
        self.named_number(key.name(), value);
    }

    fn text(&mut self, key: Key, value: &str) {
        self.named_text(key.name(), value);
    }

    fn named_number(&mut self, name: &str, value: Payload) {
        self.0.push(match value {
            Payload::Unsigned(number) => format!("{name}={number}"),
            Payload::Signed(number) => format!("{name}={number:+}"),
            Payload::Float(bits) => format!("{name}={:?}", f64::from_bits(bits)),
        });
    }

    fn named_text(&mut self, name: &str, value: &str) {
        self.0.push(format!("{name}='{value}'"));
    }
}

fn measured(passes: u32, memory_pct: f64, compute_pct: f64, instructions: Vec<Instruction>) -> Detail {
    let values = vec![("memory_pct".into(), memory_pct), ("compute_pct".into(), compute_pct)];
    let counters = Some(Arc::new(Counters { passes, values, instructions }));
    Detail::Op(Op { counters, ..op(OpKind::Kernel(KernelShape::default())) })
}

#[test]
fn categories_and_built_in_arguments() {
    let mut details = details();
    let stalls = [("memory".into(), 9)].into();
    let instruction = Instruction { function: Some("f".into()), offset: 16, source: Some("a.cu:1".into()), stalls };
    details.push(measured(1, 90.0, 10.0, vec![instruction, Instruction::default()]));
    details.push(measured(2, 10.0, 90.0, Vec::new()));
    details.push(measured(2, 10.0, 10.0, Vec::new()));
    details.extend(CallClass::ALL.iter().map(|&class| Detail::Call(call(class))));
    for (&direction, &memory) in Direction::ALL.iter().zip(MemoryKind::ALL) {
        let copy = Memcpy { bytes: 0, direction, source: memory, destination: memory, peers: None };
        details.push(Detail::Op(op(OpKind::Memcpy(copy))));
    }
    for &phase in Phase::ALL {
        let stack = Some(Arc::new(Stack { phase: Some(phase), ..Stack::default() }));
        details.push(Detail::Call(Call { stack, ..call(CallClass::Other) }));
    }
    details.extend(Category::ALL.iter().map(|&category| Detail::Other { category }));

    let mut lines = Vec::new();
    for slice in details.into_iter().map(slice) {
        let category = v1::Category::from(slice.category());
        let mut line = Line(vec![format!("{} {}", category as u32, category.name())]);
        v1::write_args(&slice, &mut line);
        lines.push(line.0.join(" "));
    }
    assert_eq!(lines, Vec::from_iter(include_str!("stored/arguments-1.txt").lines()));
}
