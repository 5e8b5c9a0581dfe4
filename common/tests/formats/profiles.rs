//! `.profile`: sums, and the bytes of each version.

use perfpipe_common::profile::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// The event, the host, the functions from the root on, and the period.
type Stack = (usize, u8, Vec<u32>, u64);

/// Its tables are in an order of their own, and have entries that nothing uses.
fn profile(number: u32, stacks: &[Stack]) -> Profile {
    let event = |name: &str| Event { name: name.into(), lost: number.into(), is_hidden: false };
    let frame = |position: u32| {
        let function = (position + number) % 6;
        Frame {
            module: (function > 0).then_some(function % 2),
            function: (function != 5).then(|| format!("f{function}").as_str().into()),
            start: if function == 5 { 0x1139 } else { 0 },
            mode: 2,
            is_inlined: function == 3,
            line: (function == 4).then(|| ("a.c".into(), 7)),
        }
    };
    let mut profile = Profile {
        origins: vec![Origin { recording: Fingerprint(number.into()), slice: "2/3".parse().unwrap() }],
        events: vec![event("page-faults"), event("cycles")],
        notes: vec![(Note { counted: Counted::Stacks, least_percent: 1, text: "were cut".into() }, 3)],
        modules: ["z", "app", "unused"]
            .map(|name| Module { name: name.into(), path: format!("/{name}").as_str().into() })
            .into(),
        frames: (0..6).map(frame).collect(),
        ..Profile::default()
    };
    for (chain, (event, host, frames, period)) in (0..).zip(stacks) {
        profile.chains.push(&[], frames);
        let context = Context {
            event: *event as u32,
            comm: "app".into(),
            labels: vec![("host".into(), format!("n{host}").as_str().into())],
        };
        profile.groups.push(Group {
            context,
            rows: vec![Row { chain, weight: Weight { period: *period, samples: 1 } }],
        });
    }
    profile
}

fn sum<'a>(profiles: impl IntoIterator<Item = &'a Profile>) -> Profile {
    let mut sum = Sum::default();
    profiles.into_iter().for_each(|profile| sum.add(profile.clone()));
    sum.finish()
}

fn bytes(profile: Profile) -> Vec<u8> {
    let mut bytes = Vec::new();
    profile.write(&mut bytes).unwrap();
    bytes
}

fn read(mut bytes: &[u8]) -> Result<Profile, ProfileError> {
    Packed::read(&mut bytes)?.unwrap().unpack()
}

/// Each row in words, as it would be if nothing had been added up.
fn meaning<'a>(
    profiles: impl IntoIterator<Item = &'a Profile>,
) -> std::collections::BTreeMap<String, Weight> {
    let mut rows = std::collections::BTreeMap::<_, Weight>::new();
    for profile in profiles {
        let (mut chains, frame) = (Vec::new(), |frame: u32| &profile.frames[frame as usize]);
        let words = |frame: &Frame| {
            format!(
                "{:?} {:?}",
                frame.module.map(|module| &profile.modules[module as usize]),
                Frame { module: None, ..frame.clone() }
            )
        };
        profile.chains.for_each(|position| words(frame(position)), |chain| chains.push(chain.join(";")));
        for (context, row) in
            profile.groups.iter().flat_map(|group| group.rows.iter().map(|row| (&group.context, row)))
        {
            let event = &profile.events[context.event as usize].name;
            *rows
                .entry(format!("{event:?} {:?} {}", context.labels, chains[row.chain as usize]))
                .or_default() += row.weight;
        }
    }
    rows
}

fn example() -> Profile {
    let stacks = [
        (0, 1, vec![0, 1, 2], 300),
        (1, 2, vec![0, 1, 3, 4], 1 << 40),
        (0, 1, vec![5], 1),
        (0, 1, vec![0, 1, 2], 5),
    ];
    sum([&profile(0, &stacks), &profile(1, &stacks[..2])])
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Default::default() })]

    #[test]
    fn adding_is_associative_and_commutative_and_keeps_every_weight(
        stacks in prop::array::uniform3(prop::collection::vec((0..2_usize, 0..3_u8, prop::collection::vec(0..6_u32, 1..4), 0..1000_u64), 0..40)),
    ) {
        let [a, b, c] = [0, 1, 2].map(|number| profile(number, &stacks[number as usize]));
        let whole = sum([&a, &b, &c]);
        prop_assert_eq!(meaning([&whole]), meaning([&a, &b, &c]));
        prop_assert_eq!((whole.events[0].lost, whole.notes[0].1), (3, 9));
        for other in [sum([&c, &b, &a]), sum([&sum([&a, &b]), &c]), sum([&a, &sum([&b, &c])]), sum([&whole])] {
            prop_assert_eq!(bytes(other), bytes(whole.clone()));
        }
        prop_assert_eq!(read(&bytes(whole.clone())).unwrap(), whole);
    }
}

#[test]
fn version_1_still_opens() {
    assert_eq!(read(include_bytes!("version-1.profile")).unwrap(), example());
}

#[test]
fn every_cut_and_every_changed_byte_is_refused() {
    let sound = bytes(example());
    for position in 1..sound.len() {
        assert!(matches!(read(&sound[..position]), Err(ProfileError::Truncated)), "{position}");
        let mut changed = sound.clone();
        changed[position] ^= 0x41;
        assert!(read(&changed).is_err(), "{position}");
    }
    let newer = [&sound[..8], &[2], &sound[9..]].concat();
    assert!(read(&newer).unwrap_err().to_string().contains("version 2"));
}

/// The checksum is right, so the content itself has to be checked.
#[test]
fn false_content_is_refused_or_harmless() {
    let content = zstd::decode_all(&bytes(example())[28..]).unwrap();
    let mut refused = 0;
    for (position, false_bytes) in
        (0..content.len()).flat_map(|at| [(at, &[9][..]), (at, b"\x1b"), (at, b"\xfd\0\0\0\0\0\0\x01\0")])
    {
        let body =
            zstd::encode_all(&[&content[..position], false_bytes, &content[position + 1..]].concat()[..], 1)
                .unwrap();
        let sizes = [body.len() as u64, Fingerprint::of(&body).0 as u64].map(u64::to_le_bytes).concat();
        match read(&[b"\x89PPROF\r\n\x01\0\0\0", &sizes[..], &body].concat()) {
            Ok(profile) => assert!(!format!("{:?}", meaning([&sum([&profile])])).contains("u{1b}")),
            Err(_) => refused += 1,
        }
    }
    assert!(refused > content.len());
}

#[test]
fn slices_that_overlap_are_noticed_whatever_their_number() {
    let origin = |slice: &str| [Origin { recording: Fingerprint(1), slice: slice.parse().unwrap() }];
    let mut ledger = Ledger::default();
    assert_eq!(
        ["1/4", "2/2", "1/1", "3/8", "2/4", "4/8"].map(|slice| ledger.enter(&origin(slice), slice)),
        [Ok(()), Ok(()), Err("2/2"), Ok(()), Err("3/8"), Ok(())]
    );
    assert!(["0/2", "3/2", "1", "1/0"].iter().all(|slice| slice.parse::<Shard>().is_err()));
}
