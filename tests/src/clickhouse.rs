//! ClickHouse on loopback: Debian's server as a cluster, or the current engine through chdb.

use std::fs;
use std::path::Path;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::tools::fetched;
use crate::{Process, ReservedPort, run, tool, wait_for};

/// The cluster is called `fleet`, and has no Keeper. Its one user is `default`.
pub struct ClickHouse {
    shards: Vec<Shard>,
    _ports: Vec<ReservedPort>,
}

struct Shard {
    process: Option<Process>,
    folder: TempDir,
    port: u16,
}

impl ClickHouse {
    pub fn start(shards: usize) -> Self {
        let reserved = Vec::from_iter((0..2 * shards).map(|_| ReservedPort::choose()));
        let ports = Vec::from_iter(reserved.iter().map(|it| it.address.port()));
        let (http, native) = ports.split_at(shards);
        let shard = |(&port, &own): (&u16, &u16)| {
            let folder = TempDir::new().unwrap();
            let ports = format!("<http_port>{port}</http_port><tcp_port>{own}</tcp_port>");
            configure(folder.path(), &ports, native);
            let process = None;
            Shard {
                process,
                folder,
                port,
            }
        };
        let mut cluster = Self {
            shards: http.iter().zip(native).map(shard).collect(),
            _ports: reserved,
        };
        (0..shards).for_each(|shard| cluster.revive(shard));
        cluster
    }

    /// chdb cannot listen, so tests/servers/engine.py stands in for the HTTP interface.
    pub fn start_current() -> Self {
        let folder = TempDir::new().unwrap();
        let mut python = tool("python3");
        python.env("PYTHONPATH", fetched("chdb"));
        python.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("servers/engine.py"));
        let process = Process::spawn(python.arg(folder.path()));
        let port = wait_for("chdb to start", || {
            assert!(!process.has_ended(), "chdb ended");
            process.stdout().split_once('\n')?.0.parse().ok()
        });
        let process = Some(process);
        let shards = vec![Shard {
            process,
            folder,
            port,
        }];
        let _ports = Vec::new();
        Self { shards, _ports }
    }

    pub fn port(&self, shard: usize) -> u16 {
        self.shards[shard].port
    }

    pub fn url(&self, shard: usize) -> String {
        format!("http://127.0.0.1:{}", self.port(shard))
    }

    /// The answer to a statement that must succeed, without its last newline.
    #[track_caller]
    pub fn sql(&self, shard: usize, statement: &str) -> String {
        let mut curl = tool("curl");
        curl.args(["-sS", "--fail-with-body", "--noproxy", "*", "--data-binary"]);
        let answer = run(curl.arg(statement).arg(self.url(shard))).success();
        answer.trim_end().to_owned()
    }

    #[track_caller]
    pub fn number(&self, shard: usize, statement: &str) -> u64 {
        self.sql(shard, statement).parse().unwrap()
    }

    pub fn process(&self, shard: usize) -> &Process {
        self.shards[shard].process.as_ref().unwrap()
    }

    pub fn kill(&mut self, shard: usize) {
        let process = self.shards[shard].process.take().unwrap();
        process.signal(Signal::KILL);
        process.wait();
    }

    /// Starts a shard that is down, on its data.
    pub fn revive(&mut self, shard: usize) {
        let ping = self.url(shard) + "/ping";
        let Shard {
            process, folder, ..
        } = &mut self.shards[shard];
        let mut server = tool("clickhouse-server");
        let libraries = fetched("clickhouse").join("usr/lib/x86_64-linux-gnu");
        server
            .env("LD_LIBRARY_PATH", libraries)
            .arg("--config-file");
        let process = process.insert(Process::spawn(server.arg(folder.path().join("config.xml"))));
        wait_for("ClickHouse to start", || {
            assert!(!process.has_ended(), "ClickHouse ended");
            let answer = run(tool("curl").args(["-sf", "--noproxy", "*", &ping]));
            answer.status.success().then_some(())
        });
    }
}

fn configure(folder: &Path, ports: &str, shards: &[u16]) {
    let shard = |port| {
        format!("<shard><replica><host>127.0.0.1</host><port>{port}</port></replica></shard>")
    };
    let (shards, path) = (
        String::from_iter(shards.iter().map(shard)),
        folder.display(),
    );
    let config = format!(
        "<yandex><logger><level>fatal</level><console>1</console></logger>\
         <listen_host>127.0.0.1</listen_host>{ports}<path>{path}/</path>\
         <users_config>{path}/users.xml</users_config><mark_cache_size>268435456</mark_cache_size>\
         <remote_servers><fleet>{shards}</fleet></remote_servers></yandex>"
    );
    let users = "<yandex><profiles><default/></profiles><quotas><default/></quotas><users><default>\
         <password/><networks><ip>127.0.0.1</ip></networks><profile>default</profile>\
         <quota>default</quota></default></users></yandex>";
    fs::write(folder.join("config.xml"), config).unwrap();
    fs::write(folder.join("users.xml"), users).unwrap();
}
