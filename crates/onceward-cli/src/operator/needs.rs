//! What each command needs before it can start.

use onceward::ThreadId;

use super::args::{
    Actions, Answer, Approve, Budgets, Cancel, Cancellable, Chat, Delete, Effects, Export, Limit,
    Nothing, Reasoned, Reject, Report, Requests, Resume, Retry, Settle, Submit, Threads, Tools,
    Trace, Undo, Wait,
};

/// What a command needs of the config file when it works against the store.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Needs {
    /// Nothing else, so that it works while keys, models and MCP servers are unavailable.
    Store,
    /// A write that `runs` its thread takes the agents if they can be had, and otherwise leaves the thread to a
    /// worker. One that `settles` an effect or an action needs the webhooks, whose notices are written with it.
    Write {
        runs: bool,
        settles: bool,
    },
    Agents,
}

/// A command's own arguments.
pub(super) trait Job {
    fn needs(&self) -> Needs {
        Needs::Store
    }

    /// The thread that the arguments name, which gives the tenant.
    fn thread(&self) -> Option<ThreadId> {
        None
    }
}

impl Wait {
    fn needs(&self) -> Needs {
        Needs::Write {
            runs: !self.no_wait,
            settles: false,
        }
    }

    fn needs_to_settle(&self) -> Needs {
        Needs::Write {
            runs: !self.no_wait,
            settles: true,
        }
    }
}

impl Job for Threads {}

impl Job for Budgets {}

impl Job for Limit {}

impl Job for Nothing {}

impl Job for Export {}

impl Job for Tools {
    fn needs(&self) -> Needs {
        Needs::Agents
    }
}

impl Job for Submit {
    fn needs(&self) -> Needs {
        Needs::Agents
    }
}

impl Job for Actions {
    fn thread(&self) -> Option<ThreadId> {
        self.id.map(|id| id.thread())
    }
}

impl Job for Retry {
    fn needs(&self) -> Needs {
        Needs::Agents
    }

    fn thread(&self) -> Option<ThreadId> {
        Some(self.id.thread())
    }
}

impl Job for Chat {
    fn needs(&self) -> Needs {
        Needs::Agents
    }

    fn thread(&self) -> Option<ThreadId> {
        self.thread
    }
}

impl Job for Trace {
    fn thread(&self) -> Option<ThreadId> {
        Some(self.id)
    }
}

impl Job for Requests {
    fn thread(&self) -> Option<ThreadId> {
        self.id.map(|id| id.thread())
    }
}

impl Job for Effects {
    fn thread(&self) -> Option<ThreadId> {
        self.id.map(|id| id.thread())
    }
}

impl Job for Approve {
    fn needs(&self) -> Needs {
        self.wait.needs()
    }

    fn thread(&self) -> Option<ThreadId> {
        Some(self.id.thread())
    }
}

impl Job for Reject {
    fn needs(&self) -> Needs {
        self.wait.needs()
    }

    fn thread(&self) -> Option<ThreadId> {
        Some(self.id.thread())
    }
}

impl Job for Answer {
    fn needs(&self) -> Needs {
        self.wait.needs_to_settle()
    }

    fn thread(&self) -> Option<ThreadId> {
        Some(self.id.thread())
    }
}

impl Job for Report {
    fn needs(&self) -> Needs {
        self.wait.needs_to_settle()
    }

    fn thread(&self) -> Option<ThreadId> {
        Some(self.id.thread())
    }
}

impl Job for Settle {
    fn needs(&self) -> Needs {
        Needs::Write {
            runs: false,
            settles: true,
        }
    }
}

impl Job for Reasoned {
    fn thread(&self) -> Option<ThreadId> {
        Some(self.id.thread())
    }
}

impl Job for Undo {
    fn needs(&self) -> Needs {
        Needs::Agents
    }

    fn thread(&self) -> Option<ThreadId> {
        Some(self.id.thread())
    }
}

impl Job for Resume {
    fn needs(&self) -> Needs {
        self.wait.needs()
    }

    fn thread(&self) -> Option<ThreadId> {
        Some(self.id)
    }
}

/// It loads no agent: a cancel must not wait for an MCP server to start.
impl Job for Cancel {
    fn needs(&self) -> Needs {
        match self.id {
            // Its caller may wait for the webhook that says that it is over.
            Cancellable::Action(_) => Needs::Write {
                runs: false,
                settles: true,
            },
            Cancellable::Thread(_) => Needs::Store,
        }
    }

    fn thread(&self) -> Option<ThreadId> {
        match self.id {
            Cancellable::Action(id) => Some(id.thread()),
            Cancellable::Thread(id) => Some(id),
        }
    }
}

impl Job for Delete {
    fn thread(&self) -> Option<ThreadId> {
        self.id
    }
}
