//! The encoder against the importer, and against each way in which Perfetto mangles a trace without a word.

use std::io::Cursor;

use fastrand::Rng;
use gputrace_core::*;
use gputrace_exporters::PerfettoEncoder;
use gputrace_format::Opener;
use gputrace_importers::PerfettoReader;
use gputrace_testkit::{Rows, TraceProcessor};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use crate::rig::{BEGAN, QUEUE};

pub const THREAD: Track = Track::Thread(ThreadId(2));
pub const STREAM: Track = Track::Stream(QUEUE);

pub fn range(track: Track, name: &str, start: u64, end: u64) -> Slice {
    let detail = Detail::Range(Annotation::default());
    Slice { track, name: name.into(), start: BEGAN.plus(start), end: Some(BEGAN.plus(end)), detail, args: Args::NONE }
}

pub fn batches(key: u64, slices: impl IntoIterator<Item = Vec<Slice>>) -> Vec<Batch> {
    let clock = Clock { began: BEGAN.plus(key), monotonic_ns: 0, boot_ns: 1000 + key };
    let process = Process {
        key: ProcessKey(key.wrapping_mul(0x9e37_79b9_7f4a_7c15)),
        pid: key as u32,
        clock,
        ..Process::default()
    };
    (1..)
        .zip(slices)
        .map(|(number, slices)| Batch { process: process.clone(), number, slices, ..Batch::default() })
        .collect()
}

pub fn segments(batches: &[Batch]) -> Vec<Vec<u8>> {
    let mut encoder = PerfettoEncoder::default();
    batches.iter().map(|batch| encoder.encode(batch).to_vec()).collect()
}

pub fn import(bytes: &[u8]) -> Result<Vec<Batch>> {
    let mut reader = PerfettoReader::new(bytes, "the trace".into());
    std::iter::from_fn(|| reader.next_batch().transpose()).collect()
}

pub fn assert_reads(bytes: &[u8], sql: &str, expected: serde_json::Value) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    for processor in TraceProcessor::both().into_iter().flatten() {
        let [rows] = processor.query(file.path(), [sql]);
        let expected: Rows = serde_json::from_value(expected.clone()).unwrap();
        let difference = rows.iter().zip(&expected).find(|(read, expected)| read != expected);
        assert_eq!((difference, rows.len()), (None, expected.len()), "{processor:?}");
    }
}

/// Each slice, by its unique name, has its true times.
fn assert_true_times(batches: &[Batch]) {
    let mut slices: Vec<_> = batches.iter().flat_map(|batch| &batch.slices).collect();
    slices.sort_by_key(|slice| &slice.name);
    let row = |slice: &&Slice| json!([slice.name, slice.start.0, slice.end.map_or(-1, |_| slice.duration_ns() as i64)]);
    assert_reads(
        &segments(batches).concat(),
        "select name, ts, dur from slice order by name",
        slices.iter().map(row).collect(),
    );
}

/// On a stream and on a thread, within one segment and across two.
fn assert_survives(first: (u64, u64), second: (u64, u64)) {
    let mut all = Vec::new();
    for (key, (track, split)) in (1..).zip([(STREAM, false), (STREAM, true), (THREAD, false), (THREAD, true)]) {
        let [a, b] =
            [("a", first), ("b", second)].map(|(name, (start, end))| range(track, &format!("{name}{key}"), start, end));
        all.extend(batches(key, if split { vec![vec![a], vec![b]] } else { vec![vec![a, b]] }));
    }
    assert_true_times(&all);
}

#[test]
fn slices_that_cross_keep_their_times() {
    assert_survives((3, 6), (5, 9));
}

#[test]
fn a_slice_written_before_the_one_it_follows_is_not_absorbed() {
    assert_survives((6, 9), (3, 6));
}

#[test]
fn a_child_written_before_a_parent_with_the_same_start_does_not_swap() {
    assert_survives((3, 5), (3, 9));
}

