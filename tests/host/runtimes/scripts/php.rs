//! PHP, from the command line and under FPM.

use std::collections::BTreeSet;
use std::fs;

use profiler_tests::{Daemon, Interpreter, Namespace, fetched, record, tool, wait_for};
use tempfile::TempDir;

use super::{
    Spelling, assert_busy, assert_files_are_told_apart, assert_nonsense_costs_only_its_frames,
    assert_own_frames, assert_serves, assert_shapes, assert_unknown_version, assert_waits, passes,
    patched,
};

const SPELLING: Spelling = Spelling {
    prefix: "",
    top: "busy.php",
    between: &[],
};
const JIT: &str = "-dzend_extension=opcache -dopcache.enable_cli=1 -dopcache.jit_buffer_size=32M \
                   -dopcache.jit=tracing";
/// From 8.5 on, opcache is built in.
const BUILT_IN_JIT: &str = "-dopcache.enable_cli=1 -dopcache.jit=tracing";

fn assert_php_shapes(php: Interpreter, has_fibers: bool) {
    let mut chains = vec![
        &["_start", "shapes.php", "Shop\\Cart::größe"][..],
        &["_start", "shapes.php", "Shop\\Cart::__destruct"],
        &["_start", "shapes.php", "Shop\\Cart::sorted", "array_map"],
        &[
            "_start",
            "shapes.php",
            "Shop\\consume",
            "Shop\\gather",
            "Shop\\relay",
            "Shop\\produce",
        ],
    ];
    chains.extend(has_fibers.then_some(&["Shop\\in_a_fiber"][..]));
    let stacks = assert_shapes(php, "Shop\\burn", &chains);
    assert_files_are_told_apart(&stacks, "php");
    let evaluated = ["Shop\\even", "Shop\\odd_"].map(|function| {
        let stacks = stacks.only(|it| it.has("Shop\\evaluate") && it.has(function));
        let frames = stacks.stacks.iter().flat_map(|it| &it.frames);
        BTreeSet::from_iter(frames.filter(|it| it.contains("eval()")).cloned())
    });
    assert!(
        evaluated.iter().all(|it| it.len() == 1) && evaluated[0] != evaluated[1],
        "{evaluated:?}"
    );
    // A fiber has only its own frames.
    assert_eq!(
        stacks.count(|it| it.has("Shop\\in_a_fiber") && it.has("shapes.php")),
        0
    );
    let patterns = stacks.count(|it| passes(it, &["_start", "Shop\\match_all"]));
    assert!(patterns >= 60, "{stacks:?}");
}

#[test]
fn shares_and_deep_stacks_are_right_also_in_compiled_code() {
    for php in [Interpreter::PHP, Interpreter::PHP.with(JIT)] {
        assert_busy(php, &SPELLING);
    }
}

#[test]
fn the_compiler_stands_under_the_trace_that_was_left() {
    let folder = TempDir::new().unwrap();
    let file = format!("{}/branches.php", folder.path().display());
    let php = Interpreter::PHP.with(JIT).running("traces", &[&file]);
    let compiling = record(&["-F", "3989"], &php).stacks.only(|it| {
        let mut frames = it.frames.iter();
        frames.any(|it| it.starts_with("branches")) && frames.any(|it| it.starts_with("opcache.so"))
    });
    assert!(compiling.total() >= 30, "{compiling:?}");
    compiling.assert_share(0.95, |it| {
        passes(it, &["_start", "traces.php"]) && !it.is_cut()
    });
}

#[test]
fn methods_closures_generators_fibers_and_patterns_are_woven_as_they_ran() {
    assert_php_shapes(Interpreter::PHP, true);
}

#[test]
fn further_versions_and_a_threaded_build_pass_the_same_tests() {
    let [v74, v80, v81, v85, threaded] =
        ["php-7.4", "php-8.0", "php-8.1", "php-8.5", "php-threaded"].map(Interpreter::fetched);
    let old = [v74, v80].map(|php| (php, false));
    let new = [v81, Interpreter::PHP_8_4, v85, threaded].map(|php| (php, true));
    let compiled = [Interpreter::PHP.with(JIT), v85.with(BUILT_IN_JIT)].map(|php| (php, true));
    for (php, has_fibers) in old.into_iter().chain(new).chain(compiled) {
        assert_busy(php, &SPELLING);
        assert_php_shapes(php, has_fibers);
    }
}

