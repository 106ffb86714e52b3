//! Names the service of a process whose program's file would mislead: an interpreter, or a file that
//! was started through a link of another name, as `redis-check-rdb` is by `redis-server`.
//!
//! Both are told from the command line. Reading that may block, so a thread does it, and hands back
//! only the name.

use std::num::NonZeroUsize;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use lru::LruCache;
use profiler_common::FileId;
use profiler_common::counts::{ProcessKey, Task};
use rustc_hash::FxHashMap;

use super::interface::Wake;
use super::list::RUNTIMES;
use crate::process::{Files, procfs, stall_key};
use crate::stall;

const MAX_KNOWN: NonZeroUsize = NonZeroUsize::new(8192).unwrap();
/// Past this many open questions, a process keeps the name of its file for now.
const MAX_OPEN: usize = 1024;
/// How many processes of one name are asked at the end of a window. A shell's children have its name
/// until they start other programs.
const MAX_ASKED: usize = 16;
/// How long a new process may take to set its title, as a worker of FPM does.
const TITLE_TIME: Duration = Duration::from_secs(10);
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
    /// The first of them that can tell is believed.
    pids: Vec<u32>,
    subject: Subject,
}

/// What a command line is read for.
#[derive(Clone)]
enum Subject {
    Application(NameApplication),
    Alias { comm: String },
}

#[derive(Default)]
struct Known {
    name: Option<Arc<str>>,
    /// Whether to ask again at the end of the next window that has a sample of it.
    is_unsure: bool,
}

/// Our ends of the channels to the thread that reads.
type Reader = (mpsc::Sender<Question>, mpsc::Receiver<(Key, Known)>);

pub struct Services {
    /// A question that is open has no name yet.
    known: LruCache<Key, Known>,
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

    /// Call it at a process's first samples, since a script may not live to the end of its window.
    pub fn want_if_new(&mut self, task: &Task, exe: FileId, files: &Files) {
        self.ask_about([(task, exe)], files, |_| false);
    }

    /// Takes all the tasks of a window, each with its program.
    pub fn want<'a>(&mut self, tasks: impl Iterator<Item = (&'a Task, FileId)>, files: &Files) {
        self.ask_about(tasks, files, |known| known.is_unsure);
    }

    fn ask_about<'a>(
        &mut self,
        tasks: impl IntoIterator<Item = (&'a Task, FileId)>,
        files: &Files,
        is_asked_again: fn(&Known) -> bool,
    ) {
        let mut questions = FxHashMap::default();
        for (task, exe) in tasks {
            let comm = task.comm.split(|&byte| byte == 0).next();
            let comm = String::from_utf8_lossy(comm.unwrap_or_default());
            let (application, alias) = subjects(&comm, &file_name(exe, files));
            let wanted = [
                Some(Key::Interpreter(task.process)).zip(application),
                Some(Key::Alias(exe, task.comm)).zip(alias),
            ];
            for (key, subject) in wanted.into_iter().flatten() {
                if self.known.get(&key).is_some_and(|it| !is_asked_again(it)) {
                    continue;
                }
                let Question { pids, .. } = questions.entry(key).or_insert(Question {
                    key,
                    pids: Vec::new(),
                    subject,
                });
                let pid = task.process.pid;
                if pids.len() < MAX_ASKED && !pids.contains(&pid) && procfs::is_running(pid) {
                    pids.push(pid);
                }
            }
        }
        let answerable = questions.into_values().filter(|it| !it.pids.is_empty());
        answerable.for_each(|question| self.ask(question));
    }

    /// Takes the answers that have come, and says whether more are to come.
    pub fn is_waiting(&mut self) -> bool {
        for (key, known) in self
            .reader
            .iter()
            .flat_map(|(_, answers)| answers.try_iter())
        {
            self.open -= 1;
            self.known.put(key, known);
        }
        self.open > 0
    }

    pub fn get(&self, task: &Task, exe: FileId) -> Option<Arc<str>> {
        let keys = [Key::Interpreter(task.process), Key::Alias(exe, task.comm)];
        keys.iter()
            .find_map(|key| self.known.peek(key)?.name.clone())
    }

    fn ask(&mut self, question: Question) {
        if self.open >= MAX_OPEN {
            return;
        }
        let key = question.key;
        self.reader = self
            .reader
            .take()
            .or_else(|| start_reader(self.wake.clone()));
        if (self.reader.as_ref()).is_some_and(|(to, _)| to.send(question).is_ok()) {
            self.known.put(key, Known::default());
            self.open += 1;
        }
    }
}

impl Question {
    /// Blocks.
    fn answer(&self) -> Known {
        let answer = self.pids.iter().find_map(|&pid| self.subject.read(pid));
        Known {
            is_unsure: answer.is_none(),
            name: answer.flatten(),
        }
    }
}

impl Subject {
    /// The name, if the process has one. `None` if it cannot tell: its command line cannot be read, is
    /// that of a later program, or may not be final. Blocks.
    fn read(&self, pid: u32) -> Option<Option<Arc<str>>> {
        let subject = self.clone();
        let name = move |command: &Command| match subject {
            Self::Application(name) => {
                let is_young = || procfs::age(pid).is_some_and(|age| age < TITLE_TIME);
                Some(name(pid, command)).filter(|name| name.is_some() || !is_young())
            }
            Self::Alias { comm } => {
                (procfs::comm(pid)? == comm).then(|| alias(&comm, command.words))
            }
        };
        let read = move || with_command(pid, name)?;
        let name = stall::guard(stall_key("arguments", pid), read)??;
        Some(name.filter(|it| is_plain(it)).map(Arc::from))
    }
}

/// The application and the alias, each if a process of this name and program may have one.
fn subjects(comm: &str, program: &str) -> (Option<Subject>, Option<Subject>) {
    let alias = (!matches_comm(program, comm)).then(|| Subject::Alias { comm: comm.into() });
    (application_of(program).map(Subject::Application), alias)
}

/// The name that [`Services`] would come to know for a process. Blocks.
pub fn read_service(pid: u32, comm: &str, program: &str) -> Option<Arc<str>> {
    let (application, alias) = subjects(comm, program);
    (application.into_iter().chain(alias)).find_map(|subject| subject.read(pid)?)
}

fn application_of(program: &str) -> Option<NameApplication> {
    RUNTIMES.iter().find_map(|it| (it.application)(program))
}

/// Whether the service of this program's processes is told from their command.
pub fn is_interpreter(exe: FileId, files: &Files) -> bool {
    application_of(&file_name(exe, files)).is_some()
}

fn start_reader(wake: Wake) -> Option<Reader> {
    let ((questions, inbox), (outbox, answers)) = (mpsc::channel::<Question>(), mpsc::channel());
    let read = move || {
        for question in inbox {
            let _ = outbox.send((question.key, question.answer()));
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
