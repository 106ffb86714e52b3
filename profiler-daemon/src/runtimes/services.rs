//! Names the service of a process whose program's file would mislead: an interpreter, or a file that
//! was started through a link of another name, as `redis-check-rdb` is by `redis-server`.
//!
//! Both are told from the command line. Reading that may block, so a thread does it, and hands back
//! only the name.

use std::num::NonZeroUsize;
use std::sync::{Arc, mpsc};
use std::thread;

use lru::LruCache;
use profiler_common::FileId;
use profiler_common::counts::{ProcessKey, Task};

use super::interface::Wake;
use super::list::RUNTIMES;
use crate::process::{Files, procfs, stall_key};
use crate::stall;

const MAX_KNOWN: NonZeroUsize = NonZeroUsize::new(8192).unwrap();
/// Past this many open questions, a process keeps the name of its file for now.
const MAX_OPEN: usize = 1024;
const MAX_ARGUMENT_BYTES: u64 = 16 << 10;
/// What the kernel keeps of a process's name.
const COMM_BYTES: usize = 15;
const MAX_NAME_BYTES: usize = 128;

/// Names the application that an interpreter runs, from a process's id and its command.
pub type NameApplication = fn(u32, &Command) -> Option<String>;

/// What a process runs now. Since its sample, it may have started another program.
pub struct Command<'a> {
    /// The name of the file.
    pub program: &'a str,
    pub words: &'a [&'a str],
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Interpreter(ProcessKey),
    /// A file under one name. What one process shows holds for others, which may be gone by now.
    Alias(FileId, [u8; 16]),
}

struct Question {
    key: Key,
    pid: u32,
    name: NameFromCommand,
}

type NameFromCommand = Box<dyn FnOnce(&Command) -> Option<String> + Send>;
/// Our ends of the channels to the thread that reads.
type Reader = (mpsc::Sender<Question>, mpsc::Receiver<(Key, Answer)>);
/// `None` if the process could not be read, so that another may be asked.
type Answer = Option<Option<Arc<str>>>;

pub struct Services {
    /// A question that is open has no name yet.
    known: LruCache<Key, Option<Arc<str>>>,
    open: usize,
    reader: Option<Reader>,
    wake: Wake,
}

impl Services {
    pub fn new(wake: Wake) -> Self {
        Self {
            known: LruCache::sparse(MAX_KNOWN),
            open: 0,
            reader: None,
            wake,
        }
    }

    /// Call it at a process's first sample, since a script may not live to the end of its window.
    pub fn want_application(&mut self, process: ProcessKey, exe: FileId, files: &Files) {
        if let Some(name) = application_of(&file_name(exe, files)) {
            let pid = process.pid;
            self.ask(Key::Interpreter(process), pid, move |command| {
                name(pid, command)
            });
        }
    }

    pub fn want(&mut self, task: &Task, exe: FileId, files: &Files) {
        self.want_application(task.process, exe, files);
        let comm = task
            .comm
            .split(|&byte| byte == 0)
            .next()
            .unwrap_or_default();
        let (comm, program) = (
            String::from_utf8_lossy(comm).into_owned(),
            file_name(exe, files),
        );
        if !matches_comm(&program, &comm) {
            self.ask(
                Key::Alias(exe, task.comm),
                task.process.pid,
                move |command| alias(&comm, command.words),
            );
        }
    }

    /// Takes the answers that have come, and says whether more are to come.
    pub fn is_waiting(&mut self) -> bool {
        for (key, answer) in self
            .reader
            .iter()
            .flat_map(|(_, answers)| answers.try_iter())
        {
            self.open -= 1;
            match (answer, key) {
                (None, Key::Alias(..)) => self.known.pop(&key),
                (answer, _) => self.known.put(key, answer.flatten()),
            };
        }
        self.open > 0
    }

    pub fn get(&self, task: &Task, exe: FileId) -> Option<Arc<str>> {
        let keys = [Key::Interpreter(task.process), Key::Alias(exe, task.comm)];
        keys.iter().find_map(|key| self.known.peek(key)?.clone())
    }

    fn ask(
        &mut self,
        key: Key,
        pid: u32,
        name: impl FnOnce(&Command) -> Option<String> + Send + 'static,
    ) {
        if self.known.get(&key).is_some() || self.open >= MAX_OPEN {
            return;
        }
        let name = Box::new(name);
        self.reader = self
            .reader
            .take()
            .or_else(|| start_reader(self.wake.clone()));
        if (self.reader.as_ref())
            .is_some_and(|(to, _)| to.send(Question { key, pid, name }).is_ok())
        {
            self.known.put(key, None);
            self.open += 1;
        }
    }
}

