use proptest::collection::vec;
use proptest::prelude::*;
use prost::Message;

use super::fuzz::{self, spelled};
use super::{BadPush, Dictionaries, Encoder, Parameters, Request, WindowMessage};
use crate::fleet::parts::tests::window;
use crate::fleet::push::StoredWindow;
use crate::history::WindowPosition;
use crate::query::synthetic::any_profile;

fn decode(
    server: &mut Dictionaries,
    node: &str,
    request: &Request,
) -> Result<Vec<StoredWindow>, BadPush> {
    let parameters = Parameters {
        node: node.to_owned(),
        version: String::new(),
        time: 0,
        dictionary: request.dictionary,
        sequence: request.sequence,
    };
    (server.decode(&parameters, &request.body)).map(|decoded| decoded.windows)
}

fn inflated(windows: &[StoredWindow]) -> Vec<u8> {
    zstd::decode_all(&*Encoder::default().encode(windows).unwrap().body).unwrap()
}

/// Why a sound window of three stacks is refused after this change.
fn refusal(change: impl FnOnce(&mut WindowMessage)) -> BadPush {
    let sound = inflated(&[window(3, 1, &[])]);
    let mut message = WindowMessage::decode_length_delimited(&*sound).unwrap();
    change(&mut message);
    refusal_of(zstd::bulk::compress(&message.encode_length_delimited_to_vec(), 1).unwrap())
}

fn refusal_of(body: Vec<u8>) -> BadPush {
    let request = Request {
        dictionary: 1,
        sequence: 0,
        body,
    };
    (decode(&mut Dictionaries::default(), "a", &request).err()).expect("it is accepted")
}

proptest! {
    #[test]
    fn windows_arrive_as_they_were_sent(pushes in vec(vec(any_profile(), 1..3), 1..4)) {
        let (mut node, mut server) = (Encoder::default(), Dictionaries::default());
        for (partition, profiles) in (0..).zip(pushes) {
            let mut sent = Vec::from_iter((1..).zip(profiles).map(|(number, profile)| {
                StoredWindow { position: WindowPosition { partition, number }, profile }
            }));
            for labels in sent.iter_mut().flat_map(|window| &mut window.profile.labels) {
                *labels = labels.iter().cloned().chain([("node".into(), "a".into())]).collect();
            }
            let arrived = decode(&mut server, "a", &node.encode(&sent).unwrap()).unwrap();
            prop_assert!(arrived.iter().map(spelled).eq(sent.iter().map(spelled)));
        }
    }

    #[test]
    fn no_change_of_a_push_causes_a_panic(changes in vec(any::<(usize, u8)>(), 1..4)) {
        let mut messages = inflated(&[window(4, 1, &[("a", "b")]), window(6, 1, &[])]);
        for (at, byte) in changes {
            let at = at % messages.len();
            messages[at] = byte % 8;
        }
        fuzz::push(&messages);
    }
}

/// Nodes and servers of different releases must agree on it.
#[test]
fn the_format_never_changes() {
    let pushed = include_bytes!("../../../fixtures/push-v1.bin");
    let request = Request {
        dictionary: 1,
        sequence: 0,
        body: zstd::bulk::compress(pushed, 1).unwrap(),
    };
    let arrived = decode(&mut Dictionaries::default(), "a", &request).unwrap();
    let labels = [("node", "a"), ("comm", "shop")];
    assert_eq!(spelled(&arrived[0]), spelled(&window(3, 2, &labels)));
}

#[test]
fn a_name_is_sent_once() {
    let (mut node, windows) = (Encoder::default(), [window(100, 1000, &[])]);
    let mut size = || {
        let body = node.encode(&windows).unwrap().body;
        zstd::decode_all(&*body).unwrap().len()
    };
    assert!(size() > 100_000 && size() < 3000);
}

#[test]
fn a_push_that_does_not_follow_the_last_one_is_not_read_with_its_dictionary() {
    let (mut node, mut server) = (Encoder::default(), Dictionaries::default());
    let [first, second, third] = [1, 2, 3].map(|it| node.encode(&[window(it, 1, &[])]).unwrap());
    let unknown = Some(BadPush::UnknownDictionary);
    for (node, later) in [("a", &third), ("b", &second)] {
        decode(&mut server, "a", &first).unwrap();
        assert_eq!(decode(&mut server, node, later).err(), unknown);
    }
    let another = Encoder::default().encode(&[window(1, 2, &[])]).unwrap();
    decode(&mut server, "a", &another).unwrap();
    assert_eq!(decode(&mut server, "a", &second).err(), unknown);
}

