//! Flags, the file of settings, and what is said of a wrong one.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;

use crate::cli::Cli;
use crate::cli::exit::BadSetting;
use crate::cli::settings::{self, RunSettings};

fn settings(file: &str, flags: &[&str]) -> Result<RunSettings> {
    #[derive(Parser)]
    struct Run {
        #[command(flatten)]
        args: settings::RunArgs,
    }
    let dir = tempfile::tempdir()?;
    let path = dir.path().join("profiler.toml");
    fs::write(&path, file)?;
    let words = ["run", "--config", path.to_str().unwrap()];
    Run::try_parse_from(words.iter().chain(flags))?
        .args
        .resolve()
}

#[test]
fn a_flag_overrides_the_file_and_the_file_the_default() {
    let defaults = settings("", &[]).unwrap();
    assert_eq!(
        (defaults.frequency, defaults.window),
        (19, Duration::from_secs(10))
    );
    assert_eq!(defaults.addresses.listen.to_string(), "127.0.0.1:7171");
    assert_eq!(defaults.token_file, Path::new("/var/lib/profiler/token"));

    let file = "\u{feff}frequency = 97\r\nwindow = \"2s\"\r\ndata_dir = '/d'\r\nmax-disk = '2GiB'\r\n\
                [label]\r\nroles = 'a,b'\r\nrack = 7\r\n";
    let set = settings(file, &["-F", "49"]).unwrap();
    assert_eq!((set.frequency, set.window), (49, Duration::from_secs(2)));
    assert_eq!(
        (&*set.token_file, set.history.max_disk),
        (Path::new("/d/token"), 2 << 30)
    );
    assert_eq!(
        set.labels,
        [("rack".into(), "7".into()), ("roles".into(), "a,b".into())]
    );
}

#[test]
fn a_wrong_setting_is_named() {
    for (file, named) in [
        ("frequncy = 1", "unknown key \"frequncy\""),
        ("frequency = 0", "frequency = 0: "),
        ("frequency = true", "frequency = true: "),
        ("window = '999ms'", "at least 1s"),
        ("window = 10s", "line 1"),
        ("\nwindow\u{a0}= '2s'", "line 2: it has U+00A0"),
        ("window = “2s”", "line 1: it has U+201C"),
        ("retention = '-1d'", "retention = "),
        ("retention = '1s'", "shorter than a window"),
        ("max-disk = 'lots'", "max-disk = "),
        ("listen = '7171'", "listen = "),
        ("label = ['a=1', 'a=2']", "a is given twice"),
        ("label = 'a=1,a=2'", "a is given twice"),
        ("label = 'pid=1'", "the profiler's own"),
        ("data-dir = 'a'\ndata_dir = 'b'", "data-dir is given twice"),
    ] {
        let error = settings(file, &["-F", "19"]).unwrap_err();
        assert!(
            error.is::<BadSetting>() && error.to_string().contains(named),
            "{file}: {error}"
        );
    }
}

#[test]
fn a_wrong_setting_of_a_server_is_named_without_its_secret() {
    for (file, named) in [
        ("otlp = 'http://me:s3cret@'", "otlp: write one URL"),
        ("otlp = 'http://me:s3cret@host", "line 1"),
        ("otlp = ['http://me:s3cret@host']", "otlp: write a string"),
        (
            "otlp = 'http://me:s3cret@host/v1/traces'",
            "/v1development/profiles",
        ),
        (
            "otlp = 'http://host'\notlp-header = 's3cret'",
            "otlp-header: ",
        ),
        ("otlp = 'http://host'\notlp-ca-file = 'ca'", "https://"),
        ("otlp-header = 'key=s3cret'", "no URL"),
        (
            "pyroscope = 'http://host'\npyroscope-password-file = 'p'",
            "needs a user",
        ),
        (
            "pyroscope = 'http://me:s3cret@host'\npyroscope-token-file = 't'",
            "only one",
        ),
        ("pod-label = 'team'", "needs --kubernetes"),
        ("pod-label = 'service'", "KEY=POD_KEY"),
        ("tls-client-ca-file = 'ca'", "--tls-cert-file"),
    ] {
        let error = settings(file, &[]).unwrap_err();
        let text = error.to_string();
        assert!(
            error.is::<BadSetting>() && text.contains(named),
            "{file}: {text}"
        );
        assert!(!text.contains("s3cret"), "{text}");
    }
}

#[test]
fn the_manifests_have_valid_settings() {
    let manifest = include_str!("../../../../deploy/kubernetes.yaml");
    let commands = Vec::from_iter(manifest.split(" args:\n").skip(1).map(|rest| {
        let lines = rest
            .lines()
            .map(str::trim)
            .filter(|line| !line.starts_with('#'));
        Vec::from_iter(lines.map_while(|line| line.strip_prefix("- ")))
    }));
    let names = Vec::from_iter(commands.iter().map(|words| words[0]));
    assert_eq!(names, ["secrets", "serve", "run"]);
    for words in &commands {
        Cli::try_parse_from(["profiler"].iter().chain(words)).unwrap();
    }
    assert!(
        settings("", &commands[2][1..])
            .unwrap()
            .kubernetes
            .is_some()
    );
}

#[test]
fn listening_beyond_loopback_takes_tls_or_leave() {
    let anywhere = "listen = '0.0.0.0:7171'\n";
    let refused = settings(anywhere, &[]).unwrap_err();
    assert!(refused.is::<BadSetting>() && refused.to_string().contains("--allow-plaintext"));
    settings(anywhere, &["--allow-plaintext"]).unwrap();
    settings(anywhere, &["--tls-cert-file=c", "--tls-key-file=k"]).unwrap();
    let allowed = format!("{anywhere}allow-plaintext = true");
    settings(&allowed, &[]).unwrap();
    settings(&allowed, &["--allow-plaintext=false"]).unwrap_err();
    settings("listen = '[::1]:1'\nmetrics-listen = '0.0.0.0:2'", &[]).unwrap();
    settings("loopback-listen = '[::1]:1'", &[]).unwrap();
    settings("loopback-listen = '0.0.0.0:1'", &["--allow-plaintext"]).unwrap_err();
}
