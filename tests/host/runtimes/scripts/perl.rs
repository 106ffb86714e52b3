//! Perl, from the command line and as a server.

use std::collections::BTreeSet;

use profiler_tests::{Daemon, Folded, Interpreter, Namespace, Program, run, tool};
use tempfile::TempDir;

use super::super::recordings::locations_of;
use super::{
    Spelling, assert_busy, assert_files_are_told_apart, assert_nonsense_costs_only_its_frames,
    assert_own_frames, assert_serves, assert_shapes, assert_unknown_version, assert_waits, load,
    passes,
};

const SPELLING: Spelling = Spelling {
    prefix: "main::",
    top: "busy.pl",
    between: &[],
};

/// Only from 5.36 on can a thread's interpreter be found.
fn assert_perl_shapes(perl: Interpreter, has_threads: bool) -> Folded {
    let mut chains = vec![
        &["_start", "shapes.pl", "Shop::Cart::größe"][..],
        &["_start", "shapes.pl", "Shop::Cart::DESTROY"],
        &["_start", "shapes.pl", "main::through_c", "main::__ANON__"],
        &["_start", "shapes.pl", "main::sorted", "main::by_size"],
        &["_start", "shapes.pl", "main::trying", "(eval)"],
        &["_start", "shapes.pl", "main::in_a_fork"],
    ];
    chains.extend(has_threads.then_some(&["start_thread", "main::in_a_thread"][..]));
    let stacks = assert_shapes(perl, "main::burn", &chains);
    assert_files_are_told_apart(&stacks, "pl");
    assert_eq!(
        stacks.count(|it| it.has("start_thread") && it.has("shapes.pl")),
        0
    );
    stacks
}

#[test]
fn shares_and_deep_stacks_are_right() {
    assert_busy(Interpreter::PERL, &SPELLING);
}

#[test]
fn subs_evals_sorts_threads_and_c_are_woven_as_they_ran() {
    let stacks = assert_perl_shapes(Interpreter::PERL, true);
    (stacks.only(|it| it.has("main::through_c") && it.has("main::burn"))).assert_share(
        0.97,
        |it| {
            let mut after = it.frames.iter().skip_while(|it| *it != "main::through_c");
            after
                .nth(1)
                .is_some_and(|frame| frame.starts_with("Util.so"))
        },
    );
}

/// Most of its time goes to entering and leaving a sub of another file.
#[test]
fn a_sub_that_is_being_entered_or_left_has_no_frame_of_its_callers_file() {
    let script = "sub run { Lib::tiny() for 1 .. 1e4 } run() while (times)[0] < 0.3;
#line 1 Lib.pm
sub Lib::tiny { 1 }";
    let mut perl = Interpreter::PERL.command();
    let locations = locations_of("3989", perl.args(["-e", script]));
    let lines = locations.iter().flat_map(|location| &location.lines);
    let lines = lines.filter_map(|(function, at)| Some((&**function, at.split(':').next()?)));
    let found = BTreeSet::from_iter(lines.filter(|it| ["-e", "Lib.pm"].contains(&it.1)));
    assert_eq!(
        Vec::from_iter(found),
        [("-e", "-e"), ("Lib::tiny", "Lib.pm"), ("main::run", "-e")]
    );
}

#[test]
fn further_versions_and_a_build_without_threads_pass_the_same_tests() {
    for folder in [
        "perl-5.26",
        "perl-5.30",
        "perl-5.32",
        "perl-5.44",
        "perl-unthreaded",
    ] {
        assert_busy(Interpreter::fetched(folder), &SPELLING);
        assert_perl_shapes(Interpreter::fetched(folder), folder == "perl-5.44");
    }
}

#[test]
fn a_thread_that_was_blocked_before_the_start_has_its_frames() {
    let code = ["-e", "sub idle { syswrite STDOUT, 'ready'; sleep } idle()"];
    assert_waits(Interpreter::PERL, code, "main::idle");
}

#[test]
fn nonsense_in_its_frames_costs_only_those() {
    let mut perl = Interpreter::PERL.command();
    perl.args([
        "-e",
        "sub a { getppid } sub b { a() } select undef, undef, undef, 0.2; b()",
    ]);
    assert_nonsense_costs_only_its_frames(perl);
}

#[test]
fn an_unknown_version_keeps_its_native_stacks_and_says_why() {
    let future = Program::copy("/usr/bin/perl", "perl");
    let symbols = run(tool("nm").arg("-D").arg(future.path())).success();
    let address = symbols
        .lines()
        .find_map(|it| it.strip_suffix(" R PL_version"));
    let mut bytes = std::fs::read(future.path()).unwrap();
    bytes[usize::from_str_radix(address.unwrap(), 16).unwrap()] = 98;
    std::fs::write(future.path(), bytes).unwrap();
    let script = "sub heavy { 1 while (times)[0] < 0.2 } heavy()";
    assert_unknown_version(&future.command(&["-e", script]), "Perl 5.98", "main::heavy");
}

#[test]
fn mojolicious_is_whole_and_named_after_its_script() {
    let (namespace, folder) = (Namespace::create(), TempDir::new().unwrap());
    let [socket, pid] = ["socket", "pid"].map(|it| format!("{}/{it}", folder.path().display()));
    let url = format!("http+unix://{}", socket.replace('/', "%2F"));
    let arguments = [
        "prefork",
        "-w",
        "2",
        "-m",
        "production",
        "-P",
        &pid,
        "-l",
        &url,
    ];
    let _server = namespace.spawn(&Interpreter::PERL.running("shop", &arguments));
    let _client = namespace.spawn(&load(&socket));

    let daemon = Daemon::start_in(&namespace, &["-F", "997"]);
    assert_serves(&daemon, "shop.pl", |it| {
        passes(
            it,
            &[
                "_start",
                "shop.pl",
                "Mojo::IOLoop::start",
                "Mojolicious::handler",
            ],
        )
    });
    assert_own_frames(&daemon, "shop.pl", "main::items", &["Mojolicious::handler"]);
}