#[test]
fn a_sample_belongs_to_the_node_that_sent_it() {
    let messages = inflated(&[window(1, 1, &[("nodf", "b")])]);
    let mut message = WindowMessage::decode_length_delimited(&*messages).unwrap();
    message.texts = message.texts.replace("nodf", "node");
    let request = Request {
        dictionary: 1,
        sequence: 0,
        body: zstd::bulk::compress(&message.encode_length_delimited_to_vec(), 1).unwrap(),
    };
    let arrived = decode(&mut Dictionaries::default(), "a", &request).unwrap();
    assert_eq!(arrived[0].profile.labels[0].get("node"), "a");
}

#[test]
fn what_is_wrong_with_a_push_is_named() {
    type Damage = fn(&mut WindowMessage);
    let cases: [(Damage, &str); 10] = [
        (|it| it.stack_frames[0] = 99, "points outside"),
        (|it| it.stack_shared[0] = 1, "points outside"),
        (|it| it.sample_sets[2] = 3, "points outside"),
        (|it| it.text_lengths[0] = 1000, "ends early"),
        (|it| it.frame_lines[0] = 0, "no function"),
        (|it| it.ledger = "{}".into(), "ledger"),
        (|it| it.event.clear(), "event"),
        (|it| it.sample_counts[0] = u64::MAX, "out of range"),
        (|it| it.sample_surpluses[0] = -1, "out of range"),
        (|it| it.start = 1 << 62, "clock"),
    ];
    for (change, words) in cases {
        let why = refusal(change).to_string();
        assert!(why.contains(words), "{why}");
    }
    assert!(refusal_of(b"{}".into()).to_string().contains("zstd"));
}

#[test]
fn a_small_push_cannot_stand_for_a_huge_one() {
    let zeros = zstd::bulk::compress(&vec![0; 33 << 20], 1).unwrap();
    let many = Vec::from_iter((0..91).map(|_| window(1, 1, &[])));
    let refusals = [
        refusal_of(zeros),
        refusal_of(Encoder::default().encode(&many).unwrap().body),
        // Each stack has one frame more than the one before.
        refusal(|it| {
            it.stack_shared = (0..100_000).collect();
            (it.stack_added, it.stack_frames) = (vec![1; 100_000], vec![1; 100_000]);
        }),
        // Every sample has one long label.
        refusal(|it| {
            it.texts.insert_str(0, &"x".repeat(1 << 20));
            it.text_lengths[0] += 1 << 20;
            (it.sample_stacks, it.sample_sets) = (vec![0; 1000], vec![0; 1000]);
            (it.sample_counts, it.sample_surpluses) = (vec![1; 1000], vec![0; 1000]);
        }),
        // Every label has the same long value.
        refusal(|it| {
            it.texts.insert_str(0, &"x".repeat(1 << 20));
            it.text_lengths[0] += 1 << 20;
            (it.set_pairs, it.pair_texts) = (vec![1; 1000], vec![0; 2000]);
        }),
    ];
    for refusal in refusals {
        assert!(matches!(refusal, BadPush::TooLarge(_)), "{refusal}");
    }
}

#[test]
fn nodes_with_ever_new_names_lose_their_own_dictionaries_and_no_other() {
    const LIMIT: usize = 4 << 20;
    for (greedy_nodes, name_bytes) in [(1, 20_000), (200, 2000)] {
        let (mut server, mut modest, mut restarts) =
            (Dictionaries::within(LIMIT), Encoder::default(), 0);
        let mut greedy = Vec::from_iter((0..greedy_nodes).map(|_| Encoder::default()));
        for round in 0..1000 {
            let node = round % greedy_nodes;
            let request = greedy[node]
                .encode(&[window(3, name_bytes + round, &[])])
                .unwrap();
            if decode(&mut server, &node.to_string(), &request).is_err() {
                (greedy[node], restarts) = (Encoder::default(), restarts + 1);
            }
            let request = modest.encode(&[window(3, 10, &[])]).unwrap();
            decode(&mut server, "modest", &request).unwrap();
            assert!(server.bytes() < LIMIT + (100 << 10));
        }
        assert!(restarts > 2, "{restarts}");
    }
}