#[test]
fn a_thread_that_was_blocked_before_the_start_has_its_frames() {
    let code = [
        "-r",
        "function idle() { echo 'ready'; sleep(100); } idle();",
    ];
    assert_waits(Interpreter::PHP, code, "idle");
}

#[test]
fn nonsense_in_its_frames_costs_only_those() {
    let mut php = Interpreter::PHP.command();
    php.args([
        "-r",
        "usleep(200000); array_map(fn() => sys_getloadavg(), [1]);",
    ]);
    assert_nonsense_costs_only_its_frames(php);
}

#[test]
fn an_unknown_version_keeps_its_native_stacks_and_says_why() {
    let versions = [b"X-Powered-By: PHP/8.2", b"X-Powered-By: PHP/9.9"];
    let future = patched("/usr/bin/php8.2", "php", versions.map(|it| &it[..]));
    let script = Interpreter::PHP.source("busy");
    let command = future.command(&["-n", script.to_str().unwrap(), "0.2"]);
    assert_unknown_version(&command, "PHP 9.9", "heavy");
}

/// Each worker soon gives way to a new one, which has none of opcache's pages.
#[test]
fn dokuwiki_under_fpm_is_whole_and_named_after_its_pool() {
    let (namespace, folder) = (Namespace::create(), TempDir::new().unwrap());
    let (wiki, at) = (fetched("dokuwiki"), folder.path().display());
    // Its package has absolute paths, so only this namespace gets it laid over the machine's files.
    let mount = format!(
        "mkdir {at}/layers && mount -t tmpfs none {at}/layers && for part in etc usr/share var/lib; do
            own={at}/layers/$part && mkdir -p $own/upper $own/work &&
            mount -t overlay none -o lowerdir={0}/$part:/$part,upperdir=$own/upper,workdir=$own/work /$part
        done
        mount --bind {0}-libraries/usr/share/php /usr/share/php",
        wiki.display()
    );
    namespace.run(tool("sh").args(["-ec", &mount])).success();
    let settings = folder.path().join("fpm.conf");
    let pool =
        format!("listen = {at}/socket\npm = static\npm.max_children = 2\npm.max_requests = 8");
    fs::write(
        &settings,
        format!("[global]\nerror_log = {at}/log\n[wiki]\n{pool}\n"),
    )
    .unwrap();
    let mut fpm = tool("php-fpm8.2");
    fpm.args([
        "-nFR",
        "-dzend_extension=opcache",
        "-dextension=xml",
        "-dextension=ctype",
        "-y",
    ]);
    let _fpm = namespace.spawn(fpm.arg(&settings));

    let mut client = tool("sh");
    let script =
        "while :; do cgi-fcgi -bind -connect $0 | grep -c 'Formatting Syntax' || sleep 0.2; done";
    client.args(["-c", script, &format!("{at}/socket")]).envs([
        ("SCRIPT_FILENAME", "/usr/share/dokuwiki/doku.php"),
        ("SCRIPT_NAME", "/doku.php"),
        ("HTTP_HOST", "wiki"),
        ("REQUEST_METHOD", "GET"),
        ("QUERY_STRING", "id=wiki:syntax&purge=true"),
    ]);
    let client = namespace.spawn(&client);
    wait_for("a page", || {
        client.stdout().lines().any(|it| it != "0").then_some(())
    });

    let daemon = Daemon::start_in(&namespace, &["-F", "997"]);
    let stacks = assert_serves(&daemon, "wiki", |it| {
        passes(
            it,
            &["_start", "doku.php", "act_dispatch", "p_cached_output"],
        )
    });
    assert!(stacks.count(|it| it.has("dokuwiki\\Parsing\\Lexer\\Lexer::parse")) > 0);
    assert_own_frames(&daemon, "wiki", "act_dispatch", &["preg_match"]);
}
