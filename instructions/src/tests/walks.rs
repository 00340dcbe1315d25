//! What the public captures lack: loops, calls, traps, barriers and markers.

use gputrace_testkit::thread_trace::Op::*;
use gputrace_testkit::thread_trace::{CHIPS, Chip, ENTRY, Op, Tokens};

use super::profile_in;
use crate::Profile;

const BASE: u64 = 0x7f12_3456_7000;
const LOOP: [Op; 6] = [ScalarLoad, VectorLoad, Wait, Vector, Branch(1), End];

/// The objects are numbered from 1.
fn profile(chip: Chip, objects: &[&[Op]], tokens: &Tokens) -> Profile {
    let folder = tempfile::tempdir().unwrap();
    for (id, code) in (1..).zip(objects) {
        let name = format!("{}_code_object_id_{id}.out", chip.name());
        std::fs::write(folder.path().join(name), chip.code_object(code)).unwrap();
    }
    profile_in(folder.path(), &tokens.bytes())
}

fn started(chip: Chip) -> Tokens {
    let mut tokens = Tokens::new(chip);
    tokens.start(0, BASE + ENTRY);
    tokens
}

fn run_loop(tokens: &mut Tokens, slot: u64, rounds: usize) {
    tokens.issue(slot, ScalarLoad);
    for round in 1..=rounds {
        tokens.issue(slot, VectorLoad).wait(100).issue_all(slot, &[Wait, Vector]);
        if round < rounds {
            tokens.issue(slot, Branch(1));
        }
    }
    tokens.pass_branch(slot).issue(slot, End);
}

/// The hits, stall cycles and cycles of each instruction of that object.
#[track_caller]
fn totals(profile: &Profile, chip: Chip, id: u64, code: &[Op]) -> Vec<[u64; 3]> {
    let of = |index| {
        let mut own = profile.instructions.iter().filter(|one| one.code_object.ends_with(&format!("_{id}.out")));
        let found = own.find(|one| one.address == chip.address_of(code, index));
        found.map_or([0; 3], |one| [one.totals.hits, one.totals.stall_cycles, one.totals.cycles])
    };
    (0..code.len()).map(of).collect()
}

fn hits(profile: &Profile, chip: Chip, id: u64, code: &[Op]) -> Vec<u64> {
    totals(profile, chip, id, code).iter().map(|[hits, ..]| *hits).collect()
}

#[track_caller]
fn assert_says(profile: &Profile, why: &str) {
    assert!(matches!(&profile.problems[..], [problem] if problem.contains(why)), "{:?}", profile.problems);
}

#[test]
fn each_round_of_a_loop_is_a_hit_and_the_wait_has_the_time() {
    for chip in CHIPS {
        let mut tokens = started(chip);
        run_loop(tokens.start(3, BASE + ENTRY), 3, 7);
        run_loop(&mut tokens, 0, 3);
        let profile = profile(chip, &[&LOOP], &tokens);
        assert_eq!((hits(&profile, chip, 1, &LOOP), &profile.problems[..]), (vec![2, 10, 10, 10, 10, 2], &[][..]));
        let stall = if chip == Chip::Gfx942 { 1040 } else { 1030 };
        assert_eq!(totals(&profile, chip, 1, &LOOP)[2], [10, stall, 1040], "{chip:?}");
        assert_eq!((profile.instructions[0].address, profile.followed_waves), (chip.address_of(&LOOP, 2), 2));
    }
}

#[test]
fn a_wave_that_is_ready_and_cannot_issue_stalls() {
    let code = [Scalar, VectorLoad, End];
    // gfx9 counts from the end of the instruction before, and gfx11 reports readiness a cycle late.
    for (chip, expected) in CHIPS.into_iter().zip([[1, 44, 48], [1, 45, 46], [1, 44, 45]]) {
        let mut tokens = started(chip);
        tokens.issue(0, Scalar).wait(8).stall(0).wait(40).issue_all(0, &code[1..]);
        assert_eq!(totals(&profile(chip, &[&code], &tokens), chip, 1, &code)[1], expected, "{chip:?}");
    }
}

/// With enough tokens that some such pair is split between two batches.
#[test]
fn on_gfx11_readiness_counts_before_the_instruction_of_its_own_cycle() {
    let chip = Chip::Gfx1100;
    let code = [&[Vector; 300][..], &[End]].concat();
    for idle_waves in 0..2 {
        let mut tokens = started(chip);
        for slot in 1..=idle_waves {
            tokens.start(slot, BASE + ENTRY);
        }
        for &op in &code[..300] {
            tokens.issue(0, op).stall(0);
        }
        let profile = profile(chip, &[&code], tokens.issue(0, End));
        assert_eq!(totals(&profile, chip, 1, &code)[..300], [[1, 1, 2]; 300]);
    }
}

