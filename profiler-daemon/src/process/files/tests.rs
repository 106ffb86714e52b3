use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt};

use super::*;

/// The record that a process, since gone, would have caused by mapping this path.
fn record(path: &Path) -> Map {
    let status = fs::metadata(path).unwrap();
    Map {
        pid: u32::MAX,
        tid: u32::MAX,
        start: 0x1000,
        end: 0x2000,
        offset: 0,
        is_writable: false,
        inode: Inode {
            device: (
                rustix::fs::major(status.dev()),
                rustix::fs::minor(status.dev()),
            ),
            number: status.ino(),
            generation: 0,
        },
        path: path.into(),
    }
}

struct Fixture {
    folder: tempfile::TempDir,
    files: Files,
    tracker: Tracker,
}

impl Fixture {
    fn new(capacity: usize) -> Self {
        Self {
            folder: tempfile::tempdir().unwrap(),
            files: Files::new(capacity, Default::default()),
            tracker: Tracker::default(),
        }
    }

    fn write(&self, name: &str, content: &str) -> Map {
        let path = self.folder.path().join(name);
        fs::write(&path, content).unwrap();
        record(&path)
    }

    fn identify(&mut self, map: &Map) -> FileId {
        let id = self.files.identify(map, Some(now()), &self.tracker);
        self.tracker
            .map(0, id.0 + (1 << 30), super::super::mapping(map, id));
        id
    }

    fn content(&mut self, id: FileId) -> Option<String> {
        let open = self.files.get(id, &self.tracker)?;
        let mut bytes = [0; 64];
        let length = open.file.read_at(&mut bytes, 0).unwrap();
        Some(String::from_utf8_lossy(&bytes[..length]).into())
    }
}

#[test]
fn a_replaced_file_and_its_successor_keep_their_own_content() {
    let mut fixture = Fixture::new(8);
    let map = fixture.write("app", "old");
    let old = fixture.identify(&map);
    assert_eq!(fixture.identify(&map), old);
    fs::remove_file(&map.path).unwrap();
    let map = fixture.write("app", "new");
    let new = fixture.identify(&map);
    assert_eq!(
        [old, new].map(|id| fixture.content(id).unwrap()),
        ["old", "new"]
    );
}

#[test]
fn another_file_at_the_path_is_never_read() {
    let mut fixture = Fixture::new(8);
    let (mapped, other) = (
        fixture.write("app", "mapped"),
        fixture.write("other", "other"),
    );
    fs::rename(&other.path, &mapped.path).unwrap();
    let id = fixture.identify(&mapped);
    assert_eq!(fixture.content(id), None);
    assert_eq!(*fixture.files.path(id), mapped.path);
}

#[test]
fn a_file_written_in_place_gets_a_new_id() {
    let mut fixture = Fixture::new(8);
    let map = fixture.write("app", "old");
    let old = fixture.identify(&map);
    let map = fixture.write("app", "longer");
    let new = fixture.identify(&map);
    assert_eq!(fixture.files.take_renewed(), [(old, new)]);
    assert_eq!(
        [old, new].map(|id| fixture.content(id)),
        [None, Some("longer".into())]
    );
}

#[test]
fn a_file_written_with_its_size_and_time_kept_gets_a_new_id() {
    let mut fixture = Fixture::new(8);
    let map = fixture.write("app", "old");
    let old = fixture.identify(&map);
    let before = fs::metadata(&map.path).unwrap();
    let file = File::options().write(true).open(&map.path).unwrap();
    profiler_tests::wait_for("the file system's clock to tick", || {
        file.write_all_at(b"new", 0).unwrap();
        file.set_modified(before.modified().unwrap()).unwrap();
        (file.metadata().unwrap().ctime_nsec() != before.ctime_nsec()).then_some(())
    });
    assert_ne!(fixture.identify(&map), old);
}

#[test]
fn a_file_written_after_its_record_is_refused() {
    let mut fixture = Fixture::new(8);
    let mapped = now() - 2_000_000_000;
    let map = fixture.write("app", "too new");
    let id = fixture.files.identify(&map, Some(mapped), &fixture.tracker);
    assert_eq!(fixture.content(id), None);
}

#[test]
fn a_fifo_is_not_opened() {
    let mut fixture = Fixture::new(8);
    let path = fixture.folder.path().join("fifo");
    rustix::fs::mkfifoat(rustix::fs::CWD, &path, rustix::fs::Mode::RWXU).unwrap();
    let id = fixture.identify(&record(&path));
    assert_eq!(fixture.content(id), None);
}

#[test]
fn closed_files_keep_their_ids_and_open_again() {
    let mut fixture = Fixture::new(2);
    let maps = ["a", "b", "c"].map(|name| fixture.write(name, name));
    let ids = maps.each_ref().map(|map| fixture.identify(map));
    assert_eq!(
        (fixture.files.open_count(), fixture.files.take_closed()),
        (2, vec![ids[0]])
    );
    assert_eq!(fixture.content(ids[0]).unwrap(), "a");

    fixture.files.release(u64::MAX, &fixture.tracker);
    assert_eq!(fixture.files.open_count(), 0);
    assert_eq!(fixture.identify(&maps[1]), ids[1]);
}

#[test]
fn a_closed_file_opens_again_after_its_processes_are_forgotten_unless_it_has_changed() {
    let mut fixture = Fixture::new(8);
    let maps = ["kept", "changed"].map(|name| fixture.write(name, name));
    let ids = maps.each_ref().map(|map| fixture.identify(map));
    fixture.tracker = Tracker::default();
    fixture.files.release(u64::MAX, &fixture.tracker);
    fixture.write("changed", "something longer");
    assert_eq!(
        ids.map(|id| fixture.content(id)),
        [Some("kept".into()), None]
    );
}

#[test]
fn a_parent_lends_no_root_to_a_child_that_has_run_chroot() {
    let mut fixture = Fixture::new(8);
    for (pid, launcher, expected) in [(2, "env", &[2, 1][..]), (3, "chroot", &[3])] {
        let map = fixture.write(launcher, "code");
        let id = fixture.identify(&map);
        let Fixture { files, tracker, .. } = &mut fixture;
        tracker.fork(1, pid, 1);
        tracker.exec(2, pid);
        tracker.map(3, pid, super::super::mapping(&map, id));
        tracker.exec(4, pid);
        assert_eq!(files.sharing_root(pid, tracker), expected);
    }
}