/// The name that [`Services`] would come to know for a process. Blocks.
pub fn read_service(pid: u32, comm: &str, program: &str) -> Option<Arc<str>> {
    let application = application_of(program);
    let comm = (!matches_comm(program, comm)).then(|| comm.to_owned());
    if application.is_none() && comm.is_none() {
        return None;
    }
    let name = move |command: &Command| {
        let application = application.and_then(|name| name(pid, command));
        (application.filter(|it| is_plain(it))).or_else(|| alias(&comm?, command.words))
    };
    read_name(pid, Box::new(name))?
}

fn read_name(pid: u32, name: NameFromCommand) -> Answer {
    let read =
        move || with_command(pid, name).map(|name| name.filter(|it| is_plain(it)).map(Arc::from));
    stall::guard(stall_key("arguments", pid), read)?
}

fn application_of(program: &str) -> Option<NameApplication> {
    RUNTIMES.iter().find_map(|it| (it.application)(program))
}

/// Whether the service of this program's processes is told from their command.
pub fn is_interpreter(exe: FileId, files: &Files) -> bool {
    application_of(&file_name(exe, files)).is_some()
}

fn start_reader(wake: Wake) -> Option<Reader> {
    let ((questions, inbox), (outbox, answers)) = (mpsc::channel(), mpsc::channel());
    let read = move || {
        for Question { key, pid, name } in inbox {
            let _ = outbox.send((key, read_name(pid, name)));
            wake();
        }
    };
    thread::Builder::new()
        .name("services".into())
        .spawn(read)
        .ok()?;
    Some((questions, answers))
}

/// `None` if the process is gone. Blocks.
pub fn with_command<T>(pid: u32, take: impl FnOnce(&Command) -> T) -> Option<T> {
    let tid = procfs::live_thread(pid)?;
    let read = || procfs::words(tid, "cmdline", MAX_ARGUMENT_BYTES);
    // If the words are the same before and after, they are that program's.
    let (words, program) = (read(), procfs::program(tid)?);
    (!words.is_empty() && words == read()).then(|| {
        let words = &Vec::from_iter(words.split_terminator('\0'));
        take(&Command {
            program: &program,
            words,
        })
    })
}

fn file_name(file: FileId, files: &Files) -> String {
    let path = files.path(file);
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

/// Whether the kernel would give a program of this name that `comm`.
fn matches_comm(name: &str, comm: &str) -> bool {
    name == comm || (comm.len() == COMM_BYTES && name.starts_with(comm))
}

/// The name that a process was started by: a link's, or a script's after its interpreter and one
/// option. A word counts only if the kernel's name for the process agrees, so no argument can.
fn alias(comm: &str, words: &[&str]) -> Option<String> {
    // A title has all its words in the first.
    let words = words
        .iter()
        .take(3)
        .filter_map(|word| word.split(' ').next());
    let mut names = words.map(|path| path.rsplit('/').next().unwrap_or(path));
    let name = names.find(|name| matches_comm(name, comm))?;
    // These are /proc/self/exe, and a descriptor.
    (name != "exe" && name.parse::<u32>().is_err()).then(|| name.to_owned())
}

fn is_plain(name: &str) -> bool {
    let is_plain = |c: char| c.is_alphanumeric() || "_.-+".contains(c);
    (1..=MAX_NAME_BYTES).contains(&name.len()) && name.chars().all(is_plain)
}

#[test]
fn a_process_is_called_what_the_kernel_and_its_command_line_agree_on() {
    for (comm, command, expected) in [
        (
            "redis-server",
            "/usr/bin/redis-server 127.0.0.1:6379||",
            Some("redis-server"),
        ),
        (
            "backup.sh",
            "/bin/bash|-e|./backup.sh|secret",
            Some("backup.sh"),
        ),
        (
            "x86_64-linux-gn",
            "x86_64-linux-gnu-gcc|a.c",
            Some("x86_64-linux-gnu-gcc"),
        ),
        ("worker 3", "shop|--token|secret", None),
        ("sec", "shop|secret", None),
        ("exe", "/proc/self/exe|--type=zygote", None),
    ] {
        assert_eq!(
            alias(comm, &Vec::from_iter(command.split('|'))).as_deref(),
            expected
        );
    }
}
