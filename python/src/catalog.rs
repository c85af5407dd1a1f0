//! The catalog: opening it, its settings, its worker, and outside input.

use std::collections::BTreeMap;
use std::time::Duration;

use onceward::model::Prices;
use onceward::store::{BudgetQuery, EffectQuery, MAX_PAGE, RequestQuery};
use onceward::trace::{EffectId, RequestId, RequestRecord, RequestState};
use onceward::{AnswerError, Catalog, Error, News, Run, Store, Thread, User};
use pyo3::prelude::*;
use serde_json::{Value, json};

use crate::budget::{show_charge, show_count, show_rejection};
use crate::callback::Callback;
use crate::context::{PyTurn, Resources};
use crate::error::{from_runtime, misuse};
use crate::json::Json;
use crate::operation::{Operation, is_forked, refuse_fork, runtime};

/// Like the catalog in it, it never changes: each setting gives a new one.
#[pyclass(frozen, name = "Catalog", module = "onceward._native")]
pub(crate) struct PyCatalog(Catalog);

impl PyCatalog {
    pub(crate) fn new(catalog: Catalog) -> Self {
        Self(catalog)
    }

    pub(crate) fn get(&self) -> PyResult<&Catalog> {
        refuse_fork()?;
        Ok(&self.0)
    }

    /// Its writes return as soon as they are durable.
    pub(crate) fn in_background(&self) -> PyResult<Catalog> {
        Ok(self.get()?.running(Run::Background))
    }
}

impl Drop for PyCatalog {
    fn drop(&mut self) {
        // Closing the store's connections in a fork would close the parent's.
        if is_forked() {
            std::mem::forget(self.0.clone());
        }
    }
}

/// Python's `User`.
#[derive(FromPyObject)]
pub(crate) struct Person {
    id: String,
    roles: Vec<String>,
    tenant: String,
}

