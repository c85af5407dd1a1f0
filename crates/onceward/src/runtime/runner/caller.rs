//! The caller who waits for a run.

use tokio::sync::oneshot;

use crate::runtime::error::Error;
use crate::runtime::journal::Journal;

type Reply = Result<Journal, Error>;

/// The caller, until they have had their reply. The default is nobody.
#[derive(Default)]
pub(crate) struct Caller(Option<oneshot::Sender<Reply>>);

impl Caller {
    pub(crate) fn waiting() -> (Self, oneshot::Receiver<Reply>) {
        let (sender, receiver) = oneshot::channel();
        (Self(Some(sender)), receiver)
    }

    pub(crate) fn reply(&mut self, reply: impl FnOnce() -> Reply) {
        if let Some(sender) = self.0.take() {
            let _ = sender.send(reply());
        }
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.0.as_ref().is_some_and(|sender| !sender.is_closed())
    }
}
