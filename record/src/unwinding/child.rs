//! The unwind stage as a process. A thread speaks with it, so that nobody else has to wait if it hangs.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail};
use perfpipe_common::text::printable_path;
use perfpipe_common::unwinding::{ARGUMENTS, Answer, GREETING, Question};
use perfpipe_system::siblings;

use crate::priority;
use crate::stage::Stage;

/// Only a machine that is all but stuck takes this long to start a program.
const PATIENCE_FOR_GREETING: Duration = Duration::from_secs(20);

#[derive(Debug)]
pub struct Child {
    /// Whether this user may put threads before those of the workload.
    pub is_favoured: bool,
    stage: Stage,
    questions: Sender<Question>,
    answers: Receiver<Answer>,
}

impl Child {
    /// Returns once the stage is ready. `shared` is the file of the pool.
    pub fn start(shared: &File) -> Result<Child> {
        let (program, (mut socket, its_end)) = (siblings::find("report")?, UnixStream::pair()?);
        let stage =
            Stage::start(&program, &ARGUMENTS, shared.try_clone()?.into(), OwnedFd::from(its_end).into())?;
        let is_favoured = priority::raise(Some(stage.main_thread()));
        let mut greeting = [0; GREETING.len()];
        socket.set_read_timeout(Some(PATIENCE_FOR_GREETING))?;
        if socket.read_exact(&mut greeting).is_err() || greeting != *GREETING {
            bail!(
                "{} does not answer as this release's would: install perfpipe's programs together",
                printable_path(&program)
            );
        }
        socket.set_read_timeout(None)?;
        let ((questions, queue), (reply, answers)) = (channel::<Question>(), channel());
        let converse = move || -> io::Result<()> {
            priority::raise(None);
            for question in queue {
                question.send(&socket)?;
                _ = reply.send(Answer::receive(&socket)?);
            }
            Ok(())
        };
        thread::Builder::new()
            .name("perfpipe-unwind".to_owned())
            .spawn(converse)
            .context("cannot start a thread")?;
        Ok(Child { is_favoured, stage, questions, answers })
    }

    pub fn ask(&self, question: Question) {
        _ = self.questions.send(question);
    }

    /// `None` if it has not come in time. An error says how the stage has ended.
    pub fn answer(&mut self, patience: Duration) -> Result<Option<Answer>> {
        match self.answers.recv_timeout(patience) {
            Ok(answer) => Ok(Some(answer)),
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => Err(self.ending()),
        }
    }

    /// For a stage that nobody has asked anything lately.
    pub fn check(&mut self) -> Result<()> {
        if self.stage.status().is_some() { Err(self.ending()) } else { Ok(()) }
    }

    /// Whether it has ended by itself, and not by a signal.
    pub fn has_given_up(&mut self) -> bool {
        self.stage.status().is_some_and(|status| status.code().is_some())
    }

    fn ending(&mut self) -> Error {
        self.stage.wait().err().unwrap_or_else(|| anyhow!("it left without an answer"))
    }
}
