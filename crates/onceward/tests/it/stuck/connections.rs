//! The way to the database breaks while a thread runs: the write is repeated, and the work is not.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use onceward::model::{Deltas, ModelError, ModelRequest, Provider};
use onceward::trace::{Event, ModelOutput};
use onceward::{Catalog, Error, Graph, Messages, Model, ModelStep, State};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, watch};

use crate::processes::bank::Bank;
use crate::processes::database::Database;
use crate::processes::desk::{self, Desk};
use crate::processes::{until, until_finished};

/// Stands between a store and PostgreSQL, and drops connections.
struct Relay {
    url: String,
    /// While this is true it carries nothing.
    is_down: watch::Sender<bool>,
    /// The text of the one statement to cut, and whether the server gets it first.
    trap: Mutex<Option<(&'static str, bool)>>,
}

impl Relay {
    async fn to(database: &Database) -> Arc<Self> {
        let (listener, url) = (
            TcpListener::bind("127.0.0.1:0").await.unwrap(),
            database.url(),
        );
        let server = url.rsplit(['@', '/']).nth(1).unwrap().to_owned();
        let url =
            url.replace(&server, &listener.local_addr().unwrap().to_string()) + "&sslmode=disable";
        let relay = Arc::new(Self {
            url,
            is_down: watch::Sender::new(false),
            trap: Mutex::default(),
        });
        let shared = relay.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(shared.clone().carry(client, server.clone()));
            }
        });
        relay
    }

    async fn carry(self: Arc<Self>, mut client: TcpStream, server: String) -> std::io::Result<()> {
        let (mut server, mut is_down) =
            (TcpStream::connect(server).await?, self.is_down.subscribe());
        let (mut up, mut down, mut loses_reply) = (vec![0; 1 << 16], vec![0; 1 << 16], false);
        while !*is_down.borrow_and_update() {
            tokio::select! {
                _ = is_down.changed() => break,
                read = client.read(&mut up) => {
                    let bytes = &up[..read?];
                    let sprung = self.trap.lock().take_if(|(text, _)| String::from_utf8_lossy(bytes).contains(*text));
                    if bytes.is_empty() || matches!(sprung, Some((_, false))) {
                        break;
                    }
                    loses_reply |= sprung.is_some();
                    server.write_all(bytes).await?;
                }
                read = server.read(&mut down) => match read? {
                    length if length == 0 || loses_reply => break,
                    length => client.write_all(&down[..length]).await?,
                },
            }
        }
        Ok(())
    }
}

/// Each commit is one statement, so this loses either the commit or its acknowledgement.
#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn the_connection_drops_at_each_commit() {
    let (database, bank) = (Database::postgres(), Bank::reliable());
    let relay = Relay::to(&database).await;
    let catalog = Desk::new(relay.url.clone(), &bank).open().await;
    let refund = async |order| {
        let mut thread = desk::start(&catalog, order).await.unwrap();
        let request = thread.requests()[0].id();
        assert_eq!(
            desk::approve(&mut thread, &desk::finance(1), request)
                .await
                .unwrap(),
            State::Finished
        );
        bank.assert_sent_once([order]).await;
        catalog
            .thread(thread.id())
            .await
            .unwrap()
            .trace()
            .to_string()
    };
    let undisturbed = refund(0).await;
    let texts = [
        "\"opened\"",
        "\"model_output\"",
        "\"tool_output\"",
        "\"expects\"",
        "\"decides\"",
        "\"effect_intent\"",
        "\"effect_result\"",
        "\"finished\"",
    ];
    for (order, trap) in (1..).zip(
        texts
            .into_iter()
            .flat_map(|text| [(text, false), (text, true)]),
    ) {
        *relay.trap.lock() = Some(trap);
        assert_eq!(refund(order).await, undisturbed, "{trap:?}");
        assert_eq!(*relay.trap.lock(), None, "no connection was dropped");
    }
}

/// A model that replies when it is told to.
#[derive(Clone, Default)]
struct Slow(Arc<(AtomicU32, Notify)>);

impl Provider for Slow {
    async fn generate(&self, _: &ModelRequest, _: &Deltas) -> Result<ModelOutput, ModelError> {
        self.0.0.fetch_add(1, SeqCst);
        self.0.1.notified().await;
        Ok(ModelOutput::text("A costly reply."))
    }
}

/// The fault begins during the model call, and lasts until the caller has had the store's error.
async fn outlast_a_fault(url: &str, begin: impl FnOnce(), end: impl FnOnce()) {
    let model = Slow::default();
    let graph = Graph::starting_at("model").node(
        "model",
        ModelStep::new(Model::new("slow", model.clone()), Messages::new()),
    );
    let catalog = Catalog::open(url).await.unwrap().agent("agent", graph);
    let mut thread = catalog.open_thread("agent").await.unwrap();
    let (sent, ()) = tokio::join!(thread.send("Hello"), async {
        until("the model is called", async || model.0.0.load(SeqCst) == 1).await;
        begin();
        model.0.1.notify_one();
    });
    assert!(
        matches!(&sent, Err(Error::Store(error)) if error.is_transient()),
        "{sent:?}"
    );
    end();
    until_finished(&mut thread).await;
    let trace: Vec<_> = thread.trace().iter().map(Event::to_string).collect();
    assert_eq!(
        trace,
        ["0 Opened", "1 Input", "2 ModelOutput model", "3 Finished"]
    );
    assert_eq!(model.0.0.load(SeqCst), 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn the_connection_drops_during_a_model_call() {
    let relay = Relay::to(&Database::postgres()).await;
    let set_down = |is_down| relay.is_down.send_modify(|state| *state = is_down);
    outlast_a_fault(&relay.url, || set_down(true), || set_down(false)).await;
}

/// SQLite has no connection to lose. Its like is a lock that another program keeps.
#[tokio::test]
async fn the_file_is_locked_during_a_model_call() {
    let database = Database::sqlite();
    let other = rusqlite::Connection::open(database.file().unwrap()).unwrap();
    other
        .busy_timeout(std::time::Duration::from_secs(180))
        .unwrap();
    let run = |statement| other.execute_batch(statement).unwrap();
    outlast_a_fault(&database.url(), || run("BEGIN IMMEDIATE"), || run("COMMIT")).await;
}
