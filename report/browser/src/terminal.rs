//! Takes the terminal over, and gives it back however the program ends.

use std::io::{self, Stdout};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{panic, thread};

use crossbeam::channel::{self, Receiver, Sender};
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, Event, KeyEvent, KeyEventKind};
use ratatui::crossterm::terminal::{self, Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen};
use ratatui::crossterm::{cursor, execute};
use ratatui::{Frame, Terminal};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::process::{Signal, kill_current_process_group};
use signal_hook::consts::{SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGWINCH};
use signal_hook::iterator::Signals;
use signal_hook::low_level::{emulate_default_handler, raise};

/// The panic hook has to know too.
static IS_TAKEN: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, Debug)]
pub enum Notice {
    Key(KeyEvent),
    Resized,
    Stop,
    Continued,
    /// The program is to end, as this signal would end it.
    End(i32),
}

pub struct Screen {
    /// Its `Drop` would panic on a terminal that has hung up.
    terminal: std::mem::ManuallyDrop<Terminal<CrosstermBackend<Stdout>>>,
    pub notices: Receiver<Notice>,
}

impl Screen {
    pub fn take() -> io::Result<Screen> {
        let (sender, notices) = channel::unbounded();
        let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGCONT])?;
        let earlier_hook = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            give_back();
            earlier_hook(panic);
        }));
        let terminal = std::mem::ManuallyDrop::new(Terminal::new(CrosstermBackend::new(io::stdout()))?);
        let mut screen = Screen { terminal, notices };
        screen.retake()?;
        forward(&sender, read_key)?;
        forward(&sender, await_hangup)?;
        forward(&sender, move || match signals.forever().next().unwrap_or(SIGTERM) {
            SIGTSTP => Notice::Stop,
            SIGCONT => Notice::Continued,
            signal => Notice::End(signal),
        })?;
        Ok(screen)
    }

    /// The shell may have changed the modes and the picture meanwhile.
    pub fn retake(&mut self) -> io::Result<()> {
        terminal::disable_raw_mode()?;
        terminal::enable_raw_mode()?;
        if !IS_TAKEN.swap(true, Ordering::SeqCst) {
            execute!(io::stdout(), EnterAlternateScreen)?;
        }
        // This forgets the last picture, so that the next is drawn whole.
        self.terminal.swap_buffers();
        execute!(io::stdout(), Clear(ClearType::All))
    }

    pub fn draw(&mut self, draw: impl FnOnce(&mut Frame<'_>)) -> io::Result<()> {
        if IS_TAKEN.load(Ordering::SeqCst) { self.terminal.draw(draw).map(drop) } else { Ok(()) }
    }

    /// Does what Ctrl-Z does outside raw mode: signals the whole job. [`Notice::Stop`] follows.
    pub fn stop_job(&self) -> io::Result<()> {
        give_back();
        Ok(kill_current_process_group(Signal::TSTP)?)
    }

    /// Returns when the program is continued. [`Notice::Continued`] follows.
    pub fn stop(&self) -> io::Result<()> {
        give_back();
        emulate_default_handler(SIGTSTP)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // What is typed from now on is the shell's. The reader of keys wakes up for a resize, and ends when
        // nobody takes its notice.
        self.notices = channel::never();
        _ = raise(SIGWINCH);
        give_back();
    }
}

fn give_back() {
    if IS_TAKEN.swap(false, Ordering::SeqCst) {
        _ = execute!(io::stdout(), LeaveAlternateScreen, cursor::Show);
    }
    _ = terminal::disable_raw_mode();
}

/// The thread is not joined, because it may wait for ever.
fn forward(sender: &Sender<Notice>, mut next: impl FnMut() -> Notice + Send + 'static) -> io::Result<()> {
    let sender = sender.clone();
    let run = move || {
        loop {
            let notice = next();
            if sender.send(notice).is_err() || matches!(notice, Notice::End(_)) {
                return;
            }
        }
    };
    thread::Builder::new().spawn(run).map(drop)
}

fn read_key() -> Notice {
    loop {
        match event::read() {
            Ok(Event::Key(key)) if key.kind != KeyEventKind::Release => return Notice::Key(key),
            Ok(Event::Resize(..)) => return Notice::Resized,
            Ok(_) => {}
            Err(_) => return Notice::End(SIGHUP),
        }
    }
}

/// SIGHUP does not reach every process of a terminal, and the reader of keys takes its end for a pause.
fn await_hangup() -> Notice {
    let stdout = io::stdout();
    _ = retry_on_intr(|| poll(&mut [PollFd::new(&stdout, PollFlags::empty())], None));
    Notice::End(SIGHUP)
}

#[cfg(test)]
mod tests {
    use std::env;
    use std::process::{Command, Stdio};

    use super::Screen;

    /// It runs itself again, in the terminal that `script` makes.
    #[test]
    fn a_panic_is_reported_on_a_restored_terminal() {
        if env::var_os("TEST_THAT_PANICS").is_some() {
            // A release build aborts, and drops nothing.
            std::mem::forget(Screen::take().expect("there is a terminal"));
            panic!("on purpose");
        }
        let command = r#""$TEST_THAT_PANICS" --nocapture a_panic_is_reported_on_a_restored; stty -a"#;
        let mut script = Command::new("script");
        script.args(["-qc", command, "/dev/null"]).env("SHELL", "/bin/sh").env("RUST_BACKTRACE", "0");
        script.env("TEST_THAT_PANICS", env::current_exe().expect("the test has a path")).stdin(Stdio::null());
        let text = String::from_utf8_lossy(&script.output().expect("script starts").stdout).into_owned();
        let steps = ["\x1b[?1049h", "\x1b[?1049l", "on purpose", " icanon"].map(|step| text.find(step));
        assert!(steps[0].is_some() && steps.is_sorted(), "{text:?}");
    }
}
