use std::collections::BTreeMap;

use proptest::prelude::*;
use serde_json::Value;

use super::call_tree::TreeLimits;
use super::{PageData, SCRIPT};
use crate::export::{Format, Sides};
use crate::profile::Profile;
use crate::query::synthetic::{any_profile, profile, profile_of};
use crate::query::{Limit, Sort, Weight, hot_functions};

fn embedded(html: &[u8]) -> Value {
    let html = str::from_utf8(html).unwrap();
    let (_, rest) = html
        .split_once(r#"<script type="application/json">"#)
        .unwrap();
    // As far as a browser could take the element to run.
    serde_json::from_str(rest.split('<').next().unwrap()).unwrap()
}

fn within(nodes: usize, text: usize, profile: &Profile) -> Value {
    serde_json::to_value(PageData::within(
        TreeLimits { nodes, text },
        vec![profile],
        None,
    ))
    .unwrap()
}

/// The selection's stacks, root first, with their samples.
fn stacks(data: &Value) -> Vec<(Vec<&str>, u64)> {
    let (tree, index) = (&data["tree"], |value: &Value| {
        value.as_u64().unwrap() as usize
    });
    let rows = data["sides"][0]["rows"].as_array().unwrap().iter();
    let stack = |row: &Value| {
        let (mut names, mut node) = (Vec::new(), index(&row[0]));
        while node != 0 {
            let entry = &tree["nodes"][node - 1];
            let name = index(&tree["symbols"][index(&entry[1])][0]);
            names.insert(0, tree["strings"][name].as_str().unwrap());
            node = index(&entry[0]);
        }
        (names, row[2].as_u64().unwrap())
    };
    rows.map(stack).collect()
}

fn samples(data: &Value, keep: impl Fn(&[&str]) -> bool) -> u64 {
    let kept = stacks(data).into_iter().filter(|(stack, _)| keep(stack));
    kept.map(|(_, samples)| samples).sum()
}

proptest! {
    #[test]
    fn a_file_has_the_self_times_of_top(profile in any_profile()) {
        let mut html = Vec::new();
        Format::Html.write_sides(Sides::single(&profile), Default::default(), &mut html).unwrap();
        let data = embedded(&html);
        let mut own = BTreeMap::<&str, u64>::new();
        for (stack, samples) in stacks(&data) {
            *own.entry(stack.last().unwrap()).or_default() += samples;
        }
        let top = hot_functions(&profile, Sort::Own, Limit::rows(usize::MAX)).rows;
        let top = top.iter().filter(|row| row.own.samples > 0);
        prop_assert_eq!(own, top.map(|row| (&*row.name, row.own.samples)).collect());
    }

    #[test]
    fn any_room_bounds_the_tree_and_keeps_the_total(
        profile in any_profile(), nodes in 1..40_usize, text in 0..200_usize,
    ) {
        let data = within(nodes, text, &profile);
        prop_assert_eq!(samples(&data, |_| true), Weight::of(&profile).count);
        prop_assert!(data["tree"]["nodes"].as_array().unwrap().len() <= nodes * 9 / 4 + 1);
        let elided = samples(&data, |stack| stack.contains(&"[…]"));
        prop_assert_eq!(elided > 0, data["notes"][0].is_string());
    }
}

#[test]
fn a_wide_frame_of_rare_stacks_survives_and_so_do_leaves() {
    let names: Vec<_> = (0..1000).map(|n| format!("f{n}")).collect();
    let heavy = (names[..100].iter()).map(|name| ("app", ["heavy", name, "copy"], 10));
    let rare = names
        .iter()
        .map(|name| ("app", ["diffuse", name, "copy"], 1));
    let data = within(100, 1 << 20, &profile_of(heavy.chain(rare)));
    assert_eq!(samples(&data, |stack| stack[1] == "diffuse"), 1000);
    assert_eq!(samples(&data, |stack| stack.ends_with(&["copy"])), 2000);
    assert!(samples(&data, |stack| stack[2] == "[…]") > 0);
}

#[test]
fn a_comparison_remembers_its_measure() {
    let (own, base) = (profile(&[("app;f", 20)]), profile(&[("app;g", 10)]));
    for (scale, absolute) in [(2.0, false), (1.0, true)] {
        let mut html = Vec::new();
        let sides = Sides {
            base: Some((&base, scale)),
            ..Sides::single(&own)
        };
        Format::Html
            .write_sides(sides, Default::default(), &mut html)
            .unwrap();
        assert_eq!(embedded(&html)["absolute"], absolute);
    }
}

#[test]
fn the_script_stands_alone_and_stays_in_its_element() {
    assert!(!SCRIPT.contains("from \"./"));
    assert!(!SCRIPT.contains("</script") && !SCRIPT.contains("<!--"));
}
