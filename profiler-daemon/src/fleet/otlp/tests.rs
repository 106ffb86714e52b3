use std::collections::HashSet;

use prost::Message;

use super::request::requests;
use crate::fleet::parts::tests::{total, window};
use crate::profile::Event;

#[test]
fn a_large_window_is_cut_to_fit_grpc_and_loses_nothing() {
    let window = window(1000, 10_000, &[("service", "web")]);
    let exports: Vec<_> = requests(&window).into_iter().map(Option::unwrap).collect();
    assert!(exports.len() > 1);
    assert!(exports.iter().all(|export| export.encoded_len() < 4 << 20));
    let profiles: Vec<_> = (exports.iter().flat_map(|export| &export.resource_profiles))
        .flat_map(|resource| &resource.scope_profiles[0].profiles)
        .collect();
    let samples = profiles.iter().flat_map(|profile| &profile.samples);
    assert_eq!(
        samples.map(|sample| sample.values[0]).sum::<i64>(),
        total(&window)
    );
    let ids: HashSet<_> = profiles.iter().map(|profile| &profile.profile_id).collect();
    assert_eq!(ids.len(), profiles.len());
}

#[test]
fn inlined_functions_come_innermost_first() {
    let [Some(export)] = &requests(&window(1, 1, &[]))[..] else {
        panic!("a small window is one request");
    };
    let tables = export.dictionary.as_ref().unwrap();
    let locations = tables.stack_table[1].location_indices.iter();
    let names: Vec<_> = (locations.flat_map(|&at| &tables.location_table[at as usize].lines))
        .map(|line| tables.function_table[line.function_index as usize].name_strindex)
        .map(|name| &tables.string_table[name as usize])
        .collect();
    assert_eq!(names, ["f0", "inlined", "main"]);
}

#[test]
fn another_event_has_its_own_type_values_and_id() {
    let (timer, mut waits) = (window(1, 1, &[]), window(1, 1, &[]));
    waits.profile.header.event = Event::named("off-cpu");
    waits.profile.samples[0].value = 12_345;
    let [timer, waits] = [timer, waits].map(|window| requests(&window).remove(0).unwrap());
    let [first, profile] =
        [&timer, &waits].map(|e| &e.resource_profiles[0].scope_profiles[0].profiles[0]);
    let (texts, kind) = (
        &waits.dictionary.as_ref().unwrap().string_table,
        profile.sample_type.unwrap(),
    );
    let kind = [kind.type_strindex, kind.unit_strindex].map(|at| &texts[at as usize]);
    assert_eq!(kind, ["off_cpu", "nanoseconds"]);
    assert_eq!(profile.samples[0].values, [12_345]);
    assert_ne!(profile.profile_id, first.profile_id);
}
