//! debuginfod, against a stand-in server on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc;

use super::*;
use crate::inspect::Debuginfod;

/// Answers each request with the next reply, and reports its first line.
fn serve(build: &Build, replies: Vec<Vec<u8>>) -> (Debuginfod, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let (report, requests) = mpsc::channel();
    std::thread::spawn(move || {
        for (reply, stream) in replies.iter().zip(listener.incoming()) {
            let mut stream = stream.unwrap();
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let _ = report.send(head[0].clone());
            let _ = stream.write_all(reply);
        }
    });
    let cache = build.path("cache");
    (Debuginfod { url, cache }, requests)
}

fn reply(status: u16, length: usize, body: &[u8]) -> Vec<u8> {
    let head =
        format!("HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n");
    [head.as_bytes(), body].concat()
}

fn debug_file_of(build: &Build) -> Vec<u8> {
    let body = fs::read(build.path("program.debug")).unwrap();
    reply(200, body.len(), &body)
}

fn has_all_dwarf(inspector: &mut Inspector, source: &MappedFile) -> bool {
    inspector
        .names(source, &[], Depth::Dwarf)
        .unwrap()
        .has_all_dwarf
}

fn cached(build: &Build) -> Vec<String> {
    build.run("ls cache").lines().map(String::from).collect()
}

#[test]
fn a_download_names_frames_and_is_kept() {
    let build = Build::split("");
    let (settings, requests) = serve(&build, vec![debug_file_of(&build)]);
    let (mut inspector, source) = (
        Inspector::new(Some(settings.clone())),
        build.source("stripped"),
    );
    assert!(!has_all_dwarf(&mut inspector, &source));
    wait_until(|| inspector.fetched() == [source.id]);
    build.assert_full_names(&mut inspector, &source);
    let expected = format!("GET /buildid/{}/debuginfo HTTP/1.1", build.build_id());
    assert_eq!(Vec::from_iter(requests), [expected]);
    build.assert_full_names(&mut Inspector::new(Some(settings)), &source);
}

#[test]
fn a_bad_answer_is_neither_kept_nor_asked_for_again_at_once() {
    let (build, next) = (Build::split(""), Build::split("-O1"));
    for bad in [
        reply(404, 0, b""),
        reply(500, 0, b""),
        reply(200, 1 << 40, b""),
        reply(200, 100, b"cut short"),
        reply(200, 6, b"<html>"),
        debug_file_of(&next),
    ] {
        build.run("rm -rf cache");
        let (settings, _) = serve(&build, vec![bad, debug_file_of(&next)]);
        let mut inspector = Inspector::new(Some(settings));
        let (first, second) = (build.source("stripped"), next.source("stripped"));
        assert!(!has_all_dwarf(&mut inspector, &first));
        // Downloads keep their order, so the second tells when the first is over.
        assert!(!has_all_dwarf(&mut inspector, &second));
        wait_until(|| inspector.fetched().contains(&second.id));
        assert!(!has_all_dwarf(&mut inspector, &first));
        assert!(!has_all_dwarf(&mut inspector, &build.source("stripped")));
        assert!(!inspector.is_fetching());
        assert_eq!(cached(&build), [format!("{}.debug", next.build_id())]);
    }
}

#[test]
fn a_full_cache_loses_its_oldest_files() {
    let build = Build::split("");
    build.run(
        "mkdir cache; cd cache; truncate -s 1G old.debug new.debug
         touch -d 2001-01-01 old.debug unrelated",
    );
    let (settings, _) = serve(&build, vec![debug_file_of(&build)]);
    let (mut inspector, source) = (Inspector::new(Some(settings)), build.source("stripped"));
    assert!(!has_all_dwarf(&mut inspector, &source));
    wait_until(|| inspector.fetched() == [source.id]);
    let download = format!("{}.debug", build.build_id());
    assert_eq!(cached(&build), [&download, "new.debug", "unrelated"]);
}