#[test]
fn a_barrier_is_one_hit_with_its_whole_wait() {
    let code = [Scalar, Barrier, Vector, Scalar, End];
    for (chip, has_token) in
        [(Chip::Gfx942, true), (Chip::Gfx1100, true), (Chip::Gfx1201, true), (Chip::Gfx1201, false)]
    {
        let mut tokens = started(chip);
        tokens.issue(0, Scalar);
        match chip {
            Chip::Gfx942 => tokens.issue(0, Barrier).wait(200).issue(0, Wait),
            Chip::Gfx1100 => tokens.issue(0, Barrier).wait(200),
            Chip::Gfx1201 if has_token => tokens.wait(200).issue(0, Wait),
            Chip::Gfx1201 => tokens.wait(200),
        };
        let profile = profile(chip, &[&code], tokens.issue_all(0, &code[2..]));
        assert_eq!(hits(&profile, chip, 1, &code), [1; 5], "{chip:?}: {:?}", profile.problems);
        assert!((200..=208).contains(&totals(&profile, chip, 1, &code)[1][2]), "{chip:?}");
    }
}

#[test]
fn gfx12s_barrier_keeps_its_token_among_other_waits() {
    let chip = Chip::Gfx1201;
    let code = [Scalar, Barrier, Wait, Wait, End];
    let mut tokens = started(chip);
    tokens.issue(0, Scalar).wait(200).issue_all(0, &[Wait, Wait, Wait, End]);
    assert_eq!(totals(&profile(chip, &[&code], &tokens), chip, 1, &code)[1..4], [[1, 203, 204], [1, 3, 4], [1, 3, 4]]);
}

#[test]
fn markers_lead_a_call_into_another_code_object_and_back() {
    let kernel = [Scalar, IndirectJump, Vector, End];
    let function = [End, VectorLoad, IndirectJump];
    for chip in CHIPS {
        let other_base = BASE + 0x10_0000;
        let mut tokens = Tokens::new(chip);
        tokens.greet(100_000).mark_code(2, BASE).mark_code(1, other_base).start(0, BASE + ENTRY);
        tokens.issue_all(0, &kernel[..2]).arrive_at(0, other_base + chip.address_of(&function, 1));
        // An address can come after the wave's end.
        tokens.issue_all(0, &function[1..]).issue_all(0, &kernel[2..]).arrive_at(0, BASE + chip.address_of(&kernel, 2));
        let whole = profile(chip, &[&function, &kernel], &tokens);
        assert_eq!([hits(&whole, chip, 2, &kernel), hits(&whole, chip, 1, &function)], [vec![1; 4], vec![0, 1, 1]]);
        assert_says(&profile(chip, &[&function], &tokens), "*_code_object_id_2.out, is not in");
    }
}

#[test]
fn a_later_load_takes_the_place_of_an_earlier_one() {
    let first = [Scalar, End];
    for chip in CHIPS {
        let mut tokens = Tokens::new(chip);
        tokens.greet(100_000).mark_code(1, BASE).start(0, BASE + ENTRY).issue_all(0, &first).wait(8);
        run_loop(tokens.mark_code(2, BASE).start(1, BASE + ENTRY), 1, 1);
        let profile = profile(chip, &[&first, &LOOP], &tokens);
        assert_eq!([hits(&profile, chip, 1, &first), hits(&profile, chip, 2, &LOOP)], [vec![1; 2], vec![1; 6]]);
    }
}

#[test]
fn the_time_in_a_trap_goes_to_no_instruction() {
    let code = [Scalar, Wait, End];
    for chip in CHIPS {
        let mut tokens = started(chip);
        tokens.issue(0, Scalar).trap(0, 1000).arrive_at(0, BASE + chip.address_of(&code, 1)).issue_all(0, &code[1..]);
        let profile = profile(chip, &[&code], &tokens);
        assert_eq!((hits(&profile, chip, 1, &code), &profile.problems[..]), (vec![1; 3], &[][..]));
        assert!(profile.instructions.iter().all(|one| one.totals.cycles + one.totals.idle_cycles < 20), "{chip:?}");
    }
}

#[test]
fn gfx9s_replays_and_swapped_reports_are_put_right() {
    let chip = Chip::Gfx942;
    let code = [VectorLoad, Vector, Scalar, End];
    let mut tokens = started(chip);
    tokens.issue(0, VectorLoad).wait(400).issue_kind(0, 21, 0).issue_all(0, &[Scalar, Vector, End]);
    let profile = profile(chip, &[&code], &tokens);
    assert_eq!(totals(&profile, chip, 1, &code)[..3], [[1, 404, 408], [1, 0, 4], [1, 0, 4]]);
}

