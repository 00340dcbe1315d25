use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::decoder::Decoder;
use super::*;
use crate::*;

const THREAD: ThreadId = ThreadId(5);
const TOO_MANY_POPS: u64 = (CHUNKS * CHUNK_BYTES / 16) as u64;

fn ends(spool: Spool) -> (Producer, Reader) {
    let spool = Arc::new(spool);
    (Producer::new(spool.clone(), Arc::new(|| {})), Reader::new(spool))
}

fn pop(producer: &Producer, thread: ThreadId, serial: u64) {
    producer.append(thread, Timestamp(serial), &HostEvent::Pop { id: RangeId(serial) });
}

fn times(read: impl FnOnce(&mut dyn FnMut(Spooled<'_>))) -> Vec<u64> {
    let mut times = Vec::new();
    read(&mut |item| {
        if let Spooled::Event(_, at, _) = item {
            times.push(at.0);
        }
    });
    times
}

fn event<'a>(kind: u8, number: u64, first: &'a [u8], second: &'a [u8]) -> HostEvent<'a> {
    let id = RangeId(number);
    let small = number as u32 / 2;
    let correlation = CorrelationId(number);
    let payloads = [None, Some(Payload::Unsigned(number)), Some(Payload::Signed(-7)), Some(Payload::Float(number))];
    let args = if number.is_multiple_of(3) { second } else { b"" };
    let label = Label { name: first, domain: second, payload: payloads[number as usize % 4], args };
    match kind {
        0 => HostEvent::Enter(ApiCall {
            name: first,
            class: CallClass::ALL[number as usize % CallClass::ALL.len()],
            correlation,
            kernel: second,
            queue: (number & 1 == 0).then_some(Queue { device: 3, stream: small }),
            bytes: (number & 2 == 0).then_some(number / 2),
        }),
        1 => HostEvent::Exit(ApiReturn { correlation, status: ApiStatus::Success, work: ExpectedOps::AtLeast(small) }),
        2 => HostEvent::Exit(ApiReturn { correlation, status: ApiStatus::Failed(first), work: ExpectedOps::NONE }),
        3 => HostEvent::Push { id, depth: small, label },
        4 => HostEvent::Pop { id },
        5 => HostEvent::Start { id, label },
        6 => HostEvent::End { id },
        7 => HostEvent::Mark(label),
        8 => HostEvent::Resource { name: first, id: number },
        9 => HostEvent::NameThread { thread: ThreadId(small), name: first },
        _ => HostEvent::NameStream { stream: small, name: first },
    }
}

fn text() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![
        10 => prop::collection::vec(0u8..3, 0..4),
        10 => prop::collection::vec(any::<u8>(), 0..400),
        1 => (CHUNK_BYTES - 200..CHUNK_BYTES + 50, any::<u8>()).prop_map(|(len, byte)| vec![byte; len]),
        1 => Just((0..70_000u32).map(|n| (n % 251) as u8).collect()),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn events_come_back_as_they_went_in(
        rounds in prop::collection::vec(prop::collection::vec((0u8..11, any::<u64>(), text(), text()), 0..20), 1..4),
    ) {
        let (producer, mut reader) = ends(Spool::anonymous().unwrap());
        // One buffer for every name, as a program that formats its names would have.
        let mut reused = Vec::with_capacity(70_000);
        for round in &rounds {
            for (kind, number, first, second) in round {
                first.clone_into(&mut reused);
                producer.append(THREAD, Timestamp(*number), &event(*kind, *number, &reused, second));
            }
            let mut expected = round.iter();
            reader.drain(1, |item| {
                let (kind, number, first, second) = expected.next().unwrap();
                assert_eq!(item, Spooled::Event(THREAD, Timestamp(*number), event(*kind, *number, first, second)));
            });
            prop_assert_eq!(expected.len(), 0);
        }
    }

    #[test]
    fn any_bytes_decode_without_a_panic(
        tag in 0u8..14,
        rest in prop::collection::vec(prop_oneof![8 => 0u8..4, 1 => Just(0x80)], 0..200),
    ) {
        let bytes = [vec![tag], rest].concat();
        let spool = Spool::anonymous().unwrap();
        let mut decoder = Decoder::new(&bytes, spool.strings());
        prop_assert!(std::iter::from_fn(|| decoder.record()).count() <= bytes.len() / 5);
    }
}

#[test]
fn the_string_table_gives_nothing_that_was_not_put_in_it() {
    let spool = Spool::anonymous().unwrap();
    spool.strings().add(b"kernel");
    assert_eq!(
        [(0, 6), (0, 7), (6, 1)].map(|(at, len)| spool.strings().get(at, len)),
        [Some(&b"kernel"[..]), None, None]
    );
}

#[test]
fn interned_names_take_no_room_in_a_chunk_and_outlive_their_process() {
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    let path = folder.path().join("spool");
    let (producer, _) = ends(Spool::create(&path).unwrap());
    let names = Vec::from_iter((0..=255).map(|byte| vec![byte; 4096]));
    let interned = Vec::from_iter(names.iter().map_while(|name| producer.intern(name)));
    assert_eq!(interned.len(), string_table::TABLE_BYTES / 4096);

    let launches = 10 * CHUNKS * CHUNK_BYTES / 4096;
    let launch = |kernel| event(0, 0, b"launch", kernel);
    for name in interned.iter().cycle().take(launches) {
        producer.append(THREAD, Timestamp(0), &launch(name));
    }
    let mut expected = names[..interned.len()].iter().cycle().take(launches);
    Reader::new(Arc::new(Spool::open(&path).unwrap()))
        .salvage(0, |item| assert_eq!(item, Spooled::Event(THREAD, Timestamp(0), launch(expected.next().unwrap()))));
    assert_eq!(expected.next(), None);
}

/// HIP uses four queues, and lets each run 16,384 launches ahead of the GPU.
#[test]
fn the_launches_that_fill_hips_queues_fit_with_no_help_from_the_writer() {
    let (producer, reader) = ends(Spool::anonymous().unwrap());
    let kernel = producer.intern(b"kernel").unwrap();
    for number in 0..4 * 16_384 {
        producer.append(THREAD, Timestamp(number), &event(0, number, b"hipModuleLaunchKernel", kernel));
        producer.append(THREAD, Timestamp(number), &event(1, number, b"", b""));
    }
    assert_eq!(reader.spool().dropped(), 0);
}

#[test]
fn a_full_spool_drops_counts_and_marks_the_gap() {
    let (producer, mut reader) = ends(Spool::anonymous().unwrap());
    for serial in 0..TOO_MANY_POPS {
        pop(&producer, THREAD, serial);
    }
    let kept = times(|visit| reader.drain(1, visit));
    assert!(kept.iter().copied().eq(0..TOO_MANY_POPS - reader.spool().dropped()));
    assert!(reader.spool().dropped() > 0);

    reader.release();
    pop(&producer, THREAD, 0);
    let mut gaps = Vec::new();
    reader.drain(2, |item| gaps.push(item == Spooled::Gap(THREAD)));
    assert_eq!(gaps, [true, false]);
}

#[test]
fn a_gap_is_seen_though_its_thread_makes_no_further_event() {
    for has_died in [false, true] {
        let (producer, mut reader) = ends(Spool::anonymous().unwrap());
        for serial in 0..TOO_MANY_POPS {
            pop(&producer, THREAD, serial);
        }
        let mut gaps = Vec::new();
        let visit = |item: Spooled<'_>| gaps.push(item == Spooled::Gap(THREAD));
        if has_died {
            reader.salvage(0, visit)
        } else {
            reader.drain(1, visit)
        }
        assert_eq!(gaps.iter().position(|&is_gap| is_gap), Some(gaps.len() - 1));
    }
}

#[test]
fn racing_threads_lose_nothing_uncounted_and_keep_their_order() {
    let (producer, mut reader) = ends(Spool::anonymous().unwrap());
    let mut newest = [0; 4];
    let mut read = 0;
    std::thread::scope(|scope| {
        let producer = &producer;
        let threads = [0, 1, 2, 3].map(|id| {
            scope.spawn(move || {
                if id % 2 == 0 {
                    producer.keep_chunks();
                }
                (1..=200_000).for_each(|n| pop(producer, ThreadId(id), n));
            })
        });
        let mut finished = false;
        while !finished {
            finished = threads.iter().all(|thread| thread.is_finished());
            reader.drain(1, |item| {
                if let Spooled::Event(thread, at, _) = item {
                    assert!(at.0 > std::mem::replace(&mut newest[thread.0 as usize], at.0));
                    read += 1;
                }
            });
        }
    });
    assert_eq!(read + reader.spool().dropped(), 800_000);
}

#[test]
fn dead_threads_give_their_chunks_back() {
    let (producer, mut reader) = ends(Spool::anonymous().unwrap());
    for serial in 0..1000 {
        std::thread::scope(|scope| _ = scope.spawn(|| pop(&producer, THREAD, serial)));
        assert_eq!(times(|visit| reader.drain(1, visit)), [serial]);
    }
}

#[test]
fn threads_that_keep_their_chunks_leave_room_for_the_others() {
    let (producer, mut reader) = ends(Spool::anonymous().unwrap());
    for gives_up in [true, false] {
        for serial in 0..500 {
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    producer.keep_chunks();
                    pop(&producer, THREAD, serial);
                    if gives_up {
                        producer.give_up_chunk();
                    }
                });
            });
            assert_eq!(times(|visit| reader.drain(1, visit)), [serial]);
        }
        assert_eq!(reader.spool().states().seal().iter().filter(|unread| unread.from > 0).count() > 0, !gives_up);
    }
}