#[test]
fn a_parent_that_ends_in_a_later_segment_still_holds_its_children() {
    let parent = range(THREAD, "parent", 5, 50);
    let mut batches =
        batches(1, [vec![range(THREAD, "before", 1, 2), range(THREAD, "child", 6, 7)], vec![parent.clone()]]);
    batches[0].open.push(OpenSlice { slice: Slice { end: None, ..parent }, range: None });
    let sql = "select c.name, p.name from slice c join slice p on p.id = c.parent_id";
    assert_reads(&segments(&batches).concat(), sql, json!([["child", "parent"]]));
}

pub fn launch_and_kernel() -> Vec<Slice> {
    let correlation = CorrelationId(1);
    let call = Call {
        class: CallClass::Launch,
        correlation,
        kernel: None,
        queue: None,
        bytes: None,
        error: None,
        ops: 1,
        unsampled: None,
        arrow: true,
        stack: None,
    };
    let op = Op {
        kind: OpKind::Kernel(KernelShape::default()),
        correlation,
        graph: None,
        capture: None,
        arrow: true,
        counters: None,
    };
    vec![
        Slice { detail: Detail::Call(call), ..range(THREAD, "launch", 10, 20) },
        Slice { detail: Detail::Op(op), ..range(STREAM, "kernel", 30, 40) },
    ]
}

#[test]
fn joined_files_share_no_arrow_and_no_track_whichever_began_first() {
    let joined = [9, 3, 6].map(|key| segments(&batches(key, [launch_and_kernel()])).concat()).concat();
    let sql = "select count(*), count(distinct a.track_id), count(distinct b.track_id), sum(a.dur + b.dur)
               from flow join slice a on a.id = slice_out join slice b on b.id = slice_in where a.name = 'launch' and b.name = 'kernel'";
    assert_reads(&joined, sql, json!([[3, 3, 3, 60]]));
}

#[test]
fn the_boot_clock_aligns_with_a_system_trace() {
    let sql = "select clock_value - ts from clock_snapshot where clock_name = 'BOOTTIME'";
    let bytes = segments(&batches(1, [launch_and_kernel()])).concat();
    assert_reads(&bytes, sql, json!([[1000 - BEGAN.0 as i64]]));
}

#[test]
fn perfetto_gives_each_slice_its_own_date() {
    let joined = [9, 3].map(|key| segments(&batches(key, [launch_and_kernel()])).concat()).concat();
    assert_reads(&joined, "select count(*), sum(to_realtime(ts) = ts) from slice", json!([[4, 4]]));
}

#[test]
fn any_run_of_segments_is_a_trace_and_a_cut_one_loads_up_to_the_cut() {
    let segments = segments(&batches(1, (0..4).map(|n| vec![range(STREAM, &format!("s{n}"), n * 10, n * 10 + 5)])));
    let cut = [&segments[1][..], &segments[2], &segments[3][..segments[3].len() / 2]].concat();
    assert_reads(
        &cut,
        "select s.name, t.name from slice s join track t on t.id = track_id",
        json!([["s1", "Stream 7"], ["s2", "Stream 7"]]),
    );
    assert_eq!(import(&cut).unwrap().len(), 2);
}

#[test]
fn a_name_given_late_renames_a_thread_and_holds_for_the_rest_of_a_stream() {
    let mut batches =
        batches(1, [vec![range(STREAM, "a", 1, 2), range(THREAD, "b", 1, 2)], vec![range(STREAM, "c", 3, 4)]]);
    batches[1].names = vec![(Owner::Thread(ThreadId(2)), "loader".into()), (Owner::Stream(7), "compute".into())];
    let sql = "select name from track where name like 'Stream%' union all select name from thread where tid = 2";
    assert_reads(&segments(&batches).concat(), sql, json!([["Stream 7"], ["Stream 7 (compute)"], ["loader"]]));
}

