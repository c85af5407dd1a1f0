//! The faults, and how often a seed may draw each.

macro_rules! faults {
    ($($fault:ident: $name:literal, $most:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub enum Fault {
            $($fault,)*
        }

        /// Each fault's name, and its highest rate in a thousand chances.
        pub const FAULTS: &[(&str, u64)] = &[$(($name, $most),)*];
    };
}

faults! {
    // A chance for each tick of the storm.
    Kill: "process: killed", 60,
    Freeze: "process: frozen", 80,
    Deploy: "process: replaced by a deploy", 80,
    ClockStep: "database: clock stepped", 200,
    Outage: "database: outage", 25,
    Hold: "operator: hold", 40,
    Release: "operator: release", 100,
    Resume: "operator: resume", 250,
    Erase: "user: erasure", 50,
    Cancel: "user: cancel", 100,
    NewTurn: "user: new turn", 120,
    PriceChange: "shop: price changed", 200,
    LimitChange: "shop: a budget's limit changed", 100,
    StaleAnswer: "person: answer to a closed request", 150,
    RepeatedSubmission: "caller: submitted an action again", 400,
    CancelAction: "caller: cancelled an action", 100,
    RetryAction: "caller: retried an action", 600,
    Messages: "user: messages to a busy team", 200,
    CancelTree: "user: cancel of a tree", 100,
    EraseTree: "user: erasure of a tree", 60,
    // A chance for each commit that starts a child.
    EraseAtStart: "user: erasure as a child starts", 60,
    // A chance for each new action.
    RacingSubmissions: "caller: racing submissions", 700,
    Proposal: "caller: proposed an action", 500,
    // A chance for each call to the database, with more for an intent.
    KillAtCommit: "process: killed at a commit", 40,
    FreezeAtCall: "process: frozen at a call", 30,
    CallFails: "database: call failed", 120,
    ReplyLost: "database: reply lost", 120,
    Straggler: "database: write landed after its error", 60,
    SlowCall: "database: slow call", 60,
    // A chance for each request to the bank.
    Busy: "bank: turned away", 400,
    DoorRefusal: "bank: refused before reading the key", 250,
    Dropped: "bank: request dropped", 400,
    Delayed: "bank: request delayed", 500,
    Declined: "bank: declined", 250,
    Accepted: "bank: left pending", 300,
    BankReplyLost: "bank: reply lost", 400,
    Error500: "bank: answered 500", 250,
    Unreadable: "bank: unreadable reply", 60,
    Panic: "effect: panicked", 50,
    Blocking: "effect: stalled in blocking code", 300,
    KillInFlight: "process: killed with a request in flight", 150,
    FreezeInFlight: "process: frozen with a request in flight", 200,
    Lag: "bank: look-up lags", 800,
    LookUpFails: "bank: look-up failed", 300,
    Webhook: "bank: webhook", 500,
    // A chance for each step, reply or answer.
    StepFails: "step: failed", 200,
    ModelFails: "model: failed", 200,
    ModelRepeats: "model: repeated a call", 700,
    BadCall: "model: bad call", 100,
    WholeFloat: "model: wrote an integer as a float", 400,
    RacingAnswers: "person: racing answers", 400,
    RepeatedAnswer: "person: repeated answer", 400,
    Intruder: "person: not allowed to answer", 200,
    RashOperator: "person: guessed an outcome", 400,
}
