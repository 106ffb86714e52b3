//! A frame is named from the very file that was mapped, wherever that is by now.

use std::fs;
use std::process::Command;

use profiler_tests::{
    Daemon, Folded, Namespace, Program, Stack, profiler, record, run, tool, wait_for,
};
use tempfile::TempDir;

use crate::lifetimes::{is_whole_in, named, text};

/// A script with the two programs as `$ONE` and `$TWO`, in a folder of its own.
struct Scene {
    one: Program,
    two: Program,
    folder: TempDir,
}

impl Scene {
    fn new(flags: &[&str]) -> Self {
        Self {
            one: named("one", flags),
            two: named("two", flags),
            folder: TempDir::new().unwrap(),
        }
    }

    /// Its mounts are private to it.
    fn script(&self, script: &str) -> Command {
        let mut command = tool("unshare");
        command
            .args(["--mount", "sh", "-ec", script])
            .current_dir(&self.folder);
        command
            .env("ONE", self.one.path())
            .env("TWO", self.two.path());
        command
    }

    #[track_caller]
    fn record(&self, script: &str) -> Folded {
        let recording = record(&["-F", "997"], &self.script(script));
        assert!(recording.status.success());
        recording
            .stacks
            .only(|stack| stack.comm == "app" && !stack.is_kernel_only())
    }
}

#[track_caller]
fn assert_only_two(stacks: &Folded, least: f64) {
    assert_eq!(stacks.count(|stack| stack.has("in_one")), 0, "{stacks:?}");
    stacks.assert_share(least, |stack| is_whole_in(stack, "two"));
}

fn build_id(program: &Program) -> String {
    let notes = run(tool("readelf").arg("-n").arg(program.path())).success();
    let id = notes
        .lines()
        .find_map(|line| line.trim().strip_prefix("Build ID: "));
    id.unwrap().to_owned()
}

#[test]
fn a_deleted_binary_and_its_replacement_keep_their_own_symbols_and_build_ids() {
    let (scene, namespace) = (Scene::new(&[]), Namespace::create());
    let app = scene.folder.path().join("app");
    let deploy = |program: &Program| {
        fs::copy(program.path(), &app).unwrap();
        let process = namespace.spawn(Command::new(&app).arg("1000"));
        let exe = format!("/proc/{}/exe", process.outer_pid());
        wait_for("the exec", || {
            (fs::read_link(&exe).ok()? == app).then_some(())
        });
        fs::remove_file(&app).unwrap();
        process
    };
    let old = deploy(&scene.one);
    let daemon = Daemon::start_in(&namespace, &["-F", "199"]);
    let new = deploy(&scene.two);
    for (process, program, name) in [(&old, &scene.one, "one"), (&new, &scene.two, "two")] {
        let (pid, id) = (
            format!("pid={}", process.pid()),
            format!("build_id={}", build_id(program)),
        );
        let selection = [
            "--where",
            &pid,
            "--where",
            &id,
            "--where",
            &format!("exe={}", app.display()),
        ];
        let is_whole = |stack: &Stack| is_whole_in(stack, name);
        wait_for("a named sample", || {
            (daemon.export(&selection).count(is_whole) > 0).then_some(())
        });
        let since = daemon.boundary();
        let later = [&selection[..], &["--since", &since]].concat();
        let stacks = wait_for("samples", || {
            Some(daemon.export(&later)).filter(|it| it.total() > 100)
        });
        stacks.assert_share(0.95, is_whole);
    }
}

#[test]
fn programs_that_take_turns_at_one_path_are_never_confused() {
    let scene = Scene::new(&["-no-pie", "-fno-pie"]);
    // Each is run through a link named for it, so that `comm` says what the file was.
    let turns = |install: &str| {
        let script = format!(
            "rm -f one two app; ln -s app one; ln -s app two
             for i in $(seq 15); do {install} $ONE app; ./one 0.02; {install} $TWO app; ./two 0.02; done"
        );
        let stacks = record(&["-F", "997"], &scene.script(&script)).stacks;
        let wrong = |s: &Stack| {
            (s.comm == "one" && s.has("in_two")) || (s.comm == "two" && s.has("in_one"))
        };
        assert_eq!(
            stacks.count(wrong),
            0,
            "{install}: {:?}",
            stacks.only(wrong)
        );
        stacks
            .only(|stack| ["one", "two"].contains(&stack.comm.as_str()) && !stack.is_kernel_only())
    };
    // A new inode, often with the old one's number.
    turns("cp --remove-destination").assert_share(0.85, |stack| is_whole_in(stack, &stack.comm));
    // The same inode: whatever was not yet named when it was overwritten stays unnamed.
    turns("cp").assert_share(0.2, |stack| is_whole_in(stack, &stack.comm));
}

