//! A PostgreSQL server with pgbench's tables, on a socket in a folder of its own.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::{Namespace, Process, Signal, as_nobody, tool, wait_for};

pub struct Postgres {
    server: Option<Process>,
    bin: PathBuf,
    folder: TempDir,
}

impl Postgres {
    pub fn start(namespace: &Namespace) -> Self {
        let folder = TempDir::new().unwrap();
        fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
        chown(&folder, Some(65534), None).unwrap();
        // PostgreSQL refuses root, and its user may be unable to reach the folder of tools.
        let server = fs::canonicalize(tool("postgres").get_program()).unwrap();
        let package = server.ancestors().nth(6).unwrap();
        let mounted = folder.path().join("package");
        fs::create_dir(&mounted).unwrap();
        let run = |command: &Command| namespace.run(command);
        run(tool("mount").arg("--bind").args([package, &mounted])).success();
        let mut postgres = Self {
            server: None,
            bin: mounted.join(server.parent().unwrap().strip_prefix(package).unwrap()),
            folder,
        };

        run(&postgres.command("initdb", &["--no-sync"])).success();
        let sockets = postgres.folder.path().to_str().unwrap();
        // With `mmap`, a server that is killed leaves nothing in /dev/shm.
        let memory = "--dynamic_shared_memory_type=mmap";
        let server = postgres.command("postgres", &["-F", "-h", "", "-k", sockets, memory]);
        postgres.server = Some(namespace.spawn(&server));
        wait_for("PostgreSQL", || {
            let probe = run(&postgres.command("pg_isready", &[]));
            probe.status.success().then_some(())
        });
        run(&postgres.command("pgbench", &["--initialize"])).success();
        postgres
    }

    /// One of its programs, aimed at this server. It runs only in the server's namespace.
    pub fn command(&self, name: &str, args: &[&str]) -> Command {
        let mut command = Command::new(self.bin.join(name));
        command.args(args).current_dir(&self.folder);
        as_nobody(command.env("PGHOST", self.folder.path()).envs([
            ("PGDATA", "data"),
            ("PGDATABASE", "postgres"),
            ("LC_ALL", "C"),
        ]))
    }

    pub fn server(&self) -> &Process {
        self.server.as_ref().expect("it has started")
    }
}

/// A clean stop removes its System V segment.
impl Drop for Postgres {
    fn drop(&mut self) {
        if let Some(server) = self.server.take().filter(|_| !std::thread::panicking()) {
            server.signal(Signal::INT);
            server.wait().success();
        }
    }
}