fn random_detail(rng: &mut Rng) -> Detail {
    let mut numbers = rng.fork();
    let mut number = || numbers.u64(..) >> numbers.u32(..64);
    let mut text = || rng.bool().then(|| Text::from(["", "é\n\"", "plain"][rng.usize(..3)]));
    let first = text();
    let second = text();
    let correlation = CorrelationId(number());
    let payload = [
        None,
        Some(Payload::Unsigned(number())),
        Some(Payload::Signed(-(number() as i64 >> 1))),
        Some(Payload::Float(number())),
    ];
    let annotation = Annotation { domain: first.clone(), payload: payload[rng.usize(..4)], args: first.clone() };
    let graph = rng.bool().then(|| GraphNode { graph: number() as u32, node: number() as u32 });
    let op = |kind| Detail::Op(Op { kind, correlation, graph, capture: None, arrow: false, counters: None });
    let [a, b, c] = [(); 3].map(|()| number() as u32);
    match rng.u8(..10) {
        0 => op(OpKind::Kernel(KernelShape {
            grid: [a, b, c],
            block: [c, 1, a],
            cluster: [b % 2, 0, 0],
            registers: a,
            scalar_registers: c % 2,
            static_shared_bytes: b,
            dynamic_shared_bytes: c,
            local_bytes: a % 2,
            occupancy: rng.bool().then(|| rng.u16(..=10_000)),
        })),
        1 => op(OpKind::Memcpy(Memcpy {
            bytes: number(),
            direction: *rng.choice(Direction::ALL).unwrap(),
            source: *rng.choice(MemoryKind::ALL).unwrap(),
            destination: *rng.choice(MemoryKind::ALL).unwrap(),
            peers: rng.bool().then_some([a, b]),
        })),
        2 => op(OpKind::Memset { bytes: number(), value: a }),
        3 => op(OpKind::Graph),
        4 => Detail::Call(Call {
            class: *rng.choice(CallClass::ALL).unwrap(),
            correlation,
            kernel: first,
            queue: rng.bool().then_some(Queue { device: a, stream: b }),
            bytes: rng.bool().then(&mut number),
            error: second,
            ops: c,
            unsampled: [
                None,
                Some(Unsampled::Kernel { blocks: a }),
                Some(Unsampled::Memcpy { direction: Direction::DeviceToHost, pageable: b.is_multiple_of(2) }),
                Some(Unsampled::Memset),
                Some(Unsampled::Replay { graph: a }),
            ][c as usize % 5],
            arrow: rng.bool(),
            stack: None,
        }),
        5 => Detail::Range(annotation),
        6 => Detail::GpuRange(annotation),
        7 => Detail::Mark(annotation),
        8 => Detail::Lost { reason: *rng.choice(LossReason::ALL).unwrap(), count: number() },
        _ => Detail::Other { category: Category::Resource },
    }
}

fn random_value(rng: &mut Rng) -> Value {
    match rng.u8(..6) {
        0 => Value::Unsigned(rng.u64(..) >> rng.u32(..64)),
        1 => Value::Signed(rng.i64(..) >> rng.u32(..64)),
        2 => Value::Float(f64::from_bits(rng.u64(..))),
        3 => Value::Bool(rng.bool()),
        4 => Value::Text(["", "[]", "é\n\""][rng.usize(..3)].into()),
        _ => Value::List((0..rng.u8(..4)).map(|_| random_value(rng)).collect()),
    }
}

