//! A bank with no idempotency keys: it pays every request that reaches it.
//!
//! It lives in the test's process. Requests are datagrams that one thread serves in order, so however
//! slow the machine is, a look-up never overtakes a payment unless its [`Fate`] says so.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// How long a late payment stays out of look-ups. Every `settle` here is longer.
const LAG: Duration = Duration::from_millis(1800);

/// What becomes of one request to pay.
pub(crate) type Fate = (Lands, Reply);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Lands {
    Now,
    Late,
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reply {
    Sent,
    /// The caller learns only that the line broke.
    Broken,
    /// Until [`Bank::release`].
    Held,
}

#[derive(Serialize, Deserialize)]
enum Call {
    Pay {
        order: u32,
        process: u32,
        sent: SystemTime,
    },
    LookUp(u32),
    Close,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Account {
    pub(crate) requests: usize,
    /// When each payment shows.
    payments: Vec<SystemTime>,
}

impl Account {
    pub(crate) fn payments(&self) -> usize {
        self.payments.len()
    }
}

struct Held {
    process: u32,
    order: u32,
    caller: PathBuf,
    confirms: bool,
}

#[derive(Default)]
struct Books {
    accounts: BTreeMap<u32, Account>,
    held: Vec<Held>,
    holds_all: bool,
}

pub(crate) struct Bank {
    folder: tempfile::TempDir,
    socket: UnixDatagram,
    books: Arc<Mutex<Books>>,
}

impl Bank {
    pub(crate) fn reliable() -> Self {
        Self::new(|_, _| (Lands::Now, Reply::Sent))
    }

    /// `fate` gets the order, and the number of earlier requests for it.
    pub(crate) fn new(fate: impl Fn(u32, usize) -> Fate + Send + 'static) -> Self {
        // A socket's path must be short.
        let folder = tempfile::tempdir_in("/tmp").unwrap();
        let socket = UnixDatagram::bind(folder.path().join("bank")).unwrap();
        let bank = Self {
            folder,
            socket: socket.try_clone().unwrap(),
            books: Arc::default(),
        };
        let books = bank.books.clone();
        std::thread::spawn(move || serve(&socket, &books, fate));
        bank
    }

    pub(crate) fn line(&self) -> Line {
        Line(self.folder.path().join("bank"))
    }

    /// The order's account, with every request that was sent before this call.
    pub(crate) async fn account(&self, order: u32) -> Account {
        self.line().look_up(order).await.unwrap();
        self.books
            .lock()
            .accounts
            .get(&order)
            .cloned()
            .unwrap_or_default()
    }

    /// Asserts that each order was asked for once, and paid once.
    pub(crate) async fn assert_sent_once(&self, orders: impl IntoIterator<Item = u32>) {
        for order in orders {
            let account = self.account(order).await;
            assert_eq!(
                (account.requests, account.payments()),
                (1, 1),
                "order {order}"
            );
        }
    }

    /// How many orders it has heard of.
    pub(crate) fn orders(&self) -> usize {
        self.books.lock().accounts.len()
    }

    /// Holds back every reply to a payment from now on.
    pub(crate) fn hold(&self) {
        self.books.lock().holds_all = true;
    }

    pub(crate) fn holds_reply_to(&self, process: u32) -> bool {
        !self.orders_held_for(process).is_empty()
    }

    pub(crate) fn orders_held_for(&self, process: u32) -> Vec<u32> {
        self.books
            .lock()
            .held
            .iter()
            .filter(|held| held.process == process)
            .map(|held| held.order)
            .collect()
    }

    pub(crate) fn release(&self) {
        let mut books = self.books.lock();
        books.holds_all = false;
        books
            .held
            .drain(..)
            .for_each(|held| reply(&self.socket, &held.caller, held.confirms));
    }
}

impl Drop for Bank {
    fn drop(&mut self) {
        let _ = self
            .socket
            .send_to(&serde_json::to_vec(&Call::Close).unwrap(), self.line().0);
    }
}

fn serve(socket: &UnixDatagram, books: &Mutex<Books>, fate: impl Fn(u32, usize) -> Fate) {
    let mut buffer = [0; 256];
    loop {
        let (length, caller) = socket.recv_from(&mut buffer).unwrap();
        let (caller, mut books) = (caller.as_pathname().unwrap(), books.lock());
        match serde_json::from_slice(&buffer[..length]).unwrap() {
            Call::Close => return,
            Call::LookUp(order) => {
                let shows = |account: &Account| {
                    account
                        .payments
                        .iter()
                        .any(|time| *time <= SystemTime::now())
                };
                reply(
                    socket,
                    caller,
                    books.accounts.get(&order).is_some_and(shows),
                );
            }
            Call::Pay {
                order,
                process,
                sent,
            } => {
                let account = books.accounts.entry(order).or_default();
                let (lands, answer) = fate(order, account.requests);
                account.requests += 1;
                match lands {
                    Lands::Now => account.payments.push(sent),
                    Lands::Late => account.payments.push(sent + LAG),
                    Lands::Never => {}
                }
                let confirms = lands != Lands::Never && answer != Reply::Broken;
                if books.holds_all || answer == Reply::Held {
                    books.held.push(Held {
                        process,
                        order,
                        caller: caller.to_owned(),
                        confirms,
                    });
                } else {
                    reply(socket, caller, confirms);
                }
            }
        }
    }
}

/// The caller may be dead by now.
fn reply(socket: &UnixDatagram, caller: &Path, yes: bool) {
    let _ = socket.send_to(&[u8::from(yes)], caller);
}

/// How any process reaches the bank.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Line(PathBuf);

impl Line {
    pub(crate) async fn pay(&self, order: u32) -> io::Result<()> {
        let call = Call::Pay {
            order,
            process: std::process::id(),
            sent: SystemTime::now(),
        };
        if self.call(call).await? {
            Ok(())
        } else {
            Err(io::ErrorKind::ConnectionReset.into())
        }
    }

    pub(crate) async fn look_up(&self, order: u32) -> io::Result<bool> {
        self.call(Call::LookUp(order)).await
    }

    async fn call(&self, call: Call) -> io::Result<bool> {
        static CALLS: AtomicU64 = AtomicU64::new(0);
        let own = self.0.with_file_name(format!(
            "{}-{}",
            std::process::id(),
            CALLS.fetch_add(1, Relaxed)
        ));
        let (socket, mut reply) = (tokio::net::UnixDatagram::bind(own)?, [0]);
        socket.connect(&self.0)?;
        socket.send(&serde_json::to_vec(&call)?).await?;
        socket.recv(&mut reply).await?;
        Ok(reply == [1])
    }
}
