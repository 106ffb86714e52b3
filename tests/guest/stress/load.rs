//! What else the guest does meanwhile: storms, installs of a package, and filling its disk.

use profiler_tests::guest::{self, Undo};
use profiler_tests::{Namespace, Process, tool};

pub const DISK: &str = "/disk";
/// A program that the storms run all the time, and that no install replaces.
pub const PROBED: &str = "/programs/calls";

/// With smaller inodes, the kernel warns at each mount that their times end in 2038.
const FORMAT: &str = "mkdir -p /disk; mke2fs -m 0 -I 256 /dev/ram0; mount -t ext4 /dev/ram0 /disk";
/// A Debian package with the programs of the storms, and the C library that they load.
const PACK: &str = r#"
    mkdir -p /tmp/package/opt/shop /var/lib/dpkg/info; cd /tmp/package; touch /var/lib/dpkg/status
    cp /programs/calls /programs/chain /lib/*/libc.so.6 opt/shop
    printf 'Package: shop\nVersion: 1\nArchitecture: all\nDescription: shop\n' >control
    echo 2.0 >debian-binary; tar cf data.tar ./opt; tar czf control.tar.gz ./control
    echo '!<arch>' >/tmp/shop.deb
    for member in debian-binary control.tar.gz data.tar; do
        size=$(stat -c %s $member)
        printf '%-16s%-12s%-6s%-6s%-8s%-10s`\n' $member 0 0 0 644 $size; cat $member
        [ $((size % 2)) = 0 ] || echo
    done >>/tmp/shop.deb
    dpkg -i /tmp/shop.deb"#;
const UNDO: &str = "dpkg -P shop; rm -r /tmp/package /tmp/shop.deb; umount /disk; rmmod brd";

/// Each prints a line for each round that it completes.
const STORMS: [(&str, &str); 5] = [
    ("forks", "while lives repeat 1000; do echo; done"),
    (
        "context switches",
        "while :; do timeout 10 switches; echo; done",
    ),
    // These fail while the package is being replaced. To execute a file that dpkg has made but not
    // yet opened would fail dpkg instead, so a file is first opened and seen to have something in it.
    (
        "short programs",
        "export LD_LIBRARY_PATH=/opt/shop
         start() (exec 3</opt/shop/$1 && [ -s /proc/self/fd/3 ] && exec /proc/self/fd/3 $2 $3)
         while :; do start chain 0.02 && start calls burst 100 && calls burst 100 && echo; done",
    ),
    (
        "installs",
        "while dpkg -i /tmp/shop.deb >&2 && sync; do echo; sleep 5; done",
    ),
    // Once the daemons have their folders, the disk is full for a while, and then has a MiB to spare.
    (
        "full disks",
        "for daemon in 0 1 2; do until [ -s /disk/$daemon/token ]; do sleep 1; done; done
         while :; do
             cat /dev/zero >>/disk/ballast; sleep 10
             truncate -s $(($(stat -c %s /disk/ballast) - 1048576)) /disk/ballast; echo; sleep 20
         done",
    ),
];

pub struct Load {
    /// In a namespace of their own, so that all their children end with them.
    storms: Vec<Process>,
    _undo: Undo,
}

impl Load {
    pub fn start() -> Self {
        for module in ["crc32c_generic", "ext4", "brd"] {
            guest::load_module(module);
        }
        let undo = guest::change(&[FORMAT, PACK].concat(), UNDO);
        let namespace = Namespace::create();
        // They take all the time that is left. With an equal share each, emulation would make one
        // start of a profiler last minutes.
        let start = |(_, script)| {
            namespace.spawn(tool("sh").args(["-c", &format!("renice -n 15 $$; {script}")]))
        };
        Self {
            storms: STORMS.map(start).into(),
            _undo: undo,
        }
    }

    /// Fails unless every storm is still going, and has got somewhere.
    pub fn finish(self) {
        for ((name, _), storm) in STORMS.iter().zip(&self.storms) {
            let rounds = storm.stdout().lines().count();
            println!("{rounds} rounds of {name}.");
            assert!(rounds > 0 && !storm.has_ended(), "{name} stopped");
        }
    }
}