/// Slices with no order at all, on so short a stretch that many cross and touch.
fn random_batches(key: u64) -> Vec<Batch> {
    let mut rng = Rng::with_seed(key);
    let tracks = [
        THREAD,
        THREAD,
        THREAD,
        STREAM,
        Track::Spans(ThreadId(2)),
        Track::StreamRanges(QUEUE, 1),
        Track::Device(1, Category::UnifiedMemory),
        Track::Process(Category::Lost),
    ];
    let mut slice = |batch: u64, index| {
        let start = batch * 6 + rng.u64(..16);
        let slice = range(rng.choice(tracks).unwrap(), &format!("{key}.{batch}.{index}"), start, start + rng.u64(..10));
        let end = if rng.u8(..30) > 0 { slice.end } else { None };
        let detail = random_detail(&mut rng);
        let mut args = Args::NONE;
        if matches!(detail, Detail::Other { .. }) {
            args.set("bytes".into(), Value::Unsigned(rng.u64(..) >> rng.u32(..64)));
            args.set("id".into(), Value::Unsigned(0));
        }
        for _ in 0..rng.u8(..3) {
            let name = ["correlation", "bytes", "passes", "", "shape"][rng.usize(..5)];
            args.set(name.into(), random_value(&mut rng));
        }
        Slice { end, detail, args, ..slice }
    };
    let mut batches = batches(key, (0..4).map(|batch| (0..12).map(|index| slice(batch, index)).collect()));
    batches[0].open = batches[1].slices.iter().map(|slice| OpenSlice { slice: slice.clone(), range: None }).collect();
    for open in &mut batches[0].open {
        // A call says that only when it returns.
        if let Detail::Call(call) = &mut open.slice.detail {
            call.unsampled = None;
        }
    }
    let waves = Sample { device: 0, gauge: Gauge::Named("waves".into()), at: BEGAN, value: rng.f64() - 0.5 };
    batches[1].samples = vec![Sample::memory(1, BEGAN, rng.u64(..) >> 1), waves];
    batches[2].names = vec![(Owner::Stream(7), "stream".into())];
    batches
}

#[test]
fn slices_in_any_order_keep_their_times() {
    assert_true_times(&(1..200).flat_map(random_batches).collect::<Vec<_>>());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_importer_reads_back_all_that_was_encoded(key in 1..u64::from(u32::MAX)) {
        let mut written = random_batches(key);
        written[3].summary = Some(EndMarker { ending: Ending::Died("somehow".into()), ..EndMarker::default() });
        let mut read = import(&segments(&written).concat()).unwrap();
        for batch in written.iter_mut().chain(&mut read) {
            batch.slices.sort_by(|a, b| a.name.cmp(&b.name));
        }
        prop_assert_eq!(read, written);
    }

    #[test]
    fn a_cut_or_damaged_file_gives_the_whole_segments_before(key in 1..1000u64, place: prop::sample::Index) {
        let segments = segments(&random_batches(key));
        let mut bytes = segments.concat();
        let at = Opener::BYTES + place.index(bytes.len() - Opener::BYTES);
        let whole = (1..=4).filter(|&count| segments[..count].concat().len() <= at).count();
        prop_assert_eq!(import(&bytes[..at]).unwrap().len(), whole);
        let last = PerfettoReader::new(Cursor::new(&bytes[..at]), String::new()).last_batch().unwrap();
        let reader = |end| PerfettoReader::new(Cursor::new(&bytes[..end]), String::new());
        let earlier = reader(at).skip_to_last_segment().unwrap();
        prop_assert_eq!(reader(bytes.len()).starting_at(earlier).last_batch().unwrap().unwrap().number, 4);
        prop_assert_eq!(last.map_or(0, |batch| batch.number), whole as u64);

        let sound = import(&bytes).unwrap();
        bytes[at] ^= 0x55;
        if let Ok(read) = import(&bytes) {
            prop_assert!(read.len() >= whole && read[..whole] == sound[..whole]);
        }
    }
}

#[test]
fn a_newer_or_foreign_file_is_named_for_what_it_is() {
    let problem = |bytes: &[u8]| import(bytes).unwrap_err().problem;
    assert_eq!(problem(b""), "the trace is empty");
    assert_eq!(problem(br#"{"traceEvents": [{"name": "something"}]}"#), "the trace is not a gputrace trace");
    assert!(problem(&Opener { version: 99, body_bytes: 0 }.to_bytes()).contains("format version 99"));
}