impl From<Person> for User {
    fn from(person: Person) -> Self {
        let user = User::new(person.id).in_tenant(person.tenant);
        person.roles.into_iter().fold(user, User::role)
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Settings {
    lease: Option<Duration>,
    version: Option<String>,
    retries: Option<u32>,
    model_calls: Option<u32>,
    redis: Option<String>,
    resources: Option<Callback>,
    /// By model: input, output, cached and cache write.
    prices: BTreeMap<String, [f64; 4]>,
}

#[pymethods]
impl PyCatalog {
    #[staticmethod]
    fn open(url: String) -> PyResult<Operation> {
        Operation::spawn(async move { Catalog::open(&url).await.map(Self).map_err(from_runtime) })
    }

    /// One that checks declarations, and starts no thread.
    #[staticmethod]
    fn scratch() -> Self {
        Self(Catalog::new(Store::memory()))
    }

    fn configured(&self, settings: Settings) -> PyResult<Self> {
        let mut catalog = self.get()?.clone();
        if let Some(lease) = settings.lease {
            catalog = catalog.lease(lease);
        }
        if let Some(version) = settings.version {
            catalog = catalog.version(version);
        }
        if let Some(retries) = settings.retries {
            catalog = catalog.retries(retries);
        }
        if let Some(calls) = settings.model_calls {
            catalog = catalog.model_calls(calls);
        }
        for (model, [input, output, cached, cache_write]) in settings.prices {
            let prices = Prices::new(input, output).cached(cached);
            catalog = catalog.prices(&model, prices.cache_write(cache_write));
        }
        if let Some(make) = settings.resources {
            catalog = catalog.resources(move |turn| {
                let make = make.clone();
                async move { Ok(Resources(make.call((PyTurn(turn),)).await?)) }
            });
        }
        if let Some(url) = settings.redis {
            let _inside = runtime()?.enter();
            catalog = catalog.redis(&url).map_err(misuse)?;
        }
        Ok(Self(catalog))
    }

    fn check_agents(&self) -> PyResult<()> {
        self.get()?.check_agents().map_err(misuse)
    }

    fn by(&self, user: Person) -> PyResult<Self> {
        Ok(Self(self.get()?.by(user.into())))
    }

    fn start_worker(&self) -> PyResult<()> {
        runtime()?.spawn(self.get()?.worker().run());
        Ok(())
    }

    fn shutdown(&self) -> PyResult<Operation> {
        let catalog = self.get()?.clone();
        Operation::spawn(async move {
            catalog.shutdown().await;
            Ok(())
        })
    }

    fn answer(&self, request: String, value: Json) -> PyResult<Operation> {
        let catalog = self.in_background()?;
        json_operation(async move {
            let request: RequestId = request.parse().or(Err(AnswerError::UnknownRequest))?;
            let mut thread = catalog.thread(request.thread()).await?;
            thread.answer(request, value.0).await?;
            Ok(Value::Null)
        })
    }

    fn open_requests(&self, limit: u32) -> PyResult<Operation> {
        let catalog = self.get()?.clone();
        json_operation(async move {
            let mut query = RequestQuery::new().state(RequestState::Open);
            let mut found = Vec::new();
            while found.len() < limit as usize {
                let room = (limit - found.len() as u32).min(MAX_PAGE);
                let page = catalog.requests(query.clone().limit(room)).await?;
                found.extend(page.items.iter().map(|(request, _)| show_request(request)));
                match page.next {
                    Some(cursor) => query = query.after(cursor),
                    None => break,
                }
            }
            Ok(Value::Array(found))
        })
    }

    fn budgets(
        &self,
        name: Option<String>,
        per: Option<String>,
        limit: usize,
    ) -> PyResult<Operation> {
        let catalog = self.get()?.clone();
        let mut query = BudgetQuery::new().current(true).limit(MAX_PAGE);
        query = name.into_iter().fold(query, BudgetQuery::name);
        query = per.into_iter().fold(query, BudgetQuery::per);
        json_operation(async move {
            let mut found = Vec::new();
            while found.len() < limit {
                let page = catalog.budgets(query.clone()).await?;
                found.extend(page.items.iter().take(limit - found.len()).map(show_count));
                match page.next {
                    Some(cursor) => query = query.after(cursor),
                    None => break,
                }
            }
            Ok(Value::Array(found))
        })
    }

    fn hear_done(&self, idempotency_key: String, data: Json) -> PyResult<Operation> {
        let catalog = self.in_background()?;
        json_operation(async move {
            let (mut thread, effect) = sender_of(&catalog, idempotency_key).await?;
            thread.hear(effect, News::done(data.0)).await?;
            Ok(Value::Null)
        })
    }

    fn hear_failed(&self, idempotency_key: String, reason: String) -> PyResult<Operation> {
        let catalog = self.in_background()?;
        json_operation(async move {
            let (mut thread, effect) = sender_of(&catalog, idempotency_key).await?;
            thread.hear(effect, News::failed(&reason)).await?;
            Ok(Value::Null)
        })
    }
}

pub(crate) fn json_operation(
    work: impl Future<Output = Result<Value, Error>> + Send + 'static,
) -> PyResult<Operation> {
    Operation::spawn(async move { work.await.map(Json).map_err(from_runtime) })
}

/// The newest effect that sent this idempotency key.
async fn sender_of(catalog: &Catalog, key: String) -> Result<(Thread, EffectId), Error> {
    let query = EffectQuery::new().idempotency_key(key).limit(1);
    let page = catalog.effects(query).await?;
    let effect = page.items.first().ok_or(Error::UnknownEffect)?.id;
    Ok((catalog.thread(effect.thread()).await?, effect))
}

/// The fields of Python's `Request`, as the HTTP API names them.
pub(crate) fn show_request(request: &RequestRecord) -> Value {
    json!({
        "id": request.id().to_string(),
        "kind": request.kind,
        "message": request.message,
        "value": request.value,
        "expects": request.expects,
        "role": request.role,
        "quorum": request.quorum,
        "reason": request.reason,
        "expires_at": request.expires_at().map(|time| time.to_string()),
        "budgets": Value::from_iter(request.budgets.iter().map(show_charge)),
        "rejection": request.rejection.as_deref().map(show_rejection),
        "lapsed": request.lapsed,
    })
}

pub(crate) fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<PyCatalog>()
}
