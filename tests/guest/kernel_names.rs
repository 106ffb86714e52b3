//! Kernel code that comes after the daemon is named, and hidden addresses cost only names.

use std::fs;

use profiler_tests::guest::{self, Undo};
use profiler_tests::{Daemon, Program, Signal, Stack, tool, wait_for};

/// A daemon that has read the kernel's symbols already.
fn settled_daemon() -> Daemon {
    let daemon = Daemon::start(&["-F", "99"]);
    daemon.profile(tool("dd").args(["if=/dev/urandom", "of=/dev/null", "bs=1M", "count=32"]));
    assert!(daemon.export(&[]).count(|stack| stack.has("vfs_read_[k]")) > 0);
    daemon
}

#[test]
fn a_module_loaded_after_the_start_is_named() {
    guest::require();
    let (hasher, daemon) = (Program::build("hasher"), settled_daemon());
    let _undo = Undo("rmmod algif_hash af_alg wp512");
    for module in ["wp512", "algif_hash"] {
        guest::load_module(module);
    }
    daemon.profile(&hasher.command(&[]));
    let stacks = daemon.export(&["--where", "comm=hasher"]);
    // wp512_update copies each byte before it is hashed, in a time that depends on the machine. It
    // is the lesser part, and is left out of the share.
    let is_copying = |stack: &Stack| {
        stack
            .frames
            .last()
            .is_some_and(|leaf| leaf.starts_with("wp512_update"))
    };
    let hashing = stacks.only(|stack| !is_copying(stack));
    assert!(hashing.total() >= 50.max(stacks.total() / 2), "{stacks:?}");
    hashing.assert_share(0.7, |stack| {
        let is_its = |frame: &String| frame.contains("wp512_process_buffer");
        stack.has("hash_sendmsg_[k]") && stack.frames.iter().any(is_its)
    });
}

#[test]
fn bpf_programs_loaded_after_the_start_are_named() {
    guest::require();
    let (loader, daemon) = (Program::build("loader"), settled_daemon());
    // The second most likely gets the address of the first.
    for name in ["first", "second"] {
        let process = daemon.spawn(&loader.command(&[name]));
        let selection = format!("pid={}", process.pid());
        process.wait().success();
        daemon.wait_for_windows(2);
        let ending = format!("_{name}_[k]");
        let is_it = |frame: &String| frame.starts_with("bpf_prog_") && frame.ends_with(&ending);
        let stacks = daemon.export(&["--where", &selection]);
        // The verifier, and the kernel's work between two runs, take a time that depends on the
        // machine, and are left out of the share.
        let around = [
            "bpf_prog_load_[k]",
            "bpf_test_timer_continue_[k]",
            "__local_bh_enable_ip_[k]",
        ];
        let stacks = stacks.only(|stack| !around.iter().any(|frame| stack.has(frame)));
        assert!(stacks.total() >= 50, "{stacks:?}");
        stacks.assert_share(0.5, |stack| stack.frames.iter().any(is_it));
    }
}

#[test]
fn hidden_addresses_give_one_warning_and_cost_only_the_kernels_names() {
    guest::require();
    const SETTING: &str = "/proc/sys/kernel/kptr_restrict";
    assert_eq!(fs::read_to_string(SETTING).unwrap(), "0\n");
    let _undo = Undo("echo 0 >/proc/sys/kernel/kptr_restrict");
    fs::write(SETTING, "2").unwrap();

    let (loader, daemon) = (Program::build("loader"), Daemon::start(&["-F", "99"]));
    let profile_a_run = || {
        let process = daemon.spawn(&loader.command(&["hidden"]));
        let selection = format!("pid={}", process.pid());
        process.wait().success();
        daemon.wait_for_windows(2);
        let stacks = daemon.export(&["--where", &selection]);
        stacks.only(|stack| stack.has("main"))
    };
    // The rules of a program that nobody maps are dropped after five windows, and under emulation
    // that many can pass between two runs.
    let kept = daemon.spawn(&loader.command(&["hidden"]));
    let program = fs::canonicalize(loader.path()).unwrap();
    wait_for("it to start", || {
        (fs::read_link(format!("/proc/{}/exe", kept.outer_pid())).ok()? == program).then_some(())
    });
    kept.signal(Signal::STOP);
    // Under emulation the daemon takes some windows to learn a program.
    wait_for("its rules and names", || {
        (profile_a_run().count(|stack| stack.has("_start")) > 0).then_some(())
    });
    let stacks = wait_for("enough samples", || {
        Some(profile_a_run()).filter(|working| working.total() >= 50)
    });
    eprintln!("{:?}", daemon.ledger());
    stacks.assert_share(0.97, |stack| stack.has("_start"));
    stacks.assert_share(0.5, |stack| stack.has("[kernel]_[k]"));
    stacks.assert_share(1.0, |stack| {
        let mut kernel = stack.frames.iter().filter(|frame| frame.ends_with("_[k]"));
        kernel.all(|frame| frame == "[kernel]_[k]" || frame.ends_with("_hidden_[k]"))
    });
    let log = daemon.process().stderr();
    assert_eq!(log.matches("WARN").count(), 1, "{log}");
    assert!(log.contains("sysctl kernel.kptr_restrict=1"), "{log}");
    assert!(
        daemon.status()["warnings"]
            .to_string()
            .contains("kptr_restrict")
    );
    daemon.ledger().assert_balances();
}
