//! Whole programs, as people run them.

use std::fs;
use std::process::Command;

use profiler_tests::{Daemon, Jdk, Namespace, Program, Stack, fetched, nest, tool};
use tempfile::TempDir;

use super::{SPIN, is_whole, shop, whole};
use crate::runtimes::processes::{assert_slow_loading_costs_nothing, check, in_container};

fn assert_javac(release: u32) {
    let (classes, output) = (shop(), TempDir::new().unwrap());
    let mut javac = Jdk::of(release).java(&classes, "shop.Shop javac 0 -encoding UTF-8 -d");
    let stacks = whole("1999", javac.arg(output.path()).args(Jdk::shop_sources())).stacks;
    stacks.assert_share(0.1, |it| {
        it.has("com.sun.tools.javac.main.JavaCompiler.compile")
    });
}

#[test]
fn javac_is_whole_from_its_first_sample() {
    assert_javac(17);
}

#[test]
fn so_is_that_of_further_jdks() {
    [8, 11, 21, 25].into_iter().for_each(assert_javac);
}

const SERVER: &str = r#"<Server port="-1"><Service name="s">
    <Connector address="127.0.0.1" port="0"/>
    <Engine name="e" defaultHost="localhost"><Host name="localhost">
        <Context path="/examples" docBase="EXAMPLES"/>
    </Host></Engine>
</Service></Server>"#;

/// Debian's Tomcat with its examples, as process 1 of a PID namespace, on a stripped `libjvm.so`.
fn tomcat(base: &TempDir) -> Command {
    let (jdk, share) = (Jdk::of(17), fetched("tomcat/usr/share"));
    let examples = share.join("tomcat10-examples/examples");
    fs::create_dir(base.path().join("conf")).unwrap();
    let server = SERVER.replace("EXAMPLES", examples.to_str().unwrap());
    fs::write(base.path().join("conf/server.xml"), server).unwrap();
    let jars = fs::read_dir("/usr/share/java")
        .unwrap()
        .map(|jar| jar.unwrap().path());
    let jars = jars.filter(|jar| jar.to_str().unwrap().contains("/tomcat10-"));
    let path = std::env::join_paths(jars.chain([share.join("tomcat10/bin/bootstrap.jar")]));
    let java = jdk.java(path.unwrap(), "org.apache.catalina.startup.Bootstrap start");
    let mut unshare =
        in_container(r#"strip -o stripped "$0" && mount --bind stripped "$0" && exec "$@" 2>&1"#);
    unshare
        .arg(jdk.home.join("lib/server/libjvm.so"))
        .current_dir(base);
    nest(unshare, &java)
}

#[test]
fn a_tomcat_that_is_older_than_the_daemon_is_whole_under_load() {
    let (namespace, base) = (Namespace::create(), TempDir::new().unwrap());
    let tomcat = namespace.spawn(&tomcat(&base));
    tomcat.wait_for_output("Server startup");
    let log = tomcat.stdout();
    let port = log
        .split("-auto-1-")
        .nth(1)
        .unwrap()
        .split('"')
        .next()
        .unwrap();

    let daemon = Daemon::start_in(&namespace, &["-F", "499"]);
    let servlets = "{RequestHeader,RequestInfo,RequestParam,Cookie}Example";
    let url = format!("http://127.0.0.1:{port}/examples/servlets/servlet/{servlets}?[1-9999999]");
    let mut curl = tool("sh");
    let _load =
        daemon.spawn(curl.args(["-c", r#"exec curl -s --noproxy '*' "$0" >/dev/null"#, &url]));
    let is_serving = |stack: &Stack| {
        let adapter = "org.apache.catalina.connector.CoyoteAdapter.service";
        stack.has("java.lang.Thread.run")
            && stack.has(adapter)
            && stack.has("RequestHeaderExample.doGet")
    };
    let stacks = daemon.export_settled("comm=java", 1500, is_serving);
    stacks.assert_share(0.99, is_whole);
    assert!(stacks.count(is_serving) > 10, "{stacks:?}");

    // Under systemd or in a container, its cgroup may have a better name for it.
    let of = |matcher: &str| {
        daemon
            .export(&["--where", "comm=java", "--where", matcher])
            .total()
    };
    assert_eq!(of("service=java"), 0);
    let has_own_name = daemon
        .export(&["--where", "comm=curl", "--where", "service=curl"])
        .total()
        > 0;
    assert_eq!(
        of("service=org.apache.catalina.startup.Bootstrap") > 0,
        has_own_name
    );
    daemon.ledger().assert_balances();
}

#[test]
fn a_jvm_that_cannot_be_read_keeps_its_native_stack_and_costs_no_other() {
    let flags = [
        "-O2",
        "-fno-omit-frame-pointer",
        "-rdynamic",
        "java/impostor.c",
    ];
    let (impostor, classes) = (Program::compile("libjvm.so", "gcc", &flags), shop());
    let daemon = Daemon::start(&["-F", "199"]);
    let running = daemon.spawn(&impostor.command(&[]));
    let jvm = daemon.spawn(&Jdk::of(17).java(&classes, "shop.Shop shares 1000"));
    let why = "keeps its native frames: this version does not describe";
    daemon.wait_for_warning(why);
    assert!(check(&running).contains(why));

    let is_native = |stack: &Stack| !stack.is_cut() && stack.calls(&["main", "[anonymous]"]);
    (daemon.export_settled("comm=libjvm.so", 100, is_native)).assert_share(0.97, is_native);
    let is_java = |stack: &Stack| is_whole(stack) && stack.has(SPIN);
    (daemon.export_settled("comm=java", 200, is_java)).assert_share(0.97, is_whole);
    assert!(check(&jvm).contains("lacks nothing"));
}

#[test]
fn a_runtime_is_read_although_it_was_sampled_while_it_was_being_loaded() {
    let classes = shop();
    let java = Jdk::of(17).java(&classes, "shop.Shop shares 1");
    assert_slow_loading_costs_nothing("libjvm", &java, SPIN);
}
