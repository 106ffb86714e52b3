use std::collections::HashSet;
use std::io::Read;

use flate2::read::GzDecoder;
use prost::Message;

use super::series::{PushRequest, Series, requests};
use crate::export::pprof_wire;
use crate::fleet::parts::tests::{total, window};
use crate::profile::Event;

/// Each series with its profile, after a check of the server's default limits.
fn decode(requests: Vec<Option<Vec<u8>>>) -> Vec<(Series, pprof_wire::Profile)> {
    let mut all = Vec::new();
    for request in requests {
        let mut size = 0;
        for series in PushRequest::decode(&*request.unwrap()).unwrap().series {
            let mut bytes = Vec::new();
            let mut zipped = GzDecoder::new(&*series.samples[0].raw_profile);
            size += zipped.read_to_end(&mut bytes).unwrap();
            let profile = pprof_wire::Profile::decode(&*bytes).unwrap();
            assert!(profile.sample.len() <= 16_000);
            assert!(series.labels.len() <= 30);
            assert!(series.labels.iter().all(|label| label.value.len() <= 2048));
            all.push((series, profile));
        }
        assert!(size < 2_000_000);
    }
    all
}

#[test]
fn a_large_window_is_cut_to_the_limits_and_loses_nothing() {
    for (stacks, name_bytes) in [(17_000, 1), (500, 10_000)] {
        let window = window(stacks, name_bytes, &[("service", "web")]);
        let parts = decode(requests(&window));
        assert!(parts.len() > 1);
        let samples = parts.iter().flat_map(|(_, profile)| &profile.sample);
        assert_eq!(
            samples.map(|sample| sample.value[0]).sum::<i64>(),
            total(&window)
        );

        let distinct = |key: fn(&(Series, pprof_wire::Profile)) -> String| {
            parts.iter().map(key).collect::<HashSet<_>>().len()
        };
        assert_eq!(distinct(|part| part.0.samples[0].id.clone()), parts.len());
        assert_eq!(
            distinct(|part| (part.1.time_nanos / 1_000_000).to_string()),
            parts.len()
        );
    }
}

#[test]
fn series_have_valid_labels_and_none_of_a_process() {
    let (long, many) = ("é".repeat(2000), (0..40).map(|n| format!("k{n}")));
    let many: Vec<_> = many.collect();
    let mut labels = vec![
        ("__name__", "mine"),
        ("9/a.b", "x"),
        ("image", &long),
        ("pod", "web-1"),
        ("service", "web"),
        ("service_name", "mine"),
    ];
    labels.extend(many.iter().map(|key| (key.as_str(), "v")));
    let [(series, profile)] = &decode(requests(&window(10, 1, &labels)))[..] else {
        panic!("processes of one service are one series");
    };
    let get = |name: &str| {
        let found = series.labels.iter().filter(|label| label.name == name);
        found.map(|label| &*label.value).collect::<Vec<_>>()
    };
    assert_eq!(get("__name__"), ["process_cpu"]);
    assert_eq!(get("service_name"), ["web"]);
    assert_eq!(get("pod"), ["web-1"]);
    assert_eq!(get("_9_a_b"), ["x"]);
    assert!(get("pid").is_empty() && get("service").is_empty());
    assert!(profile.sample.iter().all(|sample| sample.label.is_empty()));
}

#[test]
fn a_stack_that_fits_no_request_is_left_out() {
    assert_eq!(requests(&window(1, 2 << 20, &[])), [None]);
}

#[test]
fn another_event_is_a_profile_type_of_its_own() {
    let mut window = window(1, 1, &[]);
    window.profile.header.event = Event::named("page-faults");
    let (series, profile) = decode(requests(&window)).remove(0);
    let name = series.labels.iter().find(|label| label.name == "__name__");
    assert_eq!(name.unwrap().value, "page_faults");
    let kind = profile.sample_type[1];
    let kind = [kind.r#type, kind.unit].map(|at| &profile.string_table[at as usize]);
    assert_eq!(kind, ["page_faults", "count"]);
}
