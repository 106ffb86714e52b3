use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::{Reply, Running, ago, get};
use crate::query::Storage;
use crate::query::synthetic::{profile, starting, valued};
use crate::server::wire;

fn json(reply: &Reply) -> Value {
    assert_eq!(reply.status, 200, "{}", reply.text());
    serde_json::from_slice(&reply.body).unwrap()
}

#[tokio::test]
async fn without_the_token_the_page_says_where_to_find_it() {
    let running = Running::start().await;
    let reply = get(running.addresses.listen, "/", "").await;
    assert_eq!(reply.status, 401);
    assert!(reply.text().contains("/var/lib/profiler/token"));
    assert!(reply.head.contains("frame-ancestors 'none'"));
    assert_eq!(running.get("/").await.status, 200);
}

#[tokio::test]
async fn a_session_needs_both_halves_and_opens_only_the_page() {
    let running = Running::start().await;
    let address = running.addresses.listen;
    let host = "Host: localhost:7171\r\n";
    let bearer = format!("{host}Authorization: Bearer {}\r\n", running.token());
    let opened = get(address, "/page/session", &bearer).await;
    let set = (opened.head.lines()).find_map(|line| line.strip_prefix("set-cookie: "));
    let (pair, attributes) = set.unwrap().split_once(';').unwrap();
    assert!(pair.starts_with("profiler-7171=") && !pair.contains(&running.token()));
    assert!(attributes.contains("HttpOnly; SameSite=Strict"));

    let cookie = format!("{host}Cookie: other=é; {pair}\r\n");
    let key = format!("X-Page-Key: {}\r\n", opened.text());
    let both = format!("{cookie}{key}");
    let (_, value) = pair.split_once('=').unwrap();
    for (target, headers, status) in [
        ("/", &cookie, 200),
        ("/page/status", &both, 200),
        ("/page/status", &cookie, 401),
        ("/page/session", &cookie, 401),
        ("/page/status", &format!("{host}{key}"), 401),
        (
            "/page/status",
            &format!("{cookie}X-Page-Key: {value}\r\n"),
            401,
        ),
        (
            "/page/status",
            &format!("Authorization: Bearer {value}\r\n"),
            401,
        ),
        ("/debug/pprof/profile?since=1m", &both, 401),
        ("/profiler.v1.Profiler/Status", &both, 401),
    ] {
        let reply = get(address, target, headers).await;
        assert_eq!(reply.status, status, "{target}\n{headers}");
    }
    let mut api = running.local().await;
    let link = api.open_page(wire::OpenPageRequest::default()).await;
    let link = link.unwrap().into_inner().path;
    let (_, code) = link.split_once("login=").unwrap();
    let link = format!("Authorization: Bearer {code}\r\n");
    for (session, status) in [(&*both, 200), (host, 401)] {
        let reply = get(address, "/page/session", &format!("{session}{link}")).await;
        assert_eq!(reply.status, status, "a session leaves a link unused");
    }
    std::fs::write(running.token_file(), "another").unwrap();
    assert_eq!(get(address, "/page/status", &both).await.status, 401);
}

#[tokio::test]
async fn a_link_opens_one_session_and_nothing_else() {
    let running = Running::start().await;
    let address = running.addresses.listen;
    let link = running
        .local()
        .await
        .open_page(wire::OpenPageRequest {})
        .await;
    let wire::OpenPageResponse { url, path, .. } = link.unwrap().into_inner();
    assert!(url == format!("http://{address}{path}") && !url.contains(&running.token()));
    let bearer = format!(
        "Authorization: Bearer {}\r\n",
        path.split_once('=').unwrap().1
    );
    for (target, headers, status) in [
        (&*path, "", 200),
        ("/page/status", &*bearer, 401),
        ("/debug/pprof/profile?since=1m", &bearer, 401),
        ("/profiler.v1.Profiler/OpenPage", &bearer, 401),
        ("/page/session", "Authorization: Bearer other\r\n", 401),
        ("/page/session", &bearer, 200),
        ("/page/session", &bearer, 401),
        (&path, "", 401),
    ] {
        assert_eq!(
            get(address, target, headers).await.status,
            status,
            "{target}"
        );
    }
}