#[test]
fn a_thread_that_keeps_its_chunks_for_life_gives_them_up_as_it_ends() {
    let (producer, mut reader) = ends(Spool::anonymous().unwrap());
    let producer = &*Box::leak(Box::new(producer));
    for serial in 0..100 {
        let spool = reader.spool().clone();
        let keepers = std::thread::spawn(move || {
            producer.keep_chunks_for_life();
            pop(producer, THREAD, serial);
            spool.states().header.keepers.load(std::sync::atomic::Ordering::Relaxed)
        });
        assert_eq!(keepers.join().unwrap(), 1);
        assert_eq!(times(|visit| reader.drain(1, visit)), [serial]);
    }
    reader.release();
    assert!(reader.spool().states().seal().is_empty());
}

/// Each launch's events, as they should be read back. One in three has a mark inside, and `between` runs there too.
fn launch_known(
    producer: &Producer,
    number: u64,
    kernel: &'static [u8],
    mut between: impl FnMut(),
) -> Vec<Spooled<'static>> {
    let work = KnownWork::ALL[number as usize % 4];
    let size = if number.is_multiple_of(5) { number << 32 } else { number };
    let blocks = size.min(u32::MAX.into()) as u32;
    let copy = Unsampled::Memcpy { direction: Direction::DeviceToDevice, pageable: false };
    let (class, bytes, expected) = match work {
        KnownWork::TimedKernel => (CallClass::Launch, None, ExpectedOps::Exactly(1)),
        KnownWork::Kernel => (CallClass::Launch, None, ExpectedOps::Unsampled(Unsampled::Kernel { blocks })),
        KnownWork::Memset => (CallClass::Memset, Some(size), ExpectedOps::Unsampled(Unsampled::Memset)),
        KnownWork::CopyWithinGpu => (CallClass::Memcpy, Some(size), ExpectedOps::Unsampled(copy)),
    };
    let name = &kernel[..kernel.len().min(255)];
    let call = producer.known_call(work, name, kernel).unwrap();
    // The return's time has no top byte, and some calls carry into that.
    let at = Timestamp((25 << 56) - 1000 + number);
    let returned_at = at.plus(number * number * 1_000_000);
    let (queue, correlation) = (Queue { device: 1, stream: 7 }, CorrelationSpace(3).id(number));

    let entry = HostEvent::Enter(ApiCall { name, class, correlation, kernel, queue: Some(queue), bytes });
    let mut events = vec![Spooled::Event(THREAD, at, entry)];
    producer.known_calls(THREAD).enter(KnownEntry { call, queue, size, correlation, at });
    if number.is_multiple_of(3) {
        let mark = HostEvent::Mark(Label::new(b"between"));
        producer.append(THREAD, at, &mark);
        events.push(Spooled::Event(THREAD, at, mark));
    }
    between();
    producer.known_calls(THREAD).exit(returned_at, correlation, || work.expected(size));
    let result = ApiReturn { correlation, status: ApiStatus::Success, work: expected };
    events.push(Spooled::Event(THREAD, returned_at, HostEvent::Exit(result)));
    events
}