#[test]
fn touching_a_running_binary_costs_it_nothing_for_long() {
    let stacks =
        Scene::new(&[]).record("cp $TWO app; ./app 2.5 & sleep 0.2; touch app; ./app 0.1; wait");
    assert_only_two(&stacks, 0.9);
}

#[test]
fn names_follow_the_library_at_an_address() {
    let lives = Program::build("lives");
    let [one, two] = ["one", "two"].map(|name| named(name, &["-shared", "-fPIC"]));
    // Slowly, so that the kernel has each library's mapping when it goes; then quickly.
    for (turns, seconds) in [("3", "1.2"), ("100", "0.01")] {
        let command = lives.command(&["swap", turns, seconds, text(&one), text(&two)]);
        let recording = record(&["-F", "997"], &command);
        assert!(recording.status.success());
        let calls = |stack: &Stack, first, second| {
            stack.calls(&["call_first", "enter", first])
                || stack.calls(&["call_second", "enter", second])
        };
        assert_eq!(
            recording
                .stacks
                .count(|stack| calls(stack, "in_two", "in_one")),
            0
        );
        recording.stacks.assert_share(0.85, |stack| {
            calls(stack, "in_one", "in_two") && !stack.is_cut()
        });
    }
}

#[test]
fn a_program_in_its_own_mount_namespace_is_named_from_its_own_file() {
    let scene = Scene::new(&[]);
    fs::create_dir(scene.folder.path().join("bin")).unwrap();
    fs::copy(scene.one.path(), scene.folder.path().join("bin/app")).unwrap();
    let hide = "mount -t tmpfs none bin; cp $TWO bin/app";
    assert_only_two(&scene.record(&format!("{hide}; bin/app 0.3")), 0.95);
    assert_only_two(
        &scene.record(&format!(
            "{hide}; for i in $(seq 100); do bin/app 0.003; done"
        )),
        0.6,
    );
    assert_only_two(
        &scene.record("mount --bind $TWO bin/app; bin/app 0.3"),
        0.95,
    );
}

#[test]
fn a_program_in_an_overlay_root_is_named_from_its_own_file() {
    let scene = Scene::new(&[]);
    fs::copy(scene.one.path(), scene.folder.path().join("app")).unwrap();
    for options in ["", ",xino=on"] {
        // The host's files are the lower layer, and at the program's path they have another.
        let script = format!(
            "mkdir -p layers root; mount -t tmpfs none layers; mkdir -p layers/upper$PWD layers/work
             cp $TWO layers/upper$PWD/app
             mount -t overlay none -o lowerdir=/,upperdir=layers/upper,workdir=layers/work{options} root
             exec chroot root sh -c \"for i in \\$(seq 30); do $PWD/app 0.02; done\""
        );
        let stacks = scene.record(&script);
        stacks.assert_share(0.99, |stack| !stack.is_cut());
        assert_only_two(&stacks, 0.85);
    }
}

/// Each program is run under a name that says which it is.
#[track_caller]
fn assert_each_has_its_own(stacks: &Folded) {
    for (name, other) in [("one", "in_two"), ("two", "in_one")] {
        let own = stacks.only(|stack| stack.comm == name);
        assert_eq!(own.count(|stack| stack.has(other)), 0, "{own:?}");
        own.assert_share(0.8, |stack| is_whole_in(stack, name));
    }
}

/// Starts what `script` starts, and only then the recording of it.
#[track_caller]
fn attach(script: &Command, when: &str) -> Folded {
    let (namespace, folder) = (Namespace::create(), TempDir::new().unwrap());
    let process = namespace.spawn(script);
    process.wait_for_output(when);
    let (pid, file) = (process.pid().to_string(), folder.path().join("it.folded"));
    let flags = ["record", "-F", "1999", "-d", "1s", "-p", &pid, "-o"];
    namespace.run(profiler().args(flags).arg(&file)).success();
    Folded::parse(&fs::read_to_string(file).unwrap())
}

