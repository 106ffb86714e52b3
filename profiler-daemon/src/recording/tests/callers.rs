//! A server in this process, whose captures sample only the commands that the test starts.

use std::collections::BTreeSet;
use std::time::Duration;

use profiler_tests::wait_for;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Channel;

use super::{Options, each, maps, shell_loop};
use crate::server::tests::Running;
use crate::server::wire::capture_response::Kind;
use crate::server::wire::profiler_client::ProfilerClient;
use crate::server::wire::{CaptureRequest, Ledger, StatusRequest};

pub struct Served {
    pub running: Running,
    client: ProfilerClient<Channel>,
    /// The ids of the BPF maps that captures have used.
    pub maps: BTreeSet<u32>,
    runtime: Runtime,
}

impl Served {
    /// Returns once the server holds only what it keeps while idle.
    pub fn start() -> Self {
        let mut builder = Builder::new_multi_thread();
        builder
            .worker_threads(1)
            .enable_all()
            .thread_name("serving");
        let runtime = builder
            .thread_keep_alive(Duration::from_millis(200))
            .build()
            .unwrap();
        let running = runtime.block_on(Running::start());
        running.daemon.allow_captures(Options::default());
        let client = runtime.block_on(running.local());
        let mut served = Self {
            running,
            client,
            maps: BTreeSet::new(),
            runtime,
        };
        assert_eq!(served.live_captures(), 0);
        served.wait_until_idle();
        served
    }

    pub fn wait_until_idle(&self) {
        let socket = self.running.addresses.socket.to_str().unwrap();
        wait_for("only the listener and our client to be left", || {
            let sockets = std::fs::read_to_string("/proc/net/unix").unwrap();
            (sockets.matches(socket).count() <= 2).then_some(())
        });
        wait_for("the threads that block to end", || {
            let names = each("/proc/self/task", "/comm");
            (names.iter().filter(|name| *name == "serving\n").count() == 1).then_some(())
        });
    }

    pub fn live_captures(&mut self) -> u64 {
        let status = self.runtime.block_on(self.client.status(StatusRequest {}));
        status.unwrap().into_inner().live.unwrap().captures
    }

    /// Captures some work, or else nothing. A caller who `leaves` gets no ledger.
    pub fn capture(&mut self, works: bool, leaves: bool) -> tonic::Result<Option<Ledger>> {
        let (requests, queued) = mpsc::unbounded_channel();
        let send = |request| requests.send(request).unwrap();
        send(CaptureRequest {
            children: true,
            frequency: 997,
            duration_seconds: 600.0,
            ..CaptureRequest::default()
        });
        let call = self.client.capture(UnboundedReceiverStream::new(queued));
        let mut responses = self.runtime.block_on(call)?.into_inner();
        let mut next = || {
            self.runtime
                .block_on(responses.message())
                .map(Option::unwrap)
        };
        assert!(matches!(next()?.kind, Some(Kind::Started(_))));
        let used = maps();
        assert!(!used.is_empty());
        self.maps.extend(used);
        if works {
            assert!(shell_loop().status().unwrap().success());
        }
        if leaves {
            drop((responses, requests));
            wait_for("the capture to end", || {
                (self.live_captures() == 0).then_some(())
            });
            return Ok(None);
        }
        send(CaptureRequest {
            stop: true,
            ..CaptureRequest::default()
        });
        loop {
            if let Some(Kind::Result(mut result)) = next()?.kind {
                return Ok(result.events.remove(0).summary.unwrap().ledger);
            }
        }
    }
}
