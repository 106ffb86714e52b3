//! The processes that a capture was asked for, whose end is its end.

use crate::process::procfs;

/// Says why this id cannot be a target.
pub fn check_process(pid: u32) -> Result<(), String> {
    match procfs::process_of(pid).filter(|&process| procfs::is_running(process)) {
        None => Err(format!(
            "no process {pid} is running; `ps -e` lists those in scope"
        )),
        Some(process) if process != pid => Err(format!(
            "{pid} is a thread; give its process, with -p {process}"
        )),
        Some(_) => Ok(()),
    }
}

/// `None` where the capture has no such end.
pub struct Targets(Option<Vec<u32>>);

impl Targets {
    pub fn new(pids: &[u32]) -> Self {
        Self((!pids.is_empty()).then(|| pids.to_vec()))
    }

    /// One that was seen gone is forgotten, since its id may come again.
    pub fn have_exited(&mut self) -> bool {
        self.0.as_mut().is_some_and(|pids| {
            pids.retain(|&pid| procfs::is_running(pid));
            pids.is_empty()
        })
    }
}

#[test]
fn a_target_is_forgotten_as_it_ends_although_a_later_one_runs() {
    let (gone, own) = (1 << 23, std::process::id());
    let mut targets = Targets::new(&[gone, own]);
    assert!(!targets.have_exited());
    assert_eq!(targets.0, Some(vec![own]));
}
