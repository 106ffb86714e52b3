//! Stands between a daemon and its backend, and misbehaves on request.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

/// So that a node sometimes meets the same backend again, and sometimes another.
const REQUESTS_IN_A_TURN: usize = 5;

/// What becomes of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// It is read, but neither passed on nor answered while this fault lasts.
    Hang,
    /// It is passed on, but not answered while this fault lasts.
    HoldAnswer,
    /// It is passed on, and the connection is closed without the answer.
    DropAnswer,
    /// It is passed on unzipped and cut off within its first row, and answered.
    CutBody,
}

#[derive(Default)]
struct State {
    /// It befalls the requests whose first line has this text.
    fault: Option<(Fault, &'static str)>,
    faults: usize,
    requests: Vec<String>,
    /// Ports on loopback.
    backends: Vec<u16>,
}

impl State {
    /// Notes a request, and returns its backend.
    fn take(&mut self, request: &str) -> u16 {
        self.requests.push(request.to_owned());
        self.backends[self.requests.len() / REQUESTS_IN_A_TURN % self.backends.len()]
    }
}

pub struct Proxy {
    state: Arc<Mutex<State>>,
    pub url: String,
}

impl Proxy {
    /// To a port on loopback.
    pub fn start(backend: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::new(Mutex::new(State {
            backends: vec![backend],
            ..State::default()
        }));
        let weak = Arc::downgrade(&state);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let Some(state) = weak.upgrade() else { return };
                thread::spawn(move || relay(stream, &state));
            }
        });
        Self { state, url }
    }

    /// Returns once the fault has befallen `times` requests, and leaves it in place.
    #[track_caller]
    pub fn inflict(&self, fault: Fault, on: &'static str, times: usize) {
        self.arm(fault, on);
        self.wait_for_faults(times);
    }

    /// For a sender that has yet to start.
    pub fn arm(&self, fault: Fault, on: &'static str) {
        let mut state = self.state.lock().unwrap();
        (state.fault, state.faults) = (Some((fault, on)), 0);
    }

    #[track_caller]
    pub fn wait_for_faults(&self, times: usize) {
        let has_struck = || (self.state.lock().unwrap().faults >= times).then_some(());
        crate::wait_for("requests to fail", has_struck);
    }

    /// From now on, these ports take turns.
    pub fn balance(&self, backends: &[u16]) {
        self.state.lock().unwrap().backends = backends.to_vec();
    }

    pub fn heal(&self) {
        self.state.lock().unwrap().fault = None;
    }

    /// The first line of every request so far.
    pub fn requests(&self) -> Vec<String> {
        self.state.lock().unwrap().requests.clone()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.heal();
    }
}

/// Takes one request, and has both sides close the connection after it.
fn relay(mut client: TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let (mut reader, mut head) = (BufReader::new(&client), String::new());
    while !head.ends_with("\r\n\r\n") && reader.read_line(&mut head)? > 0 {}
    let length = head
        .lines()
        .find_map(|l| l.strip_prefix("content-length: "));
    let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body)?;
    let (first, rest) = head.split_once("\r\n").unwrap_or_default();
    let backend = state.lock().unwrap().take(first);
    let current = || (state.lock().unwrap().fault).filter(|(_, on)| first.contains(on));
    let fault = current();

    let (mut answer, mut rest) = (Vec::new(), rest.to_owned());
    if matches!(fault, Some((Fault::CutBody, _))) {
        let (header, mut rows) = (format!("content-length: {}\r\n", body.len()), Vec::new());
        flate2::read::GzDecoder::new(&body[..]).read_to_end(&mut rows)?;
        rows.truncate(3);
        rest = (rest.replace("content-encoding: gzip\r\n", ""))
            .replace(&header, &format!("content-length: {}\r\n", rows.len()));
        body = rows;
    }
    if !matches!(fault, Some((Fault::Hang, _))) {
        let mut server = TcpStream::connect(("127.0.0.1", backend))?;
        write!(server, "{first}\r\nconnection: close\r\n{rest}")?;
        server.write_all(&body)?;
        server.read_to_end(&mut answer)?;
    }
    let Some((kind, _)) = fault else {
        return client.write_all(&answer);
    };
    state.lock().unwrap().faults += 1;
    if kind == Fault::CutBody {
        return client.write_all(&answer);
    }
    while kind != Fault::DropAnswer && current() == fault {
        thread::sleep(std::time::Duration::from_millis(20));
    }
    Ok(())
}