#[test]
fn a_vector_instruction_with_no_active_lane_is_still_followed() {
    let code = [Vector, VectorLoad, Scalar, End];
    for chip in [Chip::Gfx1100, Chip::Gfx1201] {
        let profile = profile(chip, &[&code], started(chip).issue_all(0, &[Wait, Wait, Scalar, End]));
        assert_eq!(hits(&profile, chip, 1, &code), [1; 4]);
    }
}

#[test]
fn lost_tokens_end_a_waves_instructions_and_not_the_next_waves() {
    for chip in CHIPS {
        let mut tokens = started(chip);
        tokens.issue_all(0, &LOOP[..2]).lose_packets().issue_all(0, &[Scalar, End]);
        run_loop(tokens.start(0, BASE + ENTRY), 0, 1);
        let profile = profile(chip, &[&LOOP], &tokens);
        assert_eq!(hits(&profile, chip, 1, &LOOP), [2, 2, 1, 1, 1, 1]);
        assert_says(&profile, "for 1 of the traced waves: the trace lacks their start");
    }
}

#[test]
fn code_that_differs_anywhere_gives_no_instructions() {
    let changed: [&[Op]; 4] = [
        &[ScalarLoad, VectorLoad, Wait, Scalar, Branch(1), End],
        &[ScalarLoad, VectorLoad, Wait, Vector, Branch(0), End],
        &[ScalarLoad, VectorLoad, Wait, Vector, Branch(1), Scalar, End],
        &LOOP[..5],
    ];
    for chip in CHIPS {
        let mut tokens = started(chip);
        run_loop(&mut tokens, 0, 2);
        for code in changed {
            let profile = profile(chip, &[code], &tokens);
            assert!(profile.instructions.is_empty() && profile.waves.is_empty(), "{chip:?} {code:?}");
            assert_says(&profile, "is not the code that they ran");
        }
    }
}

#[test]
fn a_wave_that_fits_the_wrong_code_by_chance_is_left_out() {
    let chip = Chip::Gfx1100;
    let mut tokens = started(chip);
    run_loop(&mut tokens, 0, 1);
    for slot in [1, 2] {
        run_loop(tokens.start(slot, BASE + ENTRY), slot, 2);
    }
    let profile = profile(chip, &[&[ScalarLoad, VectorLoad, Wait, Vector, Branch(0), End]], &tokens);
    assert!(profile.instructions.is_empty() && profile.waves.is_empty());
    assert_says(&profile, "for 3 of the traced waves");
}

#[test]
fn with_no_markers_the_code_is_the_only_one_that_fits() {
    let chip = Chip::Gfx1201;
    let mut tokens = started(chip);
    run_loop(&mut tokens, 0, 2);
    let other = [Scalar, End];
    assert_eq!(hits(&profile(chip, &[&other, &LOOP], &tokens), chip, 2, &LOOP), [1, 2, 2, 2, 2, 1]);
    assert_eq!(hits(&profile(chip, &[&LOOP, &LOOP], &tokens), chip, 1, &LOOP), [1, 2, 2, 2, 2, 1]);
    let longer = [&LOOP[..], &other].concat();
    assert_says(&profile(chip, &[&LOOP, &longer], &tokens), "more than one kernel in");
    assert_says(&profile(chip, &[&other, &[Vector, End]], &tokens), "no kernel in");
    assert_says(&profile(chip, &[], &tokens), "has no code object");
}

#[test]
fn processes_that_share_a_folder_keep_their_own_code() {
    let chip = Chip::Gfx942;
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("7_gfx942_code_object_id_1.out"), chip.code_object(&LOOP)).unwrap();
    std::fs::write(folder.path().join("77_gfx942_code_object_id_1.out"), chip.code_object(&[End])).unwrap();
    let mut tokens = Tokens::new(chip);
    run_loop(tokens.greet(100_000).mark_code(1, BASE).start(0, BASE + ENTRY), 0, 1);
    assert_eq!(hits(&profile_in(folder.path(), &tokens.bytes()), chip, 1, &LOOP), [1; 6]);
}

/// tinygrad's assembler fills in little of the header.
#[test]
fn a_bare_code_object_is_followed_and_named_without_comgr() {
    let chip = Chip::Gfx1100;
    let mut bare = chip.code_object(&LOOP);
    bare[5..40].fill(0);
    bare[48..60].fill(0);
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("kernel.hsaco"), bare).unwrap();
    let mut tokens = started(chip);
    run_loop(&mut tokens, 0, 1);
    let profile = profile_in(folder.path(), &tokens.bytes());
    let texts =
        Vec::from_iter(profile.waves[0].executed.iter().map(|one| &*profile.instructions[one.instruction].text));
    assert_eq!(texts[1..3], ["vector memory [dc520000 007c0000]", "s_waitcnt [bf890000]"]);
    assert!(profile.disassembly_problem.unwrap().starts_with("there is no disassembly"));
}