#[test]
fn snapshots_of_a_btrfs_subvolume_keep_their_own_programs() {
    let scene = Scene::new(&["-static"]);
    // Both keep the inode and its generation, as they are written in place.
    let snapshots =
        "truncate -s 128M disk; mkfs.btrfs -qf disk; mkdir -p top; mount -o loop disk top
        btrfs -q subvolume create top/base; cp $ONE top/base/server
        for name in one two; do
            btrfs -q subvolume snapshot top/base top/$name; ln -s server top/$name/$name
        done
        cat $TWO >top/two/server";
    let script = format!("{snapshots}; chroot top/one /one 0.2; chroot top/two /two 0.2");
    assert_each_has_its_own(&record(&["-F", "997"], &scene.script(&script)).stacks);

    let script = format!(
        "{snapshots}
         for name in one two; do
             chroot top/$name /$name 100 & until grep -qx $name /proc/$!/comm; do sleep 0.01; done
         done
         echo ready; wait"
    );
    assert_each_has_its_own(&attach(&scene.script(&script), "ready"));
}

#[test]
fn a_library_that_overlayfs_copies_up_lends_no_names_to_the_one_that_runs_on() {
    let scene = Scene::new(&["-shared", "-fPIC", "-Wl,-soname,./library"]);
    // The library has its `main`.
    let linked = Program::compile("linked", "gcc", &[text(&scene.one)]);
    let overlay = format!(
        "mkdir -p layers root; mount -t tmpfs none layers; cd layers; mkdir lower upper work
         cp $ONE lower/library; cp {0} lower/one; cp {0} lower/two
         mount -t overlay none -o lowerdir=lower,upperdir=upper,workdir=work ../root; cd ../root
         loaded() {{ until grep -q library /proc/$!/maps; do sleep 0.01; done; sleep 0.1; }}",
        text(&linked)
    );
    let script = format!("{overlay}; ./one 0.6 & loaded; cat $TWO >library; ./two 0.3; wait");
    let during = record(&["-F", "997"], &scene.script(&script)).stacks;
    let script = format!(
        "{overlay}; ./one 100 & loaded; cat $TWO >library; ./two 100 & loaded; echo ready; wait"
    );
    for stacks in [during, attach(&scene.script(&script), "ready")] {
        let [old, new] = ["one", "two"].map(|name| stacks.only(|stack| stack.comm == name));
        old.assert_share(1.0, |stack| !stack.has("in_two"));
        assert_only_two(&new, 0.9);
    }
}

#[test]
fn code_that_is_moved_onto_huge_pages_keeps_its_names_and_its_rules() {
    let aligned = [
        "huge_pages.c",
        "-fno-toplevel-reorder",
        "-Wl,-z,max-page-size=0x200000,-z,separate-code",
    ];
    let program = named("two", &aligned);
    let library = named("two", &[&aligned[..], &["-shared", "-fPIC"]].concat());
    // The library has its `main`.
    let linked = Program::compile("linked", "gcc", &[text(&library)]);
    for program in [program, linked] {
        let recording = record(&["-F", "997"], &program.command(&["0.3"]));
        assert!(recording.stdout.starts_with("moved\n"));
        assert_only_two(&recording.stacks, 0.9);
        assert_only_two(&attach(&program.command(&["100"]), "moved"), 0.95);
    }
}

#[test]
fn a_confined_program_of_another_user_is_named() {
    let scene = Scene::new(&["-static"]);
    let stacks = scene.record(
        "chmod 755 .; cp $TWO app; chmod 111 app
         setpriv --reuid=65534 --regid=65534 --clear-groups --no-new-privs \
             unshare --user --map-root-user --pid --fork --mount --net chroot . /app 0.3",
    );
    assert_only_two(&stacks, 0.95);
}

#[test]
fn a_program_run_from_memory_is_named() {
    let (lives, two) = (Program::build("lives"), named("two", &[]));
    let recording = record(
        &["-F", "997"],
        &lives.command(&["memfd", text(&two), "0.4"]),
    );
    assert_only_two(&recording.stacks, 0.93);
}