#[tokio::test]
async fn the_routes_answer_a_selection_and_name_a_bad_one() {
    let mut running = Running::start().await;
    running.seal(ago(200), profile(&[("app;main;f", 3), ("db;main", 4)]));
    running.seal(ago(50), profile(&[("app;main;g", 5), ("db;main", 6)]));
    let selection = "since=100s&where=comm=app&compare=1&base-since=300s&base-until=100s";
    let answer = json(&running.get(&format!("/page/profile?{selection}")).await);
    for (side, samples) in [5, 3].into_iter().enumerate() {
        assert_eq!(answer["summaries"][side]["total"]["samples"], samples);
        assert_eq!(answer["data"]["sides"][side]["rows"][0][2], samples);
    }
    let timeline = json(&running.get("/page/timeline?by=comm").await);
    assert_eq!(timeline["series"], serde_json::json!(["db", "app"]));
    for route in ["profile", "pprof", "timeline", "labels"] {
        let reply = running.get(&format!("/page/{route}?since=soon")).await;
        assert_eq!(reply.status, 400);
        assert!(reply.text().contains("\"soon\" is not a time"));
    }
}

#[tokio::test]
async fn the_range_of_an_answer_takes_in_no_later_window() {
    let mut running = Running::start().await;
    running.seal(ago(50), profile(&[("app;main", 3)]));
    let answer = json(&running.get("/page/profile").await);
    let until = answer["summaries"][0]["range"]["until"].as_str().unwrap();
    running.seal(ago(20), profile(&[("app;main", 4)]));
    for (until, samples) in [(until, 3), ("now", 7)] {
        let reply = running.get(&format!("/page/pprof?until={until}")).await;
        assert!(reply.head.contains(&format!("x-samples: {samples}\r\n")));
    }
}

#[tokio::test]
async fn nor_a_later_reading_of_memory_that_began_before_its_end() {
    let (mut running, minute) = (Running::start().await, ago(300).as_second() / 60 * 60);
    let at = |second| Timestamp::from_second(minute + second).unwrap();
    let read = |running: &Running, second, count| {
        let mut reading = starting(
            valued(profile(&[("app;app", count)]), "rss", &[]),
            at(second),
        );
        reading.header.duration = Duration::from_mins(1);
        running.history.append(reading.into());
        running.history.flush();
    };
    running.seal(at(50), profile(&[("app;main", 1)]));
    read(&running, 0, 3);
    running.seal(at(80), profile(&[("app;main", 1)]));
    let answer = json(&running.get("/page/profile?event=rss").await);
    let until = answer["summaries"][0]["range"]["until"].as_str().unwrap();
    read(&running, 60, 4);
    for (until, samples) in [(until, 3), ("now", 7)] {
        let reply = running
            .get(&format!("/page/pprof?event=rss&until={until}"))
            .await;
        assert!(
            reply.head.contains(&format!("x-samples: {samples}\r\n")),
            "{}",
            reply.head
        );
    }
}

#[tokio::test]
async fn a_typed_time_is_in_the_zone_of_the_browser() {
    let running = Running::start().await;
    let range = "since=2024-03-01+09:00&until=2024-03-01+10:00";
    for zone in ["zone=UTC&offset=60", "zone=Nowhere/Known&offset=32400"] {
        let answer = json(&running.get(&format!("/page/profile?{range}&{zone}")).await);
        let hour = if zone.contains("UTC") { "09" } else { "00" };
        let since = &answer["summaries"][0]["range"]["since"];
        assert_eq!(*since, format!("2024-03-01T{hour}:00:00Z"));
    }
}