#[test]
fn known_calls_read_as_any_other_whether_or_not_the_chunk_is_kept() {
    for keeps in [false, true] {
        let (producer, mut reader) = ends(Spool::anonymous().unwrap());
        let producer = &*Box::leak(Box::new(producer));
        if keeps {
            producer.keep_chunks();
        }
        // They fill the table, so that the longest and the last are among them.
        let texts = (0..).map(|byte| vec![byte; if byte < 31 { string_table::LONGEST_TEXT_BYTES } else { 128 }]);
        let kernels = Vec::from_iter(texts.map_while(|text| producer.intern(&text)).chain([&b""[..]]));
        let (mut read, mut expected) = (Vec::new(), Vec::new());
        let mut drain = || reader.drain(0, |item| read.push(digest(item)));
        for (number, kernel) in (0..2000).zip(kernels.iter().cycle()) {
            let events = launch_known(producer, number, kernel, || {
                if number % 37 == 0 {
                    drain()
                }
            });
            expected.extend(events.into_iter().map(digest));
        }
        drain();
        assert_eq!(read, expected);
    }
}

/// It outlasts the item, and is short even for a long name, all of whose bytes are the same.
fn digest(item: Spooled<'_>) -> String {
    match item {
        Spooled::Event(thread, at, HostEvent::Enter(call)) => {
            let texts = [call.name, call.kernel].map(|text| (text.first(), text.last(), text.len()));
            format!("{thread:?} {at:?} {:?} {texts:?}", ApiCall { name: b"", kernel: b"", ..call })
        }
        other => format!("{other:?}"),
    }
}

