//! What `cargo xtask dist` makes works away from the checkout, with nothing on `PATH`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use profiler_tests::{Daemon, Folded, Namespace, Program, Stack, run, tool};
use tempfile::TempDir;

const FILES: [&str; 8] = [
    "bin/profiler",
    "lib/systemd/system/profiler.service",
    "share/bash-completion/completions/profiler",
    "share/doc/profiler/NOTICE",
    "share/doc/profiler/docs/reference/security.md",
    "share/fish/vendor_completions.d/profiler.fish",
    "share/zsh/vendor-completions/_profiler",
    "lib/sysusers.d/profiler.conf",
];

fn package(ending: &str) -> PathBuf {
    let folder = env::var_os("PROFILER_DIST").expect("`cargo xtask host` makes the packages");
    let mut files = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    files
        .find(|file| file.to_string_lossy().ends_with(ending))
        .unwrap()
}

fn assert_works(prefix: &Path, settings: &Path) {
    FILES
        .iter()
        .for_each(|file| assert!(prefix.join(file).is_file(), "{file}"));
    let profiler = || {
        let mut command = Command::new(prefix.join("bin/profiler"));
        command.env("PATH", "/nowhere").current_dir(prefix);
        command
    };
    let chain = Program::build("chain");
    let is_chain = |stack: &Stack| stack.calls(&["main", "outer", "middle", "inner"]);
    let recorded = run(profiler()
        .args(["record", "-F", "499", "-o", "-", "--"])
        .arg(chain.path())
        .arg("0.5"));
    Folded::parse(&recorded.success()).assert_share(0.9, is_chain);

    let daemon = Daemon::start_as(
        profiler(),
        &Namespace::create(),
        &["--config", settings.to_str().unwrap()],
    );
    let _running = daemon.spawn(&chain.command(&["1000"]));
    daemon.wait_for_function("inner");
    let top = run(profiler()
        .args(["top", "--where=comm=chain"])
        .env("PROFILER_SOCKET", daemon.socket()));
    assert!(top.success().contains("inner"));
}

#[test]
fn the_debian_package_installs_records_serves_and_is_purged() {
    let root = TempDir::new().unwrap();
    let dpkg = |action: &str, what: &Path| {
        let mut dpkg = tool("dpkg");
        dpkg.arg("--root")
            .arg(root.path())
            .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        // The empty root has no C library and no shell.
        dpkg.args([
            "--force-depends",
            "--force-script-chrootless",
            "--log=/dev/null",
            action,
        ]);
        run(dpkg.arg(what)).success()
    };
    assert!(dpkg("--install", &package(".deb")).contains("systemctl enable --now profiler"));
    let prefix = root.path().join("usr");
    assert_works(&prefix, &root.path().join("etc/profiler/profiler.toml"));
    let libraries = run(tool("readelf").arg("-d").arg(prefix.join("bin/profiler"))).success();
    for needed in libraries.lines().filter(|line| line.contains("NEEDED")) {
        let depended_on = ["[libc.so", "[libm.so", "[ld-linux", "[libgcc_s.so"];
        assert!(
            depended_on.iter().any(|name| needed.contains(name)),
            "{needed}"
        );
    }
    let page = run(tool("zcat").arg(prefix.join("share/man/man1/profiler-run.1.gz"))).success();
    assert!(page.contains(r"\-\-max\-memory"), "{page}");
    assert!(page.contains(r"profiler run\fR [OPTIONS]"), "{page}");

    let history = root.path().join("var/lib/profiler");
    fs::create_dir_all(&history).unwrap();
    dpkg("--remove", "profiler".as_ref());
    assert!(history.exists() && !prefix.join("bin/profiler").exists());
    dpkg("--purge", "profiler".as_ref());
    assert!(!history.exists() && !root.path().join("etc/profiler").exists());
}

#[test]
fn the_tarball_records_serves_and_completes_commands() {
    let prefix = TempDir::new().unwrap();
    let unpack = ["--strip-components=1", "-xf"];
    run(tool("tar")
        .args(unpack)
        .arg(package(".tar.gz"))
        .current_dir(&prefix))
    .success();
    assert_works(
        prefix.path(),
        &prefix.path().join("share/doc/profiler/profiler.toml"),
    );
    assert!(prefix.path().join("share/man/man1/profiler.1").is_file());

    let script = r#". "$0"; COMP_WORDS=(profiler run --max-) COMP_CWORD=2; _profiler profiler --max- run; echo "${COMPREPLY[@]}""#;
    let offered = run(tool("bash")
        .args(["-c", script])
        .arg(prefix.path().join(FILES[2])))
    .success();
    assert_eq!(offered, "--max-disk --max-memory --max-cpu\n");
}