#[test]
fn a_return_goes_only_with_its_own_entry() {
    let (producer, mut reader) = ends(Spool::anonymous().unwrap());
    producer.keep_chunks();
    pop(&producer, THREAD, 0);
    let (calls, at, queue) = (producer.known_calls(THREAD), Timestamp(1), Queue { device: 0, stream: 0 });
    let call = producer.known_call(KnownWork::TimedKernel, b"", b"").unwrap();
    calls.enter(KnownEntry { call, queue, size: 0, correlation: CorrelationId(1), at });
    for id in [2, 1, 1, u64::MAX] {
        calls.exit(at, CorrelationId(id), || ExpectedOps::NONE);
    }
    let mut returns = Vec::new();
    reader.drain(1, |item| match item {
        Spooled::Event(_, _, HostEvent::Exit(result)) => returns.push(result.correlation.0),
        other => assert_ne!(other, Spooled::Damage),
    });
    assert_eq!(returns, [2, 1, 1, u64::MAX]);
}

#[test]
fn a_call_is_not_known_by_a_text_that_its_record_cannot_point_to() {
    let (producer, _reader) = ends(Spool::anonymous().unwrap());
    let long = producer.intern(&[7; 256]).unwrap();
    let is_known = |name, kernel| producer.known_call(KnownWork::Kernel, name, kernel).is_some();
    assert!(is_known(&long[1..], long));
    assert!(!is_known(long, long) && !is_known(b"elsewhere", long) && !is_known(&long[1..], b"elsewhere"));
}

#[test]
fn salvage_repeats_a_batch_only_if_it_never_reached_the_file() {
    for keeps in [false, true] {
        let folder = tempfile::tempdir_in("/dev/shm").unwrap();
        let path = folder.path().join("spool");
        let (producer, mut reader) = ends(Spool::create(&path).unwrap());
        if keeps {
            producer.keep_chunks();
        }
        for batch in [6, 7] {
            pop(&producer, THREAD, batch);
            reader.drain(batch, |_| {});
        }
        pop(&producer, THREAD, 8);
        let salvage = |last_batch| times(|visit| ends(Spool::open(&path).unwrap()).1.salvage(last_batch, visit));
        assert_eq!(salvage(6), [7, 8]);
        assert_eq!(salvage(7), [8]);
    }
}

#[test]
fn a_foreign_file_is_not_taken_for_a_spool() {
    let file = tempfile::NamedTempFile::new().unwrap();
    assert!(Spool::open(file.path()).is_err());
    file.as_file().set_len(Spool::BYTES as u64).unwrap();
    assert!(Spool::open(file.path()).is_err());
}
